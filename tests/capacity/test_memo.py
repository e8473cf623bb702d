"""A pass that reuses the one before gives what a first pass gives."""

import json
import random
from dataclasses import fields
from datetime import timedelta

import pytest
from msgspec.structs import replace

from capacity.cluster import keys
from capacity.cluster.measurements import CardSample, GpuSamples
from capacity.cluster.tables import Table
from capacity.kube.registry import RESOURCE_OF_KIND
from capacity.memo import Memo
from capacity.report.analyse import analyse
from capacity.scheduling.node_table import NodeTable
from capacity.serialization import to_json
from capacity.sources.demo import dcgm, demo_objects
from capacity.sources.demo.objects import DemoClock
from capacity.sources.store import ObjectStore
from tests.support.add_ons import pod_group
from tests.support.objects import NOW, ask_for, device, device_claim, device_slice, gpu_class, node, obj, pod, using
from tests.support.runs import became, born, job, kueue_run


class Followed:
    def __init__(self):
        self.store, self.memo, self.held = ObjectStore(), Memo(), {}

    def change_to(self, items):
        now = {(each["kind"], *map(each["metadata"].get, ("namespace", "name"))): json.dumps(each) for each in items}
        for key in self.held.keys() | now.keys():
            if self.held.get(key) != now.get(key):
                text = now.get(key) or self.held[key]
                version = json.loads(text)["apiVersion"].rpartition("/")[2]
                self.store.apply(RESOURCE_OF_KIND[key[0]], text.encode(), version, is_deleted=key not in now)
        self.held = now

    def analysed(self, at=NOW, measure=lambda _: None):
        """Checked against a first pass over a new store."""
        first = Followed()
        first.change_to(map(json.loads, self.held.values()))
        states = self.store.cluster(at, memo=self.memo), first.store.cluster(at)
        reused, fresh = (replace(state, gpu_samples=measure(state)) for state in states)
        reused, fresh = analyse(reused, None, self.memo), analyse(fresh, None)
        assert reused.cluster == fresh.cluster
        for key in keys.OF_PODS:
            own, anew = reused.cluster.pod_table.column(key), Table(reused.cluster.pods).column(key)
            assert (own.codes.tolist(), own.values) == (anew.codes.tolist(), anew.values), key.name
        for name in {each.name for each in fields(fresh)} - {"cluster", "memo", "pending_analysis", "backlog"}:
            assert to_json(getattr(reused, name)) == to_json(getattr(fresh, name)), name
        assert sorted(map(to_json, reused.pods)) == sorted(map(to_json, fresh.pods))
        return reused


def disturbed(items, dice):
    for each in items:
        if (roll := dice.random()) < 0.03:
            continue
        if roll < 0.06:
            each["metadata"].setdefault("annotations", {})["owner"] = dice.choice(["ml", "web"])
        if roll < 0.1 and each["kind"] == "Node":
            each.setdefault("spec", {})["unschedulable"] = True
        if each["kind"] in RESOURCE_OF_KIND:
            yield each


def test_after_seeded_changes_to_the_demo():
    followed, dice, at = Followed(), random.Random(1), NOW
    for _ in range(5):
        clock = DemoClock(1, NOW, at := at + timedelta(minutes=dice.choice([0, 1, 20, 90])))
        followed.change_to(disturbed(json.loads(json.dumps(demo_objects(clock))), dice))
        followed.analysed(at, lambda state, clock=clock: dcgm.samples(state, clock))


OWNERS = (None, "Job/j0", "Job/j1", "JobSet/s", "Pod/p0", "Pod/p1", "StatefulSet/web", "RayCluster/r-x", "CronJob/c")
MARKS = (
    *({}, {"user": "ann"}, {"user": "bo"}, {"owner": "cy"}, {"jobset.sigs.k8s.io/jobset-name": "s"}),
    *({"kueue.x-k8s.io/pod-group-name": "g"}, {"batch.kubernetes.io/job-name": "j0"}),
)


