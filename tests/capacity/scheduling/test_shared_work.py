"""What like pods and nodes share must be what each would get alone."""

import random

import pytest

from benchmarks.clusters import CLUSTERS
from capacity.cluster.cel import is_selected, selected
from capacity.scheduling.device_table import DeviceTable
from capacity.scheduling.fixes.near_misses import KnownNames
from capacity.scheduling.snapshot import SchedulerSnapshot
from tests.support.objects import (
    GPU,
    HOST,
    NVIDIA_DRIVER,
    ask_for,
    by_name,
    claim,
    claim_template,
    cluster_of,
    csi_node,
    device,
    device_claim,
    device_slice,
    expression,
    gpu_class,
    node,
    pod,
    report,
    selectors,
    storage_class,
    using,
    volume,
)


def mounting(*claims):
    return {"volumes": [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]}


def test_pods_with_claims_of_their_own_are_judged_as_they_are_alone():
    items = [
        node("a", cpu=2),
        node("b", cpu=8),
        csi_node("b", 1),
        storage_class("local", "kubernetes.io/no-provisioner"),
        storage_class("cloud"),
        volume("free", "local", where=expression(HOST, "In", "a")),
        volume("kept", "local", where=expression(HOST, "In", "b"), kept_for="favoured"),
        *(claim(name, "local") for name in ("first", "second", "favoured")),
        claim("large", "local", "9Gi"),
        *(claim(name, "cloud") for name in ("attached", "new")),
        pod("holder", "b", cpu=1, **mounting("attached")),
    ]
    names = "first", "second", "favoured", "large", "attached", "new", "missing"
    pods = [pod(name, cpu=4, owner="StatefulSet/db", **mounting(name)) for name in names]
    together = by_name(report(*items, *pods)["pending"])
    assert together == {name: report(*items, each)["pending"][0] for name, each in zip(names, pods, strict=True)}
    assert [name for name in names if together[name]["verdict"] == "fits"] == ["favoured", "attached"]
    assert together["second"]["reasons"][0]["subject"] == "second"


@pytest.mark.parametrize(
    "text",
    [
        "ATTR.index == 1",
        "ATTR.index < 2 && CAP.memory.isGreaterThan(quantity('20Gi'))",
        "has(ATTR.odd)",
        "'odd' in ATTR",
        "ATTR.size() > 3",
        "ATTR.size // a comment\n() > 3",
        "ATTR.exists(name, name == 'odd')",
        "ATTR['index'] == 1",
        "cel.bind(own, device, own.attributes['gpu.nvidia.com'].index == 1)",
    ],
)
def test_a_selector_tells_apart_the_devices_that_differ_in_what_it_reads(text):
    cards = [device("g0", index=0, memory="10Gi"), device("g1", index=1, odd=True), device("g2", index=2)]
    devices = cluster_of(node("a"), device_slice("a", *cards, device("g3", index=0))).nodes[0].devices
    whole = selectors(text)[0]["cel"]["expression"]
    passing = [each for each in devices if is_selected(whole, each)]
    assert selected(whole, devices) == [each in passing for each in devices]
    assert 0 < len(passing) < len(devices)


@pytest.mark.parametrize("seed", range(4))
def test_nodes_with_the_same_cards_get_the_answers_that_each_gets_alone(seed, monkeypatch):
    dice, spans = random.Random(seed), [(0, 4), (0, 2), (1, 3), (2, 4), (0, 1), (3, 4)]
    items = [gpu_class(), claim_template("two", ask_for(2, "ATTR.fast")), claim_template("three", *[ask_for(1)] * 3)]
    for name in "abcdefghijkl":
        parts = [
            device(f"p{first}{end}", fast=first > 0 or name < "g")
            | {
                "consumesCounters": [
                    {"counterSet": "card", "counters": {f"c{n}": {"value": 1} for n in range(first, end)}}
                ]
            }
            for first, end in spans
        ]
        counters = device_slice(name, driver=NVIDIA_DRIVER) | {"metadata": {"name": f"{name}-counters"}}
        limit = dice.choice([1, 1, 2])
        counters["spec"]["sharedCounters"] = [
            {"name": "card", "counters": {f"c{n}": {"value": limit} for n in range(4)}}
        ]
        items += [node(name), counters, device_slice(name, *parts)]
        if taken := dice.choice([None, "p02", "p13"]):
            items += [device_claim(name, ask_for(1), holds=(name, taken)), pod(name, name, **using(name))]
    items += [pod(name, **using(template=name)) for name in ("two", "three")]
    shared = report(*items)
    assert all(0 < len(row["fits_now"]) < 12 for row in shared["pending"])
    monkeypatch.setattr(DeviceTable, "layout", lambda self, node: None)
    assert shared == report(*items)


