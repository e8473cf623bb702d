"""A node's faults, and which of its GPUs the fatal ones cover."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from capacity.accelerators import is_in_transition
from capacity.accelerators.card_samples import samples_by_node
from capacity.accelerators.health_signals import CardSignal, MonitoredGpu, monitored_gpus, taint_signals
from capacity.accelerators.inventory import NodeGpus, node_gpus
from capacity.accelerators.offers import AdvertisedGpus, GpuKind
from capacity.cluster.dra import DeviceId
from capacity.cluster.health import HealthSignal, Severity, SignalSource
from capacity.cluster.measurements import CardSample
from capacity.cluster.pods import Pod
from capacity.cluster.shared_cards import cards_of
from capacity.cluster.state import ClusterState

Health = Literal["healthy", "degraded", "faulty", "unknown"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
MOST_PODS_HIT = 64


class HitPod(Struct, frozen=True, order=True):
    """`workload` is its top-level owner, and null once the pod has gone."""

    namespace: str
    name: str
    workload: str | None = None

    @property
    def top_level(self) -> str:
        return self.workload or f"Pod/{self.name}"


class Fault(Struct, frozen=True, kw_only=True):
    """`gpus` is how many units of the `gpu_kinds` it is about. `detail` is in the words of its `source`."""

    node: str
    device: str | None
    model: str
    severity: Severity
    code: str
    since: datetime | None
    since_is_first_seen: bool = False  # Nothing was seen of the time before, so it may be older.
    source: SignalSource
    detail: str = ""
    gpus: int
    gpu_kinds: list[str]
    hit: list[HitPod] = []

    @property
    def key(self) -> str:
        about = self.device or ("" if self.source == "condition" else self.gpu_kinds[0])
        return f"{self.node}/{about}/{self.code}"


class CoveredGpus(NamedTuple):
    """Of one kind on one node, those that fatal faults cover."""

    failed: int = 0  # All of them, those that the kubelet withholds included.
    offered: int = 0  # Those that are allocatable even so,
    held: dict[str, int] = {}  # those that pods hold, by the pod's key,
    closed: int = 0  # and those that a taint or a cordon closes.

    @property
    def open(self) -> int:
        """A pod whose card is not known is taken to have a good one."""
        return max(self.offered - sum(self.held.values()) - self.closed, 0)


class NodeHealth(NamedTuple):
    faults: list[Fault]
    covered: dict[GpuKind, CoveredGpus]
    cards: dict[str, Health]  # By id.
    unusable: frozenset[DeviceId | str]  # The covered ones of the cards that a scheduler picks one by one.
    is_monitored: bool

    @property
    def state(self) -> Health:
        return _state((fault.severity for fault in self.faults), self.is_monitored)


def _state(severities: Iterable[Severity], is_monitored: bool) -> Health:
    found = {*severities}
    if "fatal" in found or "degraded" in found:
        return "faulty" if "fatal" in found else "degraded"
    return "healthy" if is_monitored else "unknown"


def node_health(gpus: NodeGpus, samples: Sequence[CardSample], cluster: ClusterState) -> NodeHealth:
    node, offers = gpus.node, [offer for offer in gpus.inventory.offers if offer.capacity]
    cards, conditions = monitored_gpus(gpus, samples, cluster) if offers else (), node.bad_conditions
    if not offers or not (cards or conditions or any(offer.capacity != offer.allocatable for offer in offers)):
        return NodeHealth([], {}, {}, frozenset(), is_monitored=bool(offers) and node.monitors_gpus)
    is_down = any(each.severity == "fatal" for each in conditions)
    fatal = [card for card in cards if is_down or any(each.signal.severity == "fatal" for each in card.signals)]
    faults = [*(_of_node(each, gpus, offers) for each in conditions), *_of_cards(cards, gpus, cluster)]
    covered = {}
    for offer in offers:
        own = [card for card in fatal if card.kind == offer.kind]
        withdrawn = 0 if is_in_transition(node) else offer.capacity - offer.allocatable
        if own or withdrawn or is_down:
            units = _units_in_capacity(own, [card for card in cards if card.kind == offer.kind], offer)
            covered[offer.kind] = _all_of(offer, gpus) if is_down else _some_of(own, units, withdrawn)
            if withdrawn > units:
                faults.append(
                    _fault(HealthSignal("withdrawn", "fatal"), "device-plugin", gpus, {offer.kind: withdrawn - units})
                )
    watched = sum(card.units for card in cards if card.is_monitored)
    has_all = watched >= max(sum(offer.allocatable for offer in offers), 1)
    of_node = [each.severity for each in conditions]
    quiet = {is_monitored: _state(of_node, is_monitored or node.monitors_gpus) for is_monitored in (False, True)}
    states = {
        card.id: _state(
            (*of_node, *(each.signal.severity for each in card.signals)), card.is_monitored or node.monitors_gpus
        )
        if card.signals
        else quiet[card.is_monitored]
        for card in cards
    }
    unusable = frozenset(card.scheduled_as for card in fatal if card.scheduled_as)
    return NodeHealth(faults, covered, states, unusable, node.monitors_gpus or has_all)


def _units_in_capacity(fatal: Sequence[MonitoredGpu], cards: Sequence[MonitoredGpu], offer: AdvertisedGpus) -> int:
    units, listed = sum(card.units for card in fatal), sum(card.units for card in cards)
    if offer.claimed:  # A driver that cuts cards on demand lists more instances than it could make at once.
        return -(-units * offer.capacity // max(listed, 1))
    # A device plugin that restarts forgets a lost card, which the exporter may still tell of.
    return min(max(units - max(listed - offer.capacity, 0), 0), offer.capacity)


def _all_of(offer: AdvertisedGpus, gpus: NodeGpus) -> CoveredGpus:
    held = _by_pod((each.pod, each.gpus) for each in gpus.holdings if each.kind == offer.kind)
    return CoveredGpus(offer.capacity, offer.allocatable, held)


def _some_of(fatal: Sequence[MonitoredGpu], units: int, withdrawn: int) -> CoveredGpus:
    """The kubelet does not say which it withholds. They are taken to be the ones with a fault."""
    closed = sum(max(card.units - sum(count for _, count in card.holders), 0) for card in fatal if card.is_closed)
    held = _by_pod(each for card in fatal for each in card.holders)
    return CoveredGpus(max(units, withdrawn), max(units - withdrawn, 0), held, closed)


def _by_pod(holders: Iterable[tuple[Pod | None, int]]) -> dict[str, int]:
    held: Counter[str] = Counter()
    for pod, count in holders:
        held[pod.key if pod else ""] += count
    return dict(held)


def _of_node(condition: HealthSignal, gpus: NodeGpus, offers: Sequence[AdvertisedGpus]) -> Fault:
    hit = (_hit(each.pod) for each in gpus.holdings if each.pod)
    return _fault(condition, "condition", gpus, {offer.kind: offer.capacity for offer in offers}, hit=hit)


def _of_cards(cards: Sequence[MonitoredGpu], gpus: NodeGpus, cluster: ClusterState) -> Iterator[Fault]:
    """One for each card and code, however many instances and monitors tell of it."""
    groups: dict[tuple[str, str], list[tuple[MonitoredGpu, CardSignal]]] = {}
    for card in cards:
        for each in card.signals:
            groups.setdefault((each.device, each.signal.code), []).append((card, each))
    for (device, _), group in groups.items():
        _, source, signal = min((each for _, each in group), key=lambda each: SEVERITIES.index(each.signal.severity))
        own, units = {card.id: card for card, _ in group}.values(), Counter[GpuKind]()
        for card in own:
            units[card.kind] += card.units
        holders = [pod for card in own for pod, _ in card.holders if pod]
        yield _fault(signal, source, gpus, units, device, _pods_hit(signal, holders, cluster.pods_on(gpus.node.name)))


def _pods_hit(signal: HealthSignal, holders: Sequence[Pod], on_node: Sequence[Pod]) -> Iterator[HitPod]:
    """Whoever held the card when it began and, if it is the card's fault, whoever has it now."""
    present = {(pod.namespace, pod.name): pod for pod in on_node}
    for key in signal.pods:
        if key not in present:
            yield HitPod(*key)
        elif not present[key].is_daemon_or_static or present[key] in holders:
            yield _hit(present[key])
    for pod in holders:
        if signal.severity != "application" or not (signal.since and pod.started and pod.started > signal.since):
            yield _hit(pod)


