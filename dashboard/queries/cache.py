"""All that a process keeps between requests. What is read of one snapshot never changes, so nothing is invalidated."""

import gc
import pickle
import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import cachetools
from django.conf import settings
from django.core.exceptions import EmptyResultSet
from django.db.models import Count, QuerySet

from dashboard.queries.view import ClusterView

P = ParamSpec("P")
T = TypeVar("T")
MIB = 2**20


class BoundedCache:
    """Drops what was used longest ago. Threads that ask for the same key wait for one computation."""

    def __init__(self, most_bytes: int, size_of: Callable[[Any], int]) -> None:
        self._entries = cachetools.LRUCache[Hashable, tuple[Any, int]](most_bytes, lambda entry: entry[1])
        self._lock = threading.Condition()
        # One that is over the limit is kept, alone.
        self._size_of: Callable[[Any], int] = lambda value: min(size_of(value), most_bytes)
        self._taken_in = 0  # Bytes, with those that were dropped since.

        @cachetools.cached(self._entries, key=lambda key, compute: key, condition=self._lock)
        def entry(key: Hashable, compute: Callable[[], Any]) -> tuple[Any, int]:
            size = self._size_of(value := compute())
            self._taken_in += size
            return value, size

        self._entry = entry

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        value: T = self._entry(key, compute)[0]
        return value

    def __contains__(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._entries

    def measure_again(self, key: Hashable) -> None:
        with self._lock:
            if key in self._entries:
                value, before = self._entries.pop(key)
                self._entries[key] = value, (size := self._size_of(value))
                self._taken_in += size - before

    def discard(self, is_outdated: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in [key for key in self._entries if is_outdated(key)]:
                del self._entries[key]


class CollectingCache(BoundedCache):
    """For values that hold cycles. Python would seldom free the dropped ones, since it does not count their pods."""

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        value = super().get(key, compute)
        if self._taken_in - self._entries.currsize > self._entries.maxsize // 8:
            self.collect()
        return value

    def collect(self) -> None:
        self._taken_in = int(self._entries.currsize)
        gc.collect()


def _answer_size(answer: object) -> int:
    """An estimate: arrays count as they are, and other objects take several times the room of their pickle."""
    if isinstance(answer, bytes):
        return 4096 + len(answer)
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(answer, pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append)
    return 4096 + 7 * len(pickled) + sum(array.raw().nbytes for array in arrays)


# Separate budgets, or a search that unpacks every cluster of a fleet would push out the answers that spare the next.
ANSWERS = BoundedCache(64 * MIB, _answer_size)
STATES = CollectingCache(settings.CLUSTER_CACHE_BYTES, lambda stored: stored.size)


def cached(function: Callable[P, T]) -> Callable[P, T]:
    """By its arguments, of which a view counts as its snapshot and its scope. Callers must not change the answer."""

    @wraps(function)
    def lookup(*args: P.args, **kwargs: P.kwargs) -> T:
        parts = (each.key if isinstance(each, ClusterView) else each for each in (*args, *kwargs.values()))
        return ANSWERS.get((function, *parts, *kwargs), lambda: function(*args, **kwargs))

    return lookup


def cached_query(
    view: ClusterView, rows: QuerySet[Any, Any], *, counted: bool = False, current: QuerySet[Any, Any] | None = None
) -> Any:
    """The results of a query about the view's snapshot, or their number. `current` asks it of `current_versions`."""

    def compute() -> Any:
        if current is not None and view.is_latest:
            found = list(current)
            if view.is_still_latest():
                return found
        # For COUNT(*), Postgres would rather read the whole index of the past than any of the table.
        return rows.aggregate(count=Count("digest"))["count"] if counted else list(rows)

    try:
        sql = repr(rows.query.sql_with_params())
    except EmptyResultSet:
        return 0 if counted else []
    return ANSWERS.get((view.key, sql, counted), compute)


def clear() -> None:
    for each in (ANSWERS, STATES):
        each.discard(lambda key: True)
