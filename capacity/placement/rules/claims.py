"""What the four volume rules share."""

from collections.abc import Iterator

from capacity.cluster.pods import Pod
from capacity.cluster.snapshot import Cluster
from capacity.cluster.storage import Claim, Volume


def existing_claims(pod: Pod, cluster: Cluster) -> list[Claim]:
    keys = ((pod.namespace, name) for name in dict.fromkeys(pod.shape.claims))
    return [cluster.claim_named[key] for key in keys if key in cluster.claim_named]


def volumes_of(pod: Pod, cluster: Cluster) -> Iterator[tuple[Claim, Volume]]:
    for claim in existing_claims(pod, cluster):
        if volume := cluster.volume_named.get(claim.volume):
            yield claim, volume


def claims_unknown(pod: Pod, cluster: Cluster) -> bool:
    return bool(pod.shape.claims) and not cluster.knows("PersistentVolumeClaim")


def volumes_unknown(pod: Pod, cluster: Cluster) -> bool:
    if claims_unknown(pod, cluster):
        return True
    return not cluster.knows("PersistentVolume") and any(claim.volume for claim in existing_claims(pod, cluster))
