import socket
from contextlib import ExitStack

import pytest

from capacity.checkpoints import checkpoint
from dashboard.notify.alerts import fits
from dashboard.notify.links import Links
from dashboard.notify.models import AlertRule
from dashboard.queries import fleet, places, simulations, whatif
from dashboard.queries.cache import MIB, BoundedCache
from dashboard.queries.scope import WHOLE_CLUSTER
from dashboard.queries.view import ClusterView
from dashboard.whatif.models import Preset
from tests.support.objects import node, pod

API, PAGES = "/api/v1/clusters/prod/", "/clusters/prod/"


@pytest.fixture
def cluster(store):
    pods = (pod(f"on-{name}", name, gpus=1, owner="ReplicaSet/web") for name in "ab")
    return store(node("a", gpus=8), node("b", gpus=8), *pods)


@pytest.fixture
def runs(monkeypatch):
    calls, simulate = [], whatif.simulate
    monkeypatch.setattr(whatif, "simulate", lambda *given: calls.append(1) or simulate(*given))
    return calls


def fit(client, query=None, **environ):
    return client.post(f"{API}fit/", query or {"requests": {"gpu": 1}}, "application/json", **environ)


def test_work_beyond_its_budget_is_refused_everywhere_and_tried_once(cluster, client, settings, runs):
    settings.WHATIF_SECONDS = 0
    assert fit(client).status_code == fit(client).status_code == 422 and len(runs) == 1
    assert "`headroom fit`" in fit(client).json()["detail"]
    for path in ("plan/", "maintenance/"):
        assert client.get(API + path).status_code == 422
    for path, status in {
        "what-if/?gpu=1": 422,
        "gpus/plan/": 422,
        "maintenance/?selector=": 422,
        "nodes/a/": 200,
    }.items():
        page = client.get(PAGES + path)
        assert (page.status_code, b"HEADROOM_WHATIF_SECONDS" in page.content) == (status, True), path
        assert b"<code>headroom " in page.content and b"`headroom" not in page.content, path
    (row,) = client.get("/api/v1/fleet/?gpu=1").json()["results"]
    assert row["room"] == "unknown" and "CPU time" in row["why"]
    rule = AlertRule(pk=1, query={"requests": {"gpu": 1}}, subject="1 GPU")
    (finding,) = fits.find(rule, ClusterView.of(cluster, WHOLE_CLUSTER), Links("http://localhost", "prod"))
    assert finding.title.endswith("cannot be checked") and "CPU time" in finding.text


def test_a_busy_server_says_so_and_still_gives_what_it_knows(cluster, client, monkeypatch):
    known = fit(client).json()
    monkeypatch.setattr(places, "OVERFLOW_SECONDS", 0)
    with ExitStack() as held:
        for key in range(places.MOST_RUNNING):
            held.enter_context(simulations.in_a_place(key))
        assert fit(client).json() == known
        for reply in (
            fit(client, {"replicas": 2}),
            fit(client, {"x": " " * 2**15}),
            client.get("/api/v1/fleet/?gpu=2"),
        ):
            assert (reply.status_code, reply["Retry-After"]) == (503, "5") and "busy" in reply.json()["detail"]
        pages = {
            "/fleet/?gpu=2": 503,
            f"{PAGES}what-if/?gpu=2": 503,
            f"{PAGES}gpus/plan/": 503,
            f"{PAGES}nodes/a/": 200,
        }
        for path, status in pages.items():
            page = client.get(path)
            assert (page.status_code, b"is busy with" in page.content) == (status, True), path
    assert fit(client, {"replicas": 2}).json()["fits"]


def test_work_stops_when_its_client_hangs_up_and_the_next_gets_an_answer(cluster, client, monkeypatch):
    ours, theirs = socket.socketpair()

    def hang_up(*given):
        theirs.close()
        checkpoint()
        pytest.fail("the work went on")

    with ours, theirs:
        theirs.send(b"G")  # The start of another request is no hanging up.
        assert fit(client, {"replicas": 2}, **{"gunicorn.socket": ours}).status_code == 200 and ours.recv(1) == b"G"
        with monkeypatch.context() as patch:
            patch.setattr(whatif, "simulate", hang_up)
            assert "stopped" in fit(client, **{"gunicorn.socket": ours}).json()["detail"]
    assert fit(client).json()["fits"]


def test_a_kept_answer_follows_its_preset(cluster, client, runs):
    Preset.objects.create(name="usual", requests={"gpu": 1})
    assert [fit(client, {"preset": "usual"}).json()["fits"] for _ in "12"] == [True, True] and len(runs) == 1
    Preset.objects.update(requests={"gpu": 8})
    assert not fit(client, {"preset": "usual"}).json()["fits"]


def test_a_search_unpacks_only_what_is_not_in_memory_and_goes_on_where_it_stopped(store, client, monkeypatch):
    for name in "abcd":
        store(node("a", gpus=8), name=name)
    unpacked, unpack = [], simulations.unpack
    monkeypatch.setattr(simulations, "STATES", BoundedCache(3 * MIB, lambda state: MIB))
    monkeypatch.setattr(simulations, "unpack", lambda *given: unpacked.append(1) or unpack(*given))

    def rooms(gpus):
        return [(row["name"], row["room"]) for row in client.get("/api/v1/fleet/", {"gpu": gpus}).json()["results"]]

    assert rooms(1) == rooms(2) == rooms(3) == [(name, "yes") for name in "abcd"] and len(unpacked) == 4 + 1 + 1
    store(node("a", gpus=8), name="a")
    with monkeypatch.context() as patch:
        patch.setattr(fleet, "SEARCH_SECONDS", 0)
        assert rooms(1) == [("b", "yes"), ("c", "yes"), ("d", "yes"), ("a", "unknown")]
    assert rooms(1)[0] == ("a", "yes")