def related_object(dice):
    """There are few names, so that most changes touch what other objects are made from."""
    pick, number = dice.choice, dice.randrange(2)
    match pick(["pod"] * 5 + ["job", "job set", "workload", "group", "node"]):
        case "pod":
            group = pick([{}, {}, {"scheduling.k8s.io/group-name": "g"}])
            status, on = {"phase": pick(["Running", "Running", "Failed"])}, pick(["n0", "n1", None])
            metadata = born(-dice.randrange(3)) | {"annotations": group}
            given = {"owner": pick(OWNERS), "labels": pick(MARKS), "metadata": metadata, "status": on and status}
            return pod(f"p{dice.randrange(6)}", on, gpus=pick([None, 1, 2]), **given)
        case "job":
            ends = pick([[], [became("Complete", -1)]])
            return job(f"j{number}", -3, *ends, owner=pick([None, "JobSet/s", "CronJob/c"]), labels=pick(MARKS))
        case "job set":
            return obj("JobSet", "s", "ml", "jobset.x-k8s.io/v1alpha2", metadata={"labels": pick(MARKS)})
        case "workload":
            stages = [became("Admitted", -2), became("Finished", -1, "Succeeded")][: dice.randrange(3)]
            return kueue_run(f"w{number}", -3, *stages, owner=pick(["Job/j0", "TrainJob/s", "RayJob/r"]))
        case "group":
            return pod_group("g", 1, 1) | {"spec": {"minMember": 1, "queue": pick(["a", "b"])}}
    return node(f"n{number}", gpus=4, zone=pick(["x", "y"]), model=pick(["H100", "L4"]))


@pytest.mark.parametrize("seed", range(4))
def test_after_each_of_many_small_changes(seed):
    followed, dice, items = Followed(), random.Random(seed), {}
    for _ in range(120):
        item = related_object(dice)
        if items.pop(key := (item["kind"], item["metadata"]["name"]), None) is None or dice.random() < 0.6:
            items[key] = item
        followed.change_to(items.values())
        followed.analysed()


def test_only_what_changed_is_made_again():
    followed, same = Followed(), [node("a", gpus=8), node("b", gpus=8), pod("stays", "a", gpus=1)]
    same[-1]["metadata"]["creationTimestamp"] = NOW.isoformat()
    followed.change_to([*same, pod("goes", "b", gpus=1)])
    first = followed.analysed()
    rows, table = [*first.pods], NodeTable.of(first.cluster.nodes, followed.memo)
    followed.change_to([*same, pod("comes", "b", gpus=2)])
    second = followed.analysed()
    assert [one is other for one, other in zip(first.nodes, second.nodes, strict=True)] == [True, False]
    for before, after in (first.workloads, second.workloads), (rows, second.pods):
        assert [row.name for row in after if any(row is each for each in before)] == ["stays"]
    assert NodeTable.of(second.cluster.nodes, followed.memo) is table
    assert second.cluster.runs[0] is first.cluster.runs[0]
    followed.analysed()
    assert "goes" not in repr([followed.memo._tables, followed.memo._kept])


CLAIMED = [gpu_class(), device_slice("a", device("gpu-0"))]
HELD = device_claim("c", ask_for(1), holds=("a", "gpu-0"))
RUNNING = pod("p", "a", gpus=1)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([node("a", gpus=1, zone="x"), RUNNING], [node("a", gpus=1, zone="y"), RUNNING]),
        ([node("a")], [node("a", extra={"example.com/fpga": 0})]),
        ([node("a"), *CLAIMED], [node("a"), *CLAIMED, HELD]),
        ([node("a"), *CLAIMED, HELD], [node("a"), *CLAIMED, HELD, pod("far", "gone", **using("c"))]),
        ([node("a", gpus=1), pod("waits", gpus=2)], [node("a", gpus=2), pod("waits", gpus=2)]),
        ([node("a", gpus=1), pod("waits", gpus=2)], [node("a", gpus=1), node("b", gpus=2), pod("waits", gpus=2)]),
        ([], [RUNNING]),
        ([RUNNING], []),
    ],
    ids=[
        *("a node's domain", "a resource at zero", "a claim", "a claim's user"),
        *("a node's size", "a further node", "the first pod", "the last pod"),
    ],
)
def test_a_change_beside_the_pods_is_seen(before, after):
    followed = Followed()
    for items in before, after:
        followed.change_to(items)
        followed.analysed()


def test_a_card_turns_idle_as_time_passes():
    followed = Followed()
    followed.change_to([node("a", gpus=1), RUNNING | {"status": {"phase": "Running", "startTime": NOW.isoformat()}}])
    use = GpuSamples((CardSample("GPU-0", hosts=("a",), pods=(("ml", "p"),), utilization=0, quiet=True),), 3600)
    found = [followed.analysed(NOW + timedelta(hours=hours), lambda _: use).measured for hours in (0, 2)]
    assert found[0] != found[1]
