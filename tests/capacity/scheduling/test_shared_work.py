"""What like pods and nodes share must be what each would get alone."""

import random

import pytest

from capacity.cluster.cel import is_selected, selected
from capacity.scheduling.device_table import DeviceTable
from tests.support.objects import (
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
