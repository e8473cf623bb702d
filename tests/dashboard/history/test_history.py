import json
from datetime import timedelta
from functools import partial

import pytest
from django.db import DatabaseError

from capacity.errors import InputError
from capacity.sources.dumps import parse_dumps
from capacity.sources.source import Demo, Dumps, read_cluster
from capacity.times import iso
from capacity.timeseries.trend_points import TrendPoint, at_most
from dashboard.cli import main
from dashboard.history import ingest, series
from dashboard.history.clusters import real_cluster, remove, set_source
from dashboard.history.demo import ensure_demo
from dashboard.history.models import VERSIONED, LedgerDay, NodeVersion, PodVersion, Point, Snapshot, WorkloadVersion
from dashboard.history.retention import apply_retention
from tests.support.add_ons import POOL, cluster_queue, flavor, local_queue, node_pool, workload
from tests.support.objects import GPU, NOW, dump, node, pod, quota, report_on

A = node("a", gpus=8, labels={"agentpool": "big"})


def at(hours):
    return iso(NOW + timedelta(hours=hours))


def line(api, field="requested", **parameters):
    return [point[field] for point in api("trends/", **parameters)["points"]]


def test_every_past_moment_reads_as_its_report_did(transactional_db, api, items, tmp_path, capfd):
    queue = [
        node_pool("big", limits={GPU: 16}),
        flavor(),
        cluster_queue(h100=4),
        local_queue(),
        workload("late", (1, 2)),
    ]
    moments = [
        items,
        [*items[:-2], node("d", gpus=8), pod("late", "d", gpus=8), *queue, workload("early", (1, 1), minutes=9)],
        [*items[:5], *queue],
        items,
    ]
    dumps = [tmp_path / f"{hours}.json" for hours in range(len(moments))]
    for hours, (path, each) in enumerate(zip(dumps, moments, strict=True)):
        path.write_bytes(dump(*each))
        assert main(["snapshot", "--cluster", "prod", "--from", str(path), "--at", at(hours)]) == 0
    for hours, path in enumerate(dumps):
        capfd.readouterr()
        assert main(["report", "--from", str(path), "-o", "json"]) == 0
        expected, then = json.loads(capfd.readouterr().out), at(hours + 0.5)
        assert {name: api("", at=then)[name] for name in ("totals", "warnings")}.items() <= expected.items()
        for section in ("gpus", "namespaces", "nodes", "devices", "pending", "pools", "queued"):
            assert api(f"{section}/", at=then)["results"] == expected[section], section
    assert at(0) in api("nodes/", 400, at=at(-1))["detail"]


def test_a_pools_sizes_are_known_for_as_long_as_its_nodes_are_kept(store, api):
    waiting = node("cpu"), node_pool(), pod("p", gpus=8)
    store(*waiting, node("g", gpus=8, labels={POOL: "gpu"}), hours=0)
    for hours in (1, 24 * 40):
        cluster = store(*waiting, hours=hours)
        assert api("pending/")["results"][0]["verdict"] == "scales"
    apply_retention(cluster, NOW + timedelta(days=40))
    store(*waiting, hours=24 * 41)
    assert api("pending/")["results"][0]["verdict"] == "unknown"


def test_storage_grows_with_change(store, items):
    def sizes():
        return {model.__name__: model.objects.count() for model in (*VERSIONED, Point)}

    store(*items, hours=0)
    first = sizes()
    store(*items, hours=1)
    assert sizes() == first | {"Point": first["Point"] + 1}
    store(*items, pod("small", "c", cpu=1, namespace="web"), hours=2)
    grown = {name: count - first[name] for name, count in sizes().items() if count > first[name]}
    assert grown == {"PodVersion": 1, "NodeVersion": 1, "NamespaceVersion": 1, "WorkloadVersion": 1, "Point": 3}


def test_a_failure_keeps_the_last_good_snapshot_marked_stale_and_leaves_a_gap(store, api):
    store(A, pod("p", "a", cpu=3))
    assert api("")["stale"] is False
    store()
    assert (api("")["stale"], api("")["totals"]["requested"]["cpu"]) == (True, 3)
    assert "no nodes" in api("")["error"]
    store(A, pod("p", "a", cpu=4))
    assert (api("")["stale"], api("")["error"]) == (False, None)
    assert [row["ok"] for row in api("snapshots/")["results"]] == [True, False, True]
    assert line(api) == [3, None, 4]


def test_a_watched_cluster_that_went_unseen_has_a_gap(store, api):
    set_source("prod", Dumps(("unused",)))
    for hours in (0, 0.1, 5):
        store(A, pod("p", "a", cpu=3), hours=hours)
    assert line(api) == [3, 3, None, 3]
    assert api("")["stale"] is True


