"""A node's GPUs, and who holds them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from capacity.accelerators import InventoryReader, offers_of, read_node
from capacity.accelerators.card_sharing import left_on
from capacity.accelerators.offers import AdvertisedGpus, GpuInventory, GpuKind
from capacity.accelerators.schemes import dra
from capacity.cluster import kai
from capacity.cluster.device_use import ANY_SHARE, MOST_SHARES, WHOLE_DEVICE, DeviceUse, smallest_first
from capacity.cluster.nodes import Node
from capacity.cluster.pods import Pod
from capacity.cluster.shared_cards import shares_of
from capacity.cluster.state import ClusterState
from capacity.resources import Resources
from capacity.resources.names import is_extended


class GpuAllocation(NamedTuple):
    namespace: str
    pod: Pod | None  # None for a claim that is allocated and that no pod uses.
    kind: GpuKind
    gpus: int


class NodeGpus(NamedTuple):
    node: Node
    requested: Resources
    inventory: GpuInventory
    holdings: list[GpuAllocation]
    device_use: DeviceUse = DeviceUse()

    @property
    def advertised(self) -> list[AdvertisedGpus]:
        """As `offers_of` gives them, so without a resource that is only requested."""
        node = self.node
        lacking = (name for name, amount in self.requested.items() if amount and not node.capacity.amount(name))
        is_same = not any(is_extended(name) and name not in node.dra_resources for name in lacking)
        return self.inventory.offers if is_same else offers_of(node)

    def taken(self, offer: AdvertisedGpus) -> int:
        if offer.claimed or offer.cards:
            return sum(each.gpus for each in self.holdings if each.kind == offer.kind)
        return offer.taken_by(self.requested)

    def left(self) -> Resources:
        """Of each resource, whether or not the node is open."""
        node = self.node
        left = node.allocatable.minus_floored(self.requested.with_zeros(node.allocatable))
        for resource in node.dra_resources:
            own = smallest_first([each for each in node.devices if resource in each.resources])
            free = self.device_use.most_at_once(own, ANY_SHARE, per_device=MOST_SHARES)
            left = left.merge(Resources({resource: free}))
        return left

    def closed(self, offer: AdvertisedGpus) -> int:
        """Those that nobody holds and nobody can get: tainted, cordoned, or part of a card that is in use."""
        if offer.claimed and any(each.taints or each.counters for each in self.node.devices):
            free = self.device_use.most_at_once(offer.devices, WHOLE_DEVICE)
            return max(offer.allocatable - self.taken(offer) - free, 0)
        if not (cards := [card for card in offer.cards if card.cordoned and card.health]):
            return 0
        left = left_on(cards, (each.pod for each in self.holdings if each.pod and shares_of(each.pod))) or {}
        return sum(max(share.slots, 0) for share in left.values())


def node_gpus(node: Node, cluster: ClusterState, read: InventoryReader = read_node) -> NodeGpus:
    pods = cluster.pods_on(node.name)
    requested = Resources.total([pod.shape.requests for pod in pods])
    inventory = read(node, [name for name, amount in requested.items() if amount])
    holdings = list(_claimed(inventory, cluster)) if inventory.dra_gpus else []
    if registered := [offer for offer in inventory.offers if offer.cards]:
        holdings += (each for pod in pods for each in _slots_held(pod, registered))
    for offer in inventory.offers:
        if not (offer.claimed or offer.cards) and offer.taken_by(requested):
            resource = offer.kind.resource
            asking = pods if offer.aliases else [pod for pod in pods if resource in pod.shape.requests]
            held = [(pod, offer.taken_by(pod.shape.requests)) for pod in asking]
            holdings += [GpuAllocation(pod.namespace, pod, offer.kind, gpus) for pod, gpus in held if gpus]
    if any(each.namespace == kai.RESERVATIONS for each in holdings):
        holdings = list(_credited_to_users(holdings, pods, node))
    for resource in node.dra_resources:  # Claims take from it too.
        own = (each for each in node.devices if resource in each.resources)
        allocations = sum(len(cluster.claims_holding.get(each.id, ())) for each in own)
        requested = requested.merge(Resources({resource: allocations}))
    return NodeGpus(node, requested, inventory, holdings, DeviceUse.of(node.devices, cluster.claims_holding))


def _credited_to_users(holdings: list[GpuAllocation], pods: Sequence[Pod], node: Node) -> Iterator[GpuAllocation]:
    """KAI's reservation pod only keeps a shared card from others. The card counts once, for one of its users."""
    parts = [(pod, kai.part_of_card(pod.shape.gpu_share, node) or Fraction(1)) for pod in pods if pod.shape.gpu_share]
    owed: dict[str, Fraction] = {}
    credited: Counter[tuple[int, GpuKind]] = Counter()
    for each in holdings:
        cards = kai.cards_of(each.pod) if each.pod and each.namespace == kai.RESERVATIONS else []
        if users := [n for n, (pod, _) in enumerate(parts) if {*cards} & {*kai.cards_of(pod)}]:
            chosen = _in_turn([(parts[n][0].namespace, parts[n][1]) for n in users], each.gpus, owed)
            credited[users[chosen], each.kind] += each.gpus
        else:
            yield each
    yield from (GpuAllocation(parts[n][0].namespace, parts[n][0], kind, gpus) for (n, kind), gpus in credited.items())