@pytest.mark.parametrize("seed", range(4))
def test_shared_cards_in_columns_give_the_answers_that_each_node_gives(seed, monkeypatch):
    dice, items = random.Random(seed), []
    for name in "abcdefgh":
        cards = [
            f"{name}{n},{dice.choice([2, 10])},{dice.choice([8000, 16000])},{dice.choice([0, 100, 200])},"
            f"NVIDIA-{dice.choice(['T4', 'A10'])},{n % 2},{dice.choice(['true'] * 5 + ['false'])}:"
            for n in range(3)
        ]
        marks = {"hami.io/node-nvidia-register": "".join(cards), "hami.io/device-cordon": dice.choice(["", f"{name}1"])}
        items.append(node(name, gpus=30, model=None))
        items[-1]["metadata"]["annotations"] = marks
        for number in range(dice.randrange(5)):
            held = f"{name}{dice.randrange(3)},NVIDIA,{dice.choice([1000, 7000])},{dice.choice([0, 50])}:;"
            marks = {"hami.io/vgpu-devices-allocated": "garbled" if name == "h" else held}
            items.append(pod(f"{name}-{number}", name, gpus=1, metadata={"annotations": marks}))
    for number in range(25):
        size = dice.choice([{"mem": 8000}, {"mem": 9001}, {"mem": 2**62}, {"mem-percentage": 60}, {"cores": 100}])
        asked = {GPU + name: amount for name, amount in (size | dice.choice([{}, {"cores": 60}])).items()}
        marks = dice.choice([{}, {}, {"nvidia.com/use-gputype": "T4"}, {"nvidia.com/numa-bind": "true"}])
        items.append(pod(f"p{number}", gpus=dice.choice([1, 1, 2, 3]), extra=asked, metadata={"annotations": marks}))
    in_columns = report(*items)
    assert len({len(row["fits_now"]) for row in in_columns["pending"]}) > 2
    monkeypatch.setattr(SchedulerSnapshot, "unchanged_nodes", lambda self: ~self.nodes.every())
    assert in_columns == report(*items)


def test_each_priority_gives_way_to_the_nominated_pods_above_it():
    nominated = [pod(f"n{n}", cpu=1, priority=n, status={"nominatedNodeName": "a"}) for n in (2, 4, 6, 8)]
    waiting = [pod(f"{name}{n}", cpu=9, priority=n) for name, n in zip("abcde", (5, 7, 1, 9, 3), strict=True)]
    snapshot = SchedulerSnapshot.of(cluster := cluster_of(node("a", cpu=8), *nominated, *waiting))
    free = {each.name: next(snapshot.with_nominated_pods(each)).free("cpu")[0] // 1000 for each in cluster.pending}
    assert free == {"a5": 6, "b7": 7, "c1": 4, "d9": 8, "e3": 5, "n2": 5, "n4": 6, "n6": 7, "n8": 8}


def test_a_nominated_pod_and_an_eviction_count_against_the_attach_limit():
    items = [node("a"), csi_node("a", 1), storage_class("cloud"), claim("one", "cloud"), claim("two", "cloud")]
    waiting = pod("waiting", cpu=1, priority=1, **mounting("two"))

    def verdict(*others):
        return by_name(report(*items, waiting, *others)["pending"])["waiting"]["verdict"]

    assert verdict() == "fits"
    assert verdict(pod("first", cpu=1, priority=2, status={"nominatedNodeName": "a"}, **mounting("one"))) == "waiting"
    assert verdict(pod("lower", "a", cpu=1, **mounting("one"))) == "preempts"


@pytest.mark.parametrize("wrong", ["gpu-nod-0777", "hpu-node-0777", "GPU_NODE_0777", "node-0777"])
def test_a_mistyped_name_is_found_among_thousands(wrong):
    costs = KnownNames(f"gpu-node-{number:04}" for number in range(2000)).near(wrong)
    assert min(costs, key=costs.get) == "gpu-node-0777"


@pytest.mark.parametrize("name", ["racks", "gangs"])
def test_workloads_with_the_same_room_get_the_verdicts_that_each_gets_alone(name, monkeypatch):
    items = CLUSTERS[name](36)
    shared = report(*items)
    assert len({row["summary"] for row in shared["queued"]}) > 1
    for module in ("scheduling.empty_cluster", "report.queued_verdicts"):
        monkeypatch.setattr(f"capacity.{module}.room_key", lambda workload, snapshot: None)
    assert shared == report(*items)