def test_a_snapshot_is_stored_whole_or_not_at_all(store, api, monkeypatch):
    store(A, hours=0)

    def disk_full(*_):
        raise DatabaseError("disk full")

    monkeypatch.setattr(series, "record", disk_full)
    with pytest.raises(DatabaseError):
        store(node("b"), pod("p", "b"), hours=1)
    assert (NodeVersion.objects.get().key, PodVersion.objects.count()) == ("a", 0)
    assert api("nodes/")["count"] == 1 and "internal error" in api("")["error"]


def test_a_snapshot_that_was_overtaken_is_compared_again(store, api, monkeypatch):
    cluster, real = store(A, hours=0), ingest.VersionDiff

    def overtaken(model, *rest):
        difference = real(model, *rest)
        if model is VERSIONED[-1]:
            monkeypatch.undo()
            store(A, node("between"), hours=1)
        return difference

    monkeypatch.setattr(ingest, "VersionDiff", overtaken)
    ingest.take_snapshot(cluster, partial(parse_dumps, [("dump", dump(A, node("last")))]), NOW + timedelta(hours=2))
    assert [row["name"] for row in api("nodes/")["results"]] == ["a", "last"]


def test_an_older_dump_is_refused_and_changes_nothing(store):
    store(A, hours=1)
    with pytest.raises(InputError, match="oldest first"):
        store(A, hours=1)
    assert Snapshot.objects.count() == 1


def test_text_that_postgres_cannot_hold_and_amounts_that_no_column_can(store, api):
    said = {"conditions": [{"type": "PodScheduled", "message": "a\0b"}]}
    store(
        A,
        pod("p\0", namespace="n\0", status=said),
        pod("q", "a", gpus="1e30", overhead={GPU: "1e30"}),
        node("b", gpus="1e30"),
    )
    assert api("pending/")["results"][0]["scheduler_message"] == "a\ufffdb"


def test_trends_by_subject(store, api):
    limit = quota({f"requests.{GPU}": "6"})
    other = [node("t4", gpus=2, model="Tesla-T4"), pod("x", "t4", gpus=1, namespace="other")]
    store(A, limit, *other, pod("p", "a", gpus=2), hours=0)
    store(A, limit, *other, pod("p", "a", gpus=2), hours=1)
    store(A, limit, *other, pod("q", gpus=4), pod("never", gpus=9, namespace="other"), hours=2)
    assert line(api, resource=GPU) == [3, 3, 1]
    assert (line(api, "pending", resource=GPU), line(api, "waiting", resource=GPU)) == ([0, 0, 13], [0, 0, 4])
    assert line(api, model="t4") == [1, 1, 1]
    assert line(api, "free", pool="big", resource=GPU) == [6, 6, 8]
    assert line(api, namespace="ml", model="H100") == [2, 2, 0]
    assert line(api, "free", namespace="ml", model="H100") == [4, 4, 2]
    assert line(api, namespace="ml", resource=GPU, **{"from": at(0.5), "to": at(1.5)}) == [2]


def test_fewer_points_keep_the_peak_the_gap_and_the_newest():
    points = [TrendPoint(NOW + timedelta(minutes=n), requested={777: 99, 300: None}.get(n, 1)) for n in range(5000)]
    kept = at_most(points, 100)
    assert len(kept) <= 100 and points[777] in kept and points[300] in kept and kept[-1] == points[-1]


def test_the_ledger_splits_days_and_skips_gaps(store):
    held = A, pod("p", "a", gpus=2)
    store(*held, hours=10)
    store(*held, hours=15)
    store(hours=16)
    store(*held, hours=20)
    store(A, hours=21)
    days = LedgerDay.objects.filter(series__level="namespace-gpu").order_by("day")
    assert [(day.covered / 3600, day.sums.requested[GPU] / 3600) for day in days] == [(2, 4), (4, 8)]


def test_retention_folds_old_points_and_forgets_old_rows(store, api, settings):
    for hours, cores in ((0, 2), (0.25, 10), (0.5, 4), (1.5, 4), (2, 6), (24 * 40, 6), (24 * 41, 6)):
        cluster = store(A, pod("p", "a", cpu=cores), hours=hours)
    for _ in range(2):
        apply_retention(cluster, NOW + timedelta(days=400))
    assert line(api, namespace="ml") == line(api) == [10, 4, 6, 6, 6]
    hour = Point.objects.get(series__level="namespace", time=NOW)
    assert [getattr(hour.folded, stat).requested["cpu"] for stat in ("low", "mean", "high")] == [2, 5, 10]
    assert PodVersion.objects.count() == 1
    assert api("pods/", at=at(3))["results"][0]["requests"]["cpu"] == 6
    assert at(2) in api("pods/", 400, at=at(1))["detail"]

    settings.KEEP_HOURLY_POINTS = timedelta(days=10)
    apply_retention(cluster, NOW + timedelta(days=400))
    day = Point.objects.get(series__level="namespace", span=86_400)
    assert (day.covered, day.folded.mean.requested["cpu"]) == (12 * 3600, 5.75)
    assert line(api, namespace="ml") == [10, 6, 6]


