import csv
import io

from dashboard.history.models import NodeVersion
from tests.support.objects import NOW, node, pod, report
from tests.support.racks import RACK, racked, topology

ITEMS = [*racked({"b0/r0": 2, "b0/r1": 1, "b1/r0": 1}), node("nowhere", gpus=8), topology()]
HELD = pod("train-0", "b0-r0-0", gpus=2, owner="Job/train", labels={"user": "alice"})


def test_rows_jobs_and_the_map_now_and_in_the_past(store, api, client):
    store(*ITEMS, hours=0)
    store(*ITEMS, HELD, hours=1)
    assert api("topology/")["results"] == report(*ITEMS, HELD)["topology"]
    emptiest = api("topology/", level_name="rack", ordering="-free", search="b0")["results"]
    assert [(row["domain"], row["free"]) for row in emptiest] == [(["b0", "r0"], 14), (["b0", "r1"], 8)]
    table = client.get("/api/v1/clusters/prod/topology/", {"format": "csv", "level": RACK}).content.decode()
    assert [row["free_nodes"] for row in csv.DictReader(io.StringIO(table))] == ["1", "1", "1"]

    def jobs(**when):
        return {row["within"]: (row["gpus"], row["jobs"]) for row in api("job-room/", gpus=9, **when)["results"]}

    assert jobs() == {None: (16, 2), "block": (16, 1), "rack": (16, 0)}
    assert jobs(at=NOW.isoformat())["rack"] == (16, 1)
    api("job-room/", 400, gpus="0")

    assert [row["name"] for row in api("nodes/", domain=f"{RACK}=b1/r0")["results"]] == ["b1-r0-0"]
    assert RACK in str(api("nodes/", 400, domain="b1/r0"))

    picture = api("gpu-map/")
    (kind,) = picture["kinds"]
    racks = {each["name"]: kind["domains"][each["domain"]]["domain"] for each in kind["nodes"] if "domain" in each}
    assert racks == {"b0-r0-0": ["b0", "r0"], "b0-r0-1": ["b0", "r0"], "b0-r1-0": ["b0", "r1"], "b1-r0-0": ["b1", "r0"]}
    assert picture["workloads"] == [{"namespace": "ml", "ref": "Job/train", "owner": "alice"}]


def test_no_racks_differ_from_racks_that_were_not_read(store, api, client):
    cluster = store(node("a", gpus=8), node("b", gpus=8))
    assert api("topology/")["results"] == []
    assert "HEADROOM_TOPOLOGY_LABELS" in client.get("/clusters/prod/gpus/racks/").content.decode()
    cluster.snapshots.update(totals=cluster.latest.totals | {"faults": None})
    for each in NodeVersion.objects.all():
        del each.data["domains"]
        each.save()
    assert "read no racks" in str(api("topology/", 409))
