"""How much heavy work a process does at once, and how many requests may wait for their turn."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from capacity.errors import InputError
from dashboard.queries.askers import Asker

MOST_RUNNING = 2  # More would only share the interpreter's lock. Two let a quick question pass a slow one.
MOST_WAITING = 7
MOST_WAITING_PER_USER = 5
WEB_THREADS = MOST_RUNNING + MOST_WAITING + 3  # The rest are always left for pages and health checks.
WAIT_SECONDS = 15
OVERFLOW_SECONDS = 1  # A burst of quick questions may overfill the line, for as long as it moves.

_POLL_SECONDS = 0.1


class BusyError(InputError):
    seconds = 5

    def __init__(self, advice: str = "Try again in a few seconds.") -> None:
        super().__init__(f"The server is busy with other what-ifs, plans, exports and uploads. {advice}")


@dataclass(eq=False)
class _Turn:
    key: Hashable
    user: object
    is_brief: bool
    since: float = field(default_factory=time.monotonic)


class Places:
    """First come, first served, except that no two running turns have the same user or the same key."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: list[_Turn] = []
        self._waiting: list[_Turn] = []
        self._moved = 0.0

    @contextmanager
    def taken(
        self, key: Hashable, asker: Asker | None, is_done: Callable[[], bool], *, briefly: bool = False
    ) -> Iterator[None]:
        """Enters without a place once somebody else's work `is_done`. A job has no `asker`, and is never refused."""
        turn = _Turn(key, asker.user if asker else object(), briefly)
        with self._changed:
            self._waiting.append(turn)
            try:
                while not is_done():
                    if asker:
                        asker.require_present()
                    if self._next() is turn:
                        self._running.append(turn)
                        self._moved = time.monotonic()
                        break
                    if asker and time.monotonic() >= self._deadline(turn):
                        raise BusyError
                    self._changed.wait(_POLL_SECONDS)
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                if turn in self._running:
                    self._running.remove(turn)
                    self._moved = time.monotonic()
                    self._changed.notify_all()

    def _next(self) -> _Turn | None:
        if len(self._running) >= MOST_RUNNING:
            return None
        keys, users = {each.key for each in self._running}, {each.user for each in self._running}
        return next((each for each in self._waiting if each.key not in keys and each.user not in users), None)

    def _deadline(self, turn: _Turn) -> float:
        if turn.is_brief or turn not in self._admitted():
            return min(turn.since, self._moved) + OVERFLOW_SECONDS
        # That work's own limits end the wait. The next turn counts, since its thread may not have woken yet.
        is_under_way = any(each and each.key == turn.key for each in (*self._running, self._next()))
        return float("inf") if is_under_way else turn.since + WAIT_SECONDS

    def _admitted(self) -> list[_Turn]:
        admitted, by_user = [], Counter[object]()
        for each in self._waiting:
            by_user[each.user] += 1
            if by_user[each.user] <= MOST_WAITING_PER_USER:
                admitted.append(each)
        return admitted[:MOST_WAITING]
