import threading
from datetime import timedelta

from capacity.background import in_background
from dashboard.queries import listings
from dashboard.queries.listings import PODS, StoredPods
from dashboard.queries.scope import Scope
from dashboard.queries.view import ClusterView
from tests.support.objects import NOW, node, pod


def test_pages_and_counts_of_pods_agree_with_the_whole_list(store, monkeypatch):
    monkeypatch.setattr(StoredPods, "FIRST", 4)
    pods = [
        pod(f"p{n}", "a" if n % 4 else None, cpu=n + 1, gpus=n % 3, namespace=("ml", "web")[n % 2], owner="Job/Train")
        for n in range(10)
    ]
    done = pod("done", "a", status={"phase": "Succeeded"})
    overtaken = ClusterView.of(store(node("a", 99, gpus=16), *pods, done, hours=0), Scope(None))
    cluster = store(node("a", 99, gpus=16), *pods[2:], hours=1)
    views = overtaken, *(ClusterView.of(cluster, Scope(None), NOW + timedelta(hours=n)) for n in (0, 1))
    for given, counts in (
        ({}, [10, 10, 8, 4]),
        ({"search": "tRAIN P", "ordering": "-requests.cpu"}, [10, 10, 8, 4]),
        ({"search": "é"}, [0, 0, 0, 0]),
        ({"model": "h100", "ordering": "-gpus"}, [4, 4, 3, 2]),
        ({"namespace": "web"}, [5, 5, 4, 4]),
    ):
        found = [PODS.select(view, given) for view in (*views, ClusterView.of(cluster, Scope(("web",))))]
        assert [*map(len, found)] == counts
        for rows in found:
            assert [row for start in range(0, 12, 3) for row in rows[start : start + 3]] == list(rows)


def test_a_slow_list_of_pods_holds_up_no_other(store, monkeypatch):
    view = ClusterView.of(store(node("a"), pod("p", "a")), Scope(None))
    slow, quick = (PODS.select(view, {"search": word}) for word in ("slow", "quick"))
    asked, released = threading.Event(), threading.Event()

    def query(*_, **__):
        if not asked.is_set():
            asked.set()
            released.wait(60)
        return []

    monkeypatch.setattr(listings, "cached_query", query)
    waiting = in_background(lambda: len(slow))
    try:
        assert asked.wait(30) and in_background(lambda: len(quick)).result(10) == 0
    finally:
        released.set()
        waiting.result(30)
