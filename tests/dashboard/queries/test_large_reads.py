import time
from contextlib import ExitStack
from datetime import timedelta
from types import SimpleNamespace

import pytest

from capacity.sources.dumps import parse_dumps
from dashboard.api import base
from dashboard.history.ingest import take_snapshot
from dashboard.history.models import Cluster, RunRecord
from dashboard.queries import large_reads, places, simulations, usage, workloads
from tests.support.objects import dump, node, pod

API, PAGES = "/api/v1/clusters/prod/", "/clusters/prod/"


@pytest.fixture
def large(store, monkeypatch):
    monkeypatch.setattr(large_reads, "MOST_PODS_WITHOUT_PLACE", 1)
    monkeypatch.setattr(base, "MAX_PAGE_SIZE", 0)
    monkeypatch.setattr(places, "OVERFLOW_SECONDS", 0)
    objects = node("a", gpus=8), pod("running", "a", gpus=1), pod("waiting", gpus=8)
    store(*objects, hours=0)
    return store(*objects, hours=1)


def test_large_reads_wait_for_a_place_and_are_made_once(large, client):
    report = client.post("/api/v1/reports/", {"cluster": "prod", "recipients": "a@example.test"}, "application/json")
    shared = [
        *(API + path for path in ("report/", "report/?explain=true", "pods/?format=csv", "forecast/?horizon=30")),
        *(root + path for root in (API, PAGES) for path in ("changes/", "usage/", "usage/?by=owner")),
    ]
    own = [f"{root}reports/{report.json()['id']}/preview/" for root in ("/api/v1/", PAGES)]
    own += [f"{API}snapshots/?format=csv", f"{PAGES}search/?q=gone&older=true"]

    def replies(urls, *, busy):
        with ExitStack() as held:
            for key in range(places.MOST_RUNNING * busy):
                held.enter_context(simulations.in_a_place(key))
            return {url: client.get(url) for url in urls}

    for url, reply in replies(shared + own, busy=True).items():
        assert (reply.status_code, b"is busy with" in reply.content) == (503, True), url
    assert f'href="{PAGES}usage/?by=owner">Try again' in replies(shared, busy=True)[f"{PAGES}usage/?by=owner"].text
    usual = [PAGES, f"{PAGES}pods/", f"{PAGES}forecast/", f"{API}gpu-map/", f"{API}pods/?format=csv&page=1"]
    assert {reply.status_code for reply in replies(usual, busy=True).values()} == {200}

    first = replies(shared + own, busy=False)
    assert {reply.status_code for reply in first.values()} == {200}
    for url, reply in replies(shared, busy=True).items():
        assert reply.status_code == 200 and (url.startswith(PAGES) or reply.content == first[url].content), url


def test_a_read_beyond_its_budget_is_refused_and_tried_again_later(large, client, settings, monkeypatch):
    shared = [API + path for path in ("report/", "pods/?format=csv", "changes/", "usage/", "forecast/?horizon=30")]
    settings.WHATIF_SECONDS = 0
    for url in (*shared, f"{API}snapshots/?format=csv", f"{PAGES}usage/", f"{PAGES}search/?q=gone&older=true"):
        reply = client.get(url)
        assert (reply.status_code, b"of CPU and database time" in reply.content) == (422, True), url
    assert client.get(PAGES).status_code == 200
    settings.WHATIF_SECONDS = 5
    assert {client.get(url).status_code for url in shared} == {422}
    later = time.monotonic() + large_reads.REFUSED_SECONDS
    monkeypatch.setattr(large_reads, "time", SimpleNamespace(monotonic=lambda: later))
    assert {client.get(url).status_code for url in shared} == {200}


def test_a_new_budget_shows_in_a_report_and_an_export_that_were_cached(large, client):
    urls = f"{API}report/", f"{API}namespaces/?format=csv"
    before = [client.get(url).content for url in urls]
    large.budgets.create(namespace=client.get(f"{API}namespaces/").json()["results"][0]["name"], share=0.25)
    assert all(client.get(url).content != old for url, old in zip(urls, before, strict=True))


def test_a_search_says_how_far_back_it_read_the_runs_and_reads_the_rest_when_asked(large, client, monkeypatch):
    monkeypatch.setattr(workloads, "RECENT_RUNS", 1)
    for days, name in enumerate(("Job/new-one", "Job/last-one", "Job/old-one"), 1):
        ended = large.latest.taken_at - timedelta(days=days)
        RunRecord.objects.create(
            cluster=large, namespace="ml", top_level=name, submitted=ended, finished=ended, data={}
        )
    recent, whole = (client.get(f"{PAGES}search/?q=-one{more}").text for more in ("", "&older=true"))
    assert "Job/new-one" in recent and "Job/old-one" not in recent and "older=true" in recent
    assert "Job/old-one" in whole and "Search the older" not in whole


def test_an_interim_snapshot_moves_the_end_of_usage_by_workload_without_reading_it_again(large, api, monkeypatch):
    monkeypatch.setattr(Cluster, "stale", False)
    before, later = api("usage/", by="workload")["results"], large.latest.taken_at + timedelta(seconds=15)
    take_snapshot(large, lambda time: parse_dumps([("dump", dump(node("a", gpus=8)))], time), later, interim=True)
    monkeypatch.delattr(usage, "workload_lines")
    after = api("usage/", by="workload")["results"]
    assert before and [row | {"to": None} for row in after] == [row | {"to": None} for row in before]
    assert after[0]["to"] > before[0]["to"]
