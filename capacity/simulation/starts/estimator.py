"""Start times for the work that waits in one snapshot, and for work that might be submitted to it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import NamedTuple, Self

import numpy as np

from capacity.admission.quotas import Quotas
from capacity.cluster.keys import HAS_AN_END
from capacity.cluster.runs import Run
from capacity.cluster.state import ClusterState
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.queue.events import StartNeeds
from capacity.simulation.queue.model import QueueModel
from capacity.simulation.starts.chances import MOST_TRIALS
from capacity.simulation.starts.durations import Floats
from capacity.simulation.starts.estimate import AwaitedRun, StartEstimate, StartMethod, TrackRecord
from capacity.simulation.starts.history import HistoryAsOf, RunHistory
from capacity.simulation.starts.present import WaitingWork, waiting_work
from capacity.simulation.starts.track_record import track_record
from capacity.simulation.starts.trials import MOST_SIMULATED, QueueState, RunningJob
from capacity.simulation.starts.wait_ranges import by_past_waits, from_scale, opinions_on

LOOK_BACK, MOST_RUNS = timedelta(days=28), 5000  # Of finished runs.

# The effort grows with the cluster, as a snapshot's own does. It is counted and not timed, so that answers repeat.
_LEAST_STEPS, _STEPS_PER_OBJECT = 160_000, 10
_MOST_STEPS_OF_A_QUERY = 600_000  # Somebody waits for the page. It binds from about 100,000 pods on.
_LONGEST = 365 * 86_400
_GRAINS = (1800, 60), (3 * 3600, 300), (86_400, 900), (math.inf, 3600)  # Up to this wait, times are multiples of that.
_LIKELY = 0.4  # The share of trials in which one run's end must be what work waits for.


class PastRuns(NamedTuple):
    """What a server knows beyond the snapshot: its record of finished runs, and a track record that is still fresh."""

    finished: Sequence[Run] = ()
    track_record: TrackRecord | None = None


PastReader = Callable[[], PastRuns]


class StartEstimator:
    def __init__(self, snapshot: SchedulerSnapshot, past: PastRuns) -> None:
        cluster, self._snapshot, self._past = snapshot.cluster, snapshot, past
        self._replaced: Collection[str] = ()
        self._history = RunHistory(_runs(cluster, past.finished), cluster.taken_at)
        self._known = HistoryAsOf(self._history, self._history.now)
        objects = len(cluster.pods) + len(cluster.queued_workloads) + len(self._history.runs)
        self._most_steps = _LEAST_STEPS + _STEPS_PER_OBJECT * objects

    @classmethod
    def with_evidence(cls, snapshot: SchedulerSnapshot, past: PastRuns) -> Self | None:
        """Only a run that has ended, or that must, is evidence. Without one, the others need not be indexed."""
        if not (past.finished or any(snapshot.cluster.run_table.column(HAS_AN_END).values)):
            return None
        return estimator if (estimator := cls(snapshot, past)).has_evidence else None

    def after(self, snapshot: SchedulerSnapshot, quotas: Quotas, replaced: Collection[str]) -> Self:
        """After a what-if's changes. They have given back all that the work in `replaced`, by key, held."""
        other = copy(self)
        other.track_record, other.model = self.track_record, QueueModel(snapshot, quotas)
        other._replaced = replaced
        other.waiting = [each for each in self.waiting if not _is_among(replaced, each.key, each.top_level)]
        return other

    def knows_any(self, keys: Collection[str]) -> bool:
        """Whether any of these runs or waits."""
        runs = ((run.key, run.top_level) for run in self._snapshot.cluster.runs if not run.finished)
        return any(_is_among(keys, *each) for each in chain(runs, ((w.key, w.top_level) for w in self.waiting)))

    def waiting_since(self, key: str) -> datetime | None:
        return min((each.since for each in self.waiting if _is_among((key,), each.key, each.top_level)), default=None)

    @cached_property
    def model(self) -> QueueModel:
        return QueueModel(self._snapshot)

    @cached_property
    def has_evidence(self) -> bool:
        has_started = np.isfinite(self._history.started) & np.isinf(self._history.finished)
        limited = (self._history.traits[number].limit for number in np.flatnonzero(has_started).tolist())
        return self._known.has_run_times or any(limited)

    @cached_property
    def track_record(self) -> TrackRecord:
        return self._past.track_record or track_record(self.model, self._history, self._most_steps)

    @cached_property
    def waiting(self) -> list[WaitingWork]:
        return list(waiting_work(self._snapshot))

    def estimates(
        self, held_up: Mapping[str, bool], new: Sequence[tuple[WaitingWork, StartNeeds]] = ()
    ) -> dict[str, StartEstimate]:
        """For the keys in `held_up`, which says of each whether it is known not to fit now."""
        lines = _lines([*self.waiting, *(work for work, _ in new)])
        wanted = [(work, place) for line in lines for place, work in enumerate(line, 1) if work.key in held_up]
        if not wanted:
            return {}
        record, (trials, awaited) = self.track_record, self._trials(lines, held_up, {w.key: n for w, n in new})
        waiters, waits = [work.waiter(StartNeeds(())) for work, _ in wanted], [trials[work.key] for work, _ in wanted]
        opinions = opinions_on(waiters, np.array(waits), [held_up[work.key] for work, _ in wanted], self._known)
        rows = {work.key: at for at, (work, _) in enumerate(wanted)}
        for work, needs in new:
            # Past waits know nothing of who is ahead today.
            ahead = [each.waiter(StartNeeds(())) for each in self._ahead_of(work, needs)]
            own = opinions.waited[rows[work.key]]
            for theirs in by_past_waits(ahead, self._known):
                np.copyto(own, theirs, where=theirs > own)
        ranges = from_scale(opinions.weighed(record.simulation_weight, record.widening)).tolist()
        weights = opinions.weights(record.simulation_weight).tolist()
        return {
            work.key: StartEstimate(
                *_times(self._history.now, *seconds),
                method=self._method(weight, seconds[1]),
                as_of=self._snapshot.cluster.taken_at,
                position=place if work.line and not work.is_admitted else None,
                after=awaited.get(work.key) if weight >= 0.5 else None,
                checked=record.starts,
            )
            for (work, place), seconds, weight in zip(wanted, ranges, weights, strict=True)
            if seconds[1] < _LONGEST
        }

    def _ahead_of(self, work: WaitingWork, needs: StartNeeds) -> Iterator[WaitingWork]:
        """The work before it in its line that lacks room now, and could take any room that would do for it."""
        earlier = (each for each in self.waiting if each.line == work.line and each.since <= work.since)
        ahead = (each for each in earlier if each.workload.priority >= work.workload.priority)
        # Without a queue, work that has no pods waits for its own namespace's quota.
        for each in islice((each for each in ahead if each.line or each.pods), MOST_SIMULATED):
            theirs = each.needs(self.model)
            takes_it = all(any(x.nodes.fits_wherever(own.nodes) for x in theirs.options) for own in needs.options)
            if takes_it and self.model.vacated.allocation_for(theirs) and not self.model.room.allocation_for(theirs):
                yield each

    def _trials(
        self, lines: Sequence[Sequence[WaitingWork]], wanted: Collection[str], given: Mapping[str, StartNeeds]
    ) -> tuple[dict[str, Floats], dict[str, AwaitedRun | None]]:
        """By key, the wait in each trial, and the run that it mostly ends with."""
        fronts_first = [work for row in zip_longest(*lines) for work in row if work]
        simulated = sorted(fronts_first[:MOST_SIMULATED], key=lambda work: work.since)
        moment, holding = self._moment(simulated, given)
        # If wanted work is left out, all the rest of its line is needed to tell how fast that moves.
        left_out = {(work.line, work.is_admitted) for work in fronts_first[MOST_SIMULATED:] if work.key in wanted}
        watched = [at for at, w in enumerate(simulated) if w.key in wanted or (w.line, w.is_admitted) in left_out]
        # No trial need go on for work that no run's end would help.
        watched = [at for at in watched if self.model.vacated.allocation_for(moment.waiters[at].needs)]
        most_steps = self._most_steps * (1 + 2 * self.track_record.simulation_weight) / 5  # Less if it counts for less.
        most_steps = min(most_steps, _MOST_STEPS_OF_A_QUERY) if given else most_steps
        waits, after, _ = moment.simulate(watched, MOST_TRIALS if watched else 1, most_steps)
        count, keys = waits.shape[1], [simulated[at].key for at in watched]
        trials = {work.key: np.full(count, math.inf) for work in simulated} | dict(zip(keys, waits, strict=True))
        for line in lines:
            _extend(line, trials, count)
        return trials, {key: _awaited(row, holding) for key, row in zip(keys, after, strict=True)}

    def _moment(self, waiting: Sequence[WaitingWork], given: Mapping[str, StartNeeds]) -> tuple[QueueState, list[Run]]:
        """With the run of each holder. One that holds quota, and whose pods have yet to start, is a waiter."""
        now, model = self._history.now, self.model
        running, traits = model.running, dict(zip(map(id, self._history.runs), self._history.traits, strict=True))
        if self._replaced:
            running = [(run, held) for run, held in running if not _is_among(self._replaced, run.key, run.top_level)]
        unstarted = {id(work.run) for work in waiting if work.run and not work.run.started}
        held_by = {id(run): held for run, held in running if id(run) in unstarted}
        running = [(run, held) for run, held in running if id(run) not in unstarted]
        holders = [RunningJob.of(run, traits[id(run)], held, now) for run, held in running]
        waiters = [
            work.waiter(given.get(work.key) or work.needs(model), held_by.pop(id(work.run), None)) for work in waiting
        ]
        return QueueState(model, self._known, model.room, holders, waiters), [run for run, _ in running]

    def _method(self, simulation_weight: float, wait: float) -> StartMethod:
        if simulation_weight < 0.75:
            return "past-waits" if simulation_weight < 0.25 else "both"
        return "nothing-ahead" if wait < 1 else "run-times" if self._known.has_run_times else "time-limits"


