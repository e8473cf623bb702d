"""Which of a node's resources and devices are GPUs, and of what kind."""

from collections.abc import Iterable

from capacity.accelerators.offers import Offer, Reading
from capacity.accelerators.schemes import SCHEMES, dra, nvidia
from capacity.cluster.nodes import Node
from capacity.resources import Resources
from capacity.resources.names import is_extended


def is_gpu(resource: str) -> bool:
    return "/" in resource and any(scheme.owns(resource) for scheme in SCHEMES)


def read_node(node: Node, requested: Iterable[str] = ()) -> Reading:
    """Pods keep their GPUs when a device plugin stops, so a resource that is only `requested` counts too."""
    whole = Reading()
    if node.virtual:
        return whole
    names = sorted(filter(is_extended, {name for name, amount in node.capacity.items() if amount} | {*requested}))
    for scheme in SCHEMES if names else ():
        if (own := list(filter(scheme.owns, names))) and (reading := scheme.read(node, own)):
            whole = Reading(whole.offers + reading.offers, whole.cards + reading.cards, whole.doubts + reading.doubts)
            names = [name for name in names if name not in own]
    claimable = dra.read(node)
    if whole.cards and claimable.cards:
        whole.doubts.append(("gpu-advertised-twice", ""))
    whole = Reading(whole.offers + claimable.offers, max(whole.cards, claimable.cards), whole.doubts)
    if not whole.cards and nvidia.is_labelled(node) and not any(offer.capacity for offer in whole.offers):
        whole.doubts.append(("gpu-not-advertised", ""))
    return whole


def offers_of(node: Node) -> list[Offer]:
    return read_node(node).offers


def has_gpus(node: Node) -> bool:
    return bool(offers_of(node))


def gpus_in(requests: Resources) -> int:
    """How many GPUs one pod asks for, of whichever kind."""
    return sum(amount for name, amount in requests.items() if is_gpu(name))
