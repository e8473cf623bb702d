"""The discrete-event simulation. Whenever work ends or arrives, all that can start does, in the order of its queue.

Waiting work is filed under what stopped it, and is tried again only once that has room. So an event costs as much as
there are distinct obstacles, however long the queues are.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from capacity.checkpoints import checkpoint
from capacity.simulation.queue.node_room import NodeNeed, NodeRoom, NodeSet, Taken
from capacity.simulation.queue.quota_accounts import Charge, QuotaUse

_Obstacle = Charge | NodeNeed
_Try = tuple[int, float, int, int]  # The negated priority, the time of submission, the task and its option.
_STEPS_PER_TRY = 12  # A step is about as long as a look at one node.


class Allocation(Struct, frozen=True, gc=False):
    """What running work holds."""

    charges: Sequence[Charge]
    taken: Taken


class StartOption(NamedTuple):
    """One choice of flavors."""

    charges: Sequence[Charge]
    nodes: NodeNeed


class StartNeeds(NamedTuple):
    """Work starts by the first of its `options` that has room. In a `strict_line`, nothing passes it."""

    options: Sequence[StartOption]
    strict_line: str = ""


class QueueTask(NamedTuple):
    """Times are in seconds, from any origin. A task that never ends runs for `math.inf`."""

    needs: StartNeeds
    submitted: float
    seconds: float
    priority: int = 0
    held: Allocation | None = None  # What it has already, and keeps until its end.


class RunningWork(NamedTuple):
    """What each piece holds, and when it ends."""

    allocations: Sequence[Allocation] = ()
    ends: ArrayLike = ()


_NOTHING_RUNS = RunningWork()


@dataclass
class ClusterRoom:
    quotas: QuotaUse
    nodes: NodeRoom

    def clone(self) -> "ClusterRoom":
        return ClusterRoom(self.quotas.clone(), self.nodes.clone())

    def take(self, allocation: Allocation) -> None:
        self.quotas.add(allocation.charges)
        self.nodes.take(allocation.taken)

    def release(self, allocation: Allocation) -> NodeSet:
        self.quotas.add(allocation.charges, -1)
        return self.nodes.release(allocation.taken)

    def attempt(self, option: StartOption) -> Allocation | _Obstacle:
        """Nothing is taken."""
        for charge in option.charges:
            if refusal := self.quotas.refusal(charge):
                return refusal
        if (taken := self.nodes.find(option.nodes)) is not None:
            return Allocation(option.charges, taken)
        looser = option.nodes.looser
        return looser if looser and self.nodes.find(looser) is None else option.nodes

    def allocation_for(self, needs: StartNeeds) -> Allocation | None:
        return next((each for each in map(self.attempt, needs.options) if isinstance(each, Allocation)), None)

    def clears(self, obstacle: _Obstacle) -> bool:
        if isinstance(obstacle, NodeNeed):
            return self.nodes.find(obstacle) is not None
        return self.quotas.refusal(obstacle) is None


@dataclass
class QueueOutcome:
    """By the task's number. `after` has the running work whose end let a task start, where it was not another task."""

    starts: dict[int, float] = field(default_factory=dict)
    after: dict[int, int] = field(default_factory=dict)
    steps: int = 0
    cut_at: float = math.inf  # The time at which the steps ran out.


def run_queue(
    room: ClusterRoom,
    tasks: Iterable[QueueTask],
    running: RunningWork = _NOTHING_RUNS,
    *,
    start: float = -math.inf,
    watched: Iterable[int] | None = None,
    most_steps: float = math.inf,
) -> QueueOutcome:
    """`tasks` come in order of submission, and are read no sooner than needed.

    It stops once the `watched` tasks have started, or nothing is left to happen. The room does not change.
    """
    queue, arrivals, now = _Queue(room.clone(), running), iter(tasks), start
    spared = math.inf  # The first event takes in all that waits, and is not counted.
    missing = None if watched is None else set(watched)
    coming, outcome, ends = next(arrivals, None), queue.outcome, queue.ends
    while missing is None or missing:
        checkpoint()
        if (event := min(coming.submitted if coming else math.inf, ends[0][0] if ends else math.inf)) == math.inf:
            break
        if queue.steps > most_steps + spared:
            outcome.cut_at = event
            break
        now, ended, freed = max(now, event), None, 0
        while ends and ends[0][0] <= now:
            ended, allocation = queue.next_end()
            freed |= queue.room.release(allocation)
        while coming and coming.submitted <= now:
            queue.submit(coming)
            coming = next(arrivals, None)
        if ended is not None:
            queue.wake(freed)
        for number in queue.start_all(now):
            if ended is not None and ended < len(running.allocations):
                outcome.after[number] = ended
            if missing:
                missing.discard(number)
        spared = min(spared, queue.steps)
    outcome.steps = queue.steps
    return outcome