def test_folding_keeps_a_long_gap(store, api):
    store(A, hours=0)
    for hours in (0.5, 0.75, 3):
        store(hours=hours)
    store(A, hours=5)
    apply_retention(store(A, hours=24 * 9), NOW + timedelta(days=9))
    assert line(api, "allocatable") == [16, None, None, 16, 16]
    assert Point.objects.get(series__level="cluster", time=NOW).covered == 1800


@pytest.mark.any_database
def test_the_demo_has_a_month_of_history_and_never_mixes_with_real_clusters(store, client, settings):
    def names():
        return [(row["name"], row["demo"]) for row in client.get("/api/v1/clusters/").json()["results"]]

    demo = ensure_demo(lambda times: [*times[:-1:12], times[-1]])  # The browser's tests make all of them.
    assert demo.latest.taken_at - demo.snapshots.earliest("taken_at").taken_at >= timedelta(days=30)
    assert names() == [("demo", True)]
    with pytest.raises(InputError, match="kept for the demo"):
        store(A, name="demo")
    store(A)
    assert names() == [("prod", False)]
    assert client.get("/api/v1/clusters/demo/").status_code == 404
    settings.ONLY_DEMO = True
    assert names() == [("demo", True)]


def test_removing_a_cluster_leaves_the_others(store, items):
    store(*items)
    store(A, name="other")
    remove("prod")
    assert NodeVersion.objects.get().cluster.name == "other"


@pytest.mark.django_db
def test_use_is_joined_to_the_latest_rows_and_idle_hours_add_up(client):
    cluster, source = real_cluster("prod"), Demo(NOW)
    for hours in (0, 2):
        ingest.take_snapshot(cluster, partial(read_cluster, source), NOW + timedelta(hours=hours))
    expected = report_on(read_cluster(source, NOW + timedelta(hours=2)))

    def rows(path):
        return client.get(f"/api/v1/clusters/prod/{path}page_size=1000").json()["results"]

    for path, section in (("devices/?", "devices"), ("gpu-use/?", "gpu_use"), ("namespaces/?", "namespaces")):
        assert rows(path) == expected[section]
    assert rows("gpus/?model=b200&") == expected["gpus"][:1] and expected["gpus"][0]["use"]["used"] > 0
    assert {row["use"] for row in rows(f"gpus/?at={at(1)}&")} == {None}
    idle = report_on(read_cluster(source, NOW))["gpus"][1]["use"]["idle"]
    day = LedgerDay.objects.get(series__level="gpu", series__gpu__contains="H100")
    assert day.sums.idle[GPU] == idle * 7200 > 0


def test_unmeasured_use_is_not_an_empty_list(store, api):
    store(A)
    assert "not measured" in api("gpu-use/", 409)["detail"]


def test_rows_stored_before_pools_and_queues_were_read_still_open(store, api, items, client):
    cluster = store(*items, hours=0)
    newer = {"stuck", "scaling", "autoscaler_message", "autoscaled", "queues", "queued", "queued_never"}

    def older(value):
        if isinstance(value, dict):
            return {k: older(v) for k, v in value.items() if k not in newer | {"queued_work", "queued_flagged"}}
        return [*map(older, value)] if isinstance(value, list) else value

    Snapshot.objects.update(totals=older(cluster.latest.totals) | {"faults": None})
    WorkloadVersion.objects.all().delete()
    for model in VERSIONED:
        for row in model.objects.all():
            model.objects.filter(pk=row.pk).update(data=older(row.data))
    for path in ("", "gpus/", "namespaces/ml/", "nodes/", "pending/"):
        assert api(path) and client.get(f"/clusters/prod/{path}").status_code == 200
    assert api("")["totals"]["queued"] is api("gpus/")["results"][0]["queued"] is None
    assert "read no pools" in api("pools/", 409)["detail"] and "or queues" in api("queued/", 409)["detail"]


def test_a_namespace_that_is_gone_is_not_read_again_until_it_is_back(store, api):
    job = pod("job", "a", gpus=2, namespace="ci")
    for hours, items in enumerate([[A, job], [A], [A], [A, job], [A]]):
        cluster = store(*items, hours=hours)
        ended = {each.ended for each in cluster.series.filter(name="ci")}
        assert ended == {None if job in items else NOW + timedelta(hours=min(hours, 1) if hours < 4 else 4)}
    assert line(api, namespace="ci", resource=GPU, **{"from": at(0)}) == [2, 0, 0, 2, 0]
    rows = api("usage/", **{"from": at(0)})["results"]
    assert sum(row["gpu_hours"] or 0 for row in rows if row["namespace"] == "ci") == 4
