import json
import random
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from capacity.accelerators.health import Fault
from capacity.cluster.health import HealthSignal, xid_signal
from capacity.cluster.measurements import CardSample, GpuSamples
from capacity.report.analyse import analyse
from capacity.report.faults import PastFault, card_records
from capacity.report.gpu_map import card_map
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.defragment import make_plan
from capacity.wording.faults import health_headline
from capacity.wording.headlines import gpu_headline
from tests.support.objects import (
    GPU,
    NOW,
    PRODUCT,
    answer_on,
    ask_for,
    by_name,
    cluster_of,
    device,
    device_claim,
    device_slice,
    gpu_class,
    namespace,
    node,
    pod,
    report_on,
    using,
)
from tests.support.runs import hour, job, job_pod

OFF_THE_BUS = (xid_signal(79),)


def card(number, signals=(), holder=None, on="a", **fields):
    pods = (("ml", holder),) if holder else ()
    return CardSample(f"GPU-{on}{number}", hosts=(on,), pods=pods, signals=signals, **fields)


def measured(items, *cards):
    return replace(cluster_of(namespace("ml"), *items), gpu_samples=GpuSamples(cards, 3600))


def with_conditions(made, **statuses):
    made["status"]["conditions"] += (
        {"type": name, "status": status, "lastTransitionTime": "2026-03-01T10:00:00Z"}
        for name, status in statuses.items()
    )
    return made


def room(cluster):
    """As the GPU row, a namespace, the what-if and the map each have it."""
    got, analysis = report_on(cluster), analyse(cluster)
    (row,), (share,) = got["gpus"], by_name(got["namespaces"])["ml"]["gpus"]
    pods = analysis.pods
    (kind,) = card_map(analysis.nodes, pods, analysis.devices, (), {}).kinds
    cells = sum(cell.state == "free" for each in kind.nodes for cell in each.cells)
    most = answer_on(cluster, requests={"gpu": 1})["max_replicas"]
    return row["free"] - row["faulty"], share["obtainable"], most, cells


def test_a_node_whose_cards_fell_off_the_bus_is_promised_to_nobody():
    items = [node("a", gpus=8), node("b", gpus=8), pod("train", "b", gpus=6), pod("waits", gpus=8)]
    cluster = measured(items, *(card(n, OFF_THE_BUS) for n in range(8)))
    got, analysis = report_on(cluster), analyse(cluster)
    (row,) = got["gpus"]
    assert (row["free"], row["faulty"], row["failed"], row["unhealthy"], row["largest"]) == (10, 8, 8, 0, 2)
    assert (row["unmonitored"], [each["health"] for each in got["nodes"]]) == (8, ["faulty", "unknown"])
    assert room(cluster) == (2, 2, 2, 2)
    assert gpu_headline(analysis.gpus, analysis.totals) == "Free now: 2 H100."
    assert health_headline(analysis.gpus) == "8 H100 have a fatal fault."
    first = got["faults"][0]
    assert [first[name] for name in ("node", "device", "model", "severity")] == ["a", "GPU-a0", "H100", "fatal"]
    assert (first["code"], first["text"]) == ("xid-79", "The card has fallen off the bus (XID 79).")
    assert got["pending"][0]["verdict"] == "fits"  # The scheduler knows nothing of it.

    answer = answer_on(cluster, requests={"gpu": 8})
    assert (answer["fits"], answer["verdict"]) == (False, "waiting")
    assert "fatal fault" in answer["notes"][0] and "on a" in answer["notes"][0]
    assert answer_on(cluster, requests={"cpu": 1})["notes"] == []
    assert answer_on(cluster, requests={"gpu": 8}, add_nodes=[{"like": "a", "count": 1}])["fits"]
    assert not answer_on(cluster, drain=["b"])["fits"]


