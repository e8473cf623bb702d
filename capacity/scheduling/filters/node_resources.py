from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from capacity.accelerators import is_gpu
from capacity.accelerators.schemes.dra import quota_resource
from capacity.cluster.pods import Pod
from capacity.resources.names import HAMI_RESOURCES, PODS, by_importance, is_extended
from capacity.scheduling.filters.hami_cards import is_hami_node
from capacity.scheduling.filters.plugin import Blocker, ReplicaLimit
from capacity.scheduling.node_devices import extended_requests, free_devices, serving
from capacity.scheduling.node_table import UNLIMITED, Counts, has_any
from capacity.scheduling.snapshot import SchedulerSnapshot


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
    for resource, asked in _asked(pod):
        free = free_for(pod, resource, snapshot)
        short = free < asked
        if not has_any(short):
            continue
        if is_extended(resource):
            absent = short & (snapshot.nodes.allocatable(resource) == 0)
            is_only_claimed = is_gpu(resource) and not has_any(~absent) and _has_only_claimed_gpus(snapshot)
            yield Blocker("claims-only" if is_only_claimed else "not-offered", absent, resource)
            short &= ~absent
        yield Blocker("pod-slots" if resource == PODS else "shortage", short, resource, asked, free)


def replica_limits(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
    for resource, asked in _asked(pod):
        most = free_for(pod, resource, snapshot) // min(asked, 2 * UNLIMITED)
        if resource in snapshot.cluster.dra_resources:  # DynamicResources counts these.
            most[serving(resource, snapshot)] = UNLIMITED
        yield ReplicaLimit(resource, most)


def free_for(pod: Pod, resource: str, snapshot: SchedulerSnapshot) -> Counts:
    """HAMi's memory and cores are in no node's allocatable. Its own filter checks them, card by card.

    Where DRA serves a resource, claims take from the same devices.
    """
    free = snapshot.free(resource)
    for request in extended_requests(pod.shape, snapshot.cluster) if resource in snapshot.cluster.dra_resources else ():
        if request.resource == resource:
            return np.where(serving(resource, snapshot), free_devices(request, snapshot), free)
    return np.where(snapshot.nodes.flag(is_hami_node), UNLIMITED, free) if resource in HAMI_RESOURCES else free


def _has_only_claimed_gpus(snapshot: SchedulerSnapshot) -> bool:
    return bool(kinds := snapshot.nodes.gpu_kinds) and all(map(quota_resource, kinds))


def _asked(pod: Pod) -> list[tuple[str, int]]:
    """Asking for nothing passes even on an overcommitted node."""
    requests = pod.shape.requests
    return [(name, asked) for name in _in_order(*requests) if (asked := requests[name]) > 0]


@lru_cache(maxsize=256)
def _in_order(*resources: str) -> list[str]:
    return sorted(resources, key=by_importance)
