from capacity.cluster.warnings import ClusterWarning
from capacity.sources.version_skew import NEWEST_KUBERNETES
from capacity.wording.units import counted, listing

# What is lost with a kind, by its resource or else its API group.
_WITHOUT = {
    "namespaces": "namespaces' labels are unknown, and those with no pods are missing",
    "resourcequotas": "quotas and each namespace's headroom are unknown",
    "limitranges": "the what-if's default requests are unknown",
    "policy": "what would stall a drain is unknown",
    "scheduling.k8s.io": "the priority of a what-if's manifest is unknown",
    "node.k8s.io": "the overhead of a what-if's manifest is unknown",
    "persistentvolumeclaims": "whether pods with volumes fit is unknown",
    "persistentvolumes": "whether pods with volumes fit is unknown",
    "storage.k8s.io": "whether pods with volumes fit may be unknown",
    "resource.k8s.io": "GPUs offered through DRA may be left out, and whether pods that claim them fit is unknown",
    "karpenter.sh": "what Karpenter could add is unknown",
    "configmaps": "what the Cluster Autoscaler could add is unknown",
    "kueue.x-k8s.io": "what waits in Kueue is unknown",
    "scheduling.volcano.sh": "what waits in Volcano is unknown",
    "events": "autoscalers' messages and the pods that a quota rejects are unknown",
    "apps": "the pods that a quota rejects are unknown",
    "batch": "the pods that a quota rejects are unknown",
}


def message_of(warning: ClusterWarning) -> str:
    nodes = f"{counted(warning.count, 'node')} ({listing(warning.nodes, warning.count)})"
    pods = counted(warning.count, "pod") + (f" ({listing(warning.pods, warning.count)})" if warning.pods else "")
    match warning.code:
        case "no-pods":
            return "The dump has no pods, so every node looks empty. Add `pods` and -A to the kubectl command."
        case "partial-pods":
            names = f" ({listing(warning.namespaces, warning.count)})" if warning.namespaces else ""
            return f"The dump seems to lack some namespaces' pods{names}, so nodes may look too empty. Save it with -A."
        case "partial-list":
            return f"The dump holds only the first pages of a {warning.subject or 'list'}. Save it with kubectl."
        case "stray-files":
            examples = f", such as {warning.subject}" if warning.subject else ""
            return f"Passed over what is not a Kubernetes object in {counted(warning.count, 'file')}{examples}."
        case "orphan-pod":
            return f"Left out of the totals: {pods} bound to a node that is gone, such as {warning.nodes[0]}."
        case "forbidden":
            lost = _WITHOUT.get(warning.subject.split(".", 1)[-1], "what depends on them is unknown")
            return f"Not allowed to list {warning.subject}, so {lost}. Grant `list` on them with a ClusterRole."
        case "no-watch":
            return f"Changes show only at each interval, because headroom {warning.subject or 'cannot watch'}."
        case "not-followed":
            return (
                f"Changes show only at each interval, because a worker follows at most {warning.count:,} pods, and "
                "this cluster's did not fit. Add a worker, or raise HEADROOM_FOLLOWED_PODS and the worker's memory."
            )
        case "newer-kubernetes":
            rules = ".".join(map(str, NEWEST_KUBERNETES))
            return f"Kubernetes {warning.subject} is newer than headroom's rules ({rules}), so verdicts may differ."
        case "autoscaler-starting":
            return "The cluster autoscaler is starting and lists no groups yet, so what it could add is unknown."
        case "unread":
            return f"Part of the cluster is unknown: {warning.subject}."
        case "unknown-version":
            return f"Passed over {counted(warning.count, 'object')} in a version that is not known: {warning.subject}."
        case "malformed":
            example = f", such as {warning.subject}" if warning.subject else ""
            return f"Passed over {counted(warning.count, 'malformed object')}{example}."
        case "gpu-not-advertised":
            return f"GPU labels but no GPUs on {nodes}. Check the driver and the device plugin."
        case "gpu-model-unknown":
            return f"No known label names the GPU model on {nodes}. Put one that does in HEADROOM_GPU_MODEL_LABELS."
        case "gpu-labels":
            return f"On {nodes}, {_problem(warning)}."
        case "gpu-advertised-twice":
            return f"Both a device plugin and a DRA driver offer the GPUs of {nodes}, so they are in two rows."
        case "gpu-annotation":
            return f"The annotation {warning.subject} is malformed on {nodes}, so single cards are unknown there."
        case "gpu-share-unknown":
            return f"No readable allocation of shared cards on {pods}, so free GPU memory is unknown on the same node."
        case "device-selector":
            return f"A device selector cannot be evaluated for {pods}."
        case "no-claims":
            return f"Pods hold device claims, but the dump has no {warning.subject}s, so DRA GPUs are miscounted."
        case "prometheus":
            return f"GPU use and health are unknown, because Prometheus could not tell: {_problem(warning)}."
        case "prometheus-history":
            return f"Some GPU faults may be over, because Prometheus could not tell their past: {warning.subject}."


def _problem(warning: ClusterWarning) -> str:
    match warning.problem:
        case None:
            return warning.subject
        case "not-a-count":
            return f"{warning.subject} is not a count"
        case "count-differs":
            return f"{warning.subject} differs from the node's capacity, which was believed"
        case "several-models":
            return "the labels describe only some of the cards, so others of another model may be listed under theirs"
        case "not-a-multiple":
            return f"capacity is not {warning.subject} times its replicas; taken as shared"
        case "invalid-mig":
            return "the MIG layout is invalid"
        case "no-metrics":
            return "it has no DCGM metrics for these nodes"
