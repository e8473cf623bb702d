"""DRA as Kubernetes 1.36 has it by default."""

import pytest

from capacity.cluster.codec import pack, unpack
from capacity.report.analyse import analyse
from capacity.report.gpu_map import card_map
from capacity.wording.workloads import held_text
from tests.support.add_ons import cluster_queue, flavor, local_queue
from tests.support.objects import (
    DRA,
    GIB,
    GPU,
    NVIDIA_DRIVER,
    PRODUCT,
    ask_for,
    cluster_of,
    device,
    device_claim,
    device_slice,
    gpu_class,
    judged,
    node,
    obj,
    pod,
    quota,
    report,
    selectors,
    using,
    versioned,
    what_if,
)


def serving_class(name=NVIDIA_DRIVER, *expressions, created=None):
    spec = {"selectors": selectors(*expressions), "extendedResourceName": GPU}
    return obj("DeviceClass", name, version=DRA, metadata={"creationTimestamp": created}, spec=spec)


def served(name, on, *devices):
    """A pod with a plain request, and the claim that the scheduler made for it."""
    made = {"extendedResourceClaimStatus": {"resourceClaimName": name}}
    holder = pod(name, on, gpus=len(devices), owner="ReplicaSet/r", status=made)
    return holder, device_claim(name, ask_for(len(devices)), holds=(on, *devices))


def cells(*items):
    analysis = analyse(cluster_of(*items))
    kinds = card_map(analysis.nodes, analysis.pods, analysis.devices, [], {}).kinds
    return [[cell.state for cell in kind.nodes[0].cells] for kind in kinds]


FOUR = [device(f"g{n}") for n in range(4)]
SERVED = [serving_class(), versioned(node("a", labels={PRODUCT: "H100"}), "v1.36.2"), device_slice("a", *FOUR)]
CLAIMED = [device_claim("held", ask_for(1), holds=("a", "g3")), pod("claimer", "a", **using("held"))]
CLASS_QUOTA = f"{NVIDIA_DRIVER}.deviceclass.resource.k8s.io/devices"


def test_plain_requests_and_claims_take_from_the_same_devices():
    items = *SERVED, *served("plain", "a", "g0"), *CLAIMED
    got = report(*items, *(pod(f"p{count}", gpus=count, priority=9) for count in (2, 3, 5)))
    assert [row["verdict"] for row in got["pending"]] == ["fits", "waiting", "never"]
    assert got["pending"][1]["summary"] == "It asks for 3 GPUs; the most free on any node is 2."
    (row,), totals, (own,) = got["gpus"], got["totals"], got["namespaces"]
    assert (row["resource"], row["requested"], row["free"], row["pending"]) == (GPU, 2, 2, 5)
    assert [totals[name][GPU] for name in ("allocatable", "requested", "free")] == [4, 2, 2]
    assert own["gpus"][0]["obtainable"] == own["headroom"][GPU] == 2
    assert what_if(*items, requests={"gpu": 1})["max_replicas"] == 2
    assert what_if(*items, requests={"gpu": 1}, add_nodes=[{"like": "a"}])["max_replicas"] == 6


def test_a_pod_may_ask_both_ways_at_once():
    claim = device_claim("c", ask_for(2))
    verdicts = [judged(*SERVED, claim, pod("p", gpus=count, **using("c")))["verdict"] for count in (2, 3)]
    assert verdicts == ["fits", "never"]


def test_a_device_plugin_comes_first_and_its_leftovers_do_not():
    plugin = node("b", gpus=1), device_slice("b", *FOUR)
    moved_to_dra = node("c", gpus=8, healthy=0), device_slice("c", *FOUR)
    got = report(*SERVED, *plugin, *moved_to_dra, pod("p", gpus=2))
    assert got["pending"][0]["fits_now"] == ["a", "c"] and not any(row["unhealthy"] for row in got["gpus"])


def test_a_drained_pod_takes_a_gpu_of_either_sort():
    for other in [node("b", gpus=4)], [node("b"), device_slice("b", *FOUR)]:
        answer = what_if(*SERVED, *served("x", "a", "g0"), *other, drain=["a"], requests={"gpu": 1})
        assert ([each["node"] for each in answer["displaced"]], answer["max_replicas"]) == (["b"], 3)


def test_an_older_cluster_serves_plain_requests_only_if_a_pod_shows_it():
    old = serving_class(), versioned(node("a"), "v1.35.9"), device_slice("a", *FOUR), pod("p", gpus=1)
    assert (judged(*old)["verdict"], judged(*old, *served("x", "a", "g0"))["verdict"]) == ("never", "fits")
    assert judged(*old)["summary"] == f"It asks for {GPU}, but the cluster gives out GPUs only through DRA claims."


def test_the_newest_class_serves_a_resource():
    newer = serving_class("a100", "ATTR.productName == 'A100'", created="2026-01-01T00:00:00Z")
    mixed = device_slice("a", *FOUR, device("x", "A100"))
    assert what_if(*SERVED[:2], newer, mixed, requests={GPU: 1})["max_replicas"] == 1
    assert what_if(*SERVED[:2], mixed, requests={"gpu": 1}, gpu_model="a100")["max_replicas"] == 1


