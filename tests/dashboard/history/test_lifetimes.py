import random
from datetime import UTC, datetime, timedelta

import pytest
from django.db import connection

from dashboard.history.clusters import real_cluster
from dashboard.history.lifetimes import valid_in_the_past
from dashboard.history.models import FOREVER, GpuVersion

NOW, TICK = datetime(2026, 3, 1, tzinfo=UTC), timedelta(microseconds=1)


@pytest.mark.django_db
def test_the_past_has_the_same_rows_on_either_side_of_each_lifetime_and_uses_its_index():
    dice, cluster = random.Random(0), real_cluster("prod")
    lives = [timedelta(hours=hours) + ticks * TICK for hours in (0.1, 1, 12, 96, 500) for ticks in (-1, 0, 1, 400)]
    spans = [
        (since, until)
        for life in lives
        for since in (NOW, NOW + TICK, NOW - life, NOW - life + TICK, NOW - life * dice.random())
        for until in (since + life, FOREVER)
    ]
    GpuVersion.objects.bulk_create(
        GpuVersion(cluster=cluster, key=key, since=since, until=until, data={})
        for key, (since, until) in enumerate(spans)
    )
    GpuVersion.objects.create(cluster=real_cluster("other"), key="theirs", since=NOW, data={})
    found = GpuVersion.objects.filter(valid_in_the_past(cluster.pk, NOW))
    assert sorted(found.values_list("since", "until")) == sorted(each for each in spans if each[0] <= NOW < each[1])
    if connection.vendor == "sqlite":  # Postgres would rightly read so small a table whole.
        assert found.explain().count("USING INDEX past_gpuversion") == 4
