"""Past runs, grouped by how alike they are, and as far as they were known at some moment."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

import numpy as np

from capacity.accelerators import gpus_in
from capacity.cluster.runs import Run
from capacity.cluster.tables import Column, Numbers, RowsByValue
from capacity.cluster.workloads import Workload
from capacity.resources import Resources
from capacity.scheduling.node_table import Counts
from capacity.simulation.starts.durations import Durations, Floats, Remaining

DAY = 86_400
SHORTEST_WAIT = 60  # Any less is the time that controllers and kubelets take.

_FEWEST_WAITS, _TRUSTED_WAITS = 3, 6
_STEPS_PER_GROUP = 150
_NUMBERED = re.compile(r"[-._]?[a-z]*+\d[a-z\d]*")
_RECENT = 100, 300  # The latest of a group count first, and then more of it.


class RunFeatures(NamedTuple):
    """What makes runs alike."""

    namespace: str
    queue: str
    owner: str
    stem: str  # Its kind and name, less the parts that have digits.
    gpus: int
    limit: int | None
    is_service: bool

    @classmethod
    def of(
        cls,
        workload: Workload,
        owner: str | None,
        *,
        is_service: bool = False,
        count_gpus: Callable[[Resources], int] = gpus_in,
    ) -> "RunFeatures":
        gpus = 0
        for each in workload.pod_sets:
            gpus += count_gpus(each.shape.requests) * each.count
        stem, queue = f"{workload.kind}/{_NUMBERED.sub('', workload.name)}", workload.queue and workload.queue.name
        return cls(workload.namespace, queue or "", owner or "", stem, gpus, workload.time_limit, is_service)

    def run_groups(self) -> list[Hashable]:
        person, kind = (self.namespace, self.owner), (self.limit, self.is_service)
        return [(*kind, *person, self.stem, self.gpus), (*kind, *person), kind, (self.is_service,)]

    def wait_groups(self) -> list[Hashable]:
        """Work without GPUs says nothing of the wait for one, nor work without a queue of the wait in one."""
        line, size = (bool(self.gpus), bool(self.queue), self.namespace, self.queue), self.gpus.bit_length()
        length = (self.limit or 0).bit_length() // 2
        return [(*line, length, size, self.owner), (*line, length, size), (*line, length), line, line[:2]]


class RunHistory:
    """Times are seconds since 1970, and infinite until they come. `runs` are in order of submission."""

    def __init__(self, runs: Sequence[Run], now: datetime) -> None:
        self.runs, self.now = runs, now.timestamp()
        count_gpus = cache(gpus_in)  # Most runs ask for the same as many others.
        kinds = Column.of(
            RunFeatures.of(run.workload, run.owner, is_service=run.is_service, count_gpus=count_gpus) for run in runs
        )
        self.traits = [*map(kinds.values.__getitem__, kinds.codes.tolist())]
        self.submitted = self._times([run.submitted for run in runs])
        self.finished = self._times([run.finished for run in runs])
        self.started = np.maximum(self._times([run.started or run.admitted for run in runs]), self.submitted)
        # Before the oldest end that is known, runs are missing.
        self.whole_since = float(self.finished.min(initial=self.now))
        self.run_groups: dict[Hashable, list[int]] = defaultdict(list)
        self.wait_groups: dict[Hashable, list[int]] = defaultdict(list)
        alike = RowsByValue(kinds)
        for traits in kinds.values:
            numbers = alike(traits).tolist()
            for key in traits.run_groups():
                self.run_groups[key] += numbers
            for key in traits.wait_groups():
                self.wait_groups[key] += numbers

    def _times(self, times: Sequence[datetime | None]) -> Floats:
        return np.array([time.timestamp() if time else math.inf for time in times], dtype=np.float64)


class HistoryAsOf:
    """Nothing that happened after `time` is used."""

    def __init__(self, history: RunHistory, time: float) -> None:
        self.history, self.time = history, time
        self._runs: dict[Hashable, list[Durations]] = {}
        self._waits: dict[Hashable, Durations] = {}
        has_ended = np.maximum(history.started, history.finished) <= time
        self._ends = {kind: bool(has_ended[history.run_groups.get((kind,), [])].any()) for kind in (False, True)}

    @property
    def has_run_times(self) -> bool:
        return any(self._ends.values())

    @property
    def steps(self) -> int:
        """The effort so far, in the simulation's unit."""
        return _STEPS_PER_GROUP * (len(self._runs) + len(self._waits))

    def run_left(self, traits: Sequence[RunFeatures], elapsed: Floats, deadlines: Floats | None = None) -> Remaining:
        """A deadline that is finite stands in for the time limit."""
        kinds = Column.of(traits)
        limits = np.array([math.inf if each.limit is None else each.limit for each in kinds.values])[kinds.codes]
        if deadlines is not None:
            limits = np.where(np.isfinite(deadlines), elapsed + deadlines - self.time, limits)
        ends = kinds.numbers(lambda each: self._ends[each.is_service]) > 0
        return Remaining(kinds, self._run_times, elapsed, limits, ends=ends)

    def rest_of(self, numbers: Numbers) -> tuple[Floats, Remaining]:
        """Of some of the runs that have not ended, how long they have run and what is left."""
        elapsed = np.maximum(self.time - self.history.started[numbers], 0)
        return elapsed, self.run_left([self.history.traits[number] for number in numbers.tolist()], elapsed)

    def has_waits_like(self, traits: RunFeatures) -> bool:
        """False if hardly any such work has had to wait."""
        waits = self._waits_of(traits.wait_groups()[-1]).seen
        return len(waits) >= _FEWEST_WAITS and bool(waits[-_FEWEST_WAITS] > SHORTEST_WAIT)

    def wait_left(self, traits: Sequence[RunFeatures], waited: Floats) -> Remaining:
        return Remaining(
            Column.of(traits),
            lambda each: map(self._waits_of, each.wait_groups()),
            np.maximum(waited, SHORTEST_WAIT),
            np.full(len(traits), math.inf),
            ends=np.full(len(traits), True),
            trusted_at=_TRUSTED_WAITS,
        )

    def _run_times(self, traits: RunFeatures) -> Iterator[Durations]:
        history, seen = self.history, 0
        for level, key in enumerate(traits.run_groups() if self._ends[traits.is_service] else ()):
            if len(numbers := history.run_groups.get(key, [])) == seen:
                continue
            seen = len(numbers)
            if key not in self._runs:
                known = self._started(numbers)
                known = known[np.argsort(history.started[known], kind="stable")]
                counts = _RECENT if level == 0 and len(known) > _RECENT[0] else _RECENT[1:]
                latest = (known[-count:] for count in counts)
                self._runs[key] = list(map(self._run_times_of, latest))
            yield from self._runs[key]

    def _run_times_of(self, numbers: Counts) -> Durations:
        started, finished = self.history.started[numbers], self.history.finished[numbers]
        lengths = np.maximum(np.minimum(finished, self.time) - started, 0)
        return Durations(lengths, finished <= self.time, np.minimum(self.history.whole_since - started, lengths))

    def _waits_of(self, key: Hashable) -> Durations:
        """Work that has not started may never do so, and is left out."""
        if key not in self._waits:
            known = self._started(self.history.wait_groups.get(key, []))
            waits = self.history.started[known] - self.history.submitted[known]
            self._waits[key] = Durations(waits, np.ones(len(waits), dtype=np.bool_))
        return self._waits[key]

    def _started(self, numbers: Sequence[int]) -> Counts:
        among = np.array(numbers, dtype=np.int64)
        return among[self.history.started[among] <= self.time]
