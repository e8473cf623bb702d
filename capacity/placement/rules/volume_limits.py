from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from capacity.cluster.pods import Pod
from capacity.cluster.snapshot import Cluster
from capacity.cluster.storage import MIGRATED_DRIVERS, Claim, InlineDisk
from capacity.placement.nodetable import UNLIMITED, Counts
from capacity.placement.queries import ClaimUse, Mark, marks_of
from capacity.placement.rules.base import UNCHECKED, Blocker, Finding, Room
from capacity.placement.rules.claims import existing_claims, volumes_unknown
from capacity.placement.scene import Scene


class _Disk(NamedTuple):
    driver: str
    handle: str


def blockers(pod: Pod, scene: Scene) -> Iterator[Finding]:
    cluster, shape = scene.cluster, pod.shape
    if not (shape.claims or shape.new_claims or shape.disks):
        return
    if "CSINode" in cluster.forbidden:
        yield UNCHECKED
    if not cluster.attach_limits:
        return
    unbound = shape.new_claims or not all(claim.volume for claim in existing_claims(pod, cluster))
    if volumes_unknown(pod, cluster) or (unbound and not cluster.knows("StorageClass")):
        yield UNCHECKED
    if "VolumeAttachment" in cluster.forbidden:
        yield UNCHECKED
    for driver, shared, own, slots in _needs(pod, scene):
        yield Blocker("attach-limit", (shared + own > 0) & (shared + own > slots), driver)


def room(pod: Pod, scene: Scene) -> Iterator[Room]:
    if pod.shape.new_claims:
        for driver, shared, own, slots in _needs(pod, scene):
            if own:
                yield Room(f"volumes of {driver}", (slots - shared) // own)


def _needs(pod: Pod, scene: Scene) -> Iterator[tuple[str, Counts, int, Counts]]:
    """Per driver: existing volumes still to attach on each node, new volumes per copy of the pod, and free slots."""
    shared = {disk for mark in marks_of(pod) if (disk := _disk_of(mark, scene.cluster))}
    own = Counter(disk.driver for claim in pod.shape.new_claims if (disk := _disk_of_claim(claim, scene.cluster)))
    in_use = scene.remember("disks in use", lambda: _in_use(scene))
    for driver in sorted({disk.driver for disk in shared} | {*own}):
        to_attach = scene.nodes.zeros()
        for disk in shared:
            if disk.driver == driver:
                to_attach += ~scene.nodes.at(in_use.get(disk, ()))
        yield driver, to_attach, own[driver], _free_slots(driver, in_use, scene)


def _in_use(scene: Scene) -> dict[_Disk, list[int]]:
    """The nodes on which pods use each volume."""
    users: Counter[tuple[_Disk, int]] = Counter()
    for layer in scene.placed + scene.local:
        for mark, node, weight in (*layer.uses(ClaimUse), *layer.uses(InlineDisk)):
            if disk := _disk_of(mark, scene.cluster):
                users[disk, node] += weight
    nodes = defaultdict(list)
    for disk, node in +users:
        nodes[disk].append(node)
    return dict(nodes)


def _free_slots(driver: str, in_use: dict[_Disk, list[int]], scene: Scene) -> Counts:
    def work_out() -> Counts:
        cluster, position = scene.cluster, scene.nodes.position
        limit_on = {each.node: each.by_driver.get(driver, UNLIMITED) for each in cluster.attach_limits}
        originals = (scene.copied_from.get(node.name, node.name) for node in scene.nodes.nodes)
        slots = np.array([limit_on.get(name, UNLIMITED) for name in originals], dtype=np.int64)
        attached = {(disk.handle, node) for disk, nodes in in_use.items() if disk.driver == driver for node in nodes}
        for each in () if scene.emptied else cluster.attachments:
            if each.driver == driver and each.node in position and (volume := cluster.volume_named.get(each.volume)):
                attached.add((volume.handle, position[each.node]))
        np.subtract.at(slots, [node for _, node in attached], 1)
        return slots

    return scene.remember(("attach slots", driver), work_out)


def _disk_of(mark: Mark, cluster: Cluster) -> _Disk | None:
    if isinstance(mark, InlineDisk) and mark.plugin in MIGRATED_DRIVERS:
        return _Disk(MIGRATED_DRIVERS[mark.plugin], mark.name)
    if isinstance(mark, ClaimUse) and (claim := cluster.claim_named.get((mark.namespace, mark.name))):
        return _disk_of_claim(claim, cluster)
    return None


def _disk_of_claim(claim: Claim, cluster: Cluster) -> _Disk | None:
    if volume := cluster.volume_named.get(claim.volume):
        return _Disk(volume.driver, volume.handle) if volume.driver else None
    storage_class = cluster.storage_class_named.get(claim.storage_class or "")
    return _Disk(storage_class.driver, f"for {claim.namespace}/{claim.name}") if storage_class else None
