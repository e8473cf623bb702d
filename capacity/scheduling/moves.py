"""Which running pods may be moved, and where to."""

from collections import Counter
from collections.abc import Sequence

from capacity.accelerators import gpus_in, offers_of
from capacity.accelerators.offers import AdvertisedGpus
from capacity.cluster.nodes import Node
from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.scheduling.cluster_index import ClusterIndex
from capacity.scheduling.node_table import Mask, NodeTable

_REPLICATED = ("Deployment/", "ReplicaSet/", "ReplicationController/", "StatefulSet/")


def is_replica(pod: Pod) -> bool:
    """Whether it stands alone. The pods of a Job, or of any operator, may work as one and fail as one."""
    return not pod.gang and (pod.workload or "").startswith(_REPLICATED)


def is_movable(pod: Pod, index: ClusterIndex) -> bool:
    """Whether something would recreate it, and no other pod would restart with it. Budgets are not looked at."""
    if not pod.workload or pod.is_daemon_or_static or pod.do_not_disrupt or pod.deletion_timestamp:
        return False
    if pod.shape.gpu_share or (pod.gang and len(index.cluster.pods_by_gang[pod.namespace, pod.gang]) > 1):
        return False
    return is_replica(pod) or _is_only_child(pod, index.base)


def _is_only_child(pod: Pod, index: ClusterIndex) -> bool:
    if len(related := index.cluster.pods_by_workload[key := (pod.namespace, pod.top_level)]) == 1:
        return True
    return index.memoize(("children", key), lambda: Counter(each.workload for each in related))[pod.workload] == 1


def gpu_model(node: Node) -> str:
    return first_model(offers_of(node))


def first_model(offers: Sequence[AdvertisedGpus]) -> str:
    return offers[0].kind.model if offers else ""


def holds_gpus(pod: Pod) -> bool:
    return bool(gpus_in(pod.shape.requests) or pod.shape.device_claims)


def held_model(pod: Pod, cluster: ClusterState) -> str:
    return gpu_model(cluster.node_named[pod.node]) if pod.node and holds_gpus(pod) else ""


def held_model_on(pod: Pod, node: int, nodes: NodeTable) -> str:
    """Quicker, for a node that the table has."""
    return first_model(nodes.offers[node]) if holds_gpus(pod) else ""


def with_model(model: str, nodes: NodeTable) -> Mask:
    """Every node, for a pod that holds no GPU and so has no model."""
    if not model:
        return nodes.every()
    models = nodes.by_offers(first_model)
    same: Mask = models.codes == models.code_of.get(model, -1)
    return same


def keeping_model(allowed: Mask, model: str, nodes: NodeTable) -> Mask:
    """Of the nodes that a pod could move to, those with the GPU model that it has now, if there are any."""
    same = allowed & with_model(model, nodes)
    return same if same.any() else allowed
