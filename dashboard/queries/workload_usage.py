"""Reading the ledger by workload."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

from django.db import connection, transaction
from django.db.models import F, Max, Min, Q, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least

from capacity.errors import FieldError, quoted
from capacity.resources.names import CPU
from capacity.timeseries.chargeback.line_items import LineItem, LineTotals, Teams, team_on
from capacity.timeseries.chargeback.workload_lines import MEASURED, STATED, WorkloadKey, measured_rates
from capacity.timeseries.time_range import TimeRange, midnight
from capacity.timeseries.trend_points import TrendPoint
from dashboard.history.models import Cluster, WorkloadSpan, WorkloadWait
from dashboard.history.series import timeline_of
from dashboard.history.versions import BATCH
from dashboard.history.workload_ledger import SLACK, covered_until
from dashboard.queries.scope import Scope
from dashboard.queries.view import ClusterView

_FIGURES = (*STATED, *MEASURED)


@contextmanager
def room_to_group() -> Iterator[None]:
    """Postgres expects a group for every few spans, and would sort a month of them on disk rather than hash them."""
    if connection.vendor != "postgresql":
        yield
        return
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL work_mem = '64MB'; SET LOCAL enable_sort = off")
        yield


def workload_lines(
    view: ClusterView, period: TimeRange, teams: Teams, *, by_owner: bool = False, only: Q | None = None
) -> dict[LineItem, LineTotals]:
    """`by_owner` adds up a person's workloads in each namespace. The period ends by the view's snapshot.

    With `only`, the lines have no waits.
    """
    lines: dict[LineItem, LineTotals] = defaultdict(LineTotals)
    names = ("namespace", "owner") if by_owner else ("namespace", "owner", "workload")

    def line_of(day: date, what: str, namespace: str, owner: str, workload: str = "") -> LineTotals:
        subject, team = WorkloadKey(namespace, workload, owner, what).subject, team_on(teams.get(namespace, ()), day)
        return lines[LineItem(view.cluster.name, "workload", namespace, team, subject, workload or None, owner or None)]

    for part, namespaces in _eras(period, teams):
        mine, day = view.scope.condition() & Q(cluster=view.cluster) & namespaces & (only or Q()), part.start.date()
        spans = WorkloadSpan.objects.filter(mine)
        if only:  # Or SQLite would go by their ends, and read every workload's.
            spans = WorkloadSpan.objects.filter(pk__in=spans.values("pk"))
        for row in _sums(view, spans, part, ("what", *names)).iterator(BATCH):
            seconds = zip(_FIGURES, row[-len(_FIGURES) :], strict=True)
            line_of(day, *row[: -len(_FIGURES)]).add({name: n for name, n in seconds if n is not None})
        if only:  # No index finds one workload's waits.
            continue
        waits = WorkloadWait.objects.filter(mine, day__gte=day, day__lt=part.end_day)
        counted = waits.values_list("gpu", *names, "seconds", "total_seconds").annotate(Sum("pods"))
        for gpu, *named, wait, total_wait, pods in counted.iterator(BATCH):
            totals = line_of(day, gpu or CPU, *named)
            totals.waits[wait] += pods
            totals.total_waits[total_wait] += pods
    return dict(lines)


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


def _sums(view: ClusterView, spans: QuerySet[Any], part: TimeRange, names: tuple[str, ...]) -> QuerySet[Any, Any]:
    start, end = (covered_until(view.cluster, time) for time in part)
    inside = Least("end", Value(end)) - Greatest("start", Value(start))
    sums = {f"all_{name}": Sum(F(name) * inside) for name in _FIGURES}
    rows: QuerySet[Any, Any] = spans.filter(end__gt=start, start__lt=end).values_list(*names).annotate(**sums)
    return rows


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
