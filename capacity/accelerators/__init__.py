"""Which of a node's resources and devices are GPUs, and of what kind."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache

from capacity import site
from capacity.accelerators.offers import UNKNOWN_MODEL, AdvertisedGpus, GpuInventory, has_model_label, model_of
from capacity.accelerators.schemes import SCHEMES, amd, dra, nvidia, sharing
from capacity.cluster.nodes import HOSTNAME, Node
from capacity.cluster.warnings import ClusterWarning
from capacity.resources import Resources
from capacity.resources.names import NVIDIA_GPU, is_extended

InventoryReader = Callable[[Node, Iterable[str]], GpuInventory]

_MOST_CARDS = 16


def is_gpu(resource: str) -> bool:
    return "/" in resource and _is_owned(resource, site.settings.gpu_resources)


@lru_cache(1024)
def _is_owned(resource: str, _site_resources: object) -> bool:
    return any(scheme.owns(resource) for scheme in SCHEMES)


def read_node(node: Node, requested: Iterable[str] = ()) -> GpuInventory:
    """Pods keep their GPUs when a device plugin stops, so a resource that is only `requested` counts too."""
    total = GpuInventory()
    if node.virtual:
        return total
    names = sorted(filter(is_extended, {name for name, amount in node.capacity.items() if amount} | {*requested}))
    names = [name for name in names if name not in node.dra_resources]
    for scheme in SCHEMES:
        if not names:
            break
        if (own := list(filter(scheme.owns, names))) and (inventory := scheme.read(node, own)):
            total = GpuInventory(
                total.offers + inventory.offers, total.cards + inventory.cards, total.warnings + inventory.warnings
            )
            names = [name for name in names if name not in own]
    through_dra = dra.read(node)
    if total.cards and through_dra.cards:
        total.warnings.append(ClusterWarning("gpu-advertised-twice"))
    cards = max(total.cards, through_dra.cards)
    total = GpuInventory(total.offers + through_dra.offers, cards, total.warnings, through_dra.dra_gpus)
    has_none = not total.cards and not any(offer.capacity for offer in total.offers)
    if has_none and not node.is_new and (total.offers or _is_labelled(node)):
        total.warnings.append(ClusterWarning("gpu-not-advertised"))
    models = {offer.kind.model for offer in total.offers if offer.capacity and not offer.claimed}
    if UNKNOWN_MODEL in models and not node.is_new:
        total.warnings.append(ClusterWarning("gpu-model-unknown"))
    return total


def inventory_reader() -> InventoryReader:
    """`read_node`, but nodes that differ only in name and ordinary resources share one result. Do not change it."""
    known: dict[Hashable, GpuInventory] = {}

    def read(node: Node, requested: Iterable[str]) -> GpuInventory:
        if node.lists_cards:
            return read_node(node, requested)
        labels, allocatable = node.labels | {HOSTNAME: ""}, node.allocatable
        amounts = {name: (n, allocatable.amount(name)) for name, n in node.capacity.items() if "/" in name}
        others = [name for name in requested if "/" in name and not amounts.get(name, (0,))[0]]
        alike = *labels, *labels.values(), *amounts.items(), node.taints, node.dra_resources, node.is_new, *others
        return known.get(alike) or known.setdefault(alike, read_node(node, others))

    return read


def offers_of(node: Node) -> list[AdvertisedGpus]:
    return read_node(node).offers


def awaits_gpus(node: Node) -> bool:
    """Whether it is a new GPU node whose driver or device plugin is still starting."""
    if not node.is_new:
        return False
    offers = offers_of(node)
    is_meant_to = bool(offers) or _is_labelled(node) or model_of(node) != UNKNOWN_MODEL
    return is_meant_to and not any(offer.allocatable for offer in offers)


def is_in_transition(node: Node) -> bool:
    """Cards that a node has not advertised yet, or has withdrawn on its way out, are not broken."""
    return node.state in ("booting", "leaving") or awaits_gpus(node)


def missing_gpus(node: Node) -> Resources:
    """The most that a node which is labelled with GPUs, and offers none, could offer once its driver works."""
    if node.virtual or not _is_labelled(node) or has_gpus(node):
        return Resources()
    names = [*filter(is_gpu, node.capacity)] or [amd.GPU if node.first_label(*amd.PRODUCT_LABELS) else NVIDIA_GPU]
    ignored = GpuInventory()
    cards = nvidia.labelled_count(node, ignored) or _MOST_CARDS
    return Resources(dict.fromkeys(names, cards * sharing.replicas_of(node, ignored)))


def _is_labelled(node: Node) -> bool:
    return nvidia.is_labelled(node) or has_model_label(node) or bool(node.first_label(*amd.PRODUCT_LABELS))


def has_gpus(node: Node) -> bool:
    """Much quicker than reading its offers."""
    return not node.virtual and (_names_gpus(node.capacity) or dra.has_gpus(node))


@lru_cache(maxsize=256)  # Most nodes are of a few sizes.
def _names_gpus(capacity: Resources) -> bool:
    return any(amount and is_gpu(name) for name, amount in capacity.items())


def has_several_models(node: Node, offers: Iterable[AdvertisedGpus]) -> bool:
    """Only HAMi, Volcano and DRA tell one card's model from another's."""
    return node.lists_cards and len({offer.kind.model for offer in offers}) > 1


def gpus_in(requests: Resources) -> int:
    """How many GPUs one pod asks for, of whichever kind."""
    return sum([amount for name, amount in requests.items() if "/" in name and is_gpu(name)])
