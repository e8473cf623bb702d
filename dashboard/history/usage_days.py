"""Adding up spans and waits. Each day that has ended is added up once, so that a month is read from few rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, date
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from django.db import transaction
from django.db.models import F, Max, Min, Q, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least

from capacity.checkpoints import with_checkpoints
from capacity.resources.names import CPU
from capacity.serialization import to_json
from capacity.timeseries.chargeback.line_items import LineTotals
from capacity.timeseries.chargeback.workload_lines import MEASURED, STATED, WorkloadKey
from capacity.timeseries.time_range import DAY, TimeRange, midnight
from dashboard.history.bulk import insert, room_to_group
from dashboard.history.models import Cluster, LedgerDay, UsageDay, WorkloadSpan, WorkloadWait
from dashboard.history.versions import BATCH
from dashboard.history.workload_ledger import covered_until

Subject = Literal["gpus", "cpu"]
SUBJECTS: tuple[Subject, ...] = get_args(Subject)
Totals = defaultdict[WorkloadKey, LineTotals]

_FIGURES = (*STATED, *MEASURED)


class LedgerPart(NamedTuple):
    """`by_owner` adds up a person's workloads in each namespace."""

    subject: Subject
    by_owner: bool


def totals_of(cluster: Cluster, period: TimeRange, part: LedgerPart, condition: Q) -> Totals:
    """The period must end by the cluster's `recorded` snapshot. Waits are of every day that it touches."""
    totals, own = Totals(LineTotals), condition & Q(cluster=cluster)
    whole = _added_up(cluster, period)
    ends = (TimeRange(period.start, whole.start), TimeRange(whole.end, period.end)) if whole.seconds else (period,)
    of_cpu, without_gpus = Q(what=CPU), Q(gpu="")
    with room_to_group():
        if whole.seconds:
            days = Q(day__gte=whole.start.date(), day__lt=whole.end_day)
            _add_days(totals, UsageDay.objects.filter(own, days, part=_name_of(part)))
        for end in (end for end in ends if end.seconds):
            spans = WorkloadSpan.objects.filter(own, of_cpu if part.subject == "cpu" else ~of_cpu)
            add_spans(totals, cluster, spans, end, by_owner=part.by_owner)
            waits = WorkloadWait.objects.filter(own, without_gpus if part.subject == "cpu" else ~without_gpus)
            _add_waits(totals, waits.filter(day__gte=end.start.date(), day__lt=end.end_day), by_owner=part.by_owner)
    return totals


def add_up_days(cluster: Cluster, oldest: date) -> None:
    """In order, so that no day is missing between the first and the last. No snapshot adds to a day before its last."""
    ledger = LedgerDay.objects.filter(series__cluster=cluster, series__level="cluster")
    if not (recorded := cluster.recorded) or not (first := ledger.aggregate(first=Min("day"))["first"]):
        return
    stored = UsageDay.objects.filter(cluster=cluster)
    last = stored.aggregate(last=Max("day"))["last"]
    due = midnight(max(last + DAY if last else first, oldest)), midnight(recorded.taken_at.astimezone(UTC).date())
    columns = "cluster_id", "day", "part", *WorkloadKey._fields, *_FIGURES, "waits"
    for day in TimeRange(*due).days():
        rows = [(cluster.pk, day.start.date().isoformat(), *row) for row in _rows_of(cluster, day)]
        with transaction.atomic():
            Cluster.objects.select_for_update().get(pk=cluster.pk)  # Two that added the same day would double it.
            if not stored.filter(day=day.start.date()).exists():
                insert(UsageDay._meta.db_table, columns, rows)


def _rows_of(cluster: Cluster, day: TimeRange) -> Iterator[tuple[object, ...]]:
    yield "", *WorkloadKey("", "", "", ""), *[None] * len(_FIGURES), ""  # So that an empty day counts as added up.
    for subject in SUBJECTS:
        workloads, of_owner = totals_of(cluster, day, LedgerPart(subject, by_owner=False), Q()), defaultdict(list)
        for key, each in workloads.items():
            of_owner[key._replace(workload="")].append(each)
        owners = {key: LineTotals.sum(parts) for key, parts in of_owner.items()}
        for by_owner, totals in ((False, workloads), (True, owners)):
            name = _name_of(LedgerPart(subject, by_owner))
            for key, each in totals.items():
                waits = to_json([[*each.waits.items()], [*each.total_waits.items()]]).decode() if each.waits else ""
                yield name, *key, *map(each.seconds.get, _FIGURES), waits


def _name_of(part: LedgerPart) -> str:
    return f"{part.subject} by {'owner' if part.by_owner else 'workload'}"


def _added_up(cluster: Cluster, period: TimeRange) -> TimeRange:
    """The whole days of the period that are stored as such."""
    first, last = UsageDay.objects.filter(cluster=cluster).aggregate(first=Min("day"), last=Max("day")).values()
    if first is None:
        return period.until(period.start)
    start = midnight(period.start.date()) + (period.start != midnight(period.start.date())) * DAY
    return TimeRange(max(start, midnight(first)), min(midnight(period.end.date()), midnight(last) + DAY))


def add_spans(
    totals: Totals, cluster: Cluster, spans: QuerySet[WorkloadSpan], period: TimeRange, *, by_owner: bool = False
) -> None:
    start, end = (covered_until(cluster, time) for time in period)
    if end <= start:
        return
    inside = Least("end", Value(end)) - Greatest("start", Value(start))
    _add_sums(totals, spans.filter(end__gt=start, start__lt=end), lambda name: F(name) * inside, by_owner=by_owner)


def _add_days(totals: Totals, days: QuerySet[UsageDay]) -> None:
    _add_sums(totals, days, F, by_owner=False)
    waited = days.exclude(waits="").values_list(*WorkloadKey._fields, "waits")
    for *key, text in with_checkpoints(waited.iterator(BATCH)):
        line = totals[WorkloadKey(*key)]
        for waits, pairs in zip((line.waits, line.total_waits), msgspec.json.decode(text), strict=True):
            for seconds, pods in pairs:
                waits[seconds] = waits.get(seconds, 0) + pods


def _add_sums(totals: Totals, rows: QuerySet[Any], seconds_of: Callable[[str], Any], *, by_owner: bool) -> None:
    sums = {f"all_{name}": Sum(seconds_of(name)) for name in _FIGURES}
    grouped = rows.values_list(*_names(by_owner=by_owner), "what").annotate(**sums)
    for row in with_checkpoints(grouped.iterator(BATCH)):
        seconds = zip(_FIGURES, row[4:], strict=True)
        totals[WorkloadKey(*row[:4])].add({name: n for name, n in seconds if n is not None})


def _add_waits(totals: Totals, waits: QuerySet[WorkloadWait], *, by_owner: bool) -> None:
    counted = waits.values_list(*_names(by_owner=by_owner), "gpu", "seconds", "total_seconds").annotate(Sum("pods"))
    for namespace, workload, owner, gpu, wait, total_wait, pods in with_checkpoints(counted.iterator(BATCH)):
        line = totals[WorkloadKey(namespace, workload, owner, gpu or CPU)]
        line.waits[wait] += pods
        line.total_waits[total_wait] += pods


def _names(*, by_owner: bool) -> tuple[Any, ...]:
    return "namespace", Value("") if by_owner else "workload", "owner"