@pytest.mark.parametrize("seed", range(25))
def test_every_figure_gives_the_working_cards_that_the_scheduler_would_hand_out(seed):
    dice = random.Random(seed)
    sick, held = ({*dice.sample(range(8), dice.randint(0, 5))} for _ in range(2))
    withdrawn = dice.randint(0, len(sick))
    items = [node("a", cpu=64, gpus=8, healthy=8 - withdrawn), *(pod(f"p{n}", "a", gpus=1) for n in held)]
    cluster = measured(items, *(card(n, OFF_THE_BUS * (n in sick), f"p{n}" * (n in held)) for n in range(8)))
    usable = min(8 - len(sick | held), max(8 - withdrawn - len(held), 0))
    assert room(cluster) == (usable,) * 4
    assert report_on(cluster)["gpus"][0]["failed"] == len(report_on(cluster)["faults"]) == len(sick)


def test_a_faulty_card_stays_out_of_use_when_its_pod_leaves():
    own = pod("train", "a", gpus=1)
    cluster = measured([node("a", gpus=2), own], card(0, OFF_THE_BUS, "train"), card(1))
    snapshot = SchedulerSnapshot.of(cluster)
    assert (snapshot.free(GPU)[0], report_on(cluster)["faults"][0]["hit"][0]["workload"]) == (1, "Pod/train")
    snapshot.forget(cluster.pods[0], 0)
    assert (snapshot.free(GPU)[0], snapshot.ignoring_faults().free(GPU)[0]) == (1, 2)


def test_the_plan_neither_frees_a_faulty_node_nor_moves_pods_to_faulty_cards():
    items = [
        *(node(name, gpus=2) for name in "ab"),
        *(pod(f"on-{n}", n, gpus=1, owner=f"ReplicaSet/{n}") for n in "ab"),
    ]
    assert make_plan(SchedulerSnapshot.of(measured(items))).steps
    assert not make_plan(SchedulerSnapshot.of(measured(items, card(0, holder="on-a"), card(1, OFF_THE_BUS)))).steps


