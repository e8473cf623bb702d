"""Reading a series back as the points of a chart."""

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
from capacity.timeseries.trend_points import TrendPoint, at_most, trend_point
from dashboard.history.models import Cluster, NamespaceVersion, Series, WorkloadVersion
from dashboard.history.series import axis_of, points_by_key, timeline_of
from dashboard.queries.cache import cached
from dashboard.queries.scope import Scope
from dashboard.queries.view import ClusterView
from dashboard.queries.workload_usage import workload_points

MAX_POINTS = 1000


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
    keys = [key]
    if query.namespace:
        namespace = SeriesKey("namespace", query.namespace)
        if not scope.series(cluster).filter(**namespace._asdict()).exists():
            raise FieldError("namespace", f"none is named {query.namespace!r}")
        keys += [SeriesKey("namespace-gpu", query.namespace, kind.key) if kind else namespace, namespace]
    bounds = {"time__gte": query.start, "time__lte": query.end}
    axis = axis_of(cluster).filter(**{name: time for name, time in bounds.items() if time})
    if not kind and (latest := wide[CLUSTER].latest) and resource not in latest.resources:
        past = (values.resources for values in axis.values_list("values", flat=True) if values)
        if resource not in (seen := latest.resources.union(*past)):
            raise FieldError("resource", f"the cluster has no {resource!r}; {choices(resource, seen)}")
    span = axis.aggregate(start=Min("time"), end=Max("time"), count=Count("time"))
    if not span["count"]:
        return resource, []
    if query.workload:
        subject = WorkloadKey(query.namespace, query.workload, "", kind.key if kind else CPU)
        return resource, at_most(workload_points(cluster, subject, TimeRange(span["start"], span["end"])), MAX_POINTS)
    state = span["count"], cluster.latest and cluster.latest.key
    return resource, _points(cluster, tuple(keys), resource, TimeRange(span["start"], span["end"]), state)


@cached
@paused_gc()
def _points(
    cluster: Cluster, keys: tuple[SeriesKey, ...], resource: str, period: TimeRange, state: object
) -> list[TrendPoint]:
    """Open pages ask again each minute. `state` changes with whatever could change the answer."""
    timeline = timeline_of(cluster, period)
    by_key = {key: timeline.by_step(points_by_key(cluster.series.all(), key, timeline)) for key in set(keys)}
    points = [
        TrendPoint(time) if values is None else trend_point(time, resource, *(by_key[k][time].tightest for k in keys))
        for time, values, *_ in timeline.points
        if time >= period.start
    ]
    return at_most(points, MAX_POINTS)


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
