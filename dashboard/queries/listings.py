"""Reading each kind of stored row, whole or by the page."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from django.db.models import Q, TextField
from django.db.models.functions import Cast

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
from dashboard.queries.view import ClusterView


@dataclass(frozen=True)
class Listing:
    model: type[Version]
    row_type: Any
    filters: type[Filters]
    join: Callable[[ClusterView, Iterable[object]], Sequence[Any]] | None = None
    check: Callable[[ClusterView], None] = lambda _: None  # Raises if an empty list would mean "unknown".
    is_long: bool = False  # Whether quicker counting and ordering are worth a query more.

    def versions(self, view: ClusterView, given: Mapping[str, Any]) -> Rows:
        """Those that the query parameters ask for, in their order."""
        return self.filters(given, view.versions(self.model), view=view).rows()

    def select(self, view: ClusterView, given: Mapping[str, Any]) -> "StoredRows":
        """For paging: only the rows that are sliced out get read."""
        current = None
        # With a filter, SQLite would walk all rows in order rather than use that filter's index.
        is_all = view.scope.is_whole and not any(given.get(name) for name in self.filters.query() if name != "ordering")
        if self.is_long and view.is_latest and is_all:
            current = self.filters(given, view.current_versions(self.model), view=view).rows()
        return StoredRows(self, view, self.versions(view, given), current)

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

    def __init__(self, listing: Listing, view: ClusterView, versions: Rows, current: Rows | None = None) -> None:
        self._listing, self._view, self._data = listing, view, versions.values_list("data", flat=True)
        self._versions = versions
        self._current = None if current is None else current.values_list("data", flat=True)

    @property
    def key(self) -> Hashable:
        return self._view.key_with_budgets, repr(self._data.query.sql_with_params())

    def __len__(self) -> int:
        count: int = cached_query(self._view, self._data, counted=True, current=self._current)
        return count

    def __getitem__(self, part: slice) -> list[Any]:
        current = None if self._current is None else self._current[part]
        return self._listing.decode(self._view, cached_query(self._view, self._data[part], current=current))

    def __iter__(self) -> Iterator[Any]:
        if self._listing.join:
            return iter(self._listing.decode(self._view, self._data))
        return iter(self._listing.read(self._view, self._versions))


GPUS = Listing(GpuVersion, GpuRow, GpuFilters, ClusterView.gpu_rows)
DEVICES = Listing(DeviceVersion, DeviceRow, DeviceFilters, ClusterView.device_rows)
NAMESPACES = Listing(NamespaceVersion, NamespaceRow, NamespaceFilters, ClusterView.namespace_rows)
NODES = Listing(NodeVersion, NodeRow, NodeFilters)
PODS = Listing(PodVersion, PodRow, PodFilters, is_long=True)
POD_LINES = Listing(PodVersion, AskingPod, PodFilters, is_long=True)  # For pages.
PENDING = Listing(PendingVersion, PendingRow, PendingFilters, ClusterView.pending_rows)
POOLS = Listing(PoolVersion, PoolRow, PoolFilters, check=ClusterView.require_pools_and_queues)
QUEUED = Listing(QueuedVersion, QueuedRow, QueuedFilters, ClusterView.queued_rows, ClusterView.require_pools_and_queues)
