"""Reading a series back as the points of a chart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from capacity.accelerators.models import is_model
from capacity.accelerators.offers import GpuKind
from capacity.analysis.series import CLUSTER, Subject, TrendPoint, Values, at_most, tightest, trend_point
from capacity.errors import FieldError, choices
from capacity.resources.names import CPU
from dashboard.history.models import Cluster, Point, Series

MAX_POINTS = 1000


@dataclass(frozen=True)
class TrendQuery:
    resource: str = ""
    namespace: str = ""
    pool: str = ""
    model: str = ""
    unit: str = ""
    profile: str = ""
    start: datetime | None = None
    end: datetime | None = None


def trend(cluster: Cluster, query: TrendQuery) -> tuple[str, list[TrendPoint]]:
    """The resource that the query means, and its points."""
    if query.pool and (query.namespace or query.model):
        raise FieldError("pool", "cannot be combined with namespace or model")
    if query.start and query.end and query.start > query.end:
        raise FieldError("from", "is after `to`")
    wide = {series.subject: series for series in cluster.series.filter(level__in=("cluster", "gpu", "pool"))}
    kind = _gpu_kind(query, wide) if query.model or query.unit or query.profile else None
    resource = kind.resource if kind else query.resource or CPU
    if CLUSTER not in wide:
        return resource, []
    if query.pool and Subject("pool", query.pool) not in wide:
        pools = (subject.name for subject in wide if subject.level == "pool")
        raise FieldError("pool", f"none is named {query.pool!r}; {choices(query.pool, pools)}")

    axis = list(_rows(wide[CLUSTER], query))
    seen = {
        name for values in (wide[CLUSTER].latest, *(v for _, v, _ in axis if v)) for m in values.values() for name in m
    }
    if seen and resource not in seen and not kind:
        raise FieldError("resource", f"the cluster has no {resource!r}; {choices(resource, seen)}")
    subject = Subject("gpu", gpu=kind.key) if kind else Subject("pool", query.pool) if query.pool else CLUSTER
    series = [list(_carried(axis, axis, {})) if subject == CLUSTER else _along(axis, wide[subject], query)]
    if query.namespace:
        own = {
            each.subject: each
            for each in cluster.series_in_view().filter(name=query.namespace, level__startswith="namespace")
        }
        if (whole_namespace := own.get(Subject("namespace", query.namespace))) is None:
            raise FieldError("namespace", f"none is named {query.namespace!r}")
        quota = _along(axis, whole_namespace, query)
        series += [
            _along(axis, own.get(Subject("namespace-gpu", query.namespace, kind.key)), query) if kind else quota,
            quota,
        ]
    points = [
        TrendPoint(time) if values is None else trend_point(time, resource, *rest)
        for (time, values, _), *rest in zip(axis, *series, strict=True)
    ]
    return resource, at_most(points, MAX_POINTS)


def _gpu_kind(query: TrendQuery, series: dict[Subject, Series]) -> GpuKind:
    """Kinds are never added up, so the query has to come down to one. Whole cards are meant unless it says not."""
    kinds = [GpuKind.from_key(subject.gpu) for subject in series if subject.level == "gpu"]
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


_Row = tuple[datetime, Values | None, Any]


def _rows(series: Series, query: TrendQuery) -> QuerySet[Point, _Row]:
    points = series.points.order_by("time")
    if query.start:
        points = points.filter(time__gte=query.start)
    if query.end:
        points = points.filter(time__lte=query.end)
    return points.values_list("time", "values", "folded")


def _along(axis: Sequence[_Row], series: Series | None, query: TrendQuery) -> list[Values]:
    """A series' values at each time of the axis."""
    if series is None:
        return [{} for _ in axis]
    earlier = series.points.filter(time__lt=query.start).order_by("-time").first() if query.start else None
    return list(_carried(axis, list(_rows(series, query)), (earlier and earlier.values) or {}))


def _carried(axis: Sequence[_Row], rows: Sequence[_Row], values: Values) -> Iterator[Values]:
    changes = {time: (last, folded) for time, last, folded in rows}
    for time, _, _ in axis:
        last, folded = changes.get(time, (None, None))
        values = values if last is None else last
        yield tightest(folded["low"], folded["high"]) if folded else values
