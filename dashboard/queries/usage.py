"""Reading usage back: whole days from the ledger, and the ends of a range from the points."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from django.db.models import Case, DateField, FloatField, Min, QuerySet, Sum, TextField, Value, When
from django.db.models.fields.json import KeyTextTransform, KeyTransform
from django.db.models.functions import Cast
from django.utils import timezone
from msgspec.structs import replace

from capacity.accelerators import is_gpu
from capacity.accelerators.offers import GpuKind
from capacity.resources.names import CPU
from capacity.timeseries.chargeback.line_items import LineItem, LineTotals, SeriesSums, lines_of
from capacity.timeseries.chargeback.rows import Grouping, Usage, UsageRow
from capacity.timeseries.chargeback.waits import WaitKey
from capacity.timeseries.chargeback.workload_lines import split_lines
from capacity.timeseries.sample import ADDITIVE, Sample, SeriesKey
from capacity.timeseries.time_range import DAY, Coverage, TimeRange, coverage, midnight
from dashboard.history.ledger import teams_of
from dashboard.history.models import Cluster, LedgerDay, Series, WaitDay
from dashboard.history.series import not_ended_before, points_of, timeline_of
from dashboard.history.usage_days import SUBJECTS, LedgerPart, Subject
from dashboard.history.versions import BATCH
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.packed_usage import PackedRows, pack
from dashboard.queries.scope import Scope
from dashboard.queries.view import ClusterView
from dashboard.queries.workload_usage import lines_of_workload, workload_lines

_ASKED = ("pending", "waiting", "queued", "queued_never")
_SPLIT = ("workload", "owner")


def usage_of(
    clusters: Mapping[Cluster, Scope],
    period: TimeRange,
    by: Grouping = "namespace",
    subjects: Sequence[Subject] = SUBJECTS,
) -> Usage:
    """Its rows can be grouped `by` that. Owners and workloads take longer, and are read only for the `subjects`."""
    read = [_read(cluster, scope, period, by, subjects) for cluster, scope in clusters.items()]
    return Usage(period, read, settings.USAGE.prices, settings.USAGE.currency)


def usage_rows(
    clusters: Mapping[Cluster, Scope], usage: Usage, by: Grouping, subjects: Sequence[Subject] = SUBJECTS
) -> Sequence[UsageRow]:
    """`usage` is that of these clusters. Most workloads hold no GPUs, so ask only for the `subjects` needed."""
    if by not in _SPLIT:
        return [row for row in usage.rows(by) if _subject_of(row.resource) in subjects]
    return PackedRows([_split_rows(clusters, usage, by, subject) for subject in subjects], usage.period)


def _subject_of(what: GpuKind | str) -> Subject:
    return "cpu" if what == CPU else "gpus"


def _split_rows(clusters: Mapping[Cluster, Scope], usage: Usage, by: Grouping, subject: Subject) -> bytes:
    """Sorting and paging ask again, and a month may have 100,000 workloads."""
    # An interim snapshot moves the period's end, and changes no figure.
    period, recorded = usage.period, [(each.recorded, scope) for each, scope in clusters.items()]
    views = [(last.key, period.until(last.taken_at), scope) for last, scope in recorded if last]
    gaps = [(each.cluster, each.gap_hours) for each in usage.coverage]
    key = _split_rows, period.start, by, subject, *views, *gaps, repr(settings.USAGE)
    return large_read(key, lambda: pack(*usage_of(clusters, period, by, [subject]).drafts(by)))


class _Reading(NamedTuple):
    lines: Mapping[LineItem, LineTotals]
    covered: Mapping[date, float]
    estimated: bool


def _read(
    cluster: Cluster, scope: Scope, period: TimeRange, by: Grouping, subjects: Sequence[Subject]
) -> tuple[Coverage, Mapping[LineItem, LineTotals]]:
    found, latest = _Reading({}, {}, estimated=False), cluster.recorded
    if latest and (recorded := period.until(latest.taken_at)).seconds:
        view, label = ClusterView(cluster, latest, scope), settings.USAGE.team_label
        found = _reading(view, recorded, label)
        if by in _SPLIT:
            found = found._replace(lines=_split(view, recorded, found.lines, by, subjects))
    # The future is no gap, and neither is the wait for the next snapshot.
    past = period.until(latest.taken_at if latest and not cluster.stale else timezone.now())
    return coverage(cluster.name, past, found.covered, estimated=found.estimated), found.lines


def _reading(view: ClusterView, period: TimeRange, team_label: str | None) -> _Reading:
    """Kept until the next snapshot, since sorting, paging and regrouping all ask for it again."""
    key = _reading, view.key, period, team_label
    return large_read(key, lambda: _read_ledger(view, period), needs_place=is_large(view))


def _read_ledger(view: ClusterView, period: TimeRange) -> _Reading:
    cluster, scope, latest = view.cluster, view.scope, view.snapshot.taken_at
    first = midnight(period.start.date()) + (period.start != midnight(period.start.date())) * DAY
    whole = TimeRange(first, midnight(period.end.date()) + (period.end >= latest) * DAY)
    ends = [TimeRange(period.start, first), TimeRange(whole.end, period.end)] if whole.seconds else list(period.days())

    # A downsampled point stands for up to a day before the period.
    series, teams = not_ended_before(period.start - DAY, scope.series(cluster).exclude(level="pool")), teams_of(cluster)
    days = LedgerDay.objects.filter(day__gte=whole.start.date(), day__lt=whole.end.date())
    own = list(days.filter(series__cluster=cluster, series__level="cluster").values_list("day", "covered", "sums"))
    covered = {day: seconds for day, seconds, _ in own}
    asked = {resource for _, _, sums in own for resource in sums.resources}
    changes = {
        day for history in teams.values() for day, _ in history[1:] if period.start < midnight(day) <= period.end
    }
    entries, estimated = list(_whole_days(series, days, set(filter(is_gpu, asked)), changes)), False
    for part in (part for part in ends if part.seconds):
        timeline, day = timeline_of(cluster, part, confirmed=True), part.start.date()
        covered[day], estimated = timeline.covered, estimated or timeline.downsampled
        stored = points_of(series, timeline) if timeline.covered else {}
        entries += (SeriesSums(each.key, day, timeline.sums(points)) for each, points in stored.items())
    lines = lines_of(cluster.name, entries, _waits(cluster, scope, period, changes), teams, whole=scope.is_whole)
    return _Reading(lines, covered, estimated)


def _split(
    view: ClusterView,
    period: TimeRange,
    lines: Mapping[LineItem, LineTotals],
    by: Grouping,
    subjects: Sequence[Subject],
) -> Mapping[LineItem, LineTotals]:
    teams, parts = teams_of(view.cluster), dict[LineItem, LineTotals]()
    for subject in subjects:
        parts |= workload_lines(view, period, teams, LedgerPart(subject, by_owner=by == "owner"))
    return split_lines({line: each for line, each in lines.items() if _subject_of(line.what) in subjects}, parts)


def usage_of_workload(view: ClusterView, namespace: str, workload: str, period: TimeRange) -> list[UsageRow]:
    """A row for each kind of GPU, and for CPU. They have no waits, and no `share`, as capacity is not read."""
    own = lines_of_workload(view, period, namespace, workload)
    whole = coverage(view.cluster.name, period.until(period.start), {}, estimated=False)
    rows = Usage(period, [(whole, own)], settings.USAGE.prices, settings.USAGE.currency).rows("model")
    return [replace(row, share=None) for row in rows]


def _whole_days(
    series: QuerySet[Series], days: QuerySet[LedgerDay], gpus: Collection[str], changes: Collection[date]
) -> Iterator[SeriesSums]:
    """The database adds the days up, and starts anew on each day on which a team `changes`."""
    keys = {pk: SeriesKey._make(key) for pk, *key in series.values_list("pk", "level", "name", "gpu")}
    of_kinds = {key.kind.resource for key in keys.values() if key.kind}
    for some, cells in (
        (series.exclude(gpu=""), [(name, resource) for name in ADDITIVE for resource in of_kinds]),
        (series.filter(gpu=""), [("allocatable", CPU), ("requested", CPU), *((n, r) for n in _ASKED for r in gpus)]),
    ):
        totals = (Sum(Cast(KeyTextTransform(r, KeyTransform(name, "sums")), FloatField())) for name, r in cells)
        columns: dict[str, Any] = {f"cell{number}": total for number, total in enumerate(totals)}
        grouped = days.filter(series__in=some).values("series", era=_era(changes)).annotate(first=Min("day"), **columns)
        for pk, day, *found in grouped.values_list("series", "first", *columns):
            sums: dict[str, dict[str, float]] = defaultdict(dict)
            for (name, resource), value in zip(cells, found, strict=True):
                if value is not None:
                    sums[name][resource] = value
            if pk in keys:  # Unless a snapshot has just added it.
                yield SeriesSums(keys[pk], day, Sample(**sums))


def _era(changes: Collection[date]) -> Case:
    eras = (When(day__gte=day, then=Value(day)) for day in sorted(changes, reverse=True))
    return Case(*eras, default=Value(date.min), output_field=DateField())


def _waits(
    cluster: Cluster, scope: Scope, period: TimeRange, changes: Collection[date]
) -> Iterable[tuple[WaitKey, LineTotals]]:
    """Of every day that the period touches."""
    first, eras = period.start.date(), sorted(changes)
    days = WaitDay.objects.filter(scope.condition(), cluster=cluster, day__gte=first, day__lt=period.end_day)
    found: dict[WaitKey, LineTotals] = defaultdict(LineTotals)
    rows = days.values_list(*WaitKey._fields, Cast("pods", TextField()), Cast("total_pods", TextField()))
    for day, namespace, gpu, *texts in rows.iterator(BATCH):
        totals = found[WaitKey(max((era for era in eras if era <= day), default=first), namespace, gpu)]
        for waits, text in zip((totals.waits, totals.total_waits), texts, strict=True):
            for seconds, pods in msgspec.json.decode(text or "[]"):
                waits[seconds] = waits.get(seconds, 0) + pods
    return found.items()