class _Queue:
    def __init__(self, room: ClusterRoom, running: RunningWork) -> None:
        self.room, self.outcome = room, QueueOutcome()
        # Most of a large cluster's work outlasts the simulation, so each piece joins the heap when the last leaves it.
        order = np.argsort(running.ends, kind="stable")
        times, numbers = np.asarray(running.ends)[order].tolist(), order.tolist()
        self._later = zip(times, numbers, map(running.allocations.__getitem__, numbers), strict=True)
        self.ends = [*islice(self._later, 1)]
        self._first_number = self._steps = len(times)
        self._tasks: list[QueueTask] = []
        self._ready: list[tuple[_Try, int, _Obstacle | None]] = []  # With a serial number, as obstacles have no order.
        self._waiting: dict[_Obstacle, list[_Try]] = {}
        self._lines: dict[str, list[_Try]] = defaultdict(list)

    @property
    def steps(self) -> int:
        return self._steps + self.room.nodes.steps

    def next_end(self) -> tuple[int, Allocation]:
        _, number, allocation = heappop(self.ends)
        if number < self._first_number and (following := next(self._later, None)):
            heappush(self.ends, following)
        return number, allocation

    def submit(self, task: QueueTask) -> None:
        first = -task.priority, task.submitted, len(self._tasks), 0
        self._tasks.append(task)
        if line := task.needs.strict_line:
            heappush(self._lines[line], first)
        self._offer_all(first)

    def _offer_all(self, first: _Try) -> None:
        priority, submitted, number, _ = first
        for option in range(len(self._tasks[number].needs.options)):
            self._offer((priority, submitted, number, option), None)

    def _offer(self, attempt: _Try, obstacle: _Obstacle | None) -> None:
        self._steps += _STEPS_PER_TRY
        heappush(self._ready, (attempt, self._steps, obstacle))

    def wake(self, freed: NodeSet) -> None:
        self._steps += len(self._waiting)
        for obstacle, waiting in self._waiting.items():
            is_unchanged = isinstance(obstacle, NodeNeed) and not self.room.nodes.has_use_for(obstacle, freed)
            if not is_unchanged and self.room.clears(obstacle):
                self._offer(waiting[0], obstacle)

    def start_all(self, now: float) -> list[int]:
        started: list[int] = []
        while self._ready:
            attempt, _, obstacle = heappop(self._ready)
            if obstacle is not None:
                if started and not self.room.clears(obstacle):
                    continue
                attempt = heappop(waiting := self._waiting[obstacle])
                if waiting:
                    self._offer(waiting[0], obstacle)
                else:
                    del self._waiting[obstacle]
            if self._start(attempt, now):
                started.append(attempt[2])
        return started

    def _start(self, attempt: _Try, now: float) -> bool:
        _, _, number, option = attempt
        task = self._tasks[number]
        line = self._lines[task.needs.strict_line] if task.needs.strict_line else None
        if number in self.outcome.starts or (line and line[0][2] != number):
            return False
        found = self.room.attempt(task.needs.options[option])
        if not isinstance(found, Allocation):
            heappush(self._waiting.setdefault(found, []), attempt)
            return False
        self.room.take(found)
        self.outcome.starts[number] = now
        if task.held:
            taken = {node: found.taken.get(node, 0) + amounts for node, amounts in task.held.taken.items()}
            found = Allocation([*found.charges, *task.held.charges], found.taken | taken)
        heappush(self.ends, (now + task.seconds, self._first_number + number, found))
        if line:
            heappop(line)
            if line:
                self._offer_all(line[0])
        return True
