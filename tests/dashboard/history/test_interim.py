"""Snapshots between two intervals: pages show them, and history is as it would be without them."""

import html
import re
from datetime import timedelta
from itertools import count

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from msgspec.structs import replace

from capacity.cluster.measurements import CardSample, GpuSamples
from capacity.sources.source import InCluster
from capacity.times import iso
from capacity.wording.starts import NOT_YET_ESTIMATED
from dashboard.history import starts
from dashboard.history.clusters import real_cluster, set_source
from dashboard.history.ingest import take_snapshot
from dashboard.history.models import VERSIONED, Cluster, PodVersion, Point
from dashboard.history.retention import apply_retention
from dashboard.history.versions import WrittenRows
from dashboard.notify.alerts.evaluation import check_rules
from dashboard.notify.models import AlertRule
from tests.support.add_ons import cluster_queue, flavor, local_queue, workload
from tests.support.objects import NOW, cluster_of, node, pod
from tests.support.runs import job_pod

A, TRAIN = node("a", gpus=8), pod("train", "a", gpus=2)
USE = GpuSamples((CardSample("GPU-0", hosts=("a",), pods=(("ml", "train"),), utilization=0.5, quiet=False),), 3600)


def minute(number):
    return NOW + timedelta(minutes=number)


def store_at(number, *items, name="prod", **options):
    state = replace(cluster_of(*items), taken_at=minute(number), gpu_samples=USE)
    return take_snapshot(real_cluster(name), lambda _: state, state.taken_at, **options)


def pods(api, **query):
    return [row["name"] for row in api("pods/", **query)["results"]]


def test_history_and_storage_are_those_of_a_cluster_that_is_only_listed(db, api, client):
    def everything(name):
        def get(path):
            return client.get(f"/api/v1/clusters/{name}/{path}from={iso(NOW)}&to={iso(minute(60))}").json()

        usage = [
            row | {"cluster": ""} for by in ("namespace", "workload") for row in get(f"usage/?by={by}&")["results"]
        ]
        assert any(row["used_gpu_hours"] for row in usage)
        return usage, get("trends/?")["points"], client.get(f"/api/v1/clusters/{name}/snapshots/").json()["count"]

    written = WrittenRows()
    for start, kept in ((0, TRAIN), (30, pod("next", "a", gpus=4)), (60, TRAIN)):
        store_at(start, A, kept, name="listed")
        store_at(start, A, kept, written=written)
        for later in (1, 2, 3) if start < 60 else ():
            store_at(start + later, A, pod(f"brief-{later}", "a", gpus=1), interim=True, written=written)
            assert pods(api) == [f"brief-{later}"]
    assert everything("prod") == everything("listed")

    followed, listed = real_cluster("prod"), real_cluster("listed")
    apply_retention(followed, minute(60))
    assert followed.snapshots.count() == 3
    assert PodVersion.objects.filter(cluster=followed).count() == PodVersion.objects.filter(cluster=listed).count()
    for model in VERSIONED:
        for time in map(minute, (0, 30, 60)):
            rows = model.objects.filter(since__lte=time, until__gt=time).values_list("key", "digest")
            assert sorted(rows.filter(cluster=followed)) == sorted(rows.filter(cluster=listed))


def test_an_interim_snapshot_works_out_no_chart_or_forecast_again(db, client):
    def read():
        page = client.get("/clusters/prod/forecast/").text
        urls = [html.unescape(url) for url in re.findall(r'data-(?:chart|forecast)="([^"]*)', page)]
        with CaptureQueriesContext(connection) as queries:
            replies = {url: client.get(url).json() for url in urls}
        return replies, [each for each in queries if re.search("folded|demandsample|nodeversion", each["sql"])]

    store_at(0, A)
    store_at(5, A, TRAIN)
    first, work = read()
    assert first and work
    store_at(6, A, interim=True)
    assert read() == (first, [])
    store_at(10, A)
    assert {len(reply["points"]) for reply in read()[0].values() if "points" in reply} == {3}


def test_rows_that_another_process_stored_meanwhile_are_ended(db, api):
    written = WrittenRows()
    store_at(0, A, TRAIN, written=written)
    store_at(1, A, pod("uploaded", "a"))
    store_at(2, A, TRAIN, interim=True, written=written)
    assert pods(api) == ["train"]


def test_what_is_too_new_for_history_has_pages_and_no_gap(db, api, client, time_machine):
    store_at(0, A)
    store_at(5, A)
    points, t4 = Point.objects.count(), node("b", gpus=2, model="T4", labels={"agentpool": "small"})
    store_at(7, A, t4, pod("p", "b", gpus=1, namespace="new", owner="Job/j"), interim=True)
    time_machine.move_to(minute(8))
    assert Point.objects.count() == points
    assert api("usage/", **{"from": iso(NOW)})["coverage"][0]["gap_hours"] == 0
    for query in ({"namespace": "new"}, {"model": "t4"}, {"pool": "small"}, {"namespace": "new", "workload": "Job/j"}):
        assert api("trends/", **query)["points"] == []
    for query in ({"namespace": "none"}, {"model": "v100"}, {"pool": "small", "model": "h100"}):
        api("trends/", 400, **query)
    for page in ("", "namespaces/new/", "workloads/new/Job/j/", "pools/small/", "gpus/", "forecast/", "changes/"):
        assert client.get(f"/clusters/prod/{page}").status_code == 200


