"""What the four volume filters share."""

from collections.abc import Iterator

from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.state import ClusterState
from capacity.cluster.storage import PersistentVolume, PersistentVolumeClaim


def has_volumes(shape: PodShape) -> bool:
    return bool(shape.claims or shape.new_claims or shape.disks)


def existing_claims(pod: Pod, cluster: ClusterState) -> list[PersistentVolumeClaim]:
    keys = ((pod.namespace, name) for name in dict.fromkeys(pod.shape.claims))
    return [cluster.claim_named[key] for key in keys if key in cluster.claim_named]


def volumes_of(pod: Pod, cluster: ClusterState) -> Iterator[tuple[PersistentVolumeClaim, PersistentVolume]]:
    for claim in existing_claims(pod, cluster):
        if volume := cluster.volume_named.get(claim.volume):
            yield claim, volume


def claims_unknown(pod: Pod, cluster: ClusterState) -> bool:
    return bool(pod.shape.claims) and not cluster.has_listed("PersistentVolumeClaim")


def volumes_unknown(pod: Pod, cluster: ClusterState) -> bool:
    if claims_unknown(pod, cluster):
        return True
    return not cluster.has_listed("PersistentVolume") and any(claim.volume for claim in existing_claims(pod, cluster))
