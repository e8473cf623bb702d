"""A cluster's queues at one moment, now or in the past, simulated many times over."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from capacity.cluster.runs import Run
from capacity.simulation.queue.events import Allocation, ClusterRoom, QueueTask, StartNeeds, run_queue
from capacity.simulation.queue.model import QueueModel
from capacity.simulation.starts.chances import chances_of
from capacity.simulation.starts.durations import Floats
from capacity.simulation.starts.history import DAY, HistoryAsOf, RunFeatures

MOST_SIMULATED = 500  # Of the work that waits.

_FEWEST_TRIALS, _OVERRUN = 3, 2  # For the first trials, the steps may be overrun by that factor.
_MOST_ARRIVALS = 400  # In one trial.
_DAYS_OF_ARRIVALS, _DAYS_AHEAD = 14, 60
_STEPS_PER_DRAW = 6


class RunningJob(NamedTuple):
    name: str
    traits: RunFeatures
    started: float
    deadline: float | None
    allocation: Allocation

    @classmethod
    def of(cls, run: Run, traits: RunFeatures, allocation: Allocation, now: float) -> "RunningJob":
        started, deadline = run.started or run.admitted, run.deadline.timestamp() if run.deadline else None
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
        known, time = self.known, self.known.time
        ending = [
            (each.allocation, known.run_left(each.traits, time - each.started, each.deadline), chances_of(each.name))
            for each in self.holders
        ]
        waiting = [(each, known.run_left(each.traits), chances_of(each.name)) for each in self.waiters]
        waits, after, steps = [], [], 0
        for trial in range(trials):
            if steps > most_steps * (1 if trial >= _FEWEST_TRIALS else _OVERRUN):
                break
            running = [(time + left.draw(chances[trial]), allocation) for allocation, left, chances in ending]
            tasks = (
                QueueTask(each.needs, each.submitted, left.draw(chances[trial]), each.priority, each.held)
                for each, left, chances in waiting
            )
            coming = chain(tasks, islice(self._arrivals(trial), _MOST_ARRIVALS))
            outcome = run_queue(
                self.room, coming, running, start=time, watched=watched, most_steps=most_steps * _OVERRUN
            )
            absent = math.inf if outcome.cut_at == math.inf else math.nan
            waits.append([outcome.starts.get(number, absent) - time for number in watched])
            after.append([outcome.after.get(number, -1) for number in watched])
            steps += outcome.steps + _STEPS_PER_DRAW * (len(ending) + len(waiting))
        return SimulatedWaits(np.array(waits).T, np.array(after).T, steps)

    def _arrivals(self, trial: int) -> Iterator[QueueTask]:
        """From the same time of day, and then round and round."""
        history, time = self.known.history, self.known.time
        if (days := min(int((time - history.whole_since) // DAY), _DAYS_OF_ARRIVALS)) < 1:
            return
        shift = (1 + trial * 17 % days) * DAY
        first, number, last = np.searchsorted(history.submitted, (time - days * DAY, time - shift, time)).tolist()
        while first < last and shift < _DAYS_AHEAD * DAY:
            for at in range(number, last):
                workload, seconds = (
                    history.runs[at].workload,
                    self.known.run_time(at, chances_of(history.runs[at].workload.name)[trial]),
                )
                if seconds is not None:
                    needs = self.model.needs(workload, is_past=True)
                    yield QueueTask(needs, float(history.submitted[at]) + shift, seconds, workload.priority)
            number, shift = first, shift + days * DAY


def past_moment(model: QueueModel, known: HistoryAsOf) -> tuple[QueueState, list[int]]:
    """With the numbers of the runs that waited. It has today's nodes and quotas, and running work is placed anew."""
    history, time, room, holders = known.history, known.time, model.vacated.clone(), []
    is_present, has_started = (history.submitted <= time) & (time < history.finished), history.started <= time
    for number in sorted(np.flatnonzero(is_present & has_started).tolist(), key=lambda at: -history.traits[at].gpus):
        run = history.runs[number]
        if allocation := room.allocation_for(model.needs(run.workload, is_past=True)):
            room.take(allocation)
            holders.append(
                RunningJob(run.key, history.traits[number], float(history.started[number]), None, allocation)
            )
    numbers, waiters = np.flatnonzero(is_present & ~has_started)[:MOST_SIMULATED].tolist(), []
    for number in numbers:
        run, submitted = history.runs[number], float(history.submitted[number])
        needs = model.needs(run.workload, is_past=True)
        waiters.append(WaitingJob(run.key, history.traits[number], submitted, run.workload.priority, needs))
    return QueueState(model, known, room, holders, waiters), numbers
