from collections.abc import Iterator

from capacity.cluster.pods import Pod
from capacity.placement.rules.base import UNCHECKED, Finding
from capacity.placement.scene import Scene


def blockers(pod: Pod, scene: Scene) -> Iterator[Finding]:
    """Device claims are not read, so a pod that has any is never said to fit."""
    if pod.shape.device_claims:
        yield UNCHECKED
