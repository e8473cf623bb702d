"""Clusters of any size that are each awkward in one way. Every other node has 8 GPUs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from capacity.cluster.nodes import HAMI_REGISTER, HOSTNAME, KARPENTER_POOL
from capacity.resources.names import HAMI_MEMORY, NVIDIA_GPU

Item = dict[str, Any]
# Changes a pod, given its number and the node that it runs on or is meant for, and returns the objects that it needs.
Trait = Callable[[Item, int, int], list[Item]]

KUEUE, DRA, STORAGE = "kueue.x-k8s.io/v1beta2", "resource.k8s.io/v1", "storage.k8s.io/v1"
VOLCANO = "scheduling.volcano.sh/v1beta1"
PRODUCT, ZONE, RACK = "nvidia.com/gpu.product", "topology.kubernetes.io/zone", "example.com/rack"
GPU_DRIVER, DISK_DRIVER = "gpu.nvidia.com", "disk.csi.example.com"
MODELS = ("H100", "A100", "L40S", "L4")
TEAMS, POOLS, PODS_PER_NODE, REPLICAS = 50, 8, 10, 10
# The range of a card's seven slices that each of its devices takes.
PARTITIONS = ((0, 7), (0, 4), (4, 7), (0, 3), (0, 2), (2, 4), (4, 6), *((at, at + 1) for at in range(7)))


def _item(version: str, kind: str, name: str, namespace: str = "", labels: Item | None = None, **rest: Any) -> Item:
    metadata = {"name": name, "labels": labels or {}, "creationTimestamp": "2025-06-01T00:00:00Z"}
    scope = {"namespace": namespace} if namespace else {}
    return {"apiVersion": version, "kind": kind, "metadata": metadata | scope, **rest}


def _name(node: int) -> str:
    return f"node-{node:04}"


def _model(node: int) -> str:
    return "" if node % 2 else MODELS[node // 2 % len(MODELS)]


def _spec(cpu: int, mebibytes: int, gpus: int) -> Item:
    cards = {NVIDIA_GPU: str(gpus)} if gpus else {}
    asked = {"cpu": str(cpu), "memory": f"{mebibytes}Mi"} | cards
    return {"containers": [{"name": "main", "resources": {"requests": asked, "limits": cards}}]}


def _only(key: str, value: str) -> Item:
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}


def _nodes(count: int, *, advertise: bool = True) -> Iterator[Item]:
    for node in range(count):
        labels = {HOSTNAME: _name(node), ZONE: f"zone-{node % 3}", KARPENTER_POOL: f"pool-{node % POOLS}"}
        size = {"cpu": "96", "memory": "768Gi", "pods": "110"}
        if advertise and _model(node):
            labels[PRODUCT], size[NVIDIA_GPU] = _model(node), "8"
        status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
        yield _item("v1", "Node", _name(node), labels=labels, status=status)


def _pods(nodes: int, trait: Trait | None = None, teams: int = TEAMS) -> Iterator[Item]:
    """StatefulSets. A node runs 10 pods, 3 to 8 of them with a GPU. One more waits, for 1, 2, 8 or 16 GPUs."""
    for number in range(nodes * (PODS_PER_NODE + 1)):
        (slot, node), app = divmod(number, nodes), number // REPLICAS
        if slot < PODS_PER_NODE:
            gpus = int(bool(_model(node)) and slot < 3 + node // 2 % 6)
            spec, phase = _spec(2, 8192, gpus) | {"nodeName": _name(node)}, "Running"
        else:
            spec, phase = _spec(2, 8192, (1, 2, 8, 16)[app % 4]), "Pending"
        name, team = f"app-{app}", f"team-{app % teams}"
        pod = _item("v1", "Pod", f"{name}-{number % REPLICAS}", team, {"app": name}, spec=spec, status={"phase": phase})
        pod["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": name, "controller": True}]
        yield from trait(pod, number, node) if trait else ()
        yield pod


def plain(nodes: int, trait: Trait | None = None) -> list[Item]:
    return [*_nodes(nodes), *_pods(nodes, trait)]


def _unique(pod: Item, number: int, node: int) -> list[Item]:
    pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = pod["metadata"]["name"]
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = f"{4096 + number}Mi"
    required = {"requiredDuringSchedulingIgnoredDuringExecution": _only(HOSTNAME, _name(node))}
    pod["spec"]["affinity"] = {"nodeAffinity": required}
    return []


def _sized(pod: Item, number: int, node: int) -> list[Item]:
    if "nodeName" not in pod["spec"]:
        asked = {"cpu": f"{1000 + number * 7919 % 100_000}m", "memory": f"{1024 + number * 6007 % 800_000}Mi"}
        pod["spec"]["containers"][0]["resources"]["requests"] |= asked
    return []


def _apart(pod: Item, number: int, node: int) -> list[Item]:
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": pod["metadata"]["labels"]}}
    pod["spec"]["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return []


def _spread(pod: Item, number: int, node: int) -> list[Item]:
    own = {"matchLabels": pod["metadata"]["labels"]}
    rule = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own}
    pod["spec"]["topologySpreadConstraints"] = [rule | {"topologyKey": key} for key in (ZONE, HOSTNAME)]
    return []


def namespaces(nodes: int) -> list[Item]:
    teams = nodes * 4 // 3
    items = [*_nodes(nodes), *_pods(nodes, teams=teams)]
    for number in range(teams):
        team = f"team-{number}"
        hard = {"requests.cpu": str(64 + number), f"requests.{NVIDIA_GPU}": str(8 + number % 50)}
        limits = [{"type": "Container", "defaultRequest": {"cpu": "1"}}]
        budget = {"maxUnavailable": 5, "selector": {"matchLabels": {"app": f"app-{number}"}}}
        items += [
            _item("v1", "Namespace", team),
            _item("v1", "ResourceQuota", "own", team, spec={"hard": hard}, status={"hard": hard, "used": {}}),
            _item("v1", "LimitRange", "own", team, spec={"limits": limits}),
            _item("policy/v1", "PodDisruptionBudget", "own", team, spec=budget, status={"disruptionsAllowed": 5}),
        ]
    return items


def volumes(nodes: int, *, local: bool) -> list[Item]:
    """A claim for every pod: on zonal disks with an attach limit, or on local ones with two to spare on each node."""
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "data"}

    def volume(name: str, node: int, claim: Item | None = None) -> Item:
        reach = _only(HOSTNAME, _name(node)) if local else _only(ZONE, f"zone-{node % 3}")
        spec = common | {"capacity": {"storage": "50Gi"}, "nodeAffinity": {"required": reach}}
        source = {} if local else {"csi": {"driver": DISK_DRIVER, "volumeHandle": name}}
        bound = {"claimRef": claim} if claim else {}
        status = {"phase": "Bound" if claim else "Available"}
        return _item("v1", "PersistentVolume", name, spec=spec | source | bound, status=status)

    def with_claim(pod: Item, number: int, node: int) -> list[Item]:
        name, team = f"data-{number}", pod["metadata"]["namespace"]
        pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        spec: Item = common | {"resources": {"requests": {"storage": "50Gi"}}}
        if "nodeName" not in pod["spec"]:
            return [_item("v1", "PersistentVolumeClaim", name, team, spec=spec, status={"phase": "Pending"})]
        spec["volumeName"] = name
        claim = _item("v1", "PersistentVolumeClaim", name, team, spec=spec, status={"phase": "Bound"})
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        return [claim, volume(name, node, {"namespace": team, "name": name})]

    maker = "kubernetes.io/no-provisioner" if local else DISK_DRIVER
    items = [_item(STORAGE, "StorageClass", "data", provisioner=maker, volumeBindingMode="WaitForFirstConsumer")]
    limit = {"drivers": [{"name": DISK_DRIVER, "allocatable": {"count": 25}}]}
    for node in range(nodes):
        spare = [volume(f"spare-{node}-{each}", node) for each in range(2)]
        items += spare if local else [_item(STORAGE, "CSINode", _name(node), spec=limit)]
    return items + plain(nodes, with_claim)


def _card(node: int, card: int, *, partitioned: bool) -> Iterator[Item]:
    uuid = f"GPU-{node}-{card}"
    for first, end in PARTITIONS if partitioned else PARTITIONS[:1]:
        is_whole = (first, end) == PARTITIONS[0]
        own = {"type": "gpu", "uuid": uuid} if is_whole else {"type": "mig", "profile": f"{end - first}g"}
        traits = own | {"productName": _model(node)} | ({} if is_whole else {"parentUUID": uuid})
        drawn = {"counterSet": f"gpu-{card}", "counters": {f"part-{at}": {"value": "1"} for at in range(first, end)}}
        yield {
            "name": f"gpu-{card}" if is_whole else f"gpu-{card}-{first}-{end}",
            "attributes": {name: {"string": value} for name, value in traits.items()},
            "capacity": {"memory": {"value": f"{10 * (end - first)}Gi"}},
            "consumesCounters": [drawn] if partitioned else [],
        }


def claimed(nodes: int, *, partitioned: bool) -> list[Item]:
    """DRA serves all GPUs, and each pod has a claim of its own."""

    def with_claim(pod: Item, number: int, node: int) -> list[Item]:
        if not (count := pod["spec"]["containers"][0]["resources"]["limits"].get(NVIDIA_GPU)):
            return []
        name, status = f"gpu-{number}", {}
        pod["spec"] |= _spec(2, 8192, 0) | {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
        pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": name}]
        if "nodeName" in pod["spec"]:
            got = {"request": "gpu", "driver": GPU_DRIVER, "pool": _name(node), "device": f"gpu-{number // nodes}"}
            status = {"allocation": {"devices": {"results": [got]}, "nodeSelector": _only(HOSTNAME, _name(node))}}
        large = f"device.capacity['{GPU_DRIVER}'].memory.isGreaterThan(quantity('40Gi'))"
        asked = {"deviceClassName": GPU_DRIVER, "count": int(count), "selectors": [{"cel": {"expression": large}}]}
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": asked}]}}
        return [_item(DRA, "ResourceClaim", name, pod["metadata"]["namespace"], spec=spec, status=status)]

    selectors = [{"cel": {"expression": f"device.attributes['{GPU_DRIVER}'].type == 'gpu'"}}]
    items = [_item(DRA, "DeviceClass", GPU_DRIVER, spec={"selectors": selectors}), *_nodes(nodes, advertise=False)]
    counters = [{"name": f"gpu-{n}", "counters": {f"part-{at}": {"value": "1"} for at in range(7)}} for n in range(8)]
    for node in filter(_model, range(nodes)):
        devices = [device for card in range(8) for device in _card(node, card, partitioned=partitioned)]
        parts = [{"devices": devices}, *([{"sharedCounters": counters}] if partitioned else [])]
        pool = {"name": _name(node), "generation": 1, "resourceSliceCount": len(parts)}
        spec = {"driver": GPU_DRIVER, "nodeName": _name(node), "pool": pool}
        items += [_item(DRA, "ResourceSlice", f"{_name(node)}-{n}", spec=spec | part) for n, part in enumerate(parts)]
    return [*items, *_pods(nodes, with_claim)]


def queued(nodes: int) -> list[Item]:
    """10 waiting Kueue Workloads for every 3 nodes, each of its own size, in one cohort with autoscaled pools."""
    items = plain(nodes)
    limits = {"cpu": str(96 * (nodes // POOLS + 10))}
    for number in range(POOLS):
        spec: Item = {"template": {"spec": {"requirements": []}}, "limits": limits}
        items.append(_item("karpenter.sh/v1", "NodePool", f"pool-{number}", spec=spec))
    items += [_item(KUEUE, "ResourceFlavor", each.lower(), spec={"nodeLabels": {PRODUCT: each}}) for each in MODELS]
    quota = [{"name": name, "nominalQuota": n} for name, n in (("cpu", "2k"), ("memory", "16Ti"), (NVIDIA_GPU, "32"))]
    group = {"flavors": [{"name": model.lower(), "resources": quota} for model in MODELS]}
    for team in (f"team-{number}" for number in range(TEAMS)):
        spec = {"cohortName": "all", "namespaceSelector": {}, "resourceGroups": [group]}
        items.append(_item(KUEUE, "ClusterQueue", team, spec=spec))
        items.append(_item(KUEUE, "LocalQueue", "main", team, spec={"clusterQueue": team}))
    for number in range(nodes * 10 // 3):
        template = {"spec": _spec(4 + number % 60, 16384 + 16 * number, 2 ** (number % 4))}
        spec = {"queueName": "main", "podSets": [{"name": "main", "count": 2 ** (number % 5), "template": template}]}
        items.append(_item(KUEUE, "Workload", f"job-{number}", f"team-{number % TEAMS}", spec=spec))
    return items


def tainted(nodes: int) -> list[Item]:
    """Pools of 5 nodes with a taint each. A third of the pending pods name a node that is gone."""

    def taint(node: int) -> Item:
        return {"key": f"example.com/purpose-{node // 5 % 10}", "value": f"pool-{node // 5}", "effect": "NoSchedule"}

    def in_pool(pod: Item, number: int, node: int) -> list[Item]:
        spec, pool = pod["spec"], str(node // 5)
        spec["tolerations"] = [taint(node)]
        is_lost = "nodeName" not in spec and not number % 3
        spec["nodeSelector"] = {HOSTNAME: _name(nodes + node)} if is_lost else {"example.com/pool": pool}
        return []

    own = list(_nodes(nodes))
    for number, node in enumerate(own):
        node["metadata"]["labels"]["example.com/pool"] = str(number // 5)
        node["spec"] = {"taints": [taint(number)]}
    return [*own, *_pods(nodes, in_pool)]


def gangs(nodes: int) -> list[Item]:
    """Every two pods are a Volcano gang. Those that wait each have a size of their own."""

    def in_gang(pod: Item, number: int, node: int) -> list[Item]:
        name, metadata = f"gang-{number // 2}", pod["metadata"]
        metadata["annotations"] = {"scheduling.k8s.io/group-name": name}
        metadata["ownerReferences"] = [{"kind": "PyTorchJob", "name": name, "controller": True}]
        pod["spec"]["schedulerName"] = "volcano"
        if not (is_running := "nodeName" in pod["spec"]):
            pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = f"{4096 + number // 2}Mi"
        spec, status = {"minMember": 2, "queue": "default"}, {"phase": "Running" if is_running else "Inqueue"}
        return [] if number % 2 else [_item(VOLCANO, "PodGroup", name, metadata["namespace"], spec=spec, status=status)]

    return [_item(VOLCANO, "Queue", "default", status={"state": "Open"}), *plain(nodes, in_gang)]


def _ranked(pod: Item, number: int, node: int) -> list[Item]:
    """Every workload has its own priority, and every tenth pending pod is nominated for a node."""
    pod["spec"]["priority"] = number // REPLICAS * 7919 % 10_000
    if "nodeName" not in pod["spec"] and not number % REPLICAS:
        pod["status"]["nominatedNodeName"] = _name(node)
    return []


def hami(nodes: int) -> list[Item]:
    """HAMi shares out every card, and each workload asks for its own amount of a card's memory."""

    def with_share(pod: Item, number: int, node: int) -> list[Item]:
        spec, mebibytes = pod["spec"], 1000 + number // REPLICAS * 7919 % 79_000
        if (limits := spec["containers"][0]["resources"]["limits"]).get(NVIDIA_GPU):
            limits[HAMI_MEMORY], spec["schedulerName"] = str(mebibytes), "hami-scheduler"
            held = {"hami.io/vgpu-devices-allocated": f"GPU-{node}-{number // nodes},NVIDIA,{mebibytes},0:;"}
            pod["metadata"]["annotations"] = held if "nodeName" in spec else {}
        return []

    own = list(_nodes(nodes))
    for number in filter(_model, range(nodes)):
        cards = "".join(f"GPU-{number}-{card},10,81920,100,NVIDIA-{_model(number)},0,true:" for card in range(8))
        own[number]["metadata"]["annotations"] = {HAMI_REGISTER: cards}
        own[number]["status"]["allocatable"][NVIDIA_GPU] = "80"
    return [*own, *_pods(nodes, with_share)]


