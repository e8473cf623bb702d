"""Reading each kind of stored row, whole or by the page."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from django.db.models import Count, Q, TextField, Window
from django.db.models.functions import Cast
from django.utils.functional import cached_property

from capacity.report.devices import DeviceRow
from capacity.report.gpus import GpuRow
from capacity.report.namespaces import NamespaceRow
from capacity.report.nodes import NodeRow
from capacity.report.pods import AskingPod, PodRow
from capacity.report.pools import PoolRow
from capacity.serialization import decode_hook, from_plain
from capacity.wording.rows import PendingRow, QueuedRow
from dashboard.history.models import (
    DeviceVersion,
    GpuVersion,
    NamespaceVersion,
    NodeVersion,
    PendingVersion,
    PodVersion,
    PoolVersion,
    QueuedVersion,
    Version,
)
from dashboard.queries.cache import cached_query
from dashboard.queries.filters import (
    CurrentPodFilters,
    DeviceFilters,
    Filters,
    GpuFilters,
    NamespaceFilters,
    NodeFilters,
    PendingFilters,
    PodFilters,
    PoolFilters,
    QueuedFilters,
    Rows,
)
from dashboard.queries.parameters import ORDERING, parse
from dashboard.queries.view import ClusterView


@dataclass(frozen=True)
class Listing:
    model: type[Version]
    row_type: Any
    filters: type[Filters]
    join: Callable[[ClusterView, Iterable[object]], Sequence[Any]] | None = None
    check: Callable[[ClusterView], None] = lambda _: None  # Raises if an empty list would mean "unknown".

    def versions(self, view: ClusterView, given: Mapping[str, Any]) -> Rows:
        """Those that the query parameters ask for, in their order."""
        return self.filters(given, view.versions(self.model), view=view).rows()

    def select(self, view: ClusterView, given: Mapping[str, Any]) -> "StoredRows":
        """For paging: only the rows that are sliced out get read."""
        return StoredRows(self, view, self.versions(view, given))

    def with_ids(self, view: ClusterView, ids: Sequence[int]) -> list[Any]:
        """In that order. The ids must be of the view's own versions."""
        found = dict(cached_query(view, self.model.objects.filter(pk__in=ids).values_list("pk", "data")))
        return self.decode(view, [found[pk] for pk in ids if pk in found])

    def read(self, view: ClusterView, versions: Rows) -> list[Any]:
        if self.join:
            return self.decode(view, versions.values_list("data", flat=True))
        # As text, so that thousands of rows are not first made into dicts.
        texts = versions.annotate(text=Cast("data", TextField())).values_list("text", flat=True)
        return [*map(msgspec.json.Decoder(self.row_type, dec_hook=decode_hook).decode, texts)]

    def where(self, view: ClusterView, *tests: Q, **columns: Any) -> list[Any]:
        """In the order of their keys."""
        return self.read(view, view.versions(self.model).filter(*tests, **columns).order_by("key"))

    def find(self, view: ClusterView, key: str) -> Any | None:
        return next(iter(self.where(view, key=key)), None)

    def decode(self, view: ClusterView, stored: Iterable[object]) -> list[Any]:
        return list(self.join(view, stored)) if self.join else [from_plain(data, self.row_type) for data in stored]


class StoredRows:
    """A sequence of typed rows. Open pages ask for the same slice each minute, so its queries are cached."""

    def __init__(self, listing: Listing, view: ClusterView, versions: Rows) -> None:
        self._listing, self._view, self._data = listing, view, versions.values_list("data", flat=True)
        self._versions = versions

    @property
    def key(self) -> Hashable:
        return self._view.key_with_budgets, repr(self._data.query.sql_with_params())

    def __len__(self) -> int:
        count: int = cached_query(self._view, self._data, counted=True)
        return count

    def __getitem__(self, part: slice) -> list[Any]:
        return self._listing.decode(self._view, cached_query(self._view, self._data[part]))

    def __iter__(self) -> Iterator[Any]:
        if self._listing.join:
            return iter(self._listing.decode(self._view, self._data))
        return iter(self._listing.read(self._view, self._versions))


class PodListing(Listing):
    def select(self, view: ClusterView, given: Mapping[str, Any]) -> StoredRows:
        used = {name for name in self.filters.query() if given.get(name)} - {"ordering"}
        is_all = view.scope.is_whole and not used
        return StoredPods(self, view, self.versions(view, given), self._current(view, given, used), is_all=is_all)

    def _current(self, view: ClusterView, given: Mapping[str, Any], used: set[str]) -> Rows | None:
        """A quicker way to the same ids, which is right only while the view's snapshot is the latest."""
        order = {key for key, _ in parse(ORDERING, given)["ordering"] or ()}
        is_indexed, known = not used and order <= {"gpus"}, {*CurrentPodFilters.columns, *CurrentPodFilters.computed}
        if view.current_pods is not None and used <= {"search"} and order <= known and not is_indexed:
            return CurrentPodFilters(given, view.current_pods).rows()
        # With another filter, the database would walk all rows in order rather than use that filter's index.
        if view.scope.is_whole and used <= {"model", "gpu_kind"}:
            return self.filters(given, view.current_versions(self.model), view=view).rows()
        return None


class StoredPods(StoredRows):
    """There are so many that counting them and finding the first pages must not take a pass each."""

    FIRST = 200

    def __init__(self, listing: Listing, view: ClusterView, versions: Rows, current: Rows | None, *, is_all: bool):
        super().__init__(listing, view, versions)
        self._current, self._is_all = current, is_all

    def _asked(self, query: Callable[[Rows], Rows]) -> Any:
        current = None if self._current is None else query(self._current)
        return cached_query(self._view, query(self._versions), current=current)

    @cached_property
    def _first(self) -> list[tuple[int, int]]:
        """Their ids, each with the number of all."""
        return list(self._asked(lambda rows: rows.values_list("pk", Window(Count("*")))[: self.FIRST]))

    def __len__(self) -> int:
        return self._view.totals.pods if self._is_all else self._first[0][1] if self._first else 0

    def __getitem__(self, part: slice) -> list[Any]:
        if self._is_all or part.indices(len(self))[1] > self.FIRST:
            ids = self._asked(lambda rows: rows.values_list("pk", flat=True)[part])
        else:
            ids = [pk for pk, _ in self._first[part]]
        return self._listing.with_ids(self._view, ids)


GPUS = Listing(GpuVersion, GpuRow, GpuFilters, ClusterView.gpu_rows)
DEVICES = Listing(DeviceVersion, DeviceRow, DeviceFilters, ClusterView.device_rows)
NAMESPACES = Listing(NamespaceVersion, NamespaceRow, NamespaceFilters, ClusterView.namespace_rows)
NODES = Listing(NodeVersion, NodeRow, NodeFilters)
PODS = PodListing(PodVersion, PodRow, PodFilters)
POD_LINES = PodListing(PodVersion, AskingPod, PodFilters)  # For pages.
PENDING = Listing(PendingVersion, PendingRow, PendingFilters, ClusterView.pending_rows)
POOLS = Listing(PoolVersion, PoolRow, PoolFilters, check=ClusterView.require_pools_and_queues)
QUEUED = Listing(QueuedVersion, QueuedRow, QueuedFilters, ClusterView.queued_rows, ClusterView.require_pools_and_queues)
