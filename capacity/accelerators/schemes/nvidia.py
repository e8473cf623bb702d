"""NVIDIA's whole cards, and the labels that all of its schemes share."""

import re
from collections.abc import Sequence

from capacity.accelerators.offers import UNKNOWN_MODEL, GpuInventory, GpuKind, model_of
from capacity.cluster.gpu_layout import is_container_resource
from capacity.cluster.nodes import Node
from capacity.resources.names import NVIDIA_GPU

PRODUCT, COUNT, REPLICAS, STRATEGY = (
    f"{NVIDIA_GPU}.{name}" for name in ("product", "count", "replicas", "sharing-strategy")
)
_COUNTS = (
    COUNT,
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
)
_SUFFIX = re.compile(r"-MIG-.*|-SHARED$")

owns = is_container_resource


def is_labelled(node: Node) -> bool:
    is_present = node.labels.get(f"{NVIDIA_GPU}.present") == "true"
    return is_present or bool(node.first_label(PRODUCT)) or (node.first_label(*_COUNTS) or "0") != "0"


def model(node: Node) -> str:
    return _SUFFIX.sub("", model_of(node, PRODUCT)) or UNKNOWN_MODEL


def labelled_count(node: Node, inventory: GpuInventory) -> int:
    return inventory.whole_number(node, *_COUNTS)


def read(node: Node, resources: Sequence[str]) -> GpuInventory:
    inventory = GpuInventory()
    inventory.cards = inventory.add(node, GpuKind(NVIDIA_GPU, model(node)))
    count = labelled_count(node, inventory)
    if count and inventory.cards and count != inventory.cards:
        is_mixed = count < inventory.cards and node.labels.get(STRATEGY) == "none"
        inventory.warn_of_label(COUNT, "several-models" if is_mixed else "count-differs")
    return inventory
