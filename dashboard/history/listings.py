"""How each kind of row is filtered, searched and sorted. The API and the pages share these."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, get_args

import django_filters as filters
from django.db.models import F, Q, QuerySet
from django.db.models.fields.json import KeyTransform

from capacity.accelerators.models import models_named
from capacity.accelerators.offers import Unit
from capacity.analysis.devices import DeviceRow
from capacity.analysis.gpus import GpuRow
from capacity.analysis.namespaces import NamespaceRow
from capacity.analysis.nodes import NodeRow
from capacity.analysis.pods import PodRow
from capacity.analysis.pools import PoolRow
from capacity.analysis.queued import QueuedVerdict
from capacity.analysis.report import PendingRow, QueuedRow
from capacity.cluster.nodes import NodeState
from capacity.cluster.pools import Autoscaler
from capacity.cluster.queues import Holder
from capacity.errors import FieldError, choices
from capacity.placement.verdicts import Verdict
from capacity.serial import from_plain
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
from dashboard.history.moments import Moment

Rows = QuerySet[Any]


def one_of(literal: Any, **options: Any) -> Any:
    names = get_args(literal)
    error = {"invalid_choice": f"%(value)s is not one of {', '.join(names)}"}
    return filters.ChoiceFilter(choices=[(name, name) for name in names], error_messages=error, **options)


def yes_or_no(**options: Any) -> Any:
    answers = {"true": True, "false": False, "1": True, "0": False, "True": True, "False": False}
    error = {"invalid_choice": "%(value)s is neither true nor false"}
    return filters.TypedChoiceFilter(
        choices=[(a, a) for a in answers], coerce=answers.get, error_messages=error, **options
    )


class Filters(filters.FilterSet):  # type: ignore[misc]
    search = filters.CharFilter(method="by_search", help_text="Words that must all be in the row's names.")
    ordering = filters.CharFilter(
        method="in_order", help_text="Fields to sort by, such as `-requested.cpu,name`; `-` reverses."
    )

    searched: ClassVar[Sequence[str]] = ("key",)
    default_order: ClassVar[Sequence[Any]] = ()
    columns: ClassVar[Mapping[str, str]] = {"name": "key"}  # Sort keys that are columns.
    scalars: ClassVar[Sequence[str]] = ()  # Those inside `data`.
    maps: ClassVar[Sequence[str]] = ()  # Those that take a resource, such as `free.cpu`.

    def __init__(self, *args: Any, moment: Moment | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.moment = moment

    def rows(self) -> Rows:
        for name, problems in self.errors.items():
            raise FieldError(name, problems[0])
        found: Rows = self.qs
        return found if found.ordered else found.order_by(*self.default_order, self.columns.get("name", "pk"))

    def by_search(self, rows: Rows, name: str, text: str) -> Rows:
        for word in text.split()[:10]:
            rows = rows.filter(Q(*((f"{field}__icontains", word) for field in self.searched), _connector=Q.OR))
        return rows

    def by_model(self, rows: Rows, name: str, wanted: str) -> Rows:
        known = {row.model for row in self.moment.gpus} if self.moment else set()
        models = models_named(wanted, known)
        return rows.filter(Q(*((name, model) for model in models or {wanted}), _connector=Q.OR))

    def in_order(self, rows: Rows, name: str, text: str) -> Rows:
        keys = (
            self.sort_key(key.strip().removeprefix("-"), key.strip().startswith("-")) for key in text.split(",")[:5]
        )
        return rows.order_by(*keys, self.columns.get("name", "pk"))

    def sort_key(self, key: str, descending: bool) -> Any:
        field, _, resource = key.partition(".")
        value: Any
        if key in self.columns:
            value = F(self.columns[key])
        elif key in self.scalars:
            value = KeyTransform(key, "data")
        elif field in self.maps and resource and resource.isprintable() and not resource.lstrip("+-").isdigit():
            # What no quota limits has the cluster's room, which is the most there is.
            if field == "headroom":
                left = KeyTransform(resource, KeyTransform("quota_left", "data"))
                return left.desc(nulls_first=True) if descending else left.asc(nulls_last=True)
            value = KeyTransform(resource, KeyTransform(field, "data"))
        else:
            known = [*self.columns, *self.scalars, *(f"{each}.cpu" for each in self.maps)]
            raise FieldError("ordering", f"cannot sort by {key[:60]!r}; {choices(key, known)}")
        return value.desc(nulls_last=True) if descending else value.asc(nulls_first=True)


class GpuFilters(Filters):
    model = filters.CharFilter("data__model", method="by_model", help_text="A label's value, or part such as `h100`.")
    resource = filters.CharFilter("data__resource")
    unit = one_of(Unit, field_name="data__unit")
    profile = filters.CharFilter("data__profile")

    default_order = (KeyTransform("unit", "data"), KeyTransform("capacity", "data").desc())
    scalars = tuple(name for name in GpuRow.__struct_fields__ if name not in ("slots", "stranded_by", "fenced", "use"))


class NamespaceFilters(Filters):
    name = filters.CharFilter("key")

    scalars = ("pods", "pending_pods")
    maps = ("requested", "pending", "quota", "headroom")


class NodeFilters(Filters):
    name = filters.CharFilter("key")
    pool = filters.CharFilter()
    model = filters.CharFilter(method="by_model")
    state = one_of(NodeState)
    open = yes_or_no(field_name="data__open")
    unhealthy = yes_or_no(help_text="Nodes with unhealthy GPUs.")
    min_free_gpus = filters.NumberFilter("free_gpus", "gte", min_value=0, max_value=10**9)

    searched = ("key", "pool", "model")
    columns = {"name": "key"} | {name: name for name in ("pool", "state", "model", "free_gpus")}
    scalars = ("pods", "gpu_cards", "open", "virtual")
    maps = ("allocatable", "requested", "free")


class PodFilters(Filters):
    namespace = filters.CharFilter()
    name = filters.CharFilter("data__name")
    node = filters.CharFilter()
    workload = filters.CharFilter()
    model = filters.CharFilter(method="by_model", help_text="Pods that hold GPUs of this model.")
    negligible = yes_or_no(field_name="data__negligible", help_text="Bound pods that request next to nothing.")

    searched = ("key", "node", "workload")
    columns = {"name": "key"} | {name: name for name in ("namespace", "node", "workload", "model", "gpus")}
    scalars = ("phase", "priority", "created")
    maps = ("requests",)


class DeviceFilters(Filters):
    node = filters.CharFilter()
    model = filters.CharFilter(method="by_model")
    id = filters.CharFilter("data__id")

    searched = ("key", "model")
    columns = {"name": "key", "node": "node", "model": "model"}
    scalars = ("id", "memory", "source")


class PendingFilters(Filters):
    namespace = filters.CharFilter()
    name = filters.CharFilter("data__name")
    workload = filters.CharFilter()
    group = filters.CharFilter()
    verdict = one_of(Verdict)
    flagged = yes_or_no(help_text="Pods that can never fit, and need somebody to act.")
    stuck = yes_or_no(help_text="Pods whose pool is at its limit, or has given them no node in 15 minutes.")

    searched = ("key", "workload")
    columns = {"name": "key"} | {name: name for name in ("namespace", "workload", "verdict", "urgency")}
    scalars = ("since",)
    maps = ("requests",)


class QueuedFilters(Filters):
    namespace = filters.CharFilter()
    name = filters.CharFilter("data__name")
    queue = filters.CharFilter("data__queue")
    held_by = one_of(Holder, field_name="data__held_by")
    verdict = one_of(QueuedVerdict, field_name="data__verdict")
    flagged = yes_or_no(help_text="Work that can never start as it is.")

    searched = ("key", "data__workload", "data__queue")
    columns = {"name": "key", "since": "waiting_since"} | {name: name for name in ("namespace", "priority", "flagged")}
    scalars = ("verdict", "queue", "replicas")
    maps = ("requests",)


class PoolFilters(Filters):
    name = filters.CharFilter("key")
    autoscaler = one_of(Autoscaler, field_name="data__autoscaler")
    at_limit = yes_or_no(field_name="data__at_limit")

    scalars = ("nodes", "open_nodes", "gpu_cards", "autoscaler", "addable_nodes")
    maps = ("allocatable", "requested", "free")


class SnapshotFilters(Filters):
    ok = yes_or_no()

    searched = ("failure",)
    default_order = ("-taken_at",)
    columns = {name: name for name in ("taken_at", "ok", "seconds")}


class ClusterFilters(Filters):
    searched = ("name",)
    columns = {"name": "name", "taken_at": "latest__taken_at"}


@dataclass(frozen=True)
class Listing:
    model: type[Version]
    row_type: Any
    filters: type[Filters]
    join: Callable[[Moment, Iterable[object]], Sequence[Any]] | None = None
    check: Callable[[Moment], None] = lambda _: None  # Raises if an empty list would mean "unknown".

    def stored(self, moment: Moment, parameters: Mapping[str, Any]) -> Rows:
        return self.filters(parameters, moment.versions(self.model), moment=moment).rows()

    def rows(self, moment: Moment, stored: Iterable[object]) -> Sequence[Any]:
        """From the `data` of some versions to what readers get."""
        if self.join:
            return self.join(moment, stored)
        return [from_plain(data, self.row_type) for data in stored]

    def find(self, moment: Moment, key: str) -> Any | None:
        rows = self.rows(moment, moment.versions(self.model).filter(key=key).values_list("data", flat=True))
        return rows[0] if rows else None


GPUS = Listing(GpuVersion, GpuRow, GpuFilters, Moment.gpu_rows)
DEVICES = Listing(DeviceVersion, DeviceRow, DeviceFilters, Moment.device_rows)
NAMESPACES = Listing(NamespaceVersion, NamespaceRow, NamespaceFilters, Moment.namespace_rows)
NODES = Listing(NodeVersion, NodeRow, NodeFilters)
PODS = Listing(PodVersion, PodRow, PodFilters)
PENDING = Listing(PendingVersion, PendingRow, PendingFilters, Moment.pending_rows)
POOLS = Listing(PoolVersion, PoolRow, PoolFilters, check=Moment.require_pools_and_queues)
QUEUED = Listing(QueuedVersion, QueuedRow, QueuedFilters, Moment.queued_rows, Moment.require_pools_and_queues)
