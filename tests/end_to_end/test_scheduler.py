"""headroom against the real kube-scheduler, node by node."""

import copy

import pytest

from tests.support.objects import (
    DRIVER,
    GPU,
    HOST,
    NVIDIA_DRIVER,
    PRODUCT,
    STORAGE,
    ZONE,
    answer_on,
    ask_for,
    attracted,
    bound_claim,
    by_name,
    claim,
    container,
    csi_node,
    device,
    device_claim,
    device_slice,
    expression,
    gpu_class,
    node,
    node_affinity,
    obj,
    pod,
    quota,
    repelled,
    report_on,
    spread,
    storage_class,
    term,
    using,
    volume,
)
from tests.support.random_clusters import CLASSES, random_cluster

NODES = [node("a", zone="east"), node("b", zone="east"), node("c", zone="west"), node("d")]
URGENT = {"priorityClassName": "p3"}


def compare(plane):
    """Returns the nodes that both agree each pod fits, with a ! before those that need preemption."""
    rows = by_name(report_on(plane.snapshot())["pending"])
    now, by_preemption = plane.candidates()
    ours = {name: (row["fits_now"], row["fits_by_preemption"], row["unchecked"]) for name, row in rows.items()}
    assert ours == {name: (now.get(name, []), by_preemption.get(name, []), []) for name in rows}
    return {name: "".join(fits) or "!" * bool(evicts) + "".join(evicts) for name, (fits, evicts, _) in ours.items()}


@pytest.mark.parametrize("seed", range(4))
def test_random_clusters(plane, seed):
    plane.create(*random_cluster(seed))
    found = compare(plane).values()
    assert {each[:1] for each in found} == {"n", "!", ""}


def test_empty_nodes(plane):
    items = random_cluster(9)
    plane.create(*items)
    ours = {row["name"]: row["fits_when_empty"] for row in report_on(plane.snapshot())["pending"]}
    plane.wipe()
    for item in items:
        if item["kind"] == "Node":
            item["spec"] = {"taints": [each for each in item["spec"]["taints"] if "not-ready" not in each["key"]]}
        elif item["kind"] == "Pod" and "nodeName" not in item["spec"]:
            affinity = {"nodeAffinity": item["spec"]["affinity"].get("nodeAffinity")}
            item["spec"] |= {"affinity": affinity, "topologySpreadConstraints": None}
    plane.create(*(item for item in items if "nodeName" not in item.get("spec", {})))
    theirs = plane.candidates()[0]
    assert ours == {name: theirs.get(name, []) for name in ours}


def test_attach_limits(plane):
    attached = {"attacher": DRIVER, "nodeName": "b", "source": {"persistentVolumeName": "lingering"}}
    plane.create(
        *NODES, *CLASSES, csi_node("a", 2), csi_node("b", 1), csi_node("c", 2), storage_class("cloud"),
        *(each for name in ("one", "two", "three", "four", "lingering") for each in bound_claim(name)),
        claim("new", "cloud"),
        obj("VolumeAttachment", "left-over", version=STORAGE, spec=attached),
        pod("x", "a", claims=["one", "two"]),
        pod("y", "c", claims=["one"]),
        pod("another-volume", claims=["three"]),
        pod("two-more", claims=["three", "four"]),
        pod("shares-one", claims=["one"]),
        pod("unprovisioned", claims=["new"]),
        pod("still-attached", claims=["lingering"]),
        pod("evicts", claims=["three"], nodeSelector={ZONE: "east"}, **URGENT),
    )  # fmt: skip
    assert compare(plane) == {
        "another-volume": "cd",
        "two-more": "d",
        "shares-one": "acd",
        "unprovisioned": "cd",
        "still-attached": "cd",
        "evicts": "!a",
    }


