"""Hourly samples of demand. The points hold the same, but a month of every namespace's is too slow to read."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.db.models import OuterRef, QuerySet, Subquery

from capacity.analysis.forecast.demand import LEVELS, gauges, pack
from capacity.analysis.forecast.trend import WINDOW_DAYS
from capacity.analysis.series import Subject, Values
from capacity.resources.names import Number
from dashboard.history.models import Cluster, DemandSample, Point, Series
from dashboard.history.versions import BATCH

WINDOW = timedelta(days=WINDOW_DAYS)


def record(cluster: Cluster, previous: datetime | None, now: datetime) -> None:
    if previous is None or _hour(previous) != _hour(now):
        _save(cluster, [now])
        DemandSample.objects.filter(cluster=cluster, hour__lt=now - WINDOW - settings.KEEP_SNAPSHOTS).delete()


def samples_until(cluster: Cluster, end: datetime) -> QuerySet[DemandSample]:
    """Those that a forecast at `end` goes by. Any that are missing, as after an upgrade, are made first."""
    start = _hour(end) - WINDOW
    samples = DemandSample.objects.filter(cluster=cluster, hour__range=(start, end)).order_by("hour")
    axis = Point.objects.filter(series__cluster=cluster, series__level="cluster", values__isnull=False)
    times = axis.filter(time__range=(start, end)).order_by("-time").values_list("time", flat=True)
    firsts = {_hour(time): time for time in times}
    if missing := firsts.keys() - set(samples.values_list("hour", flat=True)):
        _save(cluster, sorted(firsts[hour] for hour in missing))
    return samples


def values_at(series: QuerySet[Series], time: datetime) -> Iterator[tuple[Series, Values]]:
    earlier = Point.objects.filter(series=OuterRef("pk"), time__lte=time, values__isnull=False).order_by("-time")
    for each in series.defer("latest").annotate(then=Subquery(earlier.values("values")[:1])):
        yield each, each.then or {}


def _hour(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def _save(cluster: Cluster, times: Sequence[datetime]) -> None:
    made = [
        DemandSample(cluster=cluster, hour=_hour(time), time=time, data=data) for time, data in _replay(cluster, times)
    ]
    DemandSample.objects.bulk_create(made, 50, ignore_conflicts=True)


def _replay(cluster: Cluster, times: Sequence[datetime]) -> Iterator[tuple[datetime, bytes]]:
    series = cluster.series.filter(level__in=LEVELS)
    subjects: dict[int, Subject] = {}
    demand: dict[int, dict[int, Number]] = {}
    changed: dict[int, Values] = {}
    for each, values in values_at(series, times[0]):
        subjects[each.pk], changed[each.pk] = each.subject, values
    later = Point.objects.filter(series__in=series, time__gt=times[0], time__lte=times[-1], values__isnull=False)
    points = later.order_by("time").values_list("time", "series", "values").iterator(BATCH)
    point = next(points, None) if len(times) > 1 else None
    for time in times:
        while point and point[0] <= time:
            changed[point[1]], point = point[2] or {}, next(points, None)
        demand |= {pk: {each.key: each.demand for each in gauges(subjects[pk], changed[pk])} for pk in changed}
        changed.clear()
        yield time, pack({key: value for own in demand.values() for key, value in own.items()})
