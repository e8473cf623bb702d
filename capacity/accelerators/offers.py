from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, cast, get_args

from msgspec import Struct

from capacity import site
from capacity.cluster.dra import Device
from capacity.cluster.nodes import Node
from capacity.cluster.shared_cards import RegisteredCard
from capacity.cluster.warnings import ClusterWarning, Problem
from capacity.errors import FieldError, quoted
from capacity.resources import Resources
from capacity.resources.names import NVIDIA_GPU

Unit = Literal["card", "mig", "shared"]
UNKNOWN_MODEL = "unknown"


class GpuKind(Struct, frozen=True):
    """Amounts of one kind may be added up. Amounts of two kinds may not."""

    resource: str
    model: str
    unit: Unit = "card"
    profile: str | None = None

    @property
    def key(self) -> str:
        return f"{self.model} {self.unit} {self.profile or '-'} {self.resource}"

    @property
    def kind(self) -> "GpuKind":
        """Without a subclass's figures."""
        return GpuKind(self.resource, self.model, self.unit, self.profile)

    @staticmethod
    @lru_cache(1024)
    def from_key(key: str) -> "GpuKind":
        model, unit, profile, resource = key.rsplit(" ", 3)
        return GpuKind(resource, model, cast(Unit, unit), None if profile == "-" else profile)


def parse_kind(key: str) -> GpuKind:
    """From the `gpu_kind` of a link or a query."""
    if key.count(" ") < 3 or (kind := GpuKind.from_key(key)).unit not in get_args(Unit):
        example = GpuKind(NVIDIA_GPU, "Tesla-T4").key
        raise FieldError("gpu_kind", f"{quoted(key)} is not a model, unit, profile and resource, such as {example!r}")
    return kind


class AdvertisedGpus(NamedTuple):
    """What one node has of one kind."""

    kind: GpuKind
    capacity: int
    allocatable: int
    claimed: bool = False  # Taken through DRA claims, and not through requests.
    # Other resources that stand for the same hardware, and how many of each make one of this kind.
    aliases: tuple[tuple[str, int], ...] = ()
    cards: tuple[RegisteredCard, ...] = ()  # Those whose slots these are, under HAMi or Volcano.
    devices: tuple[Device, ...] = ()  # Those that are claimed, the smallest first.

    def taken_by(self, requests: Resources) -> int:
        taken = requests.amount(self.kind.resource)
        for name, per_unit in self.aliases:
            taken += -(-requests.amount(name) // per_unit)
        return taken


@dataclass
class GpuInventory:
    """A node's GPUs."""

    offers: list[AdvertisedGpus] = field(default_factory=list)
    cards: int = 0
    warnings: list[ClusterWarning] = field(default_factory=list)
    dra_gpus: Sequence[tuple[Device, GpuKind]] = ()  # In the node's own order.

    def add(self, node: Node, kind: GpuKind, aliases: tuple[tuple[str, int], ...] = ()) -> int:
        """Offer what the node advertises of a kind's resource. Returns its capacity."""
        capacity = node.capacity.amount(kind.resource)
        self.offers.append(AdvertisedGpus(kind, capacity, node.allocatable.amount(kind.resource), aliases=aliases))
        return capacity

    def whole_number(self, node: Node, *labels: str) -> int:
        """The first of these labels that the node has; 0 if it has none, or nonsense."""
        text = node.first_label(*labels) or "0"
        if text.isascii() and text.isdigit() and len(text) < 7:
            return int(text)
        self.warn_of_label(next(filter(node.labels.get, labels)), "not-a-count")
        return 0

    def warn_of_label(self, label: str, problem: Problem) -> None:
        self.warnings.append(ClusterWarning("gpu-labels", label, problem=problem))


class Scheme(NamedTuple):
    """One way of advertising accelerators. `read` gets the node's resources that it `owns`; None passes them on."""

    owns: Callable[[str], bool]
    read: Callable[[Node, Sequence[str]], GpuInventory | None]


_CLOUD_LABELS = (
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
)
# People set these by hand, and some write only `true` or the vendor.
_HAND_LABELS = ("k8s.amazonaws.com/accelerator", "skypilot.co/accelerator")


def model_of(node: Node, *own_labels: str) -> str:
    if labelled := node.first_label(*site.settings.gpu_model_labels, *own_labels, *_CLOUD_LABELS):
        return labelled
    by_hand = (node.labels.get(key, "") for key in _HAND_LABELS)
    return next((value for value in by_hand if any(map(str.isdigit, value))), UNKNOWN_MODEL)


def has_model_label(node: Node) -> bool:
    """A site's own labels, such as the instance type, may be on nodes without GPUs too."""
    by_hand = (node.labels.get(key, "").lower() for key in _HAND_LABELS)
    return bool(node.first_label(*_CLOUD_LABELS)) or any(value not in ("", "false", "none") for value in by_hand)


def cards_for(units: int, per_card: int) -> int:
    return -(-units // max(per_card, 1))


def own_taint_keys(kind: GpuKind) -> tuple[str, str]:
    """NVIDIA's nodes are tainted with its plain resource, however their cards are advertised."""
    return kind.resource, NVIDIA_GPU if "nvidia.com" in kind.resource else kind.resource
