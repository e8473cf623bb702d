"""Deleting old snapshots, and downsampling old points to hours and days. Safe to repeat, and to cut short."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet

from capacity.timeseries.sample import downsample
from capacity.timeseries.time_range import DAY, HOUR, TimeRange, floor
from dashboard.history.models import (
    VERSIONED,
    Cluster,
    FaultRecord,
    Point,
    RunRecord,
    UsageDay,
    WorkloadSpan,
    WorkloadWait,
)
from dashboard.history.series import axis_of, not_ended_before, points_of, timeline_of
from dashboard.history.usage_days import add_up_days
from dashboard.history.versions import BATCH
from dashboard.history.workload_ledger import covered_until, downsample_spans

KEEP_FAULTS = timedelta(days=365)
KEEP_INTERIM = timedelta(minutes=15)  # For readers that are still at one, and rules that have yet to see it.


def apply_retention(cluster: Cluster, now: datetime) -> None:
    if cluster.latest is None:
        _delete(cluster.snapshots.filter(taken_at__lt=now - settings.KEEP_SNAPSHOTS))
        return
    # Age counts from the last good snapshot, so that an outage or a set of old dumps loses no history.
    now = min(now, cluster.latest.taken_at)
    _delete_interim(cluster, now - KEEP_INTERIM)
    good = cluster.snapshots.filter(ok=True, taken_at__lte=now - settings.KEEP_SNAPSHOTS)
    if oldest := good.order_by("-taken_at").first():
        _delete(cluster.snapshots.filter(taken_at__lt=oldest.taken_at))  # First, so that no reader finds half of one.
        for model in VERSIONED:
            _delete(model.objects.filter(cluster=cluster, until__lte=oldest.taken_at))
    _delete(RunRecord.objects.filter(cluster=cluster, finished__lt=now - settings.KEEP_RUNS))
    _delete(FaultRecord.objects.filter(cluster=cluster, ended__lt=now - KEEP_FAULTS))
    oldest_run = floor(now - settings.KEEP_RUNS, DAY)
    # At once, since no block may be half there. The later days of a long block remain in shorter ones.
    UsageDay.objects.filter(cluster=cluster, day__lt=oldest_run.date()).delete()
    _delete(WorkloadSpan.objects.filter(cluster=cluster, end__lte=covered_until(cluster, oldest_run)))
    _delete(WorkloadWait.objects.filter(cluster=cluster, day__lt=oldest_run.date()))
    add_up_days(cluster, oldest_run.date())
    downsample_spans(cluster, now - settings.KEEP_EVERY_POINT)
    _downsample(cluster, HOUR, floor(now - settings.KEEP_EVERY_POINT, HOUR))
    _downsample(cluster, DAY, floor(now - settings.KEEP_HOURLY_POINTS, DAY))


def _delete_interim(cluster: Cluster, before: datetime) -> None:
    """With the versions that no other snapshot has, so that following a cluster takes no more room than listing it."""
    good = cluster.snapshots.filter(ok=True).order_by("taken_at")
    expired = good.filter(interim=True, linked=False, taken_at__lt=before)
    times = good.values_list("taken_at", flat=True)
    staying = times.exclude(pk__in=expired.values("pk"))
    while first := expired.first():
        start = times.filter(taken_at__lt=first.taken_at).last() or first.taken_at
        end = staying.filter(taken_at__gt=first.taken_at)[0]
        with transaction.atomic():
            expired.filter(taken_at__lt=end).delete()
            for model in VERSIONED:
                model.objects.filter(cluster=cluster, since__gt=start, until__gt=start, until__lte=end).delete()


def _delete(rows: QuerySet[Any]) -> None:
    while keys := list(rows.values_list("pk", flat=True)[:BATCH]):
        rows.model.objects.filter(pk__in=keys).delete()


def _downsample(cluster: Cluster, span: timedelta, before: datetime) -> None:
    finer = axis_of(cluster).filter(span__lt=span.total_seconds(), time__lt=before)
    while first := finer.values_list("time", flat=True).first():
        start = floor(first, span)
        _replace_points(cluster, TimeRange(start, start + span))


@transaction.atomic
def _replace_points(cluster: Cluster, bucket: TimeRange) -> None:
    """With one for each series that has any in the bucket."""
    present = not_ended_before(bucket.start, cluster.series.all())
    old = Point.objects.filter(series__in=present, time__gte=bucket.start, time__lt=bucket.end)
    timeline, span, new = timeline_of(cluster, bucket), int(bucket.seconds), []
    for series, points in points_of(present.filter(pk__in=old.values("series")), timeline).items():
        inside = [point for point in points if bucket.start <= point.time < bucket.end]
        if inside[-1].values is None:  # The gap goes on past this bucket, so its start stays.
            new.append(Point(series=series, time=inside[-1].time, span=span))
        if known := [point.values for point in inside if point.values is not None]:
            parts = [(each.rollup, each.seconds) for each in timeline.intervals(points) if each.start < bucket.end]
            rolled_up = {"span": span, "covered": timeline.covered, "folded": downsample(parts)}
            new.append(Point(series=series, time=bucket.start, values=known[-1], **rolled_up))
    old.delete()
    Point.objects.bulk_create(new, BATCH)
