"""Adding up spans and waits. Time that has passed is added up once, in blocks, so a month is read from few rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import connection, transaction
from django.db.models import F, Max, Min, Q, QuerySet, Sum, Value
from django.db.models.functions import Greatest, Least

from capacity.checkpoints import with_checkpoints
from capacity.resources.names import CPU
from capacity.serialization import to_json
from capacity.timeseries.chargeback.line_items import LineTotals
from capacity.timeseries.chargeback.workload_lines import MEASURED, STATED, WorkloadKey
from capacity.timeseries.time_range import HOUR, TimeRange, midnight
from dashboard.history.bulk import insert, room_to_group
from dashboard.history.models import Cluster, LedgerDay, UsageDay, WorkloadSpan, WorkloadWait
from dashboard.history.versions import BATCH
from dashboard.history.workload_ledger import covered_until

Subject = Literal["gpus", "cpu"]
SUBJECTS: tuple[Subject, ...] = get_args(Subject)
Totals = defaultdict[WorkloadKey, LineTotals]

_FIGURES = (*STATED, *MEASURED)
# In hours. Each divides the next, so a block is made from 3 shorter ones, and a month takes at most 9.
_DAY_LENGTHS = (24, 72, 216)
_LENGTHS = (*range(1, 24), *_DAY_LENGTHS)


class LedgerPart(NamedTuple):
    """`by_owner` adds up a person's workloads in each namespace."""

    subject: Subject
    by_owner: bool


_PARTS = [LedgerPart(subject, by_owner) for subject in SUBJECTS for by_owner in (False, True)]


class _Block(NamedTuple):
    """Whole days, or else the first hours of one. Waits have no hour, so those take the day's up to the `last_wait`."""

    first: date
    hours: int
    last_wait: int | None = None

    @property
    def period(self) -> TimeRange:
        return TimeRange(midnight(self.first), midnight(self.first) + self.hours * HOUR)


def totals_of(
    cluster: Cluster, period: TimeRange, part: LedgerPart, condition: Q, last_wait: int | None = None
) -> Totals:
    """The period must end by the cluster's `recorded` snapshot. Waits are of every day that it touches."""
    own, of_cpu, without_gpus = condition & Q(cluster=cluster), Q(what=CPU), Q(gpu="")
    blocks, rest = _cover(period, _stored_blocks(cluster))
    stored = [
        UsageDay.objects.filter(own, part=_name_of(part, hours), day__in=firsts)
        for hours in _LENGTHS
        if (firsts := [block.first for block in blocks if block.hours == hours])
    ]
    spans = WorkloadSpan.objects.filter(own, of_cpu if part.subject == "cpu" else ~of_cpu)
    waits = WorkloadWait.objects.filter(own, without_gpus if part.subject == "cpu" else ~without_gpus)
    waits = waits if last_wait is None else waits.filter(pk__lte=last_wait)
    figures = STATED if part.subject == "cpu" else _FIGURES  # The use of CPU is not measured.
    terms = [_terms(rows, figures, F, by_owner=False) for rows in stored]
    terms += (_span_terms(cluster, spans, each, figures, by_owner=part.by_owner) for each in rest)
    counted = {block.period.end: block for block in blocks if block.last_wait is not None}
    with room_to_group():
        totals = _summed(terms, figures)
        for rows in stored:
            _add_stored_waits(totals, rows)
        for each in rest:
            days = waits.filter(day__gte=each.start.date(), day__lt=each.end_day)
            if before := counted.get(each.start):  # Apart, so that each is found by an index.
                _add_waits(totals, days.filter(day=before.first, pk__gt=before.last_wait), by_owner=part.by_owner)
            touched = days.filter(day__gt=before.first) if before else days
            _add_waits(totals, touched, by_owner=part.by_owner)
    if blocks and not _stored_blocks(cluster).issuperset(blocks):  # One has just expired, or a longer one has come.
        return totals_of(cluster, period, part, condition, last_wait)
    return totals