@pytest.mark.parametrize("items", [SERVED[:2], [serving_class("c", "nonsense("), *SERVED[1:]]])
def test_devices_that_are_not_known_give_no_never(items):
    assert judged(*items, pod("p", gpus=1))["verdict"] == "unknown"


def test_a_class_is_also_a_resource():
    items, name = (gpu_class(), *SERVED[1:], *CLAIMED), f"deviceclass.resource.kubernetes.io/{NVIDIA_DRIVER}"
    assert [judged(*items, pod("p", extra={name: count}))["verdict"] for count in (3, 4)] == ["fits", "waiting"]
    limited = quota({f"requests.{name}": "3"})
    assert what_if(*items, limited, requests={name: 1}, namespace="ml")["max_replicas"] == 2


@pytest.mark.parametrize("key", [f"requests.{GPU}", CLASS_QUOTA])
def test_either_quota_counts_both_ways_of_asking(key):
    items = *SERVED, *served("plain", "a", "g0"), *CLAIMED, quota({key: "3"})
    assert what_if(*items, requests={"gpu": 1}, namespace="ml")["max_replicas"] == 1
    assert report(*items)["namespaces"][0]["gpus"][0]["obtainable"] == 1


def test_kueues_quota_binds_served_gpus():
    assert (
        report(*SERVED, flavor(), cluster_queue(h100=3), local_queue())["namespaces"][0]["gpus"][0]["obtainable"] == 3
    )


def tainted(name, effect):
    return device(name) | {"taints": [{"key": "gpu.nvidia.com/xid", "value": "79", "effect": effect}]}


@pytest.mark.parametrize(
    ("effect", "toleration", "free", "causes"),
    [
        ("NoSchedule", {"key": "other", "operator": "Exists"}, 1, ["device-taint"]),
        ("NoExecute", {"key": "gpu.nvidia.com/xid", "value": "48"}, 1, ["device-taint"]),
        ("NoExecute", {"key": "gpu.nvidia.com/xid", "value": "79"}, 1, []),
        ("None", {"key": "other", "operator": "Exists"}, 2, []),
    ],
)
def test_a_tainted_device_is_only_for_claims_that_tolerate_it(effect, toleration, free, causes):
    items = gpu_class(), node("a"), device_slice("a", tainted("bad", effect), device("good"))
    got = report(*items, device_claim("c", ask_for(2, tolerations=[toleration])), pod("p", **using("c")))
    (row,) = got["pending"]
    assert ([each["cause"] for each in row["reasons"]], row["verdict"]) == (causes, "waiting" if causes else "fits")
    assert got["gpus"][0]["free"] == what_if(*items, requests={"gpu": 1})["max_replicas"] == free
    assert cells(*items)[0].count("free") == free


def partition(first, end):
    drawn = [{"counterSet": "card", "counters": {f"part-{n}": {"value": "1"} for n in range(first, end)}}]
    traits = (
        {"uuid": "card"} if end - first == 4 else {"type": "mig", "profile": f"{end - first}g", "parentUUID": "card"}
    )
    return device(f"p{first}{end}", **traits) | {"consumesCounters": drawn}


def partitioned(*spans):
    counters = device_slice("a") | {"metadata": {"name": "counters"}}
    counters["spec"]["sharedCounters"] = [{"name": "card", "counters": {f"part-{n}": {"value": "1"} for n in range(4)}}]
    any_device = obj("DeviceClass", NVIDIA_DRIVER, version=DRA, spec={})
    return any_device, node("a"), counters, device_slice("a", *(partition(*each) for each in spans))


CUT = partitioned((0, 4), (0, 2), (1, 3), (2, 4), (0, 1), (1, 2), (2, 3), (3, 4))
ONE_TAKEN = device_claim("held", ask_for(1), holds=("a", "p01")), pod("holder", "a", **using("held"))


def test_partitions_of_a_card_exclude_each_other():
    got = report(*CUT, *ONE_TAKEN)
    counts = {
        row["profile"]: [row[name] for name in ("capacity", "requested", "free", "unavailable")] for row in got["gpus"]
    }
    assert (got["totals"]["gpu_cards"], counts) == (1, {None: [1, 0, 0, 1], "2g": [2, 0, 1, 1], "1g": [4, 1, 3, 0]})
    assert all(row["overlaps"] for row in got["gpus"]) and not report(*SERVED)["gpus"][0]["overlaps"]
    assert [(row["id"], row["closed_by"]) for row in got["devices"]] == [("a/p01", None), ("card", "partitions")]
    assert [each.count("free") for each in cells(*CUT, *ONE_TAKEN)] == [0, 1, 3]
    assert [each["obtainable"] for each in got["namespaces"][0]["gpus"]] == [row["free"] for row in got["gpus"]]


@pytest.mark.parametrize(
    ("profiles", "verdict"), [(["2g", "1g"], "fits"), (["2g", "1g", "1g"], "waiting"), (["2g", "2g", "1g"], "never")]
)
def test_a_claim_gets_partitions_that_fit_together(profiles, verdict):
    asks = [ask_for(1, f"ATTR.type == 'mig' && ATTR.profile == '{each}'") for each in profiles]
    assert judged(*CUT, *ONE_TAKEN, device_claim("c", *asks), pod("p", **using("c")))["verdict"] == verdict


