import random
import re
from datetime import timedelta
from itertools import pairwise

import pytest

from capacity.times import iso
from dashboard.queries.changes import _compared, changes_since
from dashboard.queries.scope import Scope
from dashboard.queries.view import ClusterView
from tests.support.add_ons import workload
from tests.support.gangs import job_set
from tests.support.objects import GIB, GPU, NOW, node, pod


def at(hours):
    return iso(NOW + timedelta(hours=hours))


def test_changes_are_the_difference_between_two_snapshots(store, api, client):
    same = node("same", gpus=8), pod("site", "same", cpu=1, namespace="web")
    store(
        *same,
        *(
            node("gone", gpus=4, model="Tesla-T4"),
            node("fenced"),
            node("sick", gpus=8),
            node("down"),
            node("back", ready=False),
        ),
        pod("old", "same", cpu="1500m", memory="1Gi", gpus=1),
        pod("api-0", "same", cpu=2, namespace="web", owner="StatefulSet/api"),
        pod("mended", cpu=900),
        pod("cron-1", cpu=900, owner="Job/cron"),
        hours=0,
    )
    store(*same, node("brief"), pod("brief", "brief", cpu=9), hours=1)
    cluster = store(
        *same,
        *(node("new", gpus=8), node("fenced", cordoned=True), node("sick", gpus=8, healthy=6)),
        *(node("down", ready=False), node("back")),
        *(pod(f"train-{n}", "new", cpu="100m", gpus=2, owner="Job/train") for n in range(3)),
        pod("api-1", "same", cpu=2, namespace="web", owner="StatefulSet/api"),
        *(pod(f"huge-{n}", gpus=9, owner="Job/huge") for n in range(2)),
        pod("cron-2", cpu=900, owner="Job/cron"),
        hours=2,
    )
    reply = api("changes/", since=at(0.5))
    assert (reply["since"], reply["until"]) == (at(0), at(2))
    assert [(row["kind"], row["text"]) for row in reply["results"]] == [
        ("never-fit-new", "2 pods of Job/huge in ml can never fit."),
        ("node-lost", "gone is gone: −4 T4, −16 cores, −64 GiB."),
        ("gpus-unhealthy", "2 × H100 on sick went unhealthy."),
        ("node-cordoned", "fenced is now cordoned."),
        ("node-closed", "down is now not ready."),
        ("never-fit-resolved", "Pod/mended in ml could never fit, and has been mended or deleted."),
        ("node-opened", "back is now open."),
        ("node-added", "new joined: +8 H100, +16 cores, +64 GiB."),
        ("namespace", "Requests of ml: +5 H100, −1.2 cores, −1 GiB."),
        ("workload", "Requests of Job/train in ml: +6 H100, +0.3 cores."),
        ("workload", "Requests of Pod/old in ml: −1 H100, −1.5 cores, −1 GiB."),
    ]
    assert reply["results"][0]["pods"] == ["huge-0", "huge-1"]
    assert [reply["results"][-1][name] for name in ("gpus", "cpu", "memory")] == [{"H100": -1}, -1.5, -GIB]
    assert api("changes/", since="2020-01-01") == api("changes/") == reply
    assert api("changes/", since=at(2))["results"] == api("changes/", since="1h")["results"] == []
    assert [row["name"] for row in api("changes/", since=at(0), at=at(1), kind="node-added")["results"]] == ["brief"]
    assert api("changes/", 400, since=at(2), at=at(1))["field"] == "since"

    narrow = changes_since(ClusterView.of(cluster, Scope(("web",)))).changes
    assert [change.name for change in narrow] == ["gone", "sick", "fenced", "down", "back", "new"]
    page = client.get("/clusters/prod/changes/").text
    assert "2 new pods that can never fit, 1 node lost, 2 GPUs gone unhealthy and more." in page


def test_work_that_starts_or_stops_waiting_is_a_change(store, api, client):
    def waiting(prefix, count, gpus=8):
        return (pod(f"{prefix}-{n}", gpus=gpus) for n in range(count))

    def texts(hours):
        return [row["text"] for row in api("changes/", since=at(hours - 1), at=at(hours))["results"]]

    full = node("a", gpus=8), pod("train", "a", gpus=8)
    store(*full, hours=0)
    cluster = store(*full, *waiting("p", 20), pod("site", cpu=2, namespace="web"), workload("big", (2, 8)), hours=1)
    assert texts(1) == [
        "ml has 20 more pending pods: +160 GPUs.",
        "web has 1 more pending pod: +2 cores.",
        "ml has 1 more queued workload: +16 GPUs.",
    ]
    page = client.get("/clusters/prod/changes/").text
    assert "21 more pending pods and 1 more queued workload." in page and "/pending/?namespace=ml" in page
    assert [change.name for change in changes_since(ClusterView.of(cluster, Scope(("web",)))).changes] == ["web"]
    store(*full, *waiting("p", 5), hours=2)
    assert texts(2)[::2] == ["ml has 15 fewer pending pods: −120 GPUs.", "ml has 1 fewer queued workload: −16 GPUs."]
    store(*full, *waiting("replaced", 5), hours=3)
    store(*full, *waiting("smaller", 5, gpus=4), hours=4)
    assert (texts(3), texts(4)) == ([], ["ml has as many pending pods as before: −20 GPUs."])