def totals_of_spans(cluster: Cluster, spans: QuerySet[WorkloadSpan], period: TimeRange) -> Totals:
    return _summed([_span_terms(cluster, spans, period, _FIGURES, by_owner=False)], _FIGURES)


def add_up_days(cluster: Cluster, oldest: date) -> None:
    """Adds up the days that have ended, and today's hours that have. No later snapshot changes them."""
    ledger = LedgerDay.objects.filter(series__cluster=cluster, series__level="cluster")
    if not (recorded := cluster.recorded) or not (first := ledger.aggregate(first=Min("day"))["first"]):
        return
    stored = _stored_blocks(cluster)
    start = max(min((block.first for block in stored), default=first), oldest)  # Earlier spans have been deleted.
    now = recorded.taken_at.astimezone(UTC)
    for block in _blocks_between(start, now.date()):
        if block not in stored:
            _store(cluster, block)
    if now.hour > max((block.hours for block in stored if block.first == now.date()), default=0):
        waits = WorkloadWait.objects.filter(cluster=cluster, day=now.date())
        _store(cluster, _Block(now.date(), now.hour, waits.aggregate(last=Max("pk", default=0))["last"]))


def _store(cluster: Cluster, block: _Block) -> None:
    """It takes the place of any first hours that it holds."""
    columns = "cluster_id", "day", "part", *WorkloadKey._fields, *_FIGURES, "waits"
    rows = [(cluster.pk, block.first.isoformat(), *row) for row in _rows_of(cluster, block)]
    shorter = [_name_of(part, hours) for hours in range(1, min(block.hours, 24)) for part in (None, *_PARTS)]
    with transaction.atomic():
        Cluster.objects.select_for_update().get(pk=cluster.pk)  # Two that added the same block would double it.
        if block.period not in [each.period for each in _stored_blocks(cluster)]:
            UsageDay.objects.filter(cluster=cluster, day=block.first, part__in=shorter).delete()
            insert(UsageDay._meta.db_table, columns, rows)


