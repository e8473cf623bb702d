"""The one way from a request to a whole cluster in memory: shared, in a place, and within a budget."""

import math
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeVar

from django.conf import settings
from django.db import connection

from capacity.cluster.codec import unpack
from capacity.errors import InputError
from capacity.gc_pause import paused_gc
from capacity.scheduling.snapshot import SchedulerSnapshot
from dashboard.history.models import Cluster, StateCache
from dashboard.queries.askers import current_asker
from dashboard.queries.cache import ANSWERS, STATES
from dashboard.queries.places import Places
from dashboard.queries.supervision import OutOfTimeError, supervised
from dashboard.queries.view import ClusterView

T = TypeVar("T")

PLACES = Places()

_PODS_PER_BUDGET = 50_000  # So many add the setting's seconds once more.
# What a snapshot's indexes take, fitted to what tracemalloc counts after a few what-ifs.
_INDEX_BYTES, _BYTES_PER_NODE, _BYTES_PER_POD = 100_000, 200, 12


class NotLoadedError(InputError):
    """The latest snapshot's blob is gone, or was written by another version."""


class OverBudgetError(InputError):
    """Asking the same of the same snapshot is refused at once."""


class TooLateError(Exception):
    """The work was not begun."""


class WorkBudget(NamedTuple):
    noun: str
    share: float  # Of a what-if's CPU time.
    advice: str
    measure: str = "CPU time"

    def seconds(self, pods: int) -> float:
        return float(settings.WHATIF_SECONDS * self.share * (1 + pods / _PODS_PER_BUDGET))

    def refusal(self, seconds: float) -> str:
        return (
            f"{self.noun} needs more than its {seconds:.1f} seconds of {self.measure}, and was stopped. "
            f"{self.advice} An admin can raise HEADROOM_WHATIF_SECONDS."
        )


class _Refusal(NamedTuple):
    text: str


def simulated(
    view: ClusterView,
    key: Hashable,
    work: Callable[[SchedulerSnapshot], T],
    budget: WorkBudget,
    start_by: float = math.inf,
) -> T:
    """What `work` makes of the latest snapshot. The `key` names all else that it depends on, such as the scope.

    After the monotonic time `start_by`, only an answer that is known already is given.
    """
    view, asker = view.latest, current_asker.get()
    key = view.snapshot.key, budget, key
    if time.monotonic() >= start_by and key not in ANSWERS:
        raise TooLateError

    def compute() -> T | _Refusal:
        with scheduler_snapshot_of(view) as snapshot:
            seconds = budget.seconds(len(snapshot.cluster.pods))
            try:
                with supervised(seconds, asker):
                    return work(snapshot)
            except OutOfTimeError:
                return _Refusal(budget.refusal(seconds))

    with in_a_place(key):
        outcome = ANSWERS.get(key, compute)
    if isinstance(outcome, _Refusal):
        raise OverBudgetError(outcome.text)
    return outcome


def in_a_place(key: Hashable) -> AbstractContextManager[None]:
    # In a transaction, such as that of a form which saves an alert, waiting would hold up SQLite's other writers.
    return PLACES.taken(key, current_asker.get(), lambda: key in ANSWERS, briefly=connection.in_atomic_block)


class _LoadedCluster:
    """It grows as questions decode more of it."""

    def __init__(self, cluster: Cluster) -> None:
        self.size = 0
        blob = StateCache.objects.filter(cluster=cluster).values_list("data", flat=True).first()
        with paused_gc():
            if blob is None or (state := unpack(bytes(blob), self._grow)) is None:
                raise NotLoadedError(f"the what-if on {cluster} will work again after its next snapshot")
            self.snapshot = SchedulerSnapshot.of(state)
        self._grow(_INDEX_BYTES + _BYTES_PER_NODE * len(state.nodes) + _BYTES_PER_POD * len(state.pods))

    def _grow(self, size: int) -> None:
        self.size += size


def _key_of(view: ClusterView) -> Hashable:
    return view.cluster.pk, view.latest.snapshot.key


def is_loaded(view: ClusterView) -> bool:
    return _key_of(view) in STATES


@contextmanager
def scheduler_snapshot_of(view: ClusterView) -> Iterator[SchedulerSnapshot]:
    """Of the latest snapshot, which each process unpacks once for readers of every scope."""

    def load() -> _LoadedCluster:
        STATES.discard(lambda key: key[0] == view.cluster.pk)  # Nobody will ask about its predecessor again.
        return _LoadedCluster(view.cluster)

    key = _key_of(view)
    try:
        yield STATES.get(key, load).snapshot
    finally:
        STATES.measure_again(key)
