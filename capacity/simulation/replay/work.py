"""The runs of a span of days, as the simulation takes them."""

import math
from collections.abc import Hashable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from capacity.accelerators import gpus_in, is_gpu
from capacity.admission.admit import admit, smallest
from capacity.cluster.runs import Run
from capacity.cluster.workloads import Workload
from capacity.resources import Resources
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.queue.events import QueueTask, RunningWork, run_queue
from capacity.simulation.queue.model import QueueModel, needs_key
from capacity.simulation.queue.node_needs import NodeNeeds
from capacity.simulation.queue.node_room import NodeSet, Packer, node_set
from capacity.simulation.starts.durations import Floats
from capacity.simulation.starts.history import HistoryAsOf, RunHistory

NO_QUEUE = "(no queue)"

_FIRST = 2**62  # The priority of what was running when the span began.


class RunKind(NamedTuple):
    """What runs with the same needs share. `nodes` are those that its GPU pods may use, however many they are."""

    workload: Workload
    requests: Resources
    gpus: int
    queue: str
    nodes: NodeSet


class PastWork:
    """Times are seconds since 1970, and infinite if they have not come. A run that ended without a start is left out.

    Work from before the `start` only takes up room. If it has run ever since, it stays on its nodes.
    """

    def __init__(self, snapshot: SchedulerSnapshot, runs: Sequence[Run], start: datetime) -> None:
        end = snapshot.cluster.taken_at
        self.start, self.end = start.timestamp(), end.timestamp()
        # What an evicted run did before is not kept, so it counts from its return to the line.
        runs = [replace(run, submitted=run.requeued) if run.requeued else run for run in runs]
        history = RunHistory(sorted((run for run in runs if run.submitted <= end), key=lambda run: run.submitted), end)
        is_within = history.finished >= self.start
        is_cancelled = np.isinf(history.started) & np.isfinite(history.finished)
        kept = np.flatnonzero(is_within & ~is_cancelled).tolist()
        self.cancelled = [history.runs[number] for number in np.flatnonzero(is_within & is_cancelled).tolist()]
        self.runs = [history.runs[number] for number in kept]
        self.submitted, self.started = history.submitted[kept], history.started[kept]
        self.finished, known = np.maximum(history.finished[kept], self.started), HistoryAsOf(history, self.end)
        self.seconds, self.has_run_times = _run_times(known)[kept], known.has_run_times
        # Runs that ended before the earliest that is known may be missing.
        earliest = float(history.submitted[history.finished.argmin()]) if kept else self.start
        self.whole_since = max(self.start, earliest)

        self._staying = self._nodes_held_throughout(snapshot)
        self.held_nodes = {node for nodes in self._staying.values() for node in nodes}
        node_needs, numbers = NodeNeeds(snapshot, Packer(snapshot)), dict[Hashable, int]()
        self.kinds: list[RunKind] = []
        self.kind_numbers = np.zeros(len(kept), dtype=np.int64)
        for number, run in enumerate(self.runs):
            held = self._staying.get(number, ())
            self.kind_numbers[number] = found = numbers.setdefault((needs_key(run.workload), held), len(numbers))
            if found == len(self.kinds):
                kind = _kind_of(run.workload, snapshot, node_needs)
                self.kinds.append(kind._replace(nodes=sum(1 << node for node in held)) if held else kind)

    def _nodes_held_throughout(self, snapshot: SchedulerSnapshot) -> dict[int, tuple[int, ...]]:
        old = np.flatnonzero((self.started < self.start) & np.isinf(self.finished)).tolist()
        numbers = {self.runs[number].key: number for number in old}
        running = QueueModel(snapshot).running if old else ()
        return {numbers[run.key]: tuple(held.taken) for run, held in running if run.key in numbers and held.taken}

    def starts_in(self, model: QueueModel) -> Floats:
        starts = np.full(len(self.runs), self.start)
        ends, room = self.ends_after(starts), model.vacated.clone()
        staying = {self.runs[number].key: float(ends[number]) for number in self._staying}
        holders = [(run, held) for run, held in model.running if run.key in staying]
        running = RunningWork([held for _, held in holders], [staying[run.key] for run, _ in holders])
        for held in running.allocations:
            room.take(held)
        needs = [model.needs(kind.workload, is_past=True) for kind in self.kinds]
        numbers = [number for number in range(len(self.runs)) if number not in self._staying]
        columns = self.kind_numbers, self.submitted, self._seconds_left, self.started < self.start
        tasks = (
            QueueTask(needs[kind], submitted, seconds, _FIRST if was_running else self.runs[number].workload.priority)
            for number, kind, submitted, seconds, was_running in zip(
                numbers, *(each[numbers].tolist() for each in columns), strict=True
            )
        )
        found = run_queue(room, tasks, running, start=self.start).starts
        starts[numbers] = [found.get(task, math.inf) for task in range(len(numbers))]
        return starts

    def ends_after(self, starts: Floats) -> Floats:
        return starts + self._seconds_left

    @property
    def _seconds_left(self) -> Floats:
        return self.seconds - np.maximum(self.start - self.started, 0)


def _run_times(known: HistoryAsOf) -> Floats:
    """What has not ended gets the median of similar runs. No job is taken to have more left than the longest took."""
    history, seconds = known.history, np.zeros(len(known.history.runs))
    has_run = np.isfinite(history.started) & np.isfinite(history.finished)
    seconds[has_run] = np.maximum(history.finished[has_run] - history.started[has_run], 0)
    longest = float(seconds.max(initial=0))
    going = np.flatnonzero(np.isinf(history.finished))
    elapsed, rest = known.rest_of(going)
    left = rest.draw(np.full((len(going), 1), 0.5))[:, 0]
    is_service = [history.traits[number].is_service for number in going.tolist()]
    seconds[going] = elapsed + np.where(is_service, left, np.minimum(left, longest))
    return seconds


def _kind_of(workload: Workload, snapshot: SchedulerSnapshot, node_needs: NodeNeeds) -> RunKind:
    assignments = admit(smallest(workload), snapshot.index.quotas, covered_only=True, only="queue").assignments
    nodes = 0
    for admitted in (each.workload for each in assignments):
        for pod_set in admitted.pod_sets:
            for name, amount in pod_set.shape.requests.items():
                if amount and is_gpu(name):
                    large_enough = node_set(snapshot.nodes.allocatable(name) >= amount)
                    nodes |= large_enough & node_needs.nodes_for(admitted.pod_of(pod_set), is_past=True)
    first, requests = assignments[0], workload.requests
    queue = first.cluster_queue or ("/".join(first.queue) if first.queue else NO_QUEUE)
    return RunKind(workload, requests, gpus_in(requests), queue, nodes)
