"""Writing the ledger by workload: a span whenever a workload's figures change, and one an hour for its use."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet, Sum

from capacity.report.analyse import Analysis
from capacity.report.utilization import WorkloadUse
from capacity.serialization import from_plain
from capacity.timeseries.chargeback.workload_lines import (
    MEASURED,
    STATED,
    Rates,
    WorkloadKey,
    measured_rates,
    stated_rates,
)
from capacity.timeseries.time_range import DAY, HOUR, TimeRange, floor, midnight
from dashboard.history.bulk import as_text, insert
from dashboard.history.models import Cluster, LatestUtilization, LedgerDay, WorkloadSpan
from dashboard.history.models.workload_ledger import OPEN
from dashboard.history.series import timeline_of
from dashboard.history.versions import BATCH, batches, storable

SLACK = 1e-3  # Sums of the same seconds in another order differ by less.


class _Span(NamedTuple):
    key: WorkloadKey
    since: datetime
    start: float
    end: float
    rates: Rates


def covered_until(cluster: Cluster, time: datetime | None = None) -> float:
    """The seconds that the ledger has accounted for by then; by default, in all."""
    days = LedgerDay.objects.filter(series__cluster=cluster, series__level="cluster")
    if time is None:
        return float(days.aggregate(total=Sum("covered", default=0))["total"])
    today = TimeRange(midnight(time.astimezone(UTC).date()), time)
    earlier = days.filter(day__lt=today.start.date()).aggregate(total=Sum("covered", default=0))["total"]
    return float(earlier + (timeline_of(cluster, today, confirmed=True).covered if today.seconds else 0))


class SpanDiff:
    """Between the open spans and a new analysis."""

    def __init__(self, cluster: Cluster, analysis: Analysis) -> None:
        self._cluster, self._time = cluster, analysis.cluster.taken_at
        stated, self._ended = stated_rates(analysis), []
        spans = WorkloadSpan.objects.filter(cluster=cluster, end=OPEN)
        # A key that had to be changed to be stored matches none, so its span only ends and begins anew.
        for row in spans.values_list(*WorkloadKey._fields, *STATED, "pk"):
            if stated.get(row[:4]) == row[4:-1]:
                del stated[row[:4]]
            else:
                self._ended.append(row[-1])
        self._new = dict(zip(map(WorkloadKey._make, storable(list(stated))), stated.values(), strict=True))

    def save(self) -> None:
        """Once the time up to this snapshot is in the ledger."""
        now = covered_until(self._cluster)
        for keys in batches(self._ended):
            WorkloadSpan.objects.filter(pk__in=keys).update(end=now)
        _insert(self._cluster, STATED, (_Span(key, self._time, now, OPEN, rates) for key, rates in self._new.items()))


def recorded_use(cluster: Cluster, time: datetime) -> object:
    """Workloads' use as it is stored. `time` is that of the cluster's `recorded` snapshot."""
    stored = LatestUtilization.objects.filter(cluster=cluster)
    own = stored.filter(taken_at=time).values_list("workloads", flat=True)
    return own.first() or stored.filter(taken_at__gt=time).values_list("recorded_workloads", flat=True).first() or []


def accrue_use(cluster: Cluster, start: datetime, end: datetime) -> None:
    """What was measured at `start` held until `end`. Call it before that time is added to the ledger."""
    if not (rates := measured_rates(from_plain(recorded_use(cluster, start), list[WorkloadUse]))):
        return
    clock = covered_until(cluster)
    for part in TimeRange(start.astimezone(UTC), end.astimezone(UTC)).days():
        new = [_Span(key, part.start, clock, clock + part.seconds, each) for key, each in rates.items()]
        # A span that ended earlier in the hour stays as it is, since nothing was measured after it.
        this_hour = WorkloadSpan.objects.filter(
            cluster=cluster, end__range=(clock - SLACK, clock + SLACK), since__gte=floor(part.start, HOUR)
        )
        _merge(cluster, this_hour, MEASURED, new)
        clock += part.seconds


def downsample_spans(cluster: Cluster, before: datetime) -> None:
    """Each workload's spans that lie within one UTC day become one, so whole days stay exact."""
    waiting = WorkloadSpan.objects.filter(cluster=cluster, downsampled=False, since__lt=floor(before, DAY))
    while first := waiting.order_by("since").values_list("since", flat=True).first():
        next_day = floor(first, DAY) + DAY
        with transaction.atomic():
            Cluster.objects.select_for_update().get(pk=cluster.pk)  # Two that merged the same spans would double them.
            begun = waiting.filter(since__lt=next_day)
            within = begun.filter(end__lte=covered_until(cluster, next_day) + SLACK)
            for figures in (STATED, MEASURED):
                _merge(cluster, within, figures)
            begun.update(downsampled=True)


def _merge(cluster: Cluster, rows: QuerySet[WorkloadSpan], figures: Sequence[str], new: Iterable[_Span] = ()) -> None:
    """Replaces those of the rows that have these figures, together with the `new` spans, by one for each key."""
    rows, added, merged = rows.filter(**{f"{figures[0]}__isnull": False}), {span.key: [span] for span in new}, []
    # One key at a time, since a day of a large cluster has over half a million.
    by_key = rows.order_by(*reversed(WorkloadKey._fields))  # In an index's order, all of that index might be read.
    stored = by_key.values_list(*WorkloadKey._fields, "since", "start", "end", *figures)
    for key, own in groupby(stored.iterator(BATCH), lambda row: WorkloadKey(*row[:4])):
        merged.append(_mean([*(_Span(key, row[4], row[5], row[6], row[7:]) for row in own), *added.pop(key, ())]))
    rows.delete()
    _insert(cluster, figures, filter(None, [*merged, *map(_mean, added.values())]))


def _mean(spans: Sequence[_Span]) -> _Span | None:
    """None if they took no time."""
    first, end = min(spans, key=lambda span: span.start), max(span.end for span in spans)
    if end <= first.start:
        return None
    sums = zip(*([rate * (span.end - span.start) for rate in span.rates] for span in spans), strict=True)
    return first._replace(end=end, rates=tuple(sum(each) / (end - first.start) for each in sums))


def _insert(cluster: Cluster, figures: Sequence[str], spans: Iterable[_Span]) -> None:
    columns = "cluster_id", *WorkloadKey._fields, "since", "start", "end", *figures
    if rows := [(cluster.pk, *key, as_text(since), start, end, *rates) for key, since, start, end, rates in spans]:
        insert(WorkloadSpan._meta.db_table, columns, rows)
