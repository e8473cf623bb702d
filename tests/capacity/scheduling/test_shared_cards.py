import json

import pytest

from capacity.report.analyse import analyse
from capacity.report.gpu_map import card_map
from tests.support.add_ons import aged
from tests.support.objects import (
    GIB,
    GPU,
    cluster_of,
    container,
    judged,
    node,
    pod,
    quota,
    report,
    what_if,
)

MEMORY, CORES = f"{GPU}mem", f"{GPU}cores"
CARD = {"count": 10, "devmem": 16_384, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": True}
REGISTERS = {
    "json": json.dumps([CARD | {"id": "c0"}, CARD | {"id": "c1"}, {"id": "c2", "count": 10, "devmem": 16_384}]),
    "text": "c0,10,16384,100,NVIDIA-Tesla T4,0,true:"
    "c1,10,16384,100,NVIDIA-Tesla T4,0,true,1,hami-core:c2,10,16384,0,,0,false:",
}


def hami_node(register=REGISTERS["json"]):
    made = node("a", cpu=99, gpus=30, model=None)
    made["metadata"]["annotations"] = {"hami.io/node-nvidia-register": register}
    return made


def holding(name, allocated, **spec):
    return pod(name, "a", gpus=1, metadata={"annotations": {"hami.io/vgpu-devices-allocated": allocated}}, **spec)


SHARES = [holding("x", "c0,NVIDIA,16384,0:;"), holding("y", ";c1,NVIDIA,4096,30:;")]


@pytest.mark.parametrize("register", REGISTERS.values(), ids=REGISTERS)
def test_hami_cards(register):
    got = report(hami_node(register), *SHARES)
    assert [(row["id"], row["memory_free"] // GIB, row["healthy"]) for row in got["devices"]] == [
        ("c0", 0, True), ("c1", 12, True), ("c2", 16, False),
    ]  # fmt: skip
    (row,) = got["gpus"]
    assert (got["totals"]["gpu_cards"], row["model"], row["unit"], row["free"], row["stranded"]) == (
        3,
        "Tesla T4",
        "shared",
        28,
        9,
    )
    assert row["faulty"] == 10


def test_an_init_containers_share_is_not_added():
    started = holding("x", "c0,NVIDIA,8192,0:;c0,NVIDIA,1024,0:;", initContainers=[container("init")])
    assert report(hami_node(), started)["devices"][0]["memory_free"] == 8 * GIB


@pytest.mark.parametrize(
    ("asked", "verdict"),
    [
        ({GPU: 1, MEMORY: 12_288}, "fits"),
        ({GPU: 1, MEMORY: 12_289}, "waiting"),
        ({GPU: 1, MEMORY: 16_385}, "never"),
        ({GPU: 1, f"{MEMORY}-percentage": 75}, "fits"),
        ({GPU: 1, MEMORY: 1, CORES: 71}, "waiting"),
        ({GPU: 1}, "waiting"),
        ({GPU: 2, MEMORY: 1}, "waiting"),
        ({GPU: 3, MEMORY: 1}, "never"),
    ],
)
def test_hami_verdicts(asked, verdict):
    assert judged(hami_node(), *SHARES, pod("p", extra=asked, schedulerName="hami-scheduler"))["verdict"] == verdict


def test_a_pod_that_needs_an_unhealthy_card_is_not_flagged():
    rows = report(hami_node(), *(asking({GPU: count}, name=f"p{count}") for count in (3, 4)))["pending"]
    assert [row["excuse"] for row in rows] == ["unhealthy-devices", None]


def test_hami_what_ifs_fill_each_card():
    def fitting(requests, **fields):
        return what_if(hami_node(), *SHARES, requests={"gpu": 1} | requests, **fields)

    assert fitting({MEMORY: 5000})["max_replicas"] == 2
    assert fitting({MEMORY: 5000}, replicas=3)["reasons"][0]["cause"] == "card-share"
    assert fitting({})["max_replicas"] == 0


@pytest.mark.parametrize(
    ("items", "code"),
    [
        ([hami_node("[{"), *SHARES], "gpu-annotation"),
        ([hami_node("c0,ten"), *SHARES], "gpu-annotation"),
        ([hami_node(), holding("x", "c0,NVIDIA,lots,0:;")], "gpu-share-unknown"),
    ],
)
def test_a_malformed_annotation_costs_only_the_detail(items, code):
    got = report(*items, pod("p", extra={GPU: 1, MEMORY: 99_999}, schedulerName="hami-scheduler"))
    assert (codes(got), got["totals"]["gpu_cards"], got["gpus"][0]["capacity"]) == ([code], 3, 30)
    assert {row["memory_free"] for row in got["devices"]} <= {None}
    assert got["pending"][0]["unchecked"] == ["HAMi"]


def test_the_map_has_a_cell_for_each_card():
    plain = node("plain", gpus=4, healthy=3), pod("p", "plain", gpus=2)
    analysis = analyse(cluster_of(hami_node(), *SHARES, *plain))
    kinds = card_map(analysis.nodes, analysis.pods, analysis.devices, [], {}).kinds
    assert [(kind.counted, [(cell.state, cell.pod) for cell in kind.nodes[0].cells]) for kind in kinds] == [
        (0, [("requested", "x"), ("partly", "y"), ("unhealthy", None)]),
        (1, [("requested", "p"), ("requested", "p"), ("free", None), ("unhealthy", None)]),
    ]


def codes(got):
    return [each["code"] for each in got["warnings"] if each["code"] not in ("partial-pods", "gpu-model-unknown")]


def mixed_node(**annotations):
    cards = [CARD | {"id": "t4"}, CARD | {"id": "a40", "type": "NVIDIA-NVIDIA A40", "devmem": 49_152, "numa": 1}]
    made = node("a", cpu=99, gpus=20, model="Tesla-T4")
    made["metadata"]["annotations"] = {"hami.io/node-nvidia-register": json.dumps(cards)} | annotations
    return made


def asking(asked, annotations=None, name="p", **fields):
    metadata = aged(1) | {"annotations": annotations or {}}
    return pod(name, extra=asked, schedulerName="hami-scheduler", metadata=metadata, **fields)


def test_each_card_counts_under_its_own_model():
    got = report(mixed_node(), holding("x", "a40,NVIDIA,1024,0:;"))
    assert {row["model"]: (row["capacity"], row["requested"]) for row in got["gpus"]} == {
        "Tesla-T4": (10, 0),
        "NVIDIA A40": (10, 1),
    }


@pytest.mark.parametrize(
    ("annotation", "value", "asked", "verdict", "cause"),
    [
        ("use-gputype", "h100, a40", {GPU: 1, MEMORY: 20_000}, "fits", None),
        ("use-gputype", "T4", {GPU: 1, MEMORY: 20_000}, "never", "card-share"),
        ("use-gputype", "H100", {GPU: 1}, "never", "card-type"),
        ("nouse-gputype", "T4", {GPU: 2}, "never", "card-type"),
        ("use-gpuuuid", "a40", {GPU: 1, MEMORY: 20_000}, "fits", None),
        ("nouse-gpuuuid", "a40,t4", {GPU: 1}, "never", "card-type"),
        ("numa-bind", "true", {GPU: 2}, "never", "card-share"),
        ("numa-bind", "false", {GPU: 2}, "fits", None),
    ],
)
def test_annotations_narrow_the_cards(annotation, value, asked, verdict, cause):
    row = judged(mixed_node(), asking(asked, {f"nvidia.com/{annotation}": value}))
    assert (row["verdict"], [each["cause"] for each in row["reasons"]]) == (verdict, [cause] if cause else [])


def test_a_cordoned_card_is_not_free():
    cordoned = mixed_node(**{"hami.io/device-cordon": "a40"})
    got = report(cordoned, holding("x", "a40,NVIDIA,1024,0:;"), asking({GPU: 1, MEMORY: 20_000}))
    assert {row["model"]: (row["free"], row["unavailable"]) for row in got["gpus"]} == {
        "Tesla-T4": (10, 0),
        "NVIDIA A40": (0, 9),
    }
    assert {row["model"]: row["pending"] for row in got["gpus"]} == {"Tesla-T4": 0, "NVIDIA A40": 1}
    assert (got["pending"][0]["verdict"], got["pending"][0]["reasons"][0]["cause"]) == ("waiting", "card-cordon")


def test_memory_alone_asks_for_one_card():
    assert what_if(mixed_node(), requests={MEMORY: 16_000})["max_replicas"] == 1 + 3


@pytest.mark.parametrize(("asked", "verdict"), [(6000, "fits"), (6001, "waiting"), (10_001, "never")])
def test_hamis_quota_counts_what_it_has_handed_out(asked, verdict):
    items = mixed_node(), holding("x", "a40,NVIDIA,4000,0:;"), quota({f"limits.{MEMORY}": "10000"})
    elsewhere = asking({GPU: 1, MEMORY: asked}, name="q", namespace="other")
    rows = report(*items, asking({GPU: 1, MEMORY: asked}), elsewhere)["pending"]
    assert [row["verdict"] for row in rows] == [verdict, "fits"]
    assert what_if(*items, requests={"gpu": 1, MEMORY: asked}, namespace="ml")["fits"] == (verdict == "fits")


def test_volcanos_vgpus_are_shared_card_by_card():
    number, memory = "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory"
    made = node("a", extra={number: "20", memory: "32000"})
    register = "c0,10,16000,NVIDIA-Tesla T4,true,hami-core:c1,10,16000,NVIDIA-Tesla T4,true,hami-core:"
    made["metadata"]["annotations"] = {"volcano.sh/node-vgpu-register": register}
    held = {"annotations": {"volcano.sh/vgpu-ids-new": "c0,NVIDIA,6000,0:c1,NVIDIA,6000,0:"}}
    holder = pod("x", "a", extra={number: 2, memory: 6000}, metadata=held)
    waiting = [pod(f"p{size}", extra={number: 1, memory: size}, schedulerName="volcano") for size in (10_000, 10_001)]
    got = report(made, holder, *waiting)
    assert (got["totals"]["gpu_cards"], got["gpus"][0]["requested"]) == (2, 2)
    assert [row["verdict"] for row in got["pending"]] == ["fits", "waiting"]


def test_pods_of_hami_and_of_volcano_that_want_the_same_type_get_their_own_reasons():
    number, memory = "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory"
    other = node("b", extra={number: "20", memory: "32000"})
    other["metadata"]["annotations"] = {"volcano.sh/node-vgpu-register": "c0,10,16000,NVIDIA-Tesla T4,true,hami-core:"}
    typed = {"annotations": {"nvidia.com/use-gputype": "T4"}}
    pods = [
        pod("of-hami", extra={GPU: 1, MEMORY: 20_000}, metadata=typed),
        pod("of-volcano", extra={number: 1, memory: 20_000}, schedulerName="volcano", metadata=typed),
    ]
    alone = [report(hami_node(), other, each)["pending"][0] for each in pods]
    assert report(hami_node(), other, *pods)["pending"] == alone


def test_a_what_if_takes_only_the_cards_that_it_names():
    asked = {GPU: 1, MEMORY: 16_000}
    assert what_if(mixed_node(), requests={"gpu": 1, MEMORY: 16_000}, gpu_model="a40")["max_replicas"] == 3
    assert what_if(mixed_node(), manifest=pod("p", extra=asked), gpu_model="t4")["max_replicas"] == 1
    only_a40 = pod("p", extra=asked, metadata={"annotations": {"nvidia.com/use-gputype": "A40"}})
    assert what_if(mixed_node(), manifest=only_a40)["max_replicas"] == 3
    (own,) = report(mixed_node(), holding("x", "a40,NVIDIA,1024,0:;"))["namespaces"]
    assert {row["model"]: row["obtainable"] for row in own["gpus"]} == {"Tesla-T4": 1, "NVIDIA A40": 0}
