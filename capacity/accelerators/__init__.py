"""Which of a node's resources are GPUs, and of what kind."""

from collections.abc import Iterable

from capacity.accelerators import whole_cards
from capacity.accelerators.offers import Offer
from capacity.cluster.nodes import Node
from capacity.resources import Resources


def is_gpu(resource: str) -> bool:
    return resource in whole_cards.MODEL_LABELS


def offers_of(node: Node, requested: Iterable[str] = ()) -> list[Offer]:
    """Pods keep their GPUs when a device plugin stops, so a resource that is only `requested` counts too."""
    names = {name for name, amount in node.capacity.items() if amount} | {*requested}
    return [] if node.virtual else [whole_cards.offer(node, name) for name in sorted(names) if is_gpu(name)]


def has_gpus(node: Node) -> bool:
    return bool(offers_of(node))


def gpus_in(requests: Resources) -> int:
    """How many GPUs one pod asks for, of whichever kind."""
    return sum(amount for name, amount in requests.items() if is_gpu(name))