def test_the_first_partition_is_not_always_the_one_to_take():
    items = partitioned((1, 3), (0, 2), (2, 4))
    assert judged(*items, device_claim("c", ask_for(2)), pod("p", **using("c")))["verdict"] == "fits"
    assert report(*items)["gpus"][0]["free"] == 2


def shareable(name="g0", policy=None):
    capacity = {"memory": {"value": "80Gi", "requestPolicy": policy}}
    return device(name, uuid=name) | {"allowMultipleAllocations": True, "capacity": capacity}


def sharing(name, size, on="g0", namespace="ml"):
    claim = device_claim(name, ask_for(1), holds=("a", on))
    claim["metadata"]["namespace"] = namespace
    claim["status"]["allocation"]["devices"]["results"][0] |= {"shareID": name, "consumedCapacity": {"memory": size}}
    return claim, pod(name, "a", namespace=namespace, **using(name))


def share(size):
    return ask_for(1, capacity={"requests": {"memory": size} if size else {}})


STEPS = {"default": "16Gi", "validRange": {"min": "16Gi", "step": "16Gi", "max": "64Gi"}}


@pytest.mark.parametrize(
    ("policy", "sizes", "verdict"),
    [
        (None, ["50Gi"], "fits"),
        (None, ["25Gi", "25Gi"], "fits"),
        (None, ["25Gi", "26Gi"], "waiting"),
        (None, [None], "waiting"),
        (None, ["81Gi"], "never"),
        (STEPS, [None] * 3, "fits"),
        (STEPS, ["1Gi"] * 4, "waiting"),
        (STEPS, ["49Gi"], "waiting"),
        (STEPS, ["65Gi"], "never"),
        ({"default": "10Gi", "validValues": ["10Gi", "60Gi"]}, ["11Gi"], "waiting"),
        ({"default": "10Gi", "validValues": ["10Gi", "20Gi"]}, ["21Gi"], "never"),
    ],
)
def test_claims_share_a_device_by_capacity(policy, sizes, verdict):
    items = gpu_class(), node("a"), device_slice("a", shareable(policy=policy)), *sharing("x", "30Gi")
    assert judged(*items, device_claim("c", *map(share, sizes)), pod("p", **using("c")))["verdict"] == verdict


def test_a_shared_device_counts_once_and_names_all_its_holders():
    users = [each for on in ("g0", "g1") for ns in "mn" for each in sharing(f"{ns}-{on}", "30Gi", on, ns)]
    items = gpu_class(), node("a"), device_slice("a", *map(shareable, ("g0", "g1", "g2"))), *users
    got = report(*items)
    assert (got["gpus"][0]["requested"], got["gpus"][0]["free"]) == (2, 1)
    assert [row["gpus"][0]["requested"] for row in got["namespaces"]] == [1, 1]
    first = got["devices"][0]
    assert ([each["memory"] for each in first["holders"]], first["memory_free"]) == ([30 * GIB] * 2, 20 * GIB)
    assert (cells(*items), what_if(*items, requests={"gpu": 1})["max_replicas"]) == ([["partly", "partly", "free"]], 1)


@pytest.mark.parametrize(("devices", "verdict"), [(["g0"], "never"), (["g0", "g1"], "fits")])
def test_a_distinct_attribute_keeps_shares_apart(devices, verdict):
    claim = device_claim("c", share("1Gi"), share("1Gi"), constraints=[{"distinctAttribute": f"{NVIDIA_DRIVER}/uuid"}])
    items = gpu_class(), node("a"), device_slice("a", *map(shareable, devices))
    assert judged(*items, claim, pod("p", **using("c")))["verdict"] == verdict


def test_capacity_asked_of_a_whole_device_is_its_least_size():
    items = gpu_class(), node("a"), device_slice("a", device("g0", memory="40Gi")), node("b"), device_slice("b", *FOUR)
    assert judged(*items, device_claim("c", share("41Gi")), pod("p", **using("c")))["fits_now"] == ["b"]


def test_all_of_it_survives_storage():
    other = device_slice("b", shareable(policy=STEPS), tainted("bad", "NoSchedule"))
    cluster = cluster_of(*CUT, serving_class("s"), node("b"), other, *sharing("x", "1Gi"), *served("y", "b", "g0"))
    assert unpack(pack(cluster)) == cluster


def test_each_workload_on_a_shared_device_shows_its_share():
    devices = device_slice("a", shareable(), shareable("g1"))
    users = *sharing("large", "60Gi"), *sharing("small", "10Gi"), *sharing("alone", "10Gi", on="g1")
    rows = analyse(cluster_of(gpu_class(), node("a"), devices, *users)).workloads
    assert {row.name: (row.requested_gpus, row.shared_gpus) for row in rows} == {
        "alone": (1, 0),
        "large": (1, 1),
        "small": (0, 1),
    }
    assert held_text(rows[-1]) == "a share of 1 GPU"
