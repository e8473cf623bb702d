from datetime import timedelta

import pytest

from dashboard.history import forecasts
from dashboard.history.forecasts import forecast_rows
from dashboard.history.models import DemandSample
from dashboard.history.retention import apply_retention
from tests.support.objects import GPU, NOW, node, pod, quota

DAYS = 15
END = NOW + timedelta(days=DAYS)


@pytest.fixture
def climb(store):
    """Two more GPUs a day, up to 40. A second node comes on day 6, and a pod that can never fit on day 9."""
    for day in range(DAYS + 1):
        cluster = store(
            *(node(name, cpu=64, gpus=50, labels={"agentpool": "big"}) for name in "ab"[: 1 + (day >= 6)]),
            quota({f"requests.{GPU}": "60"}),
            quota({"cpu": "10"}, namespace="web"),
            pod("train", "a", gpus=10 + 2 * day),
            pod("site", "a", cpu=4 + 3 * (day % 7 < 2), namespace="web"),
            *[pod("huge", gpus=500, namespace="lab")] * (day >= 9),
            hours=24 * day,
        )
    return cluster


def dates(cluster):
    return {row.name: row.runs_out and row.runs_out.expected for row in forecast_rows(cluster)}


def test_dumps_of_a_climb_give_the_dates_that_arithmetic_gives(climb, store, django_assert_num_queries):
    expected = {"ml’s GPU quota": END + timedelta(days=10), "H100": END + timedelta(days=30)}
    expected |= {"CPU": None, "memory": None, "web’s CPU quota": None}
    assert list(dates(climb).items()) == list(expected.items())
    with django_assert_num_queries(0):
        assert dates(climb.narrowed_to(["web"])).keys() == expected.keys() - {"ml’s GPU quota"}

    # As after an upgrade from a release that took no samples.
    apply_retention(climb, END)
    DemandSample.objects.all().delete()
    forecasts._everybodys.cache_clear()
    assert dates(climb) == expected

    smaller = store(node("a", cpu=64, gpus=50), pod("train", "a", gpus=40), hours=24 * DAYS + 0.1)
    assert dates(smaller)["H100"] == END + timedelta(days=5)