def test_unbound_volumes(plane):
    def local(name, on, size="5Gi", **options):
        return volume(name, "local", size, where=expression(HOST, "In", on), **options)

    west = [{"matchLabelExpressions": [{"key": ZONE, "values": ["west"]}]}]
    room = {"storageClassName": "metered", "nodeTopology": {"matchLabels": {ZONE: "east"}}, "capacity": "10Gi"}
    claims = {
        "anywhere": [claim("anywhere", "cloud")],
        "topology": [claim("topology", "west")],
        "immediate": [claim("immediate", "eager")],
        "no-class": [claim("no-class", "missing")],
        "pinned": [claim("pinned", "cloud", annotations={"volume.kubernetes.io/selected-node": "b"})],
        "local": [claim("local", "local")],
        "large": [claim("large", "local", "9Gi")],
        "pair": [claim("left", "local"), claim("right", "local")],
        "labelled": [claim("labelled", "local", selector={"matchLabels": {"fast": "yes"}})],
        "shared": [claim("shared", "local", mode="ReadWriteMany")],
        "block": [claim("block", "local", volumeMode="Block")],
        "kept": [claim("kept", "local")],
        "capacity": [claim("capacity", "metered", "10Gi")],
        "over-capacity": [claim("over-capacity", "metered", "11Gi")],
    }
    plane.create(
        *NODES,
        storage_class("cloud"), storage_class("west", allowedTopologies=west), storage_class("eager", waits=False),
        storage_class("local", "kubernetes.io/no-provisioner"), storage_class("metered", "metered.example.test"),
        obj("CSIDriver", "metered.example.test", version=STORAGE, spec={"storageCapacity": True}),
        obj("CSIStorageCapacity", "east", "ml", STORAGE, **room),
        local("a1", "a"), local("a2", "a", labels={"fast": "yes"}), local("b1", "b", "9Gi"),
        local("c1", "c", kept_for="kept"),
        *(each for group in claims.values() for each in group),
        *(pod(name, claims=[each["metadata"]["name"] for each in group]) for name, group in claims.items()),
        pod("missing", claims=["missing"]),
        pod("ephemeral", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}]),
    )  # fmt: skip
    fitting = {name: nodes for name, nodes in compare(plane).items() if nodes}
    assert fitting == {
        "anywhere": "abcd",
        "topology": "c",
        "pinned": "b",
        "local": "ab",
        "large": "b",
        "pair": "a",
        "labelled": "a",
        "kept": "c",
        "capacity": "ab",
    }


def test_bound_volumes_and_inline_disks(plane):
    def iscsi(read_only):
        disk = {
            "targetPortal": "192.0.2.1:3260",
            "iqn": "iqn.2026-01.test.example:disk",
            "lun": 0,
            "readOnly": read_only,
        }
        return [{"name": "disk", "iscsi": disk}]

    plane.create(
        *NODES, *CLASSES,
        *bound_claim("affinity", where=expression(ZONE, "In", "east")),
        *bound_claim("zone", labels={ZONE: "west__north"}),
        *bound_claim("old-zone", labels={"failure-domain.beta.kubernetes.io/zone": "east"}),
        *bound_claim("exclusive", "ReadWriteOncePod"),
        claim("gone", volume="gone"),
        pod("x", "b", claims=["exclusive"]),
        pod("y", "c", volumes=iscsi(True)),
        *(pod(name, claims=[name]) for name in ("affinity", "zone", "old-zone", "exclusive", "gone")),
        pod("evicts", claims=["exclusive"], **URGENT),
        pod("reads", volumes=iscsi(True)),
        pod("writes", volumes=iscsi(False)),
    )  # fmt: skip
    assert compare(plane) == {
        "affinity": "ab",
        "zone": "cd",
        "old-zone": "abd",
        "exclusive": "",
        "gone": "",
        "evicts": "!b",
        "reads": "abcd",
        "writes": "abd",
    }


def test_nominated_pods(plane):
    # The scheduler leaves the nomination of a pod alone if that pod may not preempt.
    patient = obj("PriorityClass", "patient", version="scheduling.k8s.io/v1", value=2, preemptionPolicy="Never")
    db, equal = {"app": "db"}, {"priorityClassName": "p2"}
    nominee = {"priorityClassName": "patient", "status": {"nominatedNodeName": "a"}, "labels": db}
    plane.create(
        *NODES, *CLASSES, patient,
        pod("nominee", cpu=10, ports=[80], affinity=repelled(term(ZONE, {"app": "noisy"})), **nominee),
        pod("lower", cpu=10),
        pod("equal", cpu=10, **equal),
        pod("higher", cpu=10, **URGENT),
        pod("port", ports=[80]),
        pod("noisy", labels={"app": "noisy"}),
        pod("noisy-and-choosy", labels={"app": "noisy"}, affinity=repelled(term(HOST, {"app": "absent"}))),
        pod("avoids", affinity=repelled(term(ZONE, db))),
        pod("follows", affinity=attracted(term(HOST, db))),
        pod("spreads", labels=db, topologySpreadConstraints=[spread(ZONE, db)]),
    )  # fmt: skip
    assert compare(plane) == {
        "nominee": "abcd",
        "lower": "bcd",
        "equal": "bcd",
        "higher": "abcd",
        "port": "bcd",
        "noisy": "abcd",
        "noisy-and-choosy": "bcd",
        "avoids": "bcd",
        "follows": "",
        "spreads": "bc",
    }


