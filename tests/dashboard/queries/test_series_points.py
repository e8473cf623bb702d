import random
from datetime import timedelta

import pytest

from capacity.timeseries.sample import CLUSTER, Sample, SeriesKey
from capacity.timeseries.time_range import HOUR, TimeRange
from capacity.timeseries.trend_points import TrendPoint, at_most, trend_point
from dashboard.history.clusters import real_cluster
from dashboard.history.models import Point
from dashboard.history.retention import _downsample
from dashboard.history.series import axis_of, points_by_key, timeline_of
from dashboard.queries.series_points import thinned, trend_points
from tests.support.objects import GPU, NOW

ML = SeriesKey("namespace", "ml")
MEASURES = "allocatable", "requested", "free", "waiting", "queued", "flexible", "used", "quota", "quota_left"


@pytest.mark.parametrize("seed", range(2))
def test_the_database_finds_what_a_walk_along_the_timeline_does(db, seed):
    dice, cluster = random.Random(seed), real_cluster("prod")
    series = {key: cluster.series.create(**key._asdict()) for key in (CLUSTER, ML)}

    def sample():
        amounts = [{}, {"cpu": 99}, *({GPU: amount} for amount in (0, 0.1, 1, 2.5, 8, 10**15))]
        return Sample(**{name: dice.choice(amounts) for name in MEASURES})

    times, points = [NOW + step * timedelta(minutes=20) for step in range(90)], []
    for time in times:
        points.append(Point(series=series[CLUSTER], time=time, values=sample() if dice.random() < 0.85 else None))
        if points[-1].values and time > times[9] and dice.random() < 0.3:
            points.append(Point(series=series[ML], time=time, values=sample()))
    Point.objects.bulk_create(points)
    _downsample(cluster, HOUR, NOW + 16 * HOUR)

    for keys, skipped in (([CLUSTER], 0), ([CLUSTER, ML, ML], 0), ([CLUSTER, ML, ML], 9)):
        period = TimeRange(axis_of(cluster)[skipped].time, times[-1])
        timeline, axis = timeline_of(cluster, period), axis_of(cluster).filter(time__range=period)
        steps = [timeline.by_step(points_by_key(cluster.series.all(), key, timeline)) for key in keys]
        walked = [
            trend_point(time, GPU, *(each[time].tightest for each in steps)) if values else TrendPoint(time)
            for time, values, *_ in timeline.points
            if time >= period.start
        ]
        numbers = [series[key].pk for key in keys]
        assert trend_points(axis, GPU, numbers) == walked
        assert trend_points(thinned(axis, GPU, numbers[-1], 24), GPU, numbers) == at_most(walked, 24)
    assert trend_points(thinned(axis, 'a"b', numbers[0], 24), 'a"b', numbers)
