"""A cluster's queues at one moment, now or in the past, simulated many times over."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from capacity.cluster.runs import Run
from capacity.cluster.tables import Numbers
from capacity.simulation.queue.events import Allocation, ClusterRoom, QueueTask, RunningWork, StartNeeds, run_queue
from capacity.simulation.queue.model import QueueModel
from capacity.simulation.starts.chances import MOST_TRIALS, chances_of
from capacity.simulation.starts.durations import Floats, Remaining
from capacity.simulation.starts.history import DAY, HistoryAsOf, RunFeatures

MOST_SIMULATED = 500  # Of the work that waits.

_FEWEST_TRIALS, _OVERRUN = 3, 2  # For the first trials, the steps may be overrun by that factor.
_MOST_ARRIVALS = 400  # In one trial.
_DAYS_OF_ARRIVALS, _DAYS_AHEAD = 14, 60
_STEPS_PER_DRAW = 6
_DRAWS_AT_ONCE = 10_000  # A small cluster draws for all trials together. A large one gets to only a few of them.


class RunningJob(Struct, frozen=True, gc=False):
    name: str
    traits: RunFeatures
    started: float
    deadline: float  # Infinite if it has none.
    allocation: Allocation

    @classmethod
    def of(cls, run: Run, traits: RunFeatures, allocation: Allocation, now: float) -> "RunningJob":
        started, deadline = run.started or run.admitted, run.deadline.timestamp() if run.deadline else math.inf
        return cls(run.key, traits, min(started.timestamp(), now) if started else now, deadline, allocation)


class WaitingJob(NamedTuple):
    name: str
    traits: RunFeatures
    submitted: float
    priority: int
    needs: StartNeeds
    held: Allocation | None = None


class SimulatedWaits(NamedTuple):
    """A row for each waiter and a column for each trial. A wait is NaN if the steps ran out before its start.

    `after` is the number of the holder at whose end it started, or else -1.
    """

    waits: Floats
    after: Floats
    steps: int


@dataclass(frozen=True)
class QueueState:
    model: QueueModel
    known: HistoryAsOf
    room: ClusterRoom
    holders: Sequence[RunningJob]
    waiters: Sequence[WaitingJob]

    def simulate(self, watched: Sequence[int], trials: int, most_steps: float) -> SimulatedWaits:
        """Each trial draws run times anew, and lets the work of another past day arrive again."""
        time, allocations = self.known.time, [each.allocation for each in self.holders]
        times_left, arrivals = self._times_left(), self._arrivals()
        waits, after, steps = [], [], 0
        for trial in range(trials):
            if steps > most_steps * (1 if trial >= _FEWEST_TRIALS else _OVERRUN):
                break
            of_holders, of_waiters = np.split(next(times_left), [len(allocations)])
            running = RunningWork(allocations, time + of_holders)
            tasks = (
                QueueTask(each.needs, each.submitted, seconds, each.priority, each.held)
                for each, seconds in zip(self.waiters, of_waiters.tolist(), strict=True)
            )
            coming = chain(tasks, islice(next(arrivals), _MOST_ARRIVALS))
            outcome = run_queue(
                self.room, coming, running, start=time, watched=watched, most_steps=most_steps * _OVERRUN
            )
            absent = math.inf if outcome.cut_at == math.inf else math.nan
            waits.append([outcome.starts.get(number, absent) - time for number in watched])
            after.append([outcome.after.get(number, -1) for number in watched])
            steps += outcome.steps + _STEPS_PER_DRAW * (len(self.holders) + len(self.waiters))
        return SimulatedWaits(np.array(waits).T, np.array(after).T, steps)

    def _times_left(self) -> Iterator[Floats]:
        """For each trial, those of the holders and then of the waiters."""
        jobs: list[RunningJob | WaitingJob] = [*self.holders, *self.waiters]
        elapsed = np.array([self.known.time - each.started for each in self.holders] + [0.0] * len(self.waiters))
        deadlines = np.array([each.deadline for each in self.holders] + [math.inf] * len(self.waiters))
        left = self.known.run_left([each.traits for each in jobs], elapsed, deadlines)
        return _by_trial(left, [each.name for each in jobs])

    def _arrivals(self) -> Iterator[Iterator[QueueTask]]:
        """For each trial. A run takes its own time if it has ended, and else a draw."""
        history, time = self.known.history, self.known.time
        days = min(int((time - history.whole_since) // DAY), _DAYS_OF_ARRIVALS)
        numbers = np.arange(*np.searchsorted(history.submitted, (time - days * DAY, time)))
        if days < 1 or not len(numbers):
            yield from repeat(iter(()))
        going = numbers[history.finished[numbers] > time]
        elapsed, left = self.known.rest_of(going)
        for trial, drawn in enumerate(_by_trial(left, [history.runs[at].workload.name for at in going.tolist()])):
            seconds = np.minimum(history.finished, time) - history.started
            seconds[going] = elapsed + drawn
            arriving = numbers[seconds[numbers] >= 0]  # Not those that ended without a start.
            yield self._arriving(arriving, seconds, (1 + trial * 17 % days) * DAY, days * DAY)

    def _arriving(self, numbers: Numbers, seconds: Floats, shift: int, period: int) -> Iterator[QueueTask]:
        """From the same time of day, and then round and round."""
        history = self.known.history
        first = int(np.searchsorted(history.submitted[numbers], self.known.time - shift))
        while shift < _DAYS_AHEAD * DAY:
            for at in numbers[first:].tolist():
                workload, submitted = history.runs[at].workload, float(history.submitted[at]) + shift
                needs = self.model.needs(workload, is_past=True)
                yield QueueTask(needs, submitted, float(seconds[at]), workload.priority)
            first, shift = 0, shift + period


def _by_trial(left: Remaining, names: Sequence[str]) -> Iterator[Floats]:
    chances, together = chances_of(names), 1 + _DRAWS_AT_ONCE // (1 + len(names))
    for first in range(0, MOST_TRIALS, together):
        yield from left.draw(chances[:, first : first + together]).T


def past_moment(model: QueueModel, known: HistoryAsOf) -> tuple[QueueState, list[int]]:
    """With the numbers of the runs that waited. It has today's nodes and quotas, and running work is placed anew."""
    history, time, room, holders = known.history, known.time, model.vacated.clone(), []
    is_present, has_started = (history.submitted <= time) & (time < history.finished), history.started <= time
    for number in sorted(np.flatnonzero(is_present & has_started).tolist(), key=lambda at: -history.traits[at].gpus):
        run = history.runs[number]
        if allocation := room.allocation_for(model.needs(run.workload, is_past=True)):
            room.take(allocation)
            holders.append(
                RunningJob(run.key, history.traits[number], float(history.started[number]), math.inf, allocation)
            )
    numbers, waiters = np.flatnonzero(is_present & ~has_started)[:MOST_SIMULATED].tolist(), []
    for number in numbers:
        run, submitted = history.runs[number], float(history.submitted[number])
        needs = model.needs(run.workload, is_past=True)
        waiters.append(WaitingJob(run.key, history.traits[number], submitted, run.workload.priority, needs))
    return QueueState(model, known, room, holders, waiters), numbers
