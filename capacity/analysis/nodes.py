"""What each node offers, holds and has left. Every other total is a sum of these."""

from msgspec import Struct

from capacity.accelerators import offers_of
from capacity.accelerators.offers import GpuKind, Offer
from capacity.cluster.nodes import Node, NodeState
from capacity.cluster.snapshot import Cluster
from capacity.resources import Resources
from capacity.resources.names import smallest_useful


class GpuCounts(GpuKind, frozen=True, kw_only=True):
    """Always capacity + overcommitted = requested + free + unavailable + unhealthy."""

    capacity: int
    allocatable: int
    requested: int
    free: int
    unavailable: int
    unhealthy: int
    overcommitted: int

    @property
    def kind(self) -> GpuKind:
        return GpuKind(self.resource, self.model, self.unit, self.profile)


class NodeRow(Struct, frozen=True):
    """A node. One that is not open has nothing `free`; `full` names what it has run out of either way."""

    name: str
    pool: str | None
    open: bool
    virtual: bool
    state: NodeState
    pods: int
    gpu_cards: int
    allocatable: Resources
    requested: Resources
    free: Resources
    full: list[str]
    gpus: list[GpuCounts]
    taints: list[str]


def node_rows(cluster: Cluster) -> list[NodeRow]:
    return [_row(node, cluster) for node in cluster.nodes]


def _row(node: Node, cluster: Cluster) -> NodeRow:
    pods, state = cluster.pods_on(node.name), node.state
    requested = Resources.total([pod.shape.requests for pod in pods]).with_zeros(node.allocatable)
    left = node.allocatable.minus_floored(requested)
    offers = offers_of(node, (name for name, amount in requested.items() if amount))
    return NodeRow(
        name=node.name,
        pool=node.pool,
        open=state == "open",
        virtual=state == "virtual",
        state=state,
        pods=len(pods),
        gpu_cards=sum(offer.cards for offer in offers),
        allocatable=node.allocatable,
        requested=requested,
        free=left if state == "open" else left.scale(0),
        full=sorted(name for name, has in node.capacity.items() if has and left.amount(name) < smallest_useful(name)),
        gpus=[_counts(offer, requested.amount(offer.kind.resource), is_open=state == "open") for offer in offers],
        taints=[str(taint) for taint in node.taints if taint.repels],
    )


def _counts(offer: Offer, requested: int, *, is_open: bool) -> GpuCounts:
    kind, left = offer.kind, max(offer.allocatable - requested, 0)
    return GpuCounts(
        kind.resource,
        kind.model,
        kind.unit,
        kind.profile,
        capacity=offer.capacity,
        allocatable=offer.allocatable,
        requested=requested,
        free=left if is_open else 0,
        unavailable=0 if is_open else left,
        unhealthy=offer.capacity - offer.allocatable,
        overcommitted=max(requested - offer.allocatable, 0),
    )
