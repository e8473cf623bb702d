from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.cluster.storage import MIGRATED_DRIVERS, InlineDisk, PersistentVolumeClaim
from capacity.scheduling.filters.claims import existing_claims, volumes_unknown
from capacity.scheduling.filters.plugin import UNCHECKED, Blocker, FilterStatus, ReplicaLimit
from capacity.scheduling.node_table import UNLIMITED, Counts, Mask, has_any
from capacity.scheduling.pod_queries import ClaimUse, PodsUsing, PodUsage
from capacity.scheduling.snapshot import SchedulerSnapshot


class _Disk(NamedTuple):
    driver: str
    handle: str


class _Claims:
    """The disk behind each claim, which goes by its namespace and name."""

    def __init__(self, cluster: ClusterState) -> None:
        self.disks = {(claim.namespace, claim.name): _disk_of_claim(claim, cluster) for claim in cluster.claims}

    @cached_property
    def by_disk(self) -> dict[_Disk | None, list[tuple[str, str]]]:
        found = defaultdict(list)
        for claim, disk in self.disks.items():
            found[disk].append(claim)
        return found


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[FilterStatus]:
    cluster, shape = snapshot.cluster, pod.shape
    if "CSINode" in cluster.unreadable_kinds:
        yield UNCHECKED
    if not cluster.attach_limits:
        return
    unbound = shape.new_claims or not all(claim.volume for claim in existing_claims(pod, cluster))
    if volumes_unknown(pod, cluster) or (unbound and not cluster.has_listed("StorageClass")):
        yield UNCHECKED
    if "VolumeAttachment" in cluster.unreadable_kinds:
        yield UNCHECKED
    for driver, disks, own in _needs(pod, snapshot):
        # Most nodes are far from their limit, whoever is evicted or nominated, and whatever is attached already.
        if has_any(_free_slots(driver, snapshot, local=False) - _nominated_volumes(snapshot) < len(disks) + own):
            needed = _to_attach(disks, snapshot) + own
            yield Blocker("attach-limit", (needed > 0) & (needed > _free_slots(driver, snapshot)), driver)


def replica_limits(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
    if pod.shape.new_claims:
        for driver, disks, own in _needs(pod, snapshot):
            if own:
                slots = _free_slots(driver, snapshot) - _to_attach(disks, snapshot)
                yield ReplicaLimit(f"volumes of {driver}", slots // own)


def _needs(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[tuple[str, list[_Disk], int]]:
    """Per driver: the pod's existing volumes, and how many new ones each copy of it has."""
    shared = {*_disks_of([pod], _claims(snapshot))}
    own = [disk.driver for claim in pod.shape.new_claims if (disk := _disk_of_claim(claim, snapshot.cluster))]
    for driver in sorted({disk.driver for disk in shared} | {*own}):
        yield driver, [disk for disk in shared if disk.driver == driver], own.count(driver)


def _to_attach(disks: list[_Disk], snapshot: SchedulerSnapshot) -> Counts:
    return snapshot.nodes.zeros() + sum(~_is_in_use(disk, snapshot) for disk in disks)


def _nominated_volumes(snapshot: SchedulerSnapshot) -> Counts:
    """The most that nominated pods could add on each node."""

    def count() -> Counts:
        volumes = snapshot.nodes.zeros()
        for pod in snapshot.cluster.pending:
            if pod.nominated_node in snapshot.nodes.position:
                volumes[snapshot.nodes.position[pod.nominated_node]] += len(pod.shape.claims) + len(pod.shape.disks)
        return volumes

    return snapshot.index.memoize("nominated volumes", count)


def _is_in_use(disk: _Disk, snapshot: SchedulerSnapshot) -> Mask:
    """The nodes on which a pod uses it, through any claim or inline."""
    claims = _claims(snapshot).by_disk.get(disk, [])
    inline = [usage for usage in snapshot.usages(InlineDisk) if _migrated(usage) == disk]
    users: list[PodUsage] = [*(ClaimUse(*claim) for claim in claims), *inline]
    return sum((snapshot.count_on_node(PodsUsing(usage)) for usage in users), snapshot.nodes.zeros()) > 0


def _free_slots(driver: str, snapshot: SchedulerSnapshot, *, local: bool = True) -> Counts:
    cluster, index, claims = snapshot.cluster, snapshot.index, _claims(snapshot)

    def limits() -> Counts:
        limit_on = {each.node: each.by_driver.get(driver, UNLIMITED) for each in cluster.attach_limits}
        originals = (index.copied_from.get(node.name, node.name) for node in snapshot.nodes.nodes)
        return np.array([limit_on.get(name, UNLIMITED) for name in originals], dtype=np.int64)

    def attachments() -> dict[str, set[str]]:
        handles = defaultdict(set)
        for each in cluster.attachments:
            if each.driver == driver and (volume := cluster.volume_named.get(each.volume)):
                handles[each.node].add(volume.handle)
        return handles

    def attached_on(node: int) -> int:
        pods = snapshot.pods_on(node) if local else [*chain(*snapshot.occupants(node))]
        used = {disk.handle for disk in _disks_of(pods, claims) if disk.driver == driver}
        return len(used.union(attached.get(snapshot.nodes.nodes[node].name, ())))

    attached = {} if snapshot.emptied else index.base.memoize(("attachments", driver), attachments)
    taken = snapshot.per_node(("attached", driver), snapshot.nodes.every(), attached_on, local=local)
    return index.memoize(("attach limits", driver), limits) - taken


def _disks_of(pods: Sequence[Pod], known: _Claims) -> Iterator[_Disk]:
    claimed = [known.disks.get((pod.namespace, name)) for pod in pods for name in pod.shape.claims]
    return filter(None, claimed + [_migrated(disk) for pod in pods for disk in pod.shape.disks])


def _migrated(disk: InlineDisk) -> _Disk | None:
    return _Disk(MIGRATED_DRIVERS[disk.plugin], disk.name) if disk.plugin in MIGRATED_DRIVERS else None


def _claims(snapshot: SchedulerSnapshot) -> _Claims:
    return snapshot.index.base.memoize("disks of claims", lambda: _Claims(snapshot.cluster))


def _disk_of_claim(claim: PersistentVolumeClaim, cluster: ClusterState) -> _Disk | None:
    if volume := cluster.volume_named.get(claim.volume):
        return _Disk(volume.driver, volume.handle) if volume.driver else None
    storage_class = cluster.storage_class_named.get(claim.storage_class or "")
    return _Disk(storage_class.driver, f"for {claim.namespace}/{claim.name}") if storage_class else None
