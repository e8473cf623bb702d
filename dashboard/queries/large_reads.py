"""Reading that grows with the cluster or its history. It waits for the same places as simulations do."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from capacity.gc_pause import paused_gc
from dashboard.queries.askers import current_asker
from dashboard.queries.cache import ANSWERS
from dashboard.queries.simulations import in_a_place
from dashboard.queries.view import ClusterView

T = TypeVar("T")

MOST_PODS_WITHOUT_PLACE = 5000

_has_place = ContextVar("has_place", default=False)


def is_large(view: ClusterView) -> bool:
    return bool(view.snapshot.totals and view.snapshot.totals["pods"] > MOST_PODS_WITHOUT_PLACE)


def large_read(key: Hashable, read: Callable[[], T], *, needs_place: bool = True) -> T:
    """Made once for all who ask for the `key`, and cached. `read` must not start a simulation."""
    with reading_place(key, is_needed=needs_place):
        return ANSWERS.get(key, paused_gc()(read))


@contextmanager
def reading_place(key: Hashable = None, *, is_needed: bool = True) -> Iterator[None]:
    """One read may be part of another, and a job has limits of its own."""
    if not is_needed or _has_place.get() or current_asker.get() is None:
        yield
        return
    with in_a_place(key or object()):
        before = _has_place.set(True)
        try:
            yield
        finally:
            _has_place.reset(before)
