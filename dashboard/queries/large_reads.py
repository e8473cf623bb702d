"""Reading that grows with the cluster or its history. It has a budget, and waits for the places of simulations."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from capacity.gc_pause import paused_gc
from dashboard.queries.askers import current_asker
from dashboard.queries.cache import ANSWERS
from dashboard.queries.simulations import OverBudgetError, WorkBudget, in_a_place
from dashboard.queries.supervision import OutOfTimeError, supervised
from dashboard.queries.view import ClusterView

T = TypeVar("T")

MOST_PODS_WITHOUT_PLACE = 5000
REFUSED_SECONDS = 60  # Not for good, since the database may only have been busy.

# The same for every cluster: a small one can have a long history, and a read may span the fleet.
_BUDGET = WorkBudget("This request", 24, "Ask for a shorter time or for fewer rows.", "CPU and database time")
_has_place = ContextVar("has_place", default=False)


class _Overrun(NamedTuple):
    text: str
    until: float


def is_large(view: ClusterView) -> bool:
    return bool(view.snapshot.totals and view.snapshot.totals["pods"] > MOST_PODS_WITHOUT_PLACE)


def large_read(key: Hashable, read: Callable[[], T], *, needs_place: bool = True) -> T:
    """Made once for all who ask for the `key`, and cached. `read` must not start a simulation."""
    is_limited = needs_place and _is_own_request()

    def compute() -> T | _Overrun:
        try:
            with _within_budget() if is_limited else nullcontext(), paused_gc():
                return read()
        except OverBudgetError as error:
            if not is_limited:
                raise
            return _Overrun(str(error), time.monotonic() + REFUSED_SECONDS)

    with in_a_place(key) if is_limited else nullcontext():
        outcome = ANSWERS.get(key, compute)
    if not isinstance(outcome, _Overrun):
        return outcome
    if time.monotonic() < outcome.until and current_asker.get():
        raise OverBudgetError(outcome.text)
    ANSWERS.discard(lambda each: each == key)
    return large_read(key, read, needs_place=needs_place)


@contextmanager
def reading_place(*, is_needed: bool = True) -> Iterator[None]:
    """For a read that is not shared."""
    if is_needed and _is_own_request():
        with in_a_place(object()), _within_budget():
            yield
    else:
        yield


def _is_own_request() -> bool:
    """One read may be part of another, and a job has limits of its own."""
    return not _has_place.get() and current_asker.get() is not None


@contextmanager
def _within_budget() -> Iterator[None]:
    seconds, before = _BUDGET.seconds(pods=0), _has_place.set(True)
    try:
        with supervised(seconds, current_asker.get()):
            yield
    except OutOfTimeError:
        raise OverBudgetError(_BUDGET.refusal(seconds)) from None
    finally:
        _has_place.reset(before)
