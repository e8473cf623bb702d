from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from capacity.cluster.dra import Device
from capacity.cluster.health import HealthSignal
from capacity.cluster.taints import BOOTING_PREFIXES, CONTROL_PLANE_KEYS, CORDON, LEAVING_PREFIXES, Taint
from capacity.resources import Resources
from capacity.resources.names import is_extended

NodeState = Literal["open", "virtual", "leaving", "booting", "not-ready", "cordoned", "control-plane"]

HOSTNAME = "kubernetes.io/hostname"
HAMI_REGISTER, VOLCANO_REGISTER = "hami.io/node-nvidia-register", "volcano.sh/node-vgpu-register"
KARPENTER_POOL = "karpenter.sh/nodepool"
POOL_LABELS = (
    KARPENTER_POOL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
)
NEW_NODE = timedelta(minutes=10)
_FARGATE = ("eks.amazonaws.com/compute-type", "fargate")


class Node(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    labels: dict[str, str]
    capacity: Resources
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    unschedulable: bool = False
    deleting: bool = False
    hami_register: str = ""
    hami_cordon: str = ""
    volcano_register: str = ""  # A node has this or HAMi's, never both.
    devices: tuple[Device, ...] = ()
    dra_resources: tuple[str, ...] = ()  # Those that its devices serve. They count in `capacity` and `allocatable`.
    declared_features: tuple[str, ...] = ()
    created: datetime | None = None
    is_new: bool = False  # At the time of the snapshot.
    bad_conditions: tuple[HealthSignal, ...] = ()
    monitors_gpus: bool = False  # Whether a condition tells of its GPUs' health.

    @property
    def pool(self) -> str | None:
        return self.first_label(*POOL_LABELS)

    def first_label(self, *keys: str) -> str | None:
        """The first of these labels that has a value."""
        for key in keys:
            if value := self.labels.get(key):
                return value
        return None

    @property
    def lists_cards(self) -> bool:
        """Whether DRA, HAMi or Volcano may tell of its GPUs one by one."""
        return bool(self.devices or self.hami_register or self.volcano_register)

    @property
    def cordoned(self) -> bool:
        return self.unschedulable or CORDON in self.taints

    @property
    def virtual(self) -> bool:
        """Whether its capacity is nominal: a virtual kubelet, or Fargate."""
        if self.labels.get("type") == "virtual-kubelet" or self.labels.get(_FARGATE[0]) == _FARGATE[1]:
            return True
        return bool(self.taints) and any(
            taint.key == "virtual-kubelet.io/provider" or (taint.key, taint.value) == _FARGATE for taint in self.taints
        )

    @property
    def state(self) -> NodeState:
        """`open`, or the first reason why the node offers nothing."""
        if self.virtual:
            return "virtual"
        if self.deleting or self._is_tainted(LEAVING_PREFIXES):
            return "leaving"
        starting = "karpenter.sh/registered" in self.labels and "karpenter.sh/initialized" not in self.labels
        if starting or (self.is_new and self.pool and not self.ready) or self._is_tainted(BOOTING_PREFIXES):
            return "booting"
        if not self.ready:
            return "not-ready"
        if self.cordoned:
            return "cordoned"
        return "control-plane" if self._is_tainted(CONTROL_PLANE_KEYS) else "open"

    def _is_tainted(self, prefixes: tuple[str, ...]) -> bool:
        return bool(self.taints) and any(
            taint.blocks_scheduling and taint.key.startswith(prefixes) for taint in self.taints
        )


def as_new(node: Node, name: str) -> Node:
    """A healthy, open node like this one."""
    devices = node.capacity.only(filter(is_extended, node.capacity))
    own_name = {key: name for key, value in node.labels.items() if key == HOSTNAME or value == node.name}
    return replace(
        node,
        name=name,
        labels=node.labels | own_name,
        allocatable=node.allocatable.merge(devices),
        taints=tuple(taint for taint in node.taints if not taint.is_transient),
        ready=True,
        unschedulable=False,
        deleting=False,
        hami_cordon="",
        created=None,
        is_new=False,
        bad_conditions=(),
    )
