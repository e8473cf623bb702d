"""Device plugins that advertise one unit per card."""

from capacity.accelerators.offers import UNKNOWN_MODEL, GpuKind, Offer
from capacity.cluster.nodes import Node
from capacity.resources.names import NVIDIA_GPU

_CLOUD_LABELS = (
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
)
MODEL_LABELS = {
    NVIDIA_GPU: ("nvidia.com/gpu.product", *_CLOUD_LABELS),
    "amd.com/gpu": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name", *_CLOUD_LABELS),
}


def offer(node: Node, resource: str) -> Offer:
    return Offer.of(node, GpuKind(resource, node.first_label(*MODEL_LABELS[resource]) or UNKNOWN_MODEL))