def _is_among(keys: Collection[str], key: str, top_level: str) -> bool:
    return key in keys or f"{key.partition('/')[0]}/{top_level}" in keys


def _runs(cluster: ClusterState, recorded: Sequence[Run]) -> list[Run]:
    """The record knows more of a finished run than the objects that are left of it."""
    ends = {(run.key, run.finished) for run in recorded}
    finished = [*recorded, *(run for run in cluster.runs if run.finished and (run.key, run.finished) not in ends)]
    latest = sorted(finished, key=lambda run: (run.finished, run.key))[-MOST_RUNS:]
    oldest = cluster.taken_at - LOOK_BACK
    recent = [run for run in latest if run.finished and oldest <= run.finished <= cluster.taken_at]
    return sorted(
        [*recent, *(run for run in cluster.runs if not run.finished)], key=lambda run: (run.submitted, run.key)
    )


def _lines(waiting: Sequence[WaitingWork]) -> list[list[WaitingWork]]:
    lines = defaultdict(list)
    for work in sorted(waiting, key=lambda work: work.place):
        lines[work.line, work.is_admitted].append(work)
    return list(lines.values())


def _extend(line: Sequence[WaitingWork], trials: dict[str, Floats], count: int) -> None:
    """Where the simulation did not get to, the line moves on as fast as it did until then, if it did."""
    unknown = np.full(count, math.nan)
    waits = np.array([trials.get(work.key, unknown) for work in line])
    if (is_unknown := np.isnan(waits)).any():
        has_started = np.isfinite(waits)
        started, until = has_started.sum(axis=0), np.where(has_started, waits, 0).max(axis=0)
        pace = np.where(until > 0, until / np.maximum(started, 1), math.nan)
        waits = np.where(is_unknown, pace * np.maximum(started + is_unknown.cumsum(axis=0), 1), waits)
    trials.update(zip((work.key for work in line), waits, strict=True))


def _awaited(after: Floats, holding: Sequence[Run]) -> AwaitedRun | None:
    ((number, trials),) = Counter(after.tolist()).most_common(1)
    if number < 0 or trials < _LIKELY * len(after):
        return None
    workload = holding[int(number)].workload
    return AwaitedRun(workload.namespace, workload.kind, workload.name)


def _times(now: float, earliest: float, expected: float, latest: float) -> tuple[datetime, datetime, datetime]:
    """Round times, which mostly stay the same from one snapshot to the next."""

    def rounded(wait: float, how: Callable[[float], int]) -> float:
        grain = next(grain for longest, grain in _GRAINS if wait <= longest)
        return max(how((now + min(wait, _LONGEST)) / grain) * grain, now)

    middle = rounded(expected, round)
    low, high = min(rounded(earliest, math.floor), middle), max(rounded(latest, math.ceil), middle)
    return datetime.fromtimestamp(low, UTC), datetime.fromtimestamp(middle, UTC), datetime.fromtimestamp(high, UTC)
