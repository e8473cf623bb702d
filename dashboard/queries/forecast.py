"""The forecast at a snapshot. It is worked out when first asked for, and so is never behind."""

from typing import get_args
from uuid import UUID

from django.db.models import Count, Min
from django.db.models.fields.json import KT

from capacity.report.nodes import NodeRow
from capacity.timeseries.forecast.demand import LEVELS, gauges, unpack
from capacity.timeseries.forecast.rows import (
    USUAL_HORIZON,
    DemandHistory,
    ForecastRow,
    State,
    demand_histories,
    forecast,
)
from capacity.timeseries.forecast.shortfall import with_shortfall
from capacity.wording.forecasts import worded_forecast
from dashboard.history.demand import samples_until
from dashboard.history.models import DemandSample, NodeVersion
from dashboard.history.series import not_ended_before, values_at
from dashboard.queries.cache import ANSWERS, cached
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.listings import NODES
from dashboard.queries.scope import WHOLE_CLUSTER
from dashboard.queries.view import ClusterView

_MOST_SHAPES = 500
_STATES = get_args(State)


def forecast_rows(view: ClusterView, horizon: int | None = None) -> list[ForecastRow]:
    """Most urgent first. Without a `horizon`, each projection spans its own dates."""
    whole = _as_recorded(view)
    # The overview needs the usual one, and must open however busy the server is.
    needs_place = is_large(view) and not (view.is_latest and horizon is None)
    key = _everybodys, whole.snapshot.key, horizon
    rows = large_read(key, lambda: _everybodys(whole, horizon), needs_place=needs_place)
    return [row for row in rows if row.namespace is None or view.scope.allows(row.namespace)]


def covered_forecast(view: ClusterView, horizon: int | None) -> list[ForecastRow]:
    """With what it would take to last for so many days."""
    whole = _as_recorded(view)
    nodes = ANSWERS.get((_usual_nodes, whole.snapshot.key), lambda: _usual_nodes(whole))
    return [with_shortfall(row, horizon or USUAL_HORIZON, nodes) for row in forecast_rows(view, horizon)]


def _as_recorded(view: ClusterView) -> ClusterView:
    """An interim snapshot adds nothing to history, and so has the forecast of the last one that did."""
    return ClusterView(view.cluster, view.snapshot.recorded or view.snapshot, WHOLE_CLUSTER)


def _usual_nodes(view: ClusterView) -> list[NodeRow]:
    nodes = view.versions(NodeVersion).exclude(state__in=("virtual", "control-plane", "booting"))
    shapes = nodes.values("pool", "model", cards=KT("data__gpu_cards"), cpu=KT("data__allocatable__cpu"))
    commonest = shapes.annotate(count=Count("pk"), example=Min("key")).order_by("-count", "example")
    names = list(commonest.values_list("example", flat=True)[:_MOST_SHAPES])
    examples = view.with_keys(NodeVersion, names)
    return NODES.decode(view, (examples[name] for name in names))


def _everybodys(view: ClusterView, horizon: int | None) -> list[ForecastRow]:
    cluster, now = view.cluster, view.snapshot.taken_at
    found = values_at(not_ended_before(now, cluster.series.filter(level__in=LEVELS)).order_by("pk"), now)
    every = (gauge for series, values in found.items() for gauge in gauges(series.key, values))
    bounded = [
        each for each in every if each.autoscaled or (each.capacity is not None and (each.capacity or each.demand))
    ]
    samples = tuple(samples_until(cluster, now).values_list("pk", flat=True))
    if not samples:
        return []
    kinds = [kind for gauge in bounded if (kind := gauge.series.kind)]
    known = zip(bounded, _pasts(samples, tuple(gauge.key for gauge in bounded)), strict=True)
    rows = [worded_forecast(forecast(gauge, past, now, horizon), kinds, now) for gauge, past in known]

    def urgency(row: ForecastRow) -> tuple[object, ...]:
        soonest = row.runs_out.expected if row.runs_out and row.state != "full" else now
        return _STATES.index(row.state), soonest, row.namespace or "", row.model is None, row.name

    return sorted(rows, key=urgency)


@cached
def _pasts(samples: tuple[UUID, ...], keys: tuple[int, ...]) -> list[DemandHistory]:
    """The costly part, which changes only once an hour."""
    stored = DemandSample.objects.filter(pk__in=samples).order_by("hour").values_list("time", "data")
    times, packed = zip(*stored, strict=True)
    return demand_histories(times, unpack(packed, keys))
