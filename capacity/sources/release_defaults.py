"""What Kubernetes 1.36 does by default, and an older cluster does not."""

from collections.abc import Iterable

from msgspec.structs import replace

from capacity.cluster.cel import SelectorError, is_selected
from capacity.cluster.device_use import ANY_SHARE, MOST_SHARES, DeviceUse, smallest_first
from capacity.cluster.dra import Device, DeviceClass
from capacity.cluster.nodes import Node
from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.resources import Resources
from capacity.resources.amounts import NOTHING
from capacity.sources.version_skew import Release

_SINCE = 1, 36


def with_release_defaults(cluster: ClusterState, release: Release | None) -> ClusterState:
    """With no `release`, the fields that are there decide: an API server drops those of a feature that is off."""
    is_recent = release is None or release >= _SINCE
    if is_recent:
        pods = tuple([pod if pod.shape.resizing is NOTHING else _while_resizing(pod) for pod in cluster.pods])
        checks = release is not None or any(node.declared_features for node in cluster.nodes)
        cluster = replace(cluster, pods=pods, checks_declared_features=checks)
    classes = _classes_by_resource(cluster.device_classes)
    if classes and (is_recent or any(ref.extended for pod in cluster.pods for ref in pod.shape.device_claims)):
        cluster = _with_dra_resources(cluster, classes)
    return cluster


def _while_resizing(pod: Pod) -> Pod:
    return replace(pod, shape=replace(pod.shape, requests=pod.shape.requests.merge(pod.shape.resizing)))


def _classes_by_resource(classes: Iterable[DeviceClass]) -> dict[str, DeviceClass]:
    """Of several that name one resource, the newest counts, and then the first by name."""
    ranked = sorted(classes, key=lambda each: (-each.created.timestamp() if each.created else 0, each.name))
    return {each.extended_resource: each for each in reversed(ranked) if each.extended_resource}


def _with_dra_resources(cluster: ClusterState, classes: dict[str, DeviceClass]) -> ClusterState:
    """Where no device plugin offers a class's extended resource, the class's devices serve it."""
    nodes, unjudged = cluster.nodes, []
    for resource, device_class in sorted(classes.items()):
        try:
            nodes = tuple(_serving(node, resource, device_class) for node in nodes)
            is_judged = not any(_selects(device_class, each) for each in cluster.multi_node_devices)
        except SelectorError:
            is_judged = False
        if not (is_judged and cluster.has_listed("ResourceSlice") and "ResourceClaim" not in cluster.unreadable_kinds):
            unjudged.append(resource)
    names = {resource: each.name for resource, each in classes.items()}
    return replace(cluster, nodes=nodes, dra_resources=names, unjudged_resources=tuple(unjudged))


def _serving(node: Node, resource: str, device_class: DeviceClass) -> Node:
    if node.allocatable.amount(resource):
        return node
    if not (own := {each.id: replace(each, taints=()) for each in node.devices if _selects(device_class, each)}):
        return node
    devices = smallest_first([*own.values()])
    amount = Resources({resource: DeviceUse().most_at_once(devices, ANY_SHARE, per_device=MOST_SHARES)})
    return replace(
        node,
        capacity=node.capacity.merge(amount),
        allocatable=node.allocatable.merge(amount),
        devices=tuple(replace(x, resources=(*x.resources, resource)) if x.id in own else x for x in node.devices),
        dra_resources=(*node.dra_resources, resource),
    )


def _selects(device_class: DeviceClass, device: Device) -> bool:
    return all(is_selected(each, device) for each in device_class.selectors)
