"""GPU-hours and core-hours, added up day by day as snapshots arrive."""

from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta

from capacity.analysis.series import Values, accrued
from dashboard.history.models import Cluster, LedgerDay
from dashboard.history.versions import BATCH


def accrue(cluster: Cluster, start: datetime, end: datetime) -> None:
    """Each series' latest values held from `start` to `end`."""
    living = [series for series in cluster.series.all() if series.latest]
    first_day = LedgerDay.objects.filter(series__cluster=cluster, day=start.astimezone(UTC).date())
    so_far = {entry.series_id: entry for entry in first_day}
    while start < end:
        day = start.astimezone(UTC).date()
        stop = min(end, datetime.combine(day + timedelta(days=1), time(), UTC))
        seconds, entries = (stop - start).total_seconds(), []
        for series in living:
            before = so_far.get(series.pk) or LedgerDay()
            sums = accrued(before.sums, series.latest, seconds)
            entries.append(LedgerDay(series=series, day=day, covered=before.covered + seconds, sums=sums))
        LedgerDay.objects.bulk_create(
            entries, BATCH, update_conflicts=True, unique_fields=["series", "day"], update_fields=["covered", "sums"]
        )
        start, so_far = stop, {}


def gpu_days(cluster: Cluster, namespace: str, after: date, until: date) -> dict[str, list[Values]]:
    """A namespace's daily sums, by kind of GPU."""
    entries = LedgerDay.objects.filter(
        series__cluster=cluster, series__level="namespace-gpu", series__name=namespace
    ).filter(day__gt=after, day__lte=until)
    days = defaultdict(list)
    for gpu, sums in entries.values_list("series__gpu", "sums"):
        days[gpu].append(sums)
    return dict(days)
