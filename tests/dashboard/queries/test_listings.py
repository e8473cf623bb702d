import random
import threading
from datetime import timedelta

from capacity.background import in_background
from dashboard.history import ingest
from dashboard.history.models import CurrentPod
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


def test_the_copies_of_current_pods_sort_and_search_as_their_versions_do(store, monkeypatch):
    dice, pods = random.Random(0), {}
    for hour in range(5):
        for name in dice.sample("abcdefghijkl", 6):
            born = {"creationTimestamp": dice.choice([None, "2024-01-02T00:00:00Z", "2024-10-01T00:00:00Z"])}
            size = dice.choice([None, "100m", 2, 10]), dice.choice([None, "9Mi", "64Gi"]), dice.randrange(3)
            where = {"namespace": dice.choice(["ml", "web"]), "owner": dice.choice([None, "Job/x", "Job/y"])}
            pods[name] = pod(name, dice.choice(["n", None]), *size, metadata=born, **where)
        del pods[dice.choice(sorted(pods))]
        store(node("n", 99, gpus=64), pod("elsewhere", "n", cpu=hour + 1), hours=hour, name="other")
        with monkeypatch.context() as patch:
            if hour == 2:  # As a worker of an earlier release would.
                patch.setattr(ingest, "update_current_pods", lambda *_: None)
            cluster = store(node("n", 99, gpus=64), *pods.values(), hours=hour)
        if hour == 2:
            cluster.snapshots.update(has_current_pods=False)
            cluster.refresh_from_db()
        else:
            assert sorted(CurrentPod.objects.filter(cluster=cluster).values_list("name", flat=True)) == sorted(pods)
        view = ClusterView.of(cluster, Scope(None))
        for key in ("name", "namespace", "node", "workload", "gpus", "created", "requests.cpu", "requests.memory"):
            for given in ({"ordering": key}, {"ordering": f"-{key}", "search": "job/X"}):
                rows = PODS.select(view, given)
                assert rows[:20] == list(rows)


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
