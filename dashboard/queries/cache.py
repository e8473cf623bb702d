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
from django.db.models import QuerySet

from capacity.scheduling.snapshot import SchedulerSnapshot
from dashboard.queries.view import ClusterView

P = ParamSpec("P")
T = TypeVar("T")
MIB = 2**20


class BoundedCache:
    """Drops what was used longest ago. Threads that ask for the same key wait for one computation."""

    def __init__(self, most_bytes: int, size_of: Callable[[Any], int]) -> None:
        self._entries = cachetools.LRUCache[Hashable, tuple[Any, int]](most_bytes, lambda entry: entry[1])
        self._lock = threading.Condition()

        @cachetools.cached(self._entries, key=lambda key, compute: key, condition=self._lock)
        def entry(key: Hashable, compute: Callable[[], Any]) -> tuple[Any, int]:
            value = compute()
            return value, min(size_of(value), most_bytes)  # One that is over the limit is kept, alone.

        self._entry = entry

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        value: T = self._entry(key, compute)[0]
        return value

    def __contains__(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._entries

    def discard(self, is_outdated: Callable[[Any], bool]) -> None:
        with self._lock:
            for key in [key for key in self._entries if is_outdated(key)]:
                del self._entries[key]


class CollectingCache(BoundedCache):
    """For values that hold cycles. Python would seldom free the dropped ones, since it does not count their pods."""

    def __init__(self, most_bytes: int, size_of: Callable[[Any], int]) -> None:
        self._most_uncollected, self._uncollected = most_bytes // 4, 0

        def counted_size(value: Any) -> int:
            self._uncollected += (size := size_of(value))
            return size

        super().__init__(most_bytes, counted_size)

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        value = super().get(key, compute)
        if self._uncollected > self._most_uncollected:
            self._uncollected = 0
            gc.collect()
        return value


def _answer_size(answer: object) -> int:
    """An estimate: arrays count as they are, and other objects take several times the room of their pickle."""
    if isinstance(answer, bytes):
        return 4096 + len(answer)
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(answer, pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append)
    return 4096 + 6 * len(pickled) + sum(array.raw().nbytes for array in arrays)


def _state_size(state: SchedulerSnapshot) -> int:
    """Fitted to what tracemalloc counts on clusters with few and with many distinct pod specs."""
    pods, nodes = state.cluster.pods, state.cluster.nodes
    return MIB // 4 + 1000 * (len(pods) + len(nodes)) + 3000 * len({id(pod.shape) for pod in pods})


# Separate budgets, or a search that unpacks every cluster of a fleet would push out the answers that spare the next.
ANSWERS = BoundedCache(96 * MIB, _answer_size)
STATES = CollectingCache(settings.CLUSTER_CACHE_BYTES, _state_size)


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

    def run(query: QuerySet[Any, Any]) -> Any:
        return query.count() if counted else list(query)

    def compute() -> Any:
        if current is not None:
            found = run(current)
            if view.is_still_latest():
                return found
        return run(rows)

    try:
        sql = repr(rows.query.sql_with_params())
    except EmptyResultSet:
        return 0 if counted else []
    return ANSWERS.get((view.key, sql, counted), compute)


def clear() -> None:
    for each in (ANSWERS, STATES):
        each.discard(lambda key: True)