def _hit(pod: Pod) -> HitPod:
    return HitPod(pod.namespace, pod.name, pod.top_level)


def _fault(
    signal: HealthSignal,
    source: SignalSource,
    gpus: NodeGpus,
    units: dict[GpuKind, int],
    device: str | None = None,
    hit: Iterable[HitPod] = (),
) -> Fault:
    pods = {(each.namespace, each.name): each for each in hit}
    return Fault(
        node=gpus.node.name,
        device=device,
        model=next(iter(units)).model,
        severity=signal.severity,
        code=signal.code,
        since=signal.since,
        since_is_first_seen=signal.since_is_first_seen,
        source=source,
        detail=signal.detail,
        gpus=sum(units.values()),
        gpu_kinds=[kind.key for kind in units],
        hit=[pods[key] for key in sorted(pods)[:MOST_PODS_HIT]],
    )


def nodes_with_faulty_gpus(cluster: ClusterState) -> Iterator[tuple[NodeGpus, NodeHealth]]:
    """Those where a scheduler could hand out a GPU that a fatal fault covers. No time goes to the others."""

    def is_fatal(signals: Iterable[HealthSignal] | None) -> bool:
        return any(each.severity == "fatal" for each in signals or ())

    cards = cluster.gpu_samples.cards if cluster.gpu_samples else ()
    samples = samples_by_node(cluster) if any(is_fatal(card.signals) for card in cards) else {}
    for node in cluster.nodes:
        own = samples.get(node.name, ())
        if not (own or node.bad_conditions or node.devices or cards_of(node)):
            continue
        tainted = [device for device in node.devices if device.taints]
        signals = (node.bad_conditions, *(card.signals for card in own), *map(taint_signals, tainted))
        if any(map(is_fatal, signals)) or not all(card.health for card in cards_of(node) or ()):
            gpus = node_gpus(node, cluster)
            if (health := node_health(gpus, own, cluster)).covered:
                yield gpus, health
