"""How each kind of row is filtered, searched and sorted. The API and the pages share these."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, get_args

import django_filters as filters
from django.db.models import F, Q, QuerySet
from django.db.models.fields.json import KeyTextTransform, KeyTransform
from django.db.models.functions import Coalesce
from django.db.models.lookups import Exact, GreaterThanOrEqual, IContains
from django.utils.functional import cached_property

from capacity.accelerators.health import Health
from capacity.accelerators.model_names import models_named
from capacity.accelerators.offers import GpuKind, Unit, parse_kind
from capacity.cluster.nodes import NodeState
from capacity.cluster.pools import Autoscaler
from capacity.cluster.queues import AdmissionGate
from capacity.errors import FieldError, choices
from capacity.report.gpus import GpuRow
from capacity.report.queued_verdicts import QueuedVerdict
from capacity.scheduling.diagnosis import Verdict
from dashboard.history.expressions import Inside, LargestOfGpus, TextInside, in_any_case, stored_text, stored_value
from dashboard.history.models import TopologyVersion
from dashboard.queries.parameters import ORDERING, SEARCH, QueryFields, SortKeys, Words
from dashboard.queries.view import ClusterView

Rows = QuerySet[Any]
_OWN_NAME = {"name": TextInside.data("name")}  # For rows whose key starts with their namespace.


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


def kind_filter() -> Any:
    about = "One kind of GPU: its model, unit, profile (or `-`) and resource, with spaces between."
    return filters.CharFilter(method="by_kind", help_text=about)


def _top_level_filter() -> Any:
    return filters.CharFilter("data__top_level", help_text="A workload, such as `JobSet/train`.")


def _either(rows: Rows, test: Any, wanted: bool) -> Rows:
    return rows.filter(test) if wanted else rows.exclude(test)


class SearchFilter(filters.Filter):  # type: ignore[misc]
    field_class = Words


class OrderingFilter(filters.Filter):  # type: ignore[misc]
    field_class = SortKeys


class Filters(filters.FilterSet):  # type: ignore[misc]
    search = SearchFilter(method="by_search")
    ordering = OrderingFilter(method="in_order")

    searched: ClassVar[Sequence[str]] = ("key",)
    default_order: ClassVar[Sequence[Any]] = ()
    columns: ClassVar[Mapping[str, str]] = {"name": "key"}  # Sort keys that are columns.
    indexed: ClassVar[Sequence[str]] = ("key",)  # Those of the columns that an index sorts by. They hold no null.
    computed: ClassVar[Mapping[str, Any]] = {}  # Those that are expressions, which go before a column of that name.
    scalars: ClassVar[Sequence[str]] = ()  # Those inside `data`.
    maps: ClassVar[Sequence[str]] = ()  # Those that take a resource, such as `free.cpu`.

    def __init__(self, *args: Any, view: ClusterView | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.view = view

    @classmethod
    def query(cls) -> QueryFields:
        return {**{name: each.field for name, each in cls.base_filters.items()}, **SEARCH, **ORDERING}

    def rows(self) -> Rows:
        for name, problems in self.errors.items():
            raise FieldError(name, problems[0])
        found: Rows = self.qs
        return found if found.ordered else found.order_by(*self.default_order, self.columns.get("name", "pk"))

    def by_search(self, rows: Rows, name: str, words: list[str]) -> Rows:
        for word in words:
            rows = rows.filter(Q(*(in_any_case(field, IContains, word) for field in self.searched), _connector=Q.OR))
        return rows

    @cached_property
    def models(self) -> set[str]:
        """Those that the `model` filter names, if it is set."""
        if not (wanted := self.form.cleaned_data.get("model")):
            return set()
        return models_named(wanted, {row.model for row in self.view.gpus} if self.view else ()) or {wanted}

    def by_model(self, rows: Rows, name: str, wanted: str) -> Rows:
        return rows.filter(Q(*((name, model) for model in sorted(self.models)), _connector=Q.OR))

    def by_kind(self, rows: Rows, name: str, key: str) -> Rows:
        kind = parse_kind(key)
        return rows.filter(**{f"data__{field}": getattr(kind, field) for field in GpuKind.__struct_fields__})

    def in_order(self, rows: Rows, name: str, keys: list[tuple[str, bool]]) -> Rows:
        return rows.order_by(*(self.sort_key(*each) for each in keys), self.columns.get("name", "pk"))

    def sort_key(self, key: str, descending: bool) -> Any:
        field, _, resource = key.partition(".")
        value: Any
        if key in self.computed:
            value = self.computed[key]
        elif key in self.columns:
            value = F(column := self.columns[key])
            if column in self.indexed:  # An index gives no order that says where nulls go.
                return value.desc() if descending else value.asc()
        elif key in self.scalars:
            value = stored_value(key)
        elif field in self.maps and resource and resource.isprintable() and not resource.lstrip("+-").isdigit():
            # What no quota limits has the cluster's room, which is the most there is.
            if field == "headroom":
                left = KeyTransform(resource, KeyTransform("quota_left", "data"))
                return left.desc(nulls_first=True) if descending else left.asc(nulls_last=True)
            value = Inside.data(field, resource)
        else:
            known = [*{**self.columns, **self.computed}, *self.scalars, *(f"{each}.cpu" for each in self.maps)]
            raise FieldError("ordering", f"cannot sort by {key[:60]!r}; {choices(key, known)}")
        return value.desc(nulls_last=True) if descending else value.asc(nulls_first=True)


class GpuListFilters(Filters):
    """For rows with a list of `gpus`. With a `model` or a `gpu_kind`, other filters and sorting count only those."""

    gpu_kind = kind_filter()

    figure: ClassVar[str]  # The field of an entry that lists show,
    figure_column: ClassVar[str] = ""  # and the column that repeats its largest.

    @property
    def is_narrowed(self) -> bool:
        return bool(self.models or self.form.cleaned_data.get("gpu_kind"))

    def has(self, figure: str, least: int = 1) -> Any:
        return GreaterThanOrEqual(Coalesce(self.largest(figure), -1), least)

    def largest(self, figure: str) -> LargestOfGpus:
        key = self.form.cleaned_data.get("gpu_kind")
        return LargestOfGpus(figure, self.models, parse_kind(key) if key else None)

    def by_kind(self, rows: Rows, name: str, key: str) -> Rows:
        return rows.exclude(model="").filter(self.has(self.figure, 0))

    def by_model(self, rows: Rows, name: str, wanted: str) -> Rows:
        return self.by_kind(rows, name, wanted)

    def by_figure(self, rows: Rows, name: str, wanted: bool) -> Rows:
        return _either(rows, self.has(name), wanted)

    def sort_key(self, key: str, descending: bool) -> Any:
        if key and key == self.figure_column and self.is_narrowed:
            return self.largest(self.figure).desc() if descending else self.largest(self.figure).asc()
        return super().sort_key(key, descending)


class DemandFilters(GpuListFilters):
    def by_kind(self, rows: Rows, name: str, key: str) -> Rows:
        return self.or_unknown(rows, self.has("only", 0))

    def or_unknown(self, rows: Rows, test: Any) -> Rows:
        """The first release did not store which kinds could serve a row."""
        return rows.filter(Q(test) | ~Q(data__has_key="gpus"))


class GpuFilters(Filters):
    model = filters.CharFilter("data__model", method="by_model", help_text="A label's value, or part such as `h100`.")
    resource = filters.CharFilter("data__resource")
    unit = one_of(Unit, field_name="data__unit")
    profile = filters.CharFilter("data__profile")

    default_order = (KeyTransform("unit", "data"), KeyTransform("capacity", "data").desc())
    scalars = tuple(
        name for name in GpuRow.__struct_fields__ if name not in ("slots", "stranded_by", "fenced", "use", "node_pods")
    )


class NamespaceFilters(Filters):
    name = filters.CharFilter("key")

    scalars = ("pods", "pending_pods")
    maps = ("requested", "pending", "quota", "headroom")


class NodeFilters(GpuListFilters):
    name = filters.CharFilter("key")
    pool = filters.CharFilter()
    model = filters.CharFilter(method="by_model")
    state = one_of(NodeState)
    open = yes_or_no(field_name="data__open")
    unhealthy = yes_or_no(method="by_health", help_text="Nodes with unhealthy GPUs.")
    health = one_of(Health, field_name="data__health", help_text="Of a node's GPUs, by its worst fault.")
    unavailable = yes_or_no(method="by_figure", help_text="Nodes with unrequested GPUs that no pod can get.")
    domain = filters.CharFilter(method="by_domain", help_text="`LEVEL=PATH`, such as `example.com/rack=b1/r4`.")
    min_free_gpus = filters.NumberFilter(method="by_free_gpus", min_value=0, max_value=10**9)

    figure, figure_column = "usable", "free_gpus"
    searched = ("key", "pool", "model")
    columns = {"name": "key"} | {name: name for name in ("pool", "state", "model", "free_gpus")}
    scalars = ("pods", "gpu_cards", "open", "virtual")
    maps = ("allocatable", "requested", "free")

    def by_health(self, rows: Rows, name: str, wanted: bool) -> Rows:
        return self.by_figure(rows, name, wanted) if self.is_narrowed else rows.filter(unhealthy=wanted)

    def by_domain(self, rows: Rows, name: str, wanted: str) -> Rows:
        level, _, path = wanted.partition("=")
        stored = self.view.versions(TopologyVersion).values_list("data__level", flat=True) if self.view else ()
        if level not in (levels := {*stored}) or not path:
            raise FieldError(name, f"expected a level, `=` and a domain's path; {choices(level, levels)}")
        return rows.filter(Exact(KeyTextTransform(level, KeyTransform("domains", "data")), path))

    def by_free_gpus(self, rows: Rows, name: str, least: int) -> Rows:
        return rows.filter(self.has("usable", least)) if self.is_narrowed else rows.filter(free_gpus__gte=least)


class PodFilters(GpuListFilters):
    namespace = filters.CharFilter()
    name = filters.CharFilter("data__name")
    top_level = _top_level_filter()
    node = filters.CharFilter()
    workload = filters.CharFilter()
    model = filters.CharFilter(method="by_model", help_text="Pods that hold GPUs of this model.")
    negligible = yes_or_no(field_name="data__negligible", help_text="Bound pods that request next to nothing.")
    reclaimable = yes_or_no(method="by_priority", help_text="Pods of negative priority.")
    holder = filters.CharFilter(method="by_holder", help_text="A workload, or `Pod/NAME` for a pod without one.")

    figure, figure_column = "count", "gpus"
    indexed = ("key", "gpus")
    computed = _OWN_NAME
    searched = ("key", "node", "workload")
    columns = {"name": "key"} | {name: name for name in ("namespace", "node", "workload", "model", "gpus")}
    scalars = ("phase", "priority", "created")
    maps = ("requests",)

    def by_kind(self, rows: Rows, name: str, key: str) -> Rows:
        holders = rows.filter(gpus__gt=0)  # An index finds those.
        if self.form.cleaned_data.get("gpu_kind"):
            return super().by_kind(holders, name, key)
        # The column has the first model, and hardly any pod has a second.
        return holders.filter(Q(model__in=self.models) | Q(Q(data__gpus__1__isnull=False), self.has(self.figure, 0)))

    def by_priority(self, rows: Rows, name: str, wanted: bool) -> Rows:
        return _either(rows, Q(data__priority__lt=0), wanted)

    def by_holder(self, rows: Rows, name: str, holder: str) -> Rows:
        kind, _, own_name = holder.partition("/")
        return rows.filter(
            Q(workload=holder) | (Q(workload="", key__endswith=f"/{own_name}") if kind == "Pod" else Q())
        )


class CurrentPodFilters(Filters):
    """Those of PodFilters that need no `data`."""

    columns = {"name": "key"} | {name: name for name in ("namespace", "node", "gpus", "created")}
    computed = {"name": F("name"), "requests.cpu": F("cpu"), "requests.memory": F("memory")}

    def by_search(self, rows: Rows, name: str, words: list[str]) -> Rows:
        return rows.filter(*(Q(words__contains=w.upper()) if w.isascii() else Q(words__icontains=w) for w in words))


class DeviceFilters(Filters):
    node = filters.CharFilter()
    model = filters.CharFilter(method="by_model")
    gpu_kind = kind_filter()
    id = filters.CharFilter("data__id")

    searched = ("key", "model")
    columns = {"name": "key", "node": "node", "model": "model"}
    scalars = ("id", "memory", "source")


class PendingFilters(DemandFilters):
    namespace = filters.CharFilter()
    name = filters.CharFilter("data__name")
    top_level = _top_level_filter()
    workload = filters.CharFilter()
    group = filters.CharFilter()
    verdict = one_of(Verdict)
    flagged = yes_or_no(help_text="Pods that can never fit, and need somebody to act.")
    stuck = yes_or_no(help_text="Pods whose pool is at its limit, or has given them no node in 15 minutes.")
    flexible = yes_or_no(method="by_choice", help_text="Pods that several kinds of GPU could serve; or only one.")

    computed = _OWN_NAME
    searched = ("key", "workload", "data__top_level")
    columns = {"name": "key"} | {name: name for name in ("namespace", "workload", "verdict", "urgency")}
    scalars = ("since",)
    maps = ("requests",)

    def by_choice(self, rows: Rows, name: str, is_flexible: bool) -> Rows:
        return self.or_unknown(rows, self.has("flexible" if is_flexible else "only"))


class QueuedFilters(DemandFilters):
    namespace = filters.CharFilter()
    name = filters.CharFilter("data__name")
    top_level = _top_level_filter()
    queue = filters.CharFilter("data__queue")
    held_by = one_of(AdmissionGate, field_name="data__held_by")
    verdict = one_of(QueuedVerdict, field_name="data__verdict")
    flagged = yes_or_no(help_text="Work that can never start as it is.")

    computed = _OWN_NAME | {"work": stored_text("workload", "name")}
    searched = ("key", "data__workload", "data__top_level", "data__queue")
    columns = {"name": "key", "since": "waiting_since"} | {name: name for name in ("namespace", "priority", "flagged")}
    scalars = ("verdict", "queue", "replicas")
    maps = ("requests",)


class PoolFilters(Filters):
    name = filters.CharFilter("key")
    autoscaler = one_of(Autoscaler, field_name="data__autoscaler")
    at_limit = yes_or_no(field_name="data__at_limit")

    computed = {"free_gpus": LargestOfGpus("usable")}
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
