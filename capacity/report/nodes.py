"""What each node offers, holds and has left. Every other total is a sum of these."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from capacity.accelerators import is_in_transition
from capacity.accelerators.health import CoveredGpus, Health, NodeHealth
from capacity.accelerators.inventory import NodeGpus
from capacity.accelerators.offers import AdvertisedGpus, GpuKind, own_taint_keys
from capacity.accelerators.schemes import dra
from capacity.cluster.nodes import NodeState
from capacity.cluster.state import ClusterState
from capacity.resources import Resources
from capacity.resources.names import smallest_useful

_SUMMED = ("capacity", "allocatable", "requested", "free", "unavailable", "unhealthy", "overcommitted")
_OF_HEALTH = ("faulty", "failed", "unmonitored")


class GpuCounts(GpuKind, frozen=True, kw_only=True):
    """Always capacity + overcommitted = requested + free + unavailable + unhealthy.

    A fatal fault covers those that have `failed`. Of these, Kubernetes counts the `faulty` ones as free.
    """

    capacity: int
    allocatable: int
    requested: int
    free: int
    unavailable: int
    unhealthy: int
    overcommitted: int
    faulty: int = 0
    failed: int = 0
    unmonitored: int = 0

    @property
    def usable(self) -> int:
        return self.free - self.faulty

    @property
    def is_all_free(self) -> bool:
        return self.usable == self.capacity > 0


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
    autoscaled: bool = False
    domains: dict[str, str] = {}  # By level, such as `block-a/rack-1`.
    overlapping: list[str] = []  # The keys of the kinds that are ways to cut the same cards.
    health: Health | None = None  # Of its GPUs, if it has any.

    @property
    def other_taints(self) -> list[str]:
        """Besides its GPUs' own, which every pod that asks for them tolerates."""
        own = {key for counts in self.gpus for key in own_taint_keys(counts.kind)}
        return [taint for taint in self.taints if taint.partition(":")[0].partition("=")[0] not in own]


def node_row(
    stock: NodeGpus,
    cluster: ClusterState,
    pool: str | None,
    domains: dict[str, str],
    health: NodeHealth,
    *,
    is_autoscaled: bool,
) -> NodeRow:
    node, state = stock.node, stock.node.state
    requested = stock.requested.with_zeros(node.allocatable)
    left = stock.left()
    return NodeRow(
        name=node.name,
        pool=pool,
        open=state == "open",
        virtual=state == "virtual",
        state=state,
        pods=len(cluster.pods_on(node.name)),
        gpu_cards=stock.inventory.cards,
        allocatable=node.allocatable,
        requested=requested,
        free=left if state == "open" else left.scale(0),
        full=sorted(name for name, has in node.capacity.items() if has and left.amount(name) < smallest_useful(name)),
        gpus=[_counts(offer, stock, state == "open", health) for offer in stock.inventory.offers],
        taints=[str(taint) for taint in node.taints if taint.blocks_scheduling],
        autoscaled=is_autoscaled,
        domains=domains,
        overlapping=[kind.key for kind in dra.overlapping_kinds(node, stock.inventory)],
        health=health.state if stock.inventory.offers else None,
    )


def summed_counts(parts: Iterable[GpuCounts]) -> Resources:
    columns = zip(*map(attrgetter(*_SUMMED, *_OF_HEALTH), parts), strict=True)
    return Resources(dict(zip(_SUMMED + _OF_HEALTH, map(sum, columns), strict=False)))


def _counts(offer: AdvertisedGpus, gpus: NodeGpus, is_open: bool, health: NodeHealth) -> GpuCounts:
    if offer.allocatable < offer.capacity and is_in_transition(gpus.node):
        offer, is_open = offer._replace(allocatable=offer.capacity), False
    kind, requested = offer.kind, gpus.taken(offer)
    left = max(offer.allocatable - requested, 0)
    closed = min(gpus.closed(offer), left) if is_open else left
    covered = health.covered.get(kind, CoveredGpus())
    return GpuCounts(
        kind.resource,
        kind.model,
        kind.unit,
        kind.profile,
        capacity=offer.capacity,
        allocatable=offer.allocatable,
        requested=requested,
        free=left - closed,
        unavailable=closed,
        unhealthy=offer.capacity - offer.allocatable,
        overcommitted=max(requested - offer.allocatable, 0),
        faulty=min(covered.open, left - closed),
        failed=covered.failed,
        unmonitored=0 if health.is_monitored else offer.capacity - covered.failed,
    )