def _in_turn(users: Sequence[tuple[str, Fraction]], gpus: int, owed: dict[str, Fraction]) -> int:
    """Which of a card's users, each a namespace and its part, the card counts for.

    That is one of the namespace that is owed most so far, so a node's cards go round in proportion to use.
    """
    total = sum(part for _, part in users)
    for namespace, part in users:
        owed[namespace] = owed.get(namespace, Fraction(0)) + gpus * part / total
    chosen = max(range(len(users)), key=lambda n: (owed[users[n][0]], users[n][1]))
    owed[users[chosen][0]] -= gpus
    return chosen


def _slots_held(pod: Pod, offers: Sequence[AdvertisedGpus]) -> Iterator[GpuAllocation]:
    """Its request says how many, and its annotation of which models."""
    shares = shares_of(pod) or {}
    slots = Counter({each.kind: sum(shares[c.id].slots for c in each.cards if c.id in shares) for each in offers})
    if (asked := offers[0].taken_by(pod.shape.requests)) not in (0, slots.total()):
        slots = Counter({slots.most_common(1)[0][0]: asked})
    yield from (GpuAllocation(pod.namespace, pod, kind, count) for kind, count in slots.items() if count)


def shared_devices(cluster: ClusterState) -> Counter[tuple[str, str]]:
    """By namespace and top-level owner, how many DRA GPUs it shares with another."""
    sharers = {}
    for device_id, claims in cluster.claims_holding.items():
        pods = (pod for claim, _ in claims for pod in cluster.claim_users.get((claim.namespace, claim.name), ()))
        if len(users := {(pod.namespace, pod.top_level) for pod in pods}) > 1:
            sharers[device_id] = users
    gpus = {device.id for node in cluster.nodes for device, _ in dra.gpus_of(node)} if sharers else set()
    return Counter(user for device_id, users in sharers.items() if device_id in gpus for user in users)


def _claimed(inventory: GpuInventory, cluster: ClusterState) -> Iterator[GpuAllocation]:
    """A device that several claims share counts once, and a claim that several pods share for the first of them."""
    owed: dict[str, Fraction] = {}
    held: Counter[tuple[str, str, GpuKind]] = Counter()
    for device, kind in inventory.dra_gpus:
        if claims := cluster.claims_holding.get(device.id):
            parts = ((claim.namespace, Fraction(dra.memory_in(share or {}, device) or 1)) for claim, share in claims)
            claim, _ = claims[_in_turn([*parts], 1, owed) if len(claims) > 1 else 0]
            held[claim.namespace, claim.name, kind] += 1
    for (namespace, name, kind), gpus in held.items():
        yield GpuAllocation(namespace, next(iter(cluster.claim_users.get((namespace, name), ())), None), kind, gpus)
