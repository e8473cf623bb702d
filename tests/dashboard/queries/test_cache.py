import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from capacity.gc_pause import paused_gc
from dashboard.queries import cache, simulations
from dashboard.queries.cache import BoundedCache, CollectingCache, cached
from dashboard.queries.listings import PODS
from dashboard.queries.scope import WHOLE_CLUSTER, Scope
from dashboard.queries.view import ClusterView
from tests.support.objects import node, pod


def test_it_is_bounded_by_size_and_keeps_an_oversized_value_alone():
    kept, computed = BoundedCache(10, len), []
    for text in ("aaaa", "bbbb", "aaaa", "cc", "ddd", "aaaa", "bbbb", "x" * 50, "x" * 50, "aaaa"):
        assert kept.get(text, lambda text=text: computed.append(text[0]) or text) == text
    assert "".join(computed) == "abcdbxa"


def test_readers_who_ask_at_once_share_one_computation_and_delay_no_other():
    kept, started, finish, runs = BoundedCache(10, len), threading.Event(), threading.Event(), []

    def slow():
        runs.append(1)
        started.set()
        assert finish.wait(30)
        return "slow"

    with ThreadPoolExecutor(7) as pool:
        readers = [pool.submit(kept.get, "a", slow) for _ in range(6)]
        assert started.wait(30) and pool.submit(kept.get, "b", lambda: "quick").result(30) == "quick"
        finish.set()
    assert [each.result() for each in readers] == ["slow"] * 6 and len(runs) == 1


def test_a_dropped_value_is_freed_although_it_refers_to_itself():
    class Index:
        def __init__(self):
            self.itself = self

    kept = CollectingCache(10, lambda value: 6)
    with paused_gc():
        first = weakref.ref(kept.get("a", Index))
        assert first() is not None
        kept.get("b", Index)
        assert first() is None


def test_a_value_that_has_grown_pushes_out_others():
    kept = BoundedCache(10, len)
    kept.get("a", lambda: [0] * 4)
    kept.get("b", lambda: [0] * 4).extend([0] * 3)
    assert "a" in kept
    kept.measure_again("b")
    assert ("a" in kept, "b" in kept) == (False, True)


def test_a_cluster_counts_for_more_once_more_of_it_is_decoded(store):
    view = ClusterView.of(store(node("a"), *(pod(f"p{number}", "a") for number in range(9))), WHOLE_CLUSTER)

    def size_after(work):
        with simulations.scheduler_snapshot_of(view) as snapshot:
            work(snapshot.cluster.pods)
        return cache.STATES._entries.currsize

    assert size_after(len) == size_after(len) < size_after(list)


def test_a_failure_is_not_kept():
    kept = BoundedCache(10, len)
    with pytest.raises(ZeroDivisionError):
        kept.get("a", lambda: 1 / 0)
    assert kept.get("a", lambda: "fine") == "fine"


def test_an_answer_belongs_to_one_snapshot_and_one_scope(store):
    cluster, numbers = store(node("a")), iter(range(9))
    ask = cached(lambda view: next(numbers))
    scopes = (WHOLE_CLUSTER, Scope(("ml",)), Scope(()), WHOLE_CLUSTER, Scope(("ml",)))
    assert [ask(ClusterView.of(cluster, scope)) for scope in scopes] == [0, 1, 2, 0, 1]
    cluster.latest.uuid = uuid4()  # The same number, in a restored database.
    assert ask(ClusterView.of(cluster, WHOLE_CLUSTER)) == 3


def test_a_repeated_search_unpacks_nothing_in_a_fleet_that_is_too_large_to_keep(store, client, monkeypatch):
    for name in "abc":
        store(node("a", gpus=8), name=name)
    unpacked, unpack = [], simulations.unpack
    monkeypatch.setattr(simulations, "STATES", BoundedCache(cache.MIB, lambda state: cache.MIB))
    monkeypatch.setattr(simulations, "unpack", lambda *given: unpacked.append(1) or unpack(*given))

    def rooms(gpus):
        return [row["room"] for row in client.get("/api/v1/fleet/", {"gpu": gpus}).json()["results"]]

    assert rooms(8) == rooms(8) == ["yes"] * 3 and len(unpacked) == 3
    store(node("a", gpus=8), name="a")
    assert rooms(8) == ["yes"] * 3 and len(unpacked) == 4


def test_a_list_stays_of_its_snapshot_when_another_is_stored_during_the_request(store):
    view = ClusterView.of(store(node("a"), pod("old", "a"), hours=0), WHOLE_CLUSTER)
    rows = PODS.select(view, {})
    store(node("a"), pod("new", "a"), pod("newer", "a"), hours=1)
    assert view.is_latest
    assert (len(rows), [each.name for each in rows[:10]]) == (1, ["old"])
