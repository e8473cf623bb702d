from typing import Literal, cast

from msgspec import Struct

from capacity.cluster.nodes import Node

Unit = Literal["card", "mig", "shared"]
UNKNOWN_MODEL = "unknown"


class GpuKind(Struct, frozen=True, order=True):
    """Amounts of one kind may be added up. Amounts of two kinds may not."""

    resource: str
    model: str
    unit: Unit = "card"
    profile: str | None = None

    @property
    def key(self) -> str:
        return f"{self.model} {self.unit} {self.profile or '-'} {self.resource}"

    @staticmethod
    def from_key(key: str) -> "GpuKind":
        model, unit, profile, resource = key.rsplit(" ", 3)
        return GpuKind(resource, model, cast(Unit, unit), None if profile == "-" else profile)


class Offer(Struct, frozen=True):
    """What one node has of one kind, and how many physical cards that stands for."""

    kind: GpuKind
    capacity: int
    allocatable: int
    cards: int

    @classmethod
    def of(cls, node: Node, kind: GpuKind, cards: int | None = None) -> "Offer":
        capacity = node.capacity.amount(kind.resource)
        return cls(kind, capacity, node.allocatable.amount(kind.resource), capacity if cards is None else cards)