def _blocks_between(start: date, end: date) -> Iterator[_Block]:
    """The shortest come first. Their days are fixed by the calendar, so they stay the same as `start` moves on."""
    for hours in _DAY_LENGTHS:
        for ordinal in range(start.toordinal(), end.toordinal() - (days := hours // 24) + 1):
            if not ordinal % days:
                yield _Block(date.fromordinal(ordinal), hours)


def _rows_of(cluster: Cluster, block: _Block) -> Iterator[tuple[object, ...]]:
    # This row says that the block is added up, even if it is empty.
    last_wait = "" if block.last_wait is None else str(block.last_wait)
    yield _name_of(None, block.hours), *WorkloadKey("", "", "", ""), *[None] * len(_FIGURES), last_wait
    for subject in SUBJECTS:
        workloads = totals_of(cluster, block.period, LedgerPart(subject, by_owner=False), Q(), block.last_wait)
        of_owner = defaultdict(list)
        for key, each in workloads.items():
            of_owner[key._replace(workload="")].append(each)
        owners = {key: LineTotals.sum(parts) for key, parts in of_owner.items()}
        for by_owner, totals in ((False, workloads), (True, owners)):
            name = _name_of(LedgerPart(subject, by_owner), block.hours)
            for key, each in totals.items():
                waits = to_json([[*each.waits.items()], [*each.total_waits.items()]]).decode() if each.waits else ""
                yield name, *key, *map(each.seconds.get, _FIGURES), waits


def _name_of(part: LedgerPart | None, hours: int) -> str:
    name = f"{part.subject} by {'owner' if part.by_owner else 'workload'}" if part else ""
    length = f"{hours} hours" if hours < 24 else f"{hours // 24} days" if hours > 24 else ""
    return f"{length} {name}".strip()


def _stored_blocks(cluster: Cluster) -> set[_Block]:
    lengths = {_name_of(None, hours): hours for hours in _LENGTHS}
    marks = UsageDay.objects.filter(cluster=cluster, part__in=lengths).values_list("day", "part", "waits")
    return {_Block(day, lengths[name], int(last_wait) if last_wait else None) for day, name, last_wait in marks}


def _cover(period: TimeRange, stored: Iterable[_Block]) -> tuple[list[_Block], list[TimeRange]]:
    """The longest blocks that lie in the period without overlapping, and the parts of it that they leave."""
    blocks, rest, reached = [], [], period.start
    for block in sorted(stored, key=lambda block: (block.first, -block.hours)):
        start, end = block.period
        # What follows a day's first hours brings the rest of its waits.
        if reached <= start and (end <= period.end if block.last_wait is None else end < period.end):
            blocks.append(block)
            rest.append(TimeRange(reached, start))
            reached = end
    return blocks, [each for each in (*rest, TimeRange(reached, period.end)) if each.seconds]


def _span_terms(
    cluster: Cluster, spans: QuerySet[WorkloadSpan], period: TimeRange, figures: Sequence[str], *, by_owner: bool
) -> QuerySet[Any, Any]:
    start, end = (covered_until(cluster, time) for time in period)
    inside = Least("end", Value(end)) - Greatest("start", Value(start))
    touched = spans.filter(end__gt=start, start__lt=end) if start < end else spans.none()
    return _terms(touched, figures, lambda name: F(name) * inside, by_owner=by_owner)


def _terms(
    rows: QuerySet[Any], figures: Sequence[str], seconds_of: Callable[[str], Any], *, by_owner: bool
) -> QuerySet[Any, Any]:
    """Each row's key, and what it adds to each figure."""
    key = F("namespace"), Value("") if by_owner else F("workload"), F("owner"), F("what")
    columns = dict(zip(WorkloadKey._fields, key, strict=True)) | {name: seconds_of(name) for name in figures}
    return rows.values(**{f"term_{name}": value for name, value in columns.items()})


def _summed(terms: Iterable[QuerySet[Any, Any]], figures: Sequence[str]) -> Totals:
    """In one statement, so that a workload comes back once. Django cannot group a union."""
    totals, selects, parameters = Totals(LineTotals), [], list[Any]()
    for each in terms:
        with suppress(EmptyResultSet):
            sql, own = each.query.sql_with_params()
            selects.append(sql)
            parameters += own
    if not selects:
        return totals
    key = ", ".join(f"term_{name}" for name in WorkloadKey._fields)
    sums = ", ".join(f"SUM(term_{name})" for name in figures)
    columns = list(enumerate(figures, len(WorkloadKey._fields)))
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {key}, {sums} FROM ({' UNION ALL '.join(selects)}) terms GROUP BY {key}", parameters)
        while rows := cursor.fetchmany(BATCH):
            for row in with_checkpoints(rows):
                seconds = {name: row[column] for column, name in columns if row[column] is not None}
                totals[WorkloadKey._make(row[:4])] = LineTotals(seconds)
    return totals


def _add_stored_waits(totals: Totals, rows: QuerySet[UsageDay]) -> None:
    waited = rows.exclude(waits="").values_list(*WorkloadKey._fields, "waits")
    for *key, text in with_checkpoints(waited.iterator(BATCH)):
        line = totals[WorkloadKey(*key)]
        for waits, pairs in zip((line.waits, line.total_waits), msgspec.json.decode(text), strict=True):
            for seconds, pods in pairs:
                waits[seconds] = waits.get(seconds, 0) + pods


def _add_waits(totals: Totals, waits: QuerySet[WorkloadWait], *, by_owner: bool) -> None:
    names = "namespace", Value("") if by_owner else "workload", "owner"
    counted = waits.values_list(*names, "gpu", "seconds", "total_seconds").annotate(Sum("pods"))
    for namespace, workload, owner, gpu, wait, total_wait, pods in with_checkpoints(counted.iterator(BATCH)):
        line = totals[WorkloadKey(namespace, workload, owner, gpu or CPU)]
        line.waits[wait] += pods
        line.total_waits[total_wait] += pods
