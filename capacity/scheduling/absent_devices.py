"""Devices that a node has and does not offer now. They may come back, so their lack rules nothing out for good."""

from operator import attrgetter

from capacity.accelerators import missing_gpus
from capacity.scheduling.node_table import Counts, NodeTable

_capacity = attrgetter("capacity")


def unhealthy_devices(resource: str, nodes: NodeTable) -> Counts:
    """Those that the device plugin has withdrawn, on each node."""
    return nodes.amounts(_capacity, resource) - nodes.allocatable(resource)


def unadvertised_gpus(resource: str, nodes: NodeTable) -> Counts:
    """Those that wait for a driver or a device plugin, on each node."""
    return nodes.amounts(missing_gpus, resource)