def test_every_type_that_the_schema_names_is_in_it(db, client):
    """Two row types of one name would leave both out."""
    reply = client.get("/api/schema/?format=json")
    named = set(re.findall(r'"#/components/schemas/([^"]+)"', reply.text))
    assert {"ChangeRow", "ForecastRow", "UsageRow"} <= named <= reply.json()["components"]["schemas"].keys()


def test_a_change_names_the_workload_and_not_its_parts(store, api):
    nodes = node("a", gpus=8), node("b", gpus=8)
    store(*nodes, hours=0)
    store(*nodes, *job_set("train", ["a", "b"]), *job_set("huge", [None, None], gpus=9), hours=1)
    rows = {row["kind"]: row for row in api("changes/", since=at(0))["results"]}
    assert (rows["workload"]["name"], rows["workload"]["gpus"]) == ("JobSet/train", {"H100": 16})
    assert rows["never-fit-new"]["text"] == "2 pods of JobSet/huge in ml can never fit."


@pytest.mark.parametrize("most", [1, 2, 3])
def test_the_largest_moves_are_the_same_whether_or_not_gpus_fill_the_list(store, api, monkeypatch, most):
    monkeypatch.setattr("dashboard.queries.changes.MOVERS", most)
    machine = node("a", gpus=8)
    store(machine, pod("gone", "a", gpus=1), pod("web-0", "a", cpu=1, gpus=2, owner="Job/web"), hours=0)
    later = pod("new", "a", gpus=3), pod("web-1", "a", cpu=2, gpus=2, owner="Job/web"), pod("plain", "a", cpu=9)
    store(machine, *later, hours=1)
    moved = [row["name"] for row in api("changes/", kind="workload")["results"]]
    assert moved == ["Pod/new", "Pod/gone", "Pod/plain"][:most]


def test_a_workload_has_one_row_whatever_its_pods_hold(store, api):
    def job(*places):
        return (pod(f"p{n}", on, cpu=1, gpus=gpus, owner="Job/train") for n, (on, gpus) in enumerate(places))

    nodes = node("h", gpus=8), node("t", gpus=8, model="Tesla-T4")
    store(*nodes, *job(("h", 4)), hours=0)
    store(*nodes, *job(("t", 3), ("t", None), ("h", 1), (None, 9)), hours=1)
    texts = [row["text"] for row in api("changes/", kind="workload")["results"]]
    assert texts == ["Requests of Job/train in ml: −3 H100, +3 T4, +2 cores."]


def test_the_database_picks_the_workloads_that_a_sum_of_all_pods_would(store, monkeypatch):
    dice, mig = random.Random(0), {"nvidia.com/mig-1g.10gb": "20", "nvidia.com/mig-2g.20gb": "20"}
    nodes = node("h", 999, gpus=99, extra=mig), node("t", 999, gpus=99, model="Tesla-T4")

    def drawn(name, owner):
        asked = dice.choice([{}, *({resource: dice.randint(1, 3)} for resource in (GPU, GPU, *mig))])
        on = dice.choice([None, "h", "h", "h" if asked.keys() & mig else "t"])
        return pod(name, on, cpu=dice.choice(["100m", "200m", "300m"]), extra=asked, owner=owner)

    for hours in range(6):
        pods = [drawn(f"p{job}-{n}", f"Job/j{job}") for job in range(12) for n in range(dice.choice([0, 1, 1, 1, 2]))]
        cluster = store(*nodes, *pods, hours=hours)
    views = [ClusterView.of(cluster, Scope(None), NOW + timedelta(hours=hours)) for hours in range(6)]
    for module in ("dashboard.queries.changes", "capacity.report.diff"):
        monkeypatch.setattr(f"{module}.MOVERS", 3)
    ranked = [_compared(*pair) for pair in pairwise(views)]
    monkeypatch.setattr("dashboard.queries.changes.has_workloads", lambda view: False)
    assert ranked == [_compared(*pair) for pair in pairwise(views)]
    assert all(sum(change.kind == "workload" for change in changes) == 3 for changes in ranked)
