from functools import lru_cache

from msgspec import field

from capacity.cluster.gpu_layout import without_leftovers
from capacity.cluster.nodes import HAMI_REGISTER, VOLCANO_REGISTER, Node
from capacity.cluster.taints import Taint
from capacity.kube.meta import Metadata, Quantities, Time, Wire, amounts
from capacity.kube.node_health import NodeCondition, bad_conditions, monitors_gpus
from capacity.resources import Resources
from capacity.resources.names import VOLCANO_VGPU
from capacity.resources.quantity import Quantity

_Pairs = tuple[tuple[str, Quantity], ...]


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Wire, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities | None = None
    declared_features: tuple[str, ...] = ()
    conditions: tuple[NodeCondition, ...] = ()


class NodeAnnotations(Wire, frozen=True):
    hami_register: str = field(name=HAMI_REGISTER, default="")
    hami_cordon: str = field(name="hami.io/device-cordon", default="")
    volcano_register: str = field(name=VOLCANO_REGISTER, default="")


class NodeMetadata(Metadata, frozen=True):
    creation_timestamp: Time | None = None
    annotations: NodeAnnotations = NodeAnnotations()


class WireNode(Wire, frozen=True):
    metadata: NodeMetadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


@lru_cache(maxsize=256)  # Most nodes are of a few sizes.
def _sizes(capacity: _Pairs, allocatable: _Pairs) -> tuple[Resources, Resources, Resources]:
    """Both as they are, and the greater of them."""
    has, offers = amounts("status.capacity", dict(capacity)), amounts("status.allocatable", dict(allocatable))
    return has, offers, has.max(offers)


def node(wire: WireNode) -> Node:
    status = wire.status
    # The API server fills a missing allocatable from capacity.
    offered = status.capacity if status.allocatable is None else status.allocatable
    capacity, allocatable, most = _sizes(tuple(status.capacity.items()), tuple(offered.items()))
    annotations = wire.metadata.annotations  # They outlive the plugin that wrote them.
    volcano_register = annotations.volcano_register if capacity.amount(VOLCANO_VGPU) else ""
    return Node(
        name=wire.metadata.name,
        labels=wire.metadata.labels,
        capacity=without_leftovers(most, allocatable, wire.metadata.labels),
        allocatable=allocatable,
        taints=wire.spec.taints,
        ready=any(each.type == "Ready" and each.status == "True" for each in status.conditions),
        unschedulable=wire.spec.unschedulable,
        deleting=wire.metadata.deletion_timestamp is not None,
        hami_register="" if volcano_register else annotations.hami_register,
        hami_cordon=annotations.hami_cordon,
        volcano_register=volcano_register,
        declared_features=status.declared_features,
        created=wire.metadata.creation_timestamp,
        bad_conditions=bad_conditions(status.conditions),
        monitors_gpus=monitors_gpus(status.conditions),
    )