@pytest.mark.parametrize(
    ("labels", "samples", "failed"),
    [
        ({f"{GPU}.count": "2", f"{GPU}.replicas": "4"}, [card(0, OFF_THE_BUS)], 4),
        (
            {PRODUCT: "A100-MIG-3g.20gb"},
            [card(n // 2, OFF_THE_BUS * (n < 2), instance=str(n), profile="3g.20gb") for n in range(8)],
            2,
        ),
    ],
)
def test_one_fault_covers_every_slice_of_its_card(labels, samples, failed):
    cluster = measured([node("a", gpus=8, labels=labels)], *samples)
    (fault,) = report_on(cluster)["faults"]
    assert (fault["device"], fault["gpus"], room(cluster)) == ("GPU-a0", failed, (8 - failed,) * 4)


def test_a_card_that_the_kubelet_has_forgotten_costs_no_other():
    cluster = measured([node("a", gpus=3)], *(card(n, OFF_THE_BUS * (n == 0)) for n in range(4)))
    assert (room(cluster), len(report_on(cluster)["faults"])) == ((3,) * 4, 1)


@pytest.mark.parametrize(
    ("statuses", "health"),
    [
        ({}, "unknown"),
        ({"KernelDeadlock": "False", "GpuMemWatch": "Unknown", "GpuDcgmConnectivityFailure": "True"}, "unknown"),
        ({"GpuMemWatch": "False"}, "healthy"),
        ({"AcceleratedHardwareReady": "True", "GPUHealthy": "True"}, "healthy"),
        ({"NVSwitchNonFatalError": "True"}, "degraded"),
        *(
            ({name: "True"}, "faulty")
            for name in ("GpuMemWatch", "SysLogsGPUFallenOff", "KernelDeadlock", "GPUUnhealthy")
        ),
        *(({name: "False"}, "faulty") for name in ("AcceleratedHardwareReady", "StorageReady", "GPUHealthy")),
    ],
)
def test_node_conditions(statuses, health):
    items = [with_conditions(node("a", gpus=4), **statuses), with_conditions(node("cpu"), **statuses)]
    cluster = cluster_of(namespace("ml"), *items, pod("train", "a", gpus=1, owner="Job/train"))
    got = report_on(cluster)
    assert [row["health"] for row in got["nodes"]] == [health, None]
    assert room(cluster) == (0 if health == "faulty" else 3,) * 4
    found = [(each["device"], each["code"], each["since"], each["hit"][0]["workload"]) for each in got["faults"]]
    assert found == [(None, *statuses, "2026-03-01T10:00:00Z", "Job/train")] * (health in ("faulty", "degraded"))


def test_a_condition_that_names_an_xid_is_said_in_words_and_a_bad_time_costs_only_itself():
    made = node("a", gpus=1)
    bad = {"type": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID79Error"}
    made["status"]["conditions"].append(bad | {"lastTransitionTime": "yesterday"})
    (fault,) = report_on(cluster_of(made))["faults"]
    assert fault["text"].startswith("A card has fallen off the bus (XID 79") and fault["since"] is None


def test_withdrawn_cards_are_a_fault_unless_another_explains_them():
    got = report_on(measured([node("a", gpus=8, healthy=5)], card(0, OFF_THE_BUS)))
    assert [(each["device"], each["code"], each["gpus"]) for each in got["faults"]] == [
        (None, "withdrawn", 2),
        ("GPU-a0", "xid-79", 1),
    ]
    assert [got["gpus"][0][name] for name in ("free", "faulty", "failed")] == [5, 0, 3]


def test_lesser_faults_take_nothing_away_and_blame_no_later_pod():
    crash = replace(xid_signal(31), since=NOW - timedelta(hours=1), pods=(("ml", "gone"),))
    later = pod("later", "a", gpus=1, status={"startTime": NOW.isoformat()})
    hot = HealthSignal("thermal-throttling", "degraded")
    cluster = measured([node("a", gpus=4), later], card(0, (crash,), "later"), card(1, (hot,)), card(2), card(3, None))
    got = report_on(cluster)
    assert room(cluster) == (3,) * 4
    assert [(each["severity"], [hit["name"] for hit in each["hit"]]) for each in got["faults"]] == [
        ("degraded", []),
        ("application", ["gone"]),
    ]
    assert [row["healthy"] for row in got["devices"]] == [True, True, True, None]
    assert [row["health"] for row in got["devices"]] == ["healthy", "degraded", "healthy", "unknown"]


def test_faults_that_overlap_are_one_failure_and_a_card_keeps_its_record_on_another_node():
    def past(on, code, start, end, severity="fatal"):
        since, ended = (hours and NOW - timedelta(hours=hours) for hours in (start, end))
        about = {"device": "GPU-0", "model": "H100", "source": "dcgm", "gpus": 1, "gpu_kinds": []}
        return PastFault(Fault(node=on, severity=severity, code=code, since=since, **about), ended)

    history = [past("a", "xid-48", 50, 45), past("a", "ecc-double-bit", 49, 40), past("b", "xid-79", 2, None)]
    (record,) = card_records([*history, past("a", "xid-31", 30, 20, "application")], NOW)
    assert (record.node, record.failures, record.hours_failed, record.is_failed) == ("b", 2, 12, True)


def test_dra_passes_over_the_instances_of_a_faulty_card():
    slices = [
        device(f"mig-{n}", type="mig", profile="3g.40gb", uuid=f"MIG-{n}", parentUUID=f"GPU-a{n // 2}")
        for n in range(4)
    ]
    claimed = device_claim("own", ask_for(1), holds=("a", "mig-0"))
    items = [node("a"), device_slice("a", *slices), gpu_class(), claimed, pod("train", "a", **using("own"))]
    own = card(0, OFF_THE_BUS, "train", instance="1", dra_device=("a", "mig-0"), utilization=0.5)
    cluster = measured(items, own, card(1, instance="1"))
    got = report_on(cluster)
    assert room(cluster) == (2,) * 4
    assert [(each["device"], each["gpus"], each["hit"][0]["name"]) for each in got["faults"]] == [
        ("GPU-a0", 2, "train")
    ]
    assert [row["use"] and row["use"]["utilization"] for row in got["devices"]] == [0.5, None, None, None]


def test_hami_passes_over_a_faulty_card_and_a_cordoned_one_is_not_faulty_twice():
    cards = [{"id": f"GPU-a{n}", "count": 10, "devmem": 1000, "devcore": 100, "health": True} for n in range(3)]
    made = node("a", cpu=99, gpus=30)
    made["metadata"]["annotations"] = {
        "hami.io/node-nvidia-register": json.dumps(cards),
        "hami.io/device-cordon": "GPU-a1",
    }
    cluster = measured([made], card(0, OFF_THE_BUS), card(1, OFF_THE_BUS))
    assert [report_on(cluster)["gpus"][0][name] for name in ("free", "faulty", "failed")] == [20, 10, 20]
    assert answer_on(cluster, requests={GPU: 1, f"{GPU}mem": 500})["max_replicas"] == 2


def test_pods_that_the_exporter_does_not_name_share_the_use_of_time_sliced_cards():
    sliced = node("a", gpus=8, labels={f"{GPU}.count": "2", f"{GPU}.replicas": "4"})
    items = [sliced, *(pod(name, "a", gpus=1) for name in "wxyz")]
    got = report_on(measured(items, card(0, holder="w", utilization=1), card(1, holder="x", utilization=0)))
    uses = {row["workload"]: (row["use"]["measured"], row["use"]["used"]) for row in got["gpu_use"]}
    assert uses == {"Pod/w": (0.5, 0.5), "Pod/x": (0.5, 0), "Pod/y": (0.5, 0.25), "Pod/z": (0.5, 0.25)}


@pytest.mark.parametrize(
    ("taint", "fault", "left"),
    [
        (("gpu.nvidia.com/xid", "79", "NoSchedule"), ("fatal", "xid-79"), 1),
        (("gpu.nvidia.com/xid", "79", "None"), ("degraded", "xid-79"), 2),
        (("gpu.nvidia.com/xid", "31", "None"), ("application", "xid-31"), 2),
        (("gpu.nvidia.com/gpu-lost", "", "NoSchedule"), ("fatal", "gpu-lost"), 1),
        (("example.com/unhealthy", "", "NoExecute"), ("fatal", "device-taint"), 1),
        (("gpu.nvidia.com/unmonitored", "", "None"), None, 2),
        (("example.com/team", "default", "NoSchedule"), None, 1),
    ],
)
def test_device_taints(taint, fault, left):
    taints = [dict(zip(("key", "value", "effect"), taint, strict=True), timeAdded="2026-03-01T10:00:00Z")]
    cards = device("gpu-0", uuid="GPU-0") | {"taints": taints}, device("gpu-1", uuid="GPU-1")
    cluster = cluster_of(namespace("ml"), node("a"), device_slice("a", *cards), gpu_class())
    got = report_on(cluster)
    found = [(each["device"], each["since"], each["severity"], each["code"]) for each in got["faults"]]
    assert found == ([("GPU-0", "2026-03-01T10:00:00Z", *fault)] if fault else [])
    assert (got["gpus"][0]["free"], room(cluster)) == (left, (left,) * 4)


def test_a_plain_request_that_dra_serves_passes_over_a_faulty_card():
    served = gpu_class()
    served["spec"]["extendedResourceName"] = GPU
    cards = (device(f"gpu-{n}", uuid=f"GPU-a{n}") for n in range(2))
    cluster = measured([node("a"), device_slice("a", *cards), served], card(0, OFF_THE_BUS))
    assert answer_on(cluster, requests={GPU: 1})["max_replicas"] == 1


@pytest.mark.parametrize(("signals", "hours"), [((), 1), (OFF_THE_BUS, 4)])
def test_a_start_does_not_count_on_the_end_of_a_job_on_faulty_cards(signals, hours):
    items = [node("a", gpus=8), node("b", gpus=8), job_pod("next-0", "Job/next", 0, on=None, gpus=8)]
    for name, on, limit in ("short", "a", 2), ("long", "b", 5):
        items += [job(name, -1, gpus=8, activeDeadlineSeconds=limit * 3600)]
        items += [job_pod(f"{name}-0", f"Job/{name}", -1, on=on, gpus=8)]

    def expected(starts):
        return datetime.fromisoformat(starts["expected"])

    cards = [card(n, signals, holder="short-0") for n in range(8)]
    assert expected(by_name(report_on(measured(items, *cards))["workloads"])["next"]["starts"]) == hour(hours)
    del items[2]
    assert expected(answer_on(measured(items, *cards), requests={"gpu": 8})["starts"]) == hour(hours)
