from collections.abc import Iterator

from capacity.cluster.pods import Pod
from capacity.cluster.storage import InlineDisk, PersistentVolumeClaim
from capacity.scheduling.filters.claims import claims_unknown, existing_claims
from capacity.scheduling.filters.plugin import UNCHECKED, Blocker, FilterStatus, ReplicaLimit
from capacity.scheduling.pod_queries import ClaimUse, PodsUsing
from capacity.scheduling.snapshot import SchedulerSnapshot


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[FilterStatus]:
    if claims_unknown(pod, snapshot.cluster):
        yield UNCHECKED
    for claim in _exclusive_claims(pod, snapshot):
        users = PodsUsing(ClaimUse(pod.namespace, claim.name))
        yield Blocker("claim-in-use", snapshot.count(users).sum() + snapshot.local_count(users) > 0, claim.name)
    for disk in pod.shape.disks:
        for held in filter(disk.clashes_with, snapshot.usages(InlineDisk)):
            yield Blocker("disk-in-use", snapshot.count_on_node(PodsUsing(held)) > 0, disk.name)


def replica_limits(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
    for claim in _exclusive_claims(pod, snapshot):
        yield ReplicaLimit(f"claim {claim.name}", total=1)
    for disk in pod.shape.disks:
        if disk.clashes_with(disk):
            yield ReplicaLimit(f"disk {disk.name}", snapshot.nodes.zeros() + 1)


def _exclusive_claims(pod: Pod, snapshot: SchedulerSnapshot) -> list[PersistentVolumeClaim]:
    """The scheduler does not check ReadWriteOnce; such a pod is bound, and then fails to start."""
    claims = existing_claims(pod, snapshot.cluster) if pod.shape.claims else ()
    return [claim for claim in claims if "ReadWriteOncePod" in claim.access_modes]
