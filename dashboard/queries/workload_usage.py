"""Reading the ledger by workload."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import pairwise

from django.db.models import Max, Min, Q

from capacity.checkpoints import with_checkpoints
from capacity.errors import FieldError, quoted
from capacity.timeseries.chargeback.line_items import LineItem, LineTotals, Teams, team_on
from capacity.timeseries.chargeback.workload_lines import MEASURED, WorkloadKey, measured_rates
from capacity.timeseries.time_range import TimeRange, midnight
from capacity.timeseries.trend_points import TrendPoint
from dashboard.history.models import Cluster, WorkloadSpan
from dashboard.history.series import timeline_of
from dashboard.history.usage_days import LedgerPart, totals_of, totals_of_spans
from dashboard.history.workload_ledger import SLACK, covered_until
from dashboard.queries.scope import Scope
from dashboard.queries.view import ClusterView


def workload_lines(view: ClusterView, period: TimeRange, teams: Teams, part: LedgerPart) -> dict[LineItem, LineTotals]:
    """The period ends by the view's snapshot."""
    lines: dict[LineItem, LineTotals] = {}
    for era, namespaces in _eras(period, teams):
        totals = totals_of(view.cluster, era, part, view.scope.condition() & namespaces)
        team_of = {name: team_on(history, era.start.date()) for name, history in teams.items()}
        for key, each in with_checkpoints(totals.items()):
            line = _line_of(view, key, team_of.get(key.namespace))
            lines[line] = LineTotals.sum([lines[line], each]) if line in lines else each
    return lines


def lines_of_workload(
    view: ClusterView, period: TimeRange, namespace: str, workload: str
) -> dict[LineItem, LineTotals]:
    """They have no waits, since no index finds one workload's."""
    own = WorkloadSpan.objects.filter(
        view.scope.condition(), cluster=view.cluster, namespace=namespace, workload=workload
    )
    # By their keys, or SQLite would go by their ends, and read every workload's.
    totals = totals_of_spans(view.cluster, WorkloadSpan.objects.filter(pk__in=own.values("pk")), period)
    return {_line_of(view, key, None): each for key, each in totals.items()}


def _line_of(view: ClusterView, key: WorkloadKey, team: str | None) -> LineItem:
    return LineItem(
        view.cluster.name, "workload", key.namespace, team, key.subject, key.workload or None, key.owner or None
    )


def first_span(view: ClusterView, namespace: str, workload: str) -> WorkloadSpan | None:
    spans = WorkloadSpan.objects.filter(view.scope.condition(), cluster=view.cluster, since__lte=view.snapshot.taken_at)
    return spans.filter(namespace=namespace, workload=workload).order_by("since").first()


def _eras(period: TimeRange, teams: Teams) -> Iterator[tuple[TimeRange, Q]]:
    """Parts of the period, each with namespaces that kept their teams throughout it."""
    changes = [(name, midnight(day)) for name, history in teams.items() for day, _ in history[1:]]
    inside = [(name, time) for name, time in changes if period.start < time < period.end]
    moved = Q(namespace__in={name for name, _ in inside})
    yield period, ~moved
    if inside:
        for start, end in pairwise([period.start, *sorted({time for _, time in inside}), period.end]):
            yield TimeRange(start, end), moved


def workload_points(cluster: Cluster, key: WorkloadKey, period: TimeRange) -> list[TrendPoint]:
    """Those of its lifetime, whoever its owner was. The period starts at one of the cluster's points."""
    own = WorkloadSpan.objects.filter(cluster=cluster, namespace=key.namespace, workload=key.workload)
    first, last = own.aggregate(first=Min("since"), last=Max("end")).values()
    if first is None:
        raise FieldError("workload", f"none is on record as {quoted(key.workload)} in {key.namespace}")
    timeline, start = timeline_of(cluster, period, confirmed=True), covered_until(cluster, period.start)
    spans = own.filter(what=key.what, end__gt=start).order_by("start", "end")
    stated, measured = (list(spans.exclude(**{name: None})) for name in ("requested", "used"))
    points, recorded = [], cluster.recorded
    for time, values, span, *_ in timeline.points:
        if time >= period.start and time + timedelta(seconds=span) >= first:
            clock = start + timeline.covered_before(time) + SLACK
            held, use = _span_at(stated, clock), _span_at(measured, clock)
            figures = {name: round(getattr(held, name, 0), 3) for name in ("requested", "waiting", "queued")}
            used = round(use.used or 0, 3) if use else None
            used = _used_now(cluster, key) if recorded and time == recorded.taken_at else used
            points.append(TrendPoint(time) if values is None else TrendPoint(time, **figures, used=used))
            if clock > last:
                break
    return points


def _used_now(cluster: Cluster, key: WorkloadKey) -> float | None:
    """The latest reading is in no span until the next snapshot."""
    rates = measured_rates(ClusterView.of(cluster, Scope((key.namespace,))).workload_use or ())
    used = [each[MEASURED.index("used")] for whose, each in rates.items() if whose._replace(owner="") == key]
    return round(sum(used), 3) if used else None


def _span_at(spans: Sequence[WorkloadSpan], clock: float) -> WorkloadSpan | None:
    place = bisect_right(spans, clock, key=lambda span: span.start)
    return spans[place - 1] if place and clock < spans[place - 1].end else None