def test_ports_fields_and_terminating_pods(plane):
    web, leaving = {"app": "web"}, pod("leaving", "c", labels={"app": "web"}, cpu=16)
    on_host = container(ports=[{"containerPort": 53, "protocol": "UDP"}])
    plane.create(
        *NODES, leaving,
        pod("x", "a", ports=[{"hostPort": 80, "hostIP": "192.0.2.1"}]),
        pod("y", "b", hostNetwork=True, containers=[on_host]),
        pod("any-address", ports=[80]),
        pod("other-address", ports=[{"hostPort": 80, "hostIP": "192.0.2.2"}]),
        pod("udp", ports=[{"hostPort": 53, "protocol": "UDP"}]),
        pod("tcp", ports=[53]),
        pod("named", affinity=node_affinity({"matchFields": [expression("metadata.name", "NotIn", "a")]})),
        pod("empty-term", affinity=node_affinity([])),
        pod("needs-room", cpu=1),
        pod("avoids", affinity=repelled(term(HOST, web))),
        pod("spreads", labels=web, topologySpreadConstraints=[spread(ZONE, web)]),
        pod("first", labels={"app": "new"}, affinity=attracted(term(ZONE, {"app": "new"}))),
    )  # fmt: skip
    plane.delete(leaving, grace=3600)
    assert compare(plane) == {
        "any-address": "bcd",
        "other-address": "abcd",
        "udp": "acd",
        "tcp": "abcd",
        "named": "bcd",
        "empty-term": "",
        "needs-room": "abd",
        "avoids": "abd",
        "spreads": "abc",
        "first": "abc",
    }


