"""Karpenter's, the cluster autoscaler's, Kueue's and Volcano's objects in few words."""

from datetime import timedelta

from tests.support.objects import GPU, NOW, PRODUCT, node, obj, pod, taint

KARPENTER, KUEUE, VOLCANO = "karpenter.sh/v1", "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"
POOL = "karpenter.sh/nodepool"


def aged(minutes):
    return {"creationTimestamp": (NOW - timedelta(minutes=minutes)).isoformat()}


def condition(kind, holds=True, message=""):
    return {"type": kind, "status": str(holds), "reason": kind, "message": message}


def node_pool(name="gpu", limits=None, used=None, labels=None, requirements=(), taints=(), version=KARPENTER, **spec):
    template = {"requirements": list(requirements), "taints": [taint(each) for each in taints]}
    spec |= {"template": {"metadata": {"labels": labels or {}}, "spec": template}, "limits": limits or {}}
    return obj("NodePool", name, version=version, spec=spec, status={"resources": used} if used else {})


def node_claim(name="claim", pool="gpu", starting=False, **size):
    made = node(name, **{"gpus": 8} | size)
    status = made["status"] | {"conditions": [condition("Initialized", not starting)]}
    labels = made["metadata"]["labels"] | {POOL: pool}
    return obj("NodeClaim", name, version=KARPENTER, metadata={"labels": labels}, spec={}, status=status)


def autoscaler_status(*groups, text=None):
    """A group is its name, its target size, its maximum, and perhaps its scale-up's status."""
    lines = ["autoscalerStatus: Running", "nodeGroups:"]
    for name, target, most, *activity in groups:
        lines += [f"- name: {name}", f"  health: {{cloudProviderTarget: {target}, minSize: 0, maxSize: {most}}}"]
        lines += [f"  scaleUp: {{status: {activity[0] if activity else 'NoActivity'}}}"]
    return obj("ConfigMap", "cluster-autoscaler-status", "kube-system", data={"status": text or "\n".join(lines)})


def event(about, reason, message, source="karpenter", minutes=1):
    kind, _, name = about.partition("/")
    time = (NOW - timedelta(minutes=minutes)).isoformat()
    return obj(
        "Event",
        f"{name}.{minutes}",
        "ml",
        involvedObject={"kind": kind, "namespace": "ml", "name": name},
        type="Warning",
        reason=reason,
        message=message,
        source={"component": source},
        firstTimestamp=time,
        lastTimestamp=time,
    )


def flavor(name="h100", model="H100", version=KUEUE, **spec):
    return obj("ResourceFlavor", name, version=version, spec={"nodeLabels": {PRODUCT: model}} | spec)


def cluster_queue(name="research", cohort=None, reserved=None, version=KUEUE, kind="ClusterQueue", spec=None, **quotas):
    """Each flavor's quota is a number of GPUs, or that with its limits."""
    stated = {key: each if isinstance(each, dict) else {"nominalQuota": each} for key, each in quotas.items()}
    flavors = [{"name": key, "resources": [{"name": GPU} | each]} for key, each in stated.items()]
    full = {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}] * bool(flavors),
    }
    if cohort:
        full["parentName" if kind == "Cohort" else "cohort" if version.endswith("beta1") else "cohortName"] = cohort
    usage = [{"name": key, "resources": [{"name": GPU, "total": str(n)}]} for key, n in (reserved or {}).items()]
    return obj(kind, name, version=version, spec=full | (spec or {}), status={"flavorsReservation": usage})


def local_queue(name="main", to="research", namespace="ml", version=KUEUE):
    return obj("LocalQueue", name, namespace, version, spec={"clusterQueue": to})


def template(gpus=1, **spec):
    return {"metadata": {"labels": {"app": "x"}}, "spec": pod("", gpus=gpus, **spec)["spec"]}


def workload(name, *sets, queue="main", owner=None, minutes=5, conditions=(), version=KUEUE, namespace="ml", **spec):
    """A set is a count and GPUs for each pod, or a podSet itself."""
    sets = [each if isinstance(each, dict) else {"count": each[0], "template": template(each[1])} for each in sets]
    metadata = pod("", owner=owner or f"Job/{name}", metadata=aged(minutes))["metadata"] | {"name": name}
    return obj(
        "Workload",
        name,
        namespace,
        version,
        metadata=metadata | {"namespace": namespace},
        spec={"queueName": queue, "podSets": sets} | spec,
        status={"conditions": list(conditions)},
    )


def pod_group(name, members, gpus, phase="Pending"):
    needs = {GPU: str(gpus), f"requests.{GPU}": str(gpus), "count/pods": str(members)}
    status = {"phase": phase, "conditions": [condition("Unschedulable", message="queue resource quota insufficient")]}
    spec = {"minMember": members, "minResources": needs, "queue": "default"}
    return obj("PodGroup", name, "ml", VOLCANO, spec=spec, status=status)
