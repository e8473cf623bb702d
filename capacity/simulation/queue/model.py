"""One cluster, as the simulation sees it. Admission and the filters are asked once for each distinct workload."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from capacity.admission.admit import Step, admit, smallest
from capacity.admission.quotas import Quotas
from capacity.admission.results import Assignment
from capacity.admission.scheduler_queues import queue_of
from capacity.cluster.keys import NODE, TOP_LEVEL
from capacity.cluster.pods import Pod
from capacity.cluster.queues import Reservation
from capacity.cluster.runs import Run
from capacity.cluster.workloads import PodSet, Workload
from capacity.resources import Resources
from capacity.resources.names import PODS
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.queue.events import Allocation, ClusterRoom, StartNeeds, StartOption
from capacity.simulation.queue.node_needs import NodeNeeds
from capacity.simulation.queue.node_room import NodeRoom, Packer, Taken
from capacity.simulation.queue.quota_accounts import Accounts, Charge, QuotaUse
from capacity.sources.runs import run_key_of

_STEPS_PER_OPTION = 200


def needs_key(workload: Workload) -> Hashable:
    """Workloads that share it need the same."""
    sets = ((each.shape, each.count, each.min_count, each.topology, each.charges) for each in workload.pod_sets)
    return workload.namespace, workload.queue, workload.min_available, *sets


class QueueModel:
    """To simulate a cluster with other nodes or quotas, build one from a snapshot that has them."""

    def __init__(self, snapshot: SchedulerSnapshot, quotas: Quotas | None = None) -> None:
        self._snapshot, self._quotas, self._packer = snapshot, quotas or snapshot.index.quotas, Packer(snapshot)
        self._accounts, self._node_needs = Accounts(self._quotas), NodeNeeds(snapshot, self._packer)
        self._needs: dict[Hashable, StartNeeds] = {}
        self._sizes: dict[Resources, int] = {}  # Packed.
        self._queues = {each.name: each for each in snapshot.cluster.cluster_queues}
        self.steps = 0  # The effort so far, in the simulation's unit.

    @cached_property
    def room(self) -> ClusterRoom:
        """As it is in the snapshot."""
        return ClusterRoom(QuotaUse(), NodeRoom(self._packer.free_in(self._snapshot)))

    @cached_property
    def vacated(self) -> ClusterRoom:
        """Once every run has ended. Pods that belong to no run stay."""
        room = ClusterRoom(QuotaUse(without_kueue=True), self.room.nodes.clone())
        for _, allocation in self.running:
            room.release(allocation)
        return room

    def needs(self, workload: Workload, *, is_past: bool = False, only: Step | None = None) -> StartNeeds:
        """At its smallest size. It has no options if its queue is closed, never admits it, or runs it elsewhere."""
        key = needs_key(workload), is_past, only
        if key not in self._needs:
            admission = admit(smallest(workload), self._quotas, covered_only=is_past, only=only)
            self._needs[key] = self.needs_by(() if admission.is_remote else admission.assignments, is_past=is_past)
        return self._needs[key]

    def needs_by(
        self, assignments: Iterable[Assignment], filters: Sequence[FilterPlugin] = (), *, is_past: bool = False
    ) -> StartNeeds:
        """For work that is past `admit` already, with the `filters` that a what-if adds."""
        possible = (
            each for each in assignments if not (each.hold and (each.hold.lasting or each.hold.cause == "closed"))
        )
        choices = sorted(possible, key=self._flavor_order)
        options = [
            StartOption(self._charges(each), self._node_needs.of(each.workload, is_past=is_past, filters=filters))
            for each in choices
        ]
        self.steps += _STEPS_PER_OPTION * (1 + len(options))
        queue = self._queues.get(choices[0].cluster_queue) if choices else None
        return StartNeeds(options, queue.name if queue and queue.strict_fifo else "")

    def _flavor_order(self, assignment: Assignment) -> list[int]:
        """The queue's own, whatever is free in the snapshot."""
        queue = self._queues.get(assignment.cluster_queue)
        names = [each.flavor for group in queue.groups for each in group] if queue else []
        return [names.index(name) for flavors in assignment.flavors for name in flavors]

    def _charges(self, assignment: Assignment) -> list[Charge]:
        others = self._accounts.outside_kueue(assignment.workload.namespace, assignment.checks)
        return [*self._accounts.in_kueue(assignment.cluster_queue, assignment.usage), *others]

    @cached_property
    def running(self) -> list[tuple[Run, Allocation]]:
        """The unfinished runs that hold quota or nodes, and what each gives back at its end."""
        cluster = self._snapshot.cluster
        runs = [run for run in cluster.runs if not run.finished]
        bound: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        owners, column = {(run.workload.namespace, run.top_level) for run in runs}, cluster.pod_table.column
        is_bound = column(NODE).numbers(self._snapshot.nodes.position.__contains__)
        for pod in cluster.pod_table.at(np.flatnonzero(is_bound & column(TOP_LEVEL).numbers(owners.__contains__))):
            bound[run_key_of(pod)].append(pod)
        reserved = {(each.namespace, each.owners[0]): each for each in cluster.reservations}
        found = []
        for run in runs:
            namespace = run.workload.namespace
            pods = bound.pop((namespace, run.ref), ())
            reservation = reserved.get((namespace, f"Workload/{run.kueue_workload}")) if run.kueue_workload else None
            if pods or reservation:
                found.append((run, Allocation(self._held(run, pods, reservation), self._taken(pods))))
        return found

    def _held(self, run: Run, pods: Sequence[Pod], reservation: Reservation | None) -> list[Charge]:
        charges = self._accounts.in_kueue(reservation.queue.name, dict(reservation.usage)) if reservation else []
        namespace, queue = run.workload.namespace, queue_of(pods[0], self._snapshot.cluster) if pods else None
        if queue or (pods and self._quotas.resource_quotas.usage(namespace)):
            counts = Counter(pod.shape for pod in pods)
            sets = tuple(PodSet("", shape, count, count, labels=pods[0].labels) for shape, count in counts.items())
            workload = replace(run.workload, pod_sets=sets, queue=queue)
            admission = admit(workload, self._quotas, only=None if queue else "resource-quota")
            charges += self._accounts.outside_kueue(namespace, admission.assignments[0].checks)
        return charges

    def _taken(self, pods: Sequence[Pod]) -> Taken:
        taken: Taken = {}
        for pod in pods:
            node, requests = self._snapshot.nodes.position[pod.node or ""], pod.shape.requests
            if faulty := self._snapshot.faulty_held_by(pod):
                requests = requests.minus_floored(Resources(faulty))
            if (size := self._sizes.get(requests)) is None:
                size = self._sizes[requests] = self._packer.pack({PODS: 1, **requests}).amounts
            taken[node] = taken.get(node, 0) + size
        return taken