def _fractional(pod: Item, number: int, node: int) -> list[Item]:
    """Each workload with GPUs asks KAI for its own part of a card."""
    spec, metadata = pod["spec"], pod["metadata"]
    if spec["containers"][0]["resources"]["limits"]:
        spec |= _spec(2, 8192, 0) | {"schedulerName": "kai-scheduler"}
        metadata["annotations"] = {"gpu-fraction": str((5 + number // REPLICAS * 37 % 95) / 100)}
        metadata["labels"] |= {"runai-gpu-group": f"card-{number}"} if "nodeName" in spec else {}
    return []


def _on_host_network(pod: Item, number: int, node: int) -> list[Item]:
    pod["spec"]["hostNetwork"] = True
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": 2000 + number % 60_000}]
    return []


def racks(nodes: int) -> list[Item]:
    """As `queued`, and every Workload must stay within a rack of 18 nodes."""
    items = queued(nodes)
    for number, item in enumerate(items):
        if item["kind"] == "Node":
            item["metadata"]["labels"][RACK] = f"rack-{number // 18}"
        elif item["kind"] == "ResourceFlavor":
            item["spec"]["topologyName"] = "racks"
        elif item["kind"] == "Workload":
            item["spec"]["podSets"][0]["topologyRequest"] = {"required": RACK}
    return [*items, _item(KUEUE, "Topology", "racks", spec={"levels": [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]})]


def combined(nodes: int) -> list[Item]:
    """Zonal volumes, anti-affinity, spread and priorities at once."""
    items = volumes(nodes, local=False)
    for number, pod in enumerate(each for each in items if each["kind"] == "Pod"):
        for trait in (_apart, _spread, _ranked):
            trait(pod, number, number % nodes)
    return items


CLUSTERS: dict[str, Callable[[int], list[Item]]] = {
    "plain": plain,
    "unique": partial(plain, trait=_unique),
    "sizes": partial(plain, trait=_sized),
    "apart": partial(plain, trait=_apart),
    "spread": partial(plain, trait=_spread),
    "namespaces": namespaces,
    "queued": queued,
    "volumes": partial(volumes, local=False),
    "local": partial(volumes, local=True),
    "dra": partial(claimed, partitioned=False),
    "partitions": partial(claimed, partitioned=True),
    "tainted": tainted,
    "gangs": gangs,
    "priorities": partial(plain, trait=_ranked),
    "hami": hami,
    "fractions": partial(plain, trait=_fractional),
    "ports": partial(plain, trait=_on_host_network),
    "racks": racks,
    "combined": combined,
}
