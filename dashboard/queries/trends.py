"""Reading a series back as the points of a chart."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Count, Max, Min

from capacity.accelerators.model_names import is_model
from capacity.accelerators.offers import GpuKind
from capacity.errors import FieldError, choices
from capacity.gc_pause import paused_gc
from capacity.resources.names import CPU
from capacity.timeseries.chargeback.workload_lines import WorkloadKey
from capacity.timeseries.sample import CLUSTER, SeriesKey
from capacity.timeseries.time_range import TimeRange
from capacity.timeseries.trend_points import TrendPoint, at_most
from dashboard.history.models import Cluster, NamespaceVersion, Series, WorkloadVersion
from dashboard.history.series import axis_of
from dashboard.queries.cache import cached
from dashboard.queries.scope import Scope
from dashboard.queries.series_points import thinned, trend_points
from dashboard.queries.view import ClusterView
from dashboard.queries.workload_usage import workload_points

MAX_POINTS = 1000
NO_SERIES = 0  # Has no points, like a namespace's share of a kind that it never asked for.


@dataclass(frozen=True)
class TrendQuery:
    resource: str = ""
    namespace: str = ""
    workload: str = ""
    pool: str = ""
    model: str = ""
    unit: str = ""
    profile: str = ""
    start: datetime | None = None
    end: datetime | None = None


def trend(cluster: Cluster, scope: Scope, query: TrendQuery) -> tuple[str, list[TrendPoint]]:
    """The resource that the query means, and its points. What has come since the last interval has none yet."""
    if query.pool and (query.namespace or query.model):
        raise FieldError("pool", "cannot be combined with namespace or model")
    if query.workload and not (query.namespace and (query.model or query.resource in ("", CPU))):
        raise FieldError("workload", "needs a namespace, and is on record only by `model` and for CPU")
    if query.start and query.end and query.start > query.end:
        raise FieldError("from", "is after `to`")
    try:
        return _trend(cluster, scope, query)
    except FieldError as error:
        if cluster.latest and cluster.latest.interim and _is_new(ClusterView.of(cluster, scope), query, error.field):
            return query.resource or CPU, []
        raise


def _is_new(view: ClusterView, query: TrendQuery, field: str) -> bool:
    """Whether what `field` names is in the view, and not at the last interval."""

    def has_it(view: ClusterView) -> bool:
        match field:
            case "namespace":
                return view.versions(NamespaceVersion).filter(key=query.namespace).exists()
            case "workload":
                return view.versions(WorkloadVersion).filter(key=f"{query.namespace}/{query.workload}").exists()
            case "pool":
                return any(row.name == query.pool for row in view.pools)
        return any(
            is_model(query.model, row.model) and getattr(row, field, None) in (getattr(query, field, ""), row.model)
            for row in view.gpus
            if field in ("model", "resource", "unit", "profile")
        )

    recorded = view.cluster.recorded
    return has_it(view) and not (recorded and has_it(ClusterView(view.cluster, recorded, view.scope)))


def _trend(cluster: Cluster, scope: Scope, query: TrendQuery) -> tuple[str, list[TrendPoint]]:
    wide = {series.key: series for series in cluster.series.filter(level__in=("cluster", "gpu", "pool"))}
    kind = _gpu_kind(query, wide) if query.model or query.unit or query.profile else None
    resource = kind.resource if kind else query.resource or CPU
    if CLUSTER not in wide:
        return resource, []
    if query.pool and SeriesKey("pool", query.pool) not in wide:
        pools = (key.name for key in wide if key.level == "pool")
        raise FieldError("pool", f"none is named {query.pool!r}; {choices(query.pool, pools)}")

    key = SeriesKey("gpu", gpu=kind.key) if kind else SeriesKey("pool", query.pool) if query.pool else CLUSTER
    series: tuple[int, ...] = (wide[key].pk,)
    if query.namespace:
        own = scope.series(cluster).filter(name=query.namespace, level__in=("namespace", "namespace-gpu"))
        numbers = dict(own.values_list("gpu", "pk"))
        if "" not in numbers:
            raise FieldError("namespace", f"none is named {query.namespace!r}")
        series += numbers.get(key.gpu, NO_SERIES), numbers[""]
    bounds = {"time__gte": query.start, "time__lte": query.end}
    axis = axis_of(cluster).filter(**{name: time for name, time in bounds.items() if time})
    if not kind and (latest := wide[CLUSTER].latest) and resource not in latest.resources:
        past = (values.resources for values in axis.values_list("values", flat=True) if values)
        if resource not in (seen := latest.resources.union(*past)):
            raise FieldError("resource", f"the cluster has no {resource!r}; {choices(resource, seen)}")
    span = axis.aggregate(start=Min("time"), end=Max("time"), count=Count("time"))
    if not span["count"]:
        return resource, []
    period = TimeRange(span["start"], span["end"])
    if query.workload:
        subject = WorkloadKey(query.namespace, query.workload, "", kind.key if kind else CPU)
        return resource, at_most(workload_points(cluster, subject, period), MAX_POINTS)
    recorded = cluster.recorded
    return resource, _points(recorded and recorded.key, cluster, series, resource, period, span["count"])


@cached
@paused_gc()
def _points(
    recorded: Hashable, cluster: Cluster, series: tuple[int, ...], resource: str, period: TimeRange, count: int
) -> list[TrendPoint]:
    """Open pages ask again at each snapshot. Only a `recorded` one, or a new `count` of points, changes the answer."""
    axis = axis_of(cluster).filter(time__range=period)
    if count > MAX_POINTS:
        axis = thinned(axis, resource, series[:2][-1], MAX_POINTS)
    return trend_points(axis, resource, series)


def _gpu_kind(query: TrendQuery, series: dict[SeriesKey, Series]) -> GpuKind:
    """Kinds are never added up, so the query has to come down to one. Whole cards are meant unless it says not."""
    kinds = [key.kind for key in series if key.kind]
    named = [kind for kind in kinds if kind.model == query.model] or [
        k for k in kinds if is_model(query.model, k.model)
    ]
    if not named:
        raise FieldError(
            "model", f"no GPU is a {query.model!r}; {choices(query.model, {kind.model for kind in kinds})}"
        )
    for field in ("resource", "unit", "profile"):
        if wanted := getattr(query, field):
            known = {getattr(kind, field) or "" for kind in named}
            if not (named := [kind for kind in named if getattr(kind, field) == wanted]):
                raise FieldError(field, f"{query.model} does not come as {wanted!r}; {choices(wanted, known - {''})}")
    named = [kind for kind in named if kind.unit == "card"] or named
    if len(named) > 1:
        raise FieldError("model", f"could be any of {'; '.join(kind.key for kind in named)}; add unit or profile")
    return named[0]