DEVICES = [
    gpu_class(),
    device_slice("a", *(device(f"old{n}") for n in range(8))),
    device_slice(
        "a", *(device(f"g{n}", numa=n // 2, driverVersion={"version": "550.9.0"}) for n in range(4)), generation=2
    ),
    device_slice(
        "b", *(device(f"g{n}", "L4", "24Gi", numa=n, driverVersion={"version": "550.54.15"}) for n in range(3))
    ),
    device_slice("c", device("g0"), device("m0", type="mig")),
    device_claim("held", ask_for(1), holds=("a", "g0")),
]


def test_device_claims(plane):
    large = "CAP.memory.compareTo(quantity('40Gi')) >= 0"
    same_numa = [{"matchAttribute": f"{NVIDIA_DRIVER}/numa"}]
    newer = "has(ATTR.driverVersion) && ATTR.driverVersion.isGreaterThan(semver('550.10.0'))"
    claims = {
        "one": ([ask_for(1)], "abc"),
        "three": ([ask_for(3)], "ab"),
        "four": ([ask_for(4)], ""),
        "large": ([ask_for(2, large)], "a"),
        "by-name": ([ask_for(1, "ATTR.productName.lowerAscii().matches('^l4$')")], "b"),
        "by-version": ([ask_for(1, newer)], "b"),
        "other-domain": ([ask_for(1, "!('x' in device.attributes['other.test'])")], "abc"),
        "all": ([ask_for("all")], "bc"),
        "all-of-none": ([ask_for("all", "false")], ""),
        "two-requests": ([ask_for(2), ask_for(1, large)], "a"),
        "needs-backtracking": ([ask_for(1), ask_for(1, "has(ATTR.numa) && ATTR.numa == 0")], "ab"),
        "fallback": ([[ask_for(9), ask_for(2, f"!({large})")]], "b"),
        "no-class": ([ask_for(1, deviceClassName="missing")], ""),
    }
    plane.create(
        *NODES, *CLASSES, *DEVICES,
        *(device_claim(name, *asks) for name, (asks, _) in claims.items()),
        *(pod(name, **using(name)) for name in claims),
        device_claim("close", ask_for(2), constraints=same_numa),
        device_claim("too-close", ask_for(2), ask_for(1), constraints=same_numa),
        pod("holder", "a", **using("held")),
        *(pod(name, **using(name)) for name in ("close", "too-close", "held")),
        pod("two-claims", **using("one", "large")),
        pod("cannot-evict", **using("four"), **URGENT),
    )  # fmt: skip
    others = {"close": "a", "too-close": "", "held": "a", "two-claims": "a", "cannot-evict": ""}
    assert compare(plane) == {name: nodes for name, (_, nodes) in claims.items()} | others


def test_the_scheduler_allocates_exactly_max_replicas(plane):
    plane.create(*NODES, *DEVICES)
    most = answer_on(plane.snapshot(), requests={"gpu": 2})["max_replicas"]
    for number in range(most + 2):
        plane.create(device_claim(f"c{number}", ask_for(2)), pod(f"p{number}", **using(f"c{number}")))
    assert sum(map(bool, plane.schedule().values())) == most == 2


def apply_fix(plane, stuck, fix, originals):
    """Does what a person would, from the fix's data alone. Returns the pod's new spec."""
    spec = copy.deepcopy(stuck["spec"])
    for change in fix["changes"]:
        match change:
            case {"action": "lower-request" | "correct-unit", "resource": name, "new": new}:
                for kind, amounts in spec["containers"][0]["resources"].items():
                    amounts |= {name: new} if kind == "requests" or name in amounts else {}
            case {"action": "tolerate", "toleration": toleration}:
                spec["tolerations"] = [*spec.get("tolerations", ()), toleration]
            case {"action": "change-selector", "field": "nodeSelector", "old": old, "new": new}:
                del spec["nodeSelector"][old.partition("=")[0]]
                spec["nodeSelector"].update([new.split("=")])
            case {"action": "relax-rule", "field": field}:
                del spec["affinity"][field]
            case {"action": "uncordon", "node": name}:
                plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": False}})
            case {"action": "add-nodes", "node": name, "count": count}:
                for number in range(count):
                    new = copy.deepcopy(originals[name])
                    new["metadata"]["name"] = new["metadata"]["labels"][HOST] = f"{name}-{number}"
                    plane.create(new)
    return spec


def test_the_scheduler_binds_a_pod_once_its_fix_is_applied(plane):
    # Each pod is kept to a node of its own, since each is judged alone.
    cases = {
        "lower": ({}, {"cpu": 17, "memory": "65Gi"}),
        "gpus": ({"gpus": 8, "healthy": 7}, {"gpus": 8}),
        "slip": ({}, {"cpu": "500Mi"}),
        "taint": ({"gpus": 1, "taints": [f"{GPU}=present"]}, {"gpus": 1}),
        "selector": ({"gpus": 1, "model": "NVIDIA-L4"}, {"nodeSelector": {PRODUCT: "l4"}}),
        "cordon": ({"cordoned": True}, {}),
        "affinity": ({}, {"affinity": attracted(term(HOST, {"app": "absent"}))}),
        "full": ({}, {"cpu": 8, "owner": "Job/full"}),
    }
    nodes, pods = {}, []
    for name, (machine, spec) in cases.items():
        own = f"example.test/{name}"
        nodes[name] = node(name, extra={own: "9"}, **machine)
        pods += [pod(f"{name}-{n}", extra={own: 1}, **spec) for n in range(3 if name == "full" else 1)]
    plane.create(*nodes.values(), pod("hog", "full", cpu=16), *pods)
    assert [name for name, on in plane.schedule().items() if on] == ["hog"]

    rows = by_name(report_on(plane.snapshot())["pending"])
    assert all(
        row["scheduler_message"].startswith("0/8 nodes") and row["fix"]["then"] == "fits" for row in rows.values()
    )
    for stuck in pods:
        name = stuck["metadata"]["name"]
        spec = apply_fix(plane, stuck, rows[name]["fix"], nodes) if name.endswith("-0") else stuck["spec"]
        plane.delete(stuck)
        plane.create(stuck | {"spec": spec})
    assert all(plane.schedule().values())


@pytest.mark.parametrize(
    "spec",
    [
        {"cpu": "2500m", "memory": "7Gi"},
        {"cpu": 1, "gpus": 3},
        {"cpu": 3, "topologySpreadConstraints": [spread(ZONE, {"app": "copy"})]},
        {"affinity": repelled(term(ZONE, {"app": "copy"}))},
    ],
)
def test_the_scheduler_binds_exactly_max_replicas(plane, spec):
    plane.create(
        *(item for item in random_cluster(5, pending=0) if "affinity" not in str(item) or not item["spec"]["affinity"])
    )
    most = answer_on(plane.snapshot(), manifest=pod("copy", labels={"app": "copy"}, **spec))["max_replicas"]
    plane.create(*(pod(f"copy-{n}", labels={"app": "copy"}, **spec) for n in range(most + 3)))
    bound = [name for name, on in plane.schedule().items() if on and name.startswith("copy")]
    assert len(bound) == most > 1


def test_the_api_server_admits_exactly_max_replicas(plane):
    hard = {"requests.cpu": "20", "limits.memory": "9Gi"}
    defaults = {"limits": [{"type": "Container", "default": {"cpu": "1", "memory": "2Gi"}}]}
    limits = quota(hard) | {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}
    plane.create(node("a"), limits, obj("LimitRange", "defaults", "ml", spec=defaults))
    answer = answer_on(plane.snapshot(), manifest=pod("copy"))
    replies = [plane.send("POST", "/api/v1/namespaces/ml/pods", pod(f"copy-{n}")) for n in range(6)]
    assert sum(reply.status == 201 for reply in replies) == answer["max_replicas"] == 4
