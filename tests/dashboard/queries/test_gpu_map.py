from dashboard.history.demo import ensure_demo
from dashboard.history.models import LatestGpuMap
from dashboard.queries import cache
from dashboard.queries.gpu_map import gpu_map_json
from dashboard.queries.scope import WHOLE_CLUSTER
from dashboard.queries.view import ClusterView


def test_the_stored_map_is_the_one_that_the_rows_give(db, django_assert_num_queries, monkeypatch):
    monkeypatch.setattr("dashboard.history.gpu_map.LEAST_GPUS", 0)
    view = ClusterView.of(ensure_demo(lambda times: times[-1:]), WHOLE_CLUSTER)
    with django_assert_num_queries(1):
        stored = bytes(gpu_map_json(view))
    assert all(part in stored for part in (b'"idle"', b'"faulty"', b'"domain":', b'"owner":"'))
    LatestGpuMap.objects.all().delete()
    cache.clear()
    assert bytes(gpu_map_json(view)) == stored
