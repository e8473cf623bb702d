"""The questions that filters ask about the pods already on nodes."""

from collections.abc import Iterator

from msgspec import Struct

from capacity.cluster.pods import HostPort, Pod, PodAffinityTerm, PodShape
from capacity.cluster.selectors import Selector, selects
from capacity.cluster.storage import InlineDisk


class ClaimUse(Struct, frozen=True):
    namespace: str
    name: str


class DeviceClaimUse(Struct, frozen=True):
    namespace: str
    name: str


class ExistingAntiAffinityTerm(Struct, frozen=True):
    """An anti-affinity term, with the namespace of the pod that carries it."""

    namespace: str
    term: PodAffinityTerm


# Something a pod holds that can stand in another pod's way.
PodUsage = HostPort | InlineDisk | ClaimUse | DeviceClaimUse | ExistingAntiAffinityTerm


def has_usages(shape: PodShape) -> bool:
    return bool(shape.host_ports or shape.disks or shape.claims or shape.device_claims or shape.anti_affinity)


def usages_of(pod: Pod) -> Iterator[PodUsage]:
    yield from pod.shape.host_ports
    yield from pod.shape.disks
    for name in pod.shape.claims:
        yield ClaimUse(pod.namespace, name)
    for ref in pod.shape.device_claims:
        if ref.claim:
            yield DeviceClaimUse(pod.namespace, ref.claim)
    for term in pod.shape.anti_affinity:
        yield ExistingAntiAffinityTerm(pod.namespace, term)


class PodsUsing(Struct, frozen=True):
    """The pods that have this usage."""

    usage: PodUsage


class PodsMatching(Struct, frozen=True):
    """The pods that a selector matches, in some namespaces or (with None) in all."""

    selector: Selector | None
    namespaces: frozenset[str] | None = None
    with_terminating: bool = True

    def matches(self, pod: Pod) -> bool:
        if self.namespaces is not None and pod.namespace not in self.namespaces:
            return False
        return (self.with_terminating or not pod.deletion_timestamp) and selects(self.selector, pod.labels)


PodQuery = PodsUsing | PodsMatching