def test_an_alert_fires_at_an_interim_snapshot_and_its_link_goes_on_working(db, api):
    cluster = store_at(0, A).cluster
    rule = AlertRule.objects.create(cluster=cluster, kind="never-fits", hold_seconds=0)
    store_at(1, A, pod("unseen"), interim=True)
    store_at(2, A, pod("huge", gpus=9), interim=True)
    check_rules(real_cluster("prod"))
    assert rule.alerts.get().fired
    store_at(3, A, pod("unseen"), interim=True)
    apply_retention(store_at(60, A).cluster, minute(60))
    assert [pods(api, at=iso(minute(number))) for number in (1, 2, 3)] == [[], ["huge"], ["huge"]]
    assert [*PodVersion.objects.values_list("key", flat=True)] == ["ml/huge"]


@pytest.mark.parametrize(("silent_seconds", "stale"), [(10, False), (60, True)])
def test_a_followed_cluster_is_stale_soon_after_its_worker_falls_silent(db, time_machine, silent_seconds, stale):
    set_source("prod", InCluster())
    store_at(0, A)
    time_machine.move_to(minute(3))
    Cluster.objects.update(followed_at=timezone.now() - timedelta(seconds=silent_seconds))
    assert Cluster.objects.get().stale == stale
    store_at(3, A)  # By `headroom snapshot`, or a worker that may not watch.
    assert not Cluster.objects.get().stale


def test_an_open_page_is_sent_again_only_if_it_would_differ(db, client, time_machine):
    def asked_with(shown):
        return client.get("/clusters/prod/", headers={"Headroom-Shown": shown})

    def follow(number):
        store_at(number, A)
        time_machine.move_to(minute(number))
        Cluster.objects.update(followed_at=minute(number))

    set_source("prod", InCluster())
    follow(0)
    shown = re.search(r'data-shown="(.+?)"', asked_with("").text)[1]
    assert asked_with(shown).status_code == 204
    time_machine.move_to(minute(2))
    assert "Stale: " in asked_with(shown).text
    follow(3)
    assert "Live: " in asked_with(shown).text


def test_a_large_cluster_keeps_its_start_times_for_a_while(db, api, client, monkeypatch):
    def waiting(name, number):
        return pod(name, gpus=2, metadata={"creationTimestamp": iso(minute(number))})

    def estimates():
        rows = (row for row in api("workloads/")["results"] if row["verdict"])
        return {row["name"]: row["starts"]["as_of"] if row["starts"] else row["awaits_estimate"] for row in rows}

    monkeypatch.setattr(starts, "PODS_PER_SECOND", 0.02)  # 200 seconds for four pods.
    written, first = WrittenRows(), iso(minute(1))
    same = A, job_pod("holder", None, 0, gpus=8, activeDeadlineSeconds=3600), waiting("old", 0)
    store_at(1, *same, waiting("again", 0), written=written)
    assert estimates() == {"old": first, "again": first}
    for number in 2, 3:
        store_at(number, *same, waiting("again", 2), waiting("new", 2), interim=True, written=written)
        assert estimates() == {"old": first, "again": True, "new": True}
        assert written.starts_kept_until == minute(1) + timedelta(seconds=200)
    queued = workload("queued", (1, 2))
    queued["metadata"]["creationTimestamp"] = iso(minute(3))
    kueue = flavor(), cluster_queue(h100=8), local_queue(), queued
    store_at(4, *same, waiting("again", 2), waiting("new", 2), *kueue, interim=True, written=written)
    assert [row["awaits_estimate"] for row in api("queued/")["results"]] == [True]
    for page in "workloads/ml/Pod/new/", "workloads/", "queued/":
        assert NOT_YET_ESTIMATED in client.get(f"/clusters/prod/{page}").text
    store_at(5, *same, waiting("new", 2), interim=True, written=written)
    assert estimates()["old"] == iso(minute(5)) and estimates()["new"] is not True and not written.starts_kept_until
    store_at(6, *same)
    assert estimates() == {"old": iso(minute(6))}


def test_a_large_cluster_keeps_a_fix_only_while_it_should_still_work(db, api, monkeypatch):
    def fix_after(*items, interim=True):
        store_at(next(minutes), pod("wants", cpu=10), *items, interim=interim, written=written)
        (row,) = api("pending/")["results"]
        return row["fix"]["node"], row["fix"]["changes"][0]["new"]

    monkeypatch.setattr("dashboard.history.ingest.KEEP_FIXES_ABOVE", 0)
    written, minutes, nodes = WrittenRows(), count(), [node("a", 10), node("b", 10)]
    assert fix_after(*nodes, pod("p", "a", 2), pod("q", "b", 3), interim=False) == ("a", "8")
    assert fix_after(*nodes, pod("p", "a", 2), pod("q", "b", 1)) == ("a", "8")  # It still works.
    assert fix_after(*nodes, pod("p", "a", 2), pod("q", "b", 1), interim=False) == ("b", "9")
    assert fix_after(*nodes, pod("p", "a", 2), pod("q", "b", 3)) == ("a", "8")
    assert fix_after(node("a", 10, cordoned=True), nodes[1], pod("p", "a", 2), pod("q", "b", 3)) == ("b", "7")
