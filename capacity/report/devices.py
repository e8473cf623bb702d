"""Single cards, wherever they are known: from DRA, from HAMi or Volcano, or from the DCGM exporter."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from capacity.accelerators.card_samples import sample_of, sampled_cards
from capacity.accelerators.card_sharing import left_on
from capacity.accelerators.health import Health, NodeHealth
from capacity.accelerators.inventory import NodeGpus
from capacity.accelerators.offers import GpuKind
from capacity.accelerators.schemes import dra
from capacity.cluster.measurements import CardSample
from capacity.cluster.pods import Pod
from capacity.cluster.shared_cards import shares_of
from capacity.cluster.state import ClusterState

MIB = 2**20


class DeviceHolder(Struct, frozen=True, omit_defaults=True):
    """A pod, or a `claim` that no pod uses. Of a shared card it has bytes of `memory`, and a percentage of `cores`."""

    namespace: str
    name: str | None
    claim: str | None = None
    memory: int | None = None
    cores: int | None = None


class CardUse(Struct, frozen=True):
    """As measured. `utilization` is from 0 to 1, and `xid` the last error's code, which stays after a recovery."""

    utilization: float | None
    memory_used: int | None
    memory_free: int | None
    idle: bool | None
    xid: int | None
    mean_utilization: float | None = None  # Over the idle window, if a pod has held it throughout.


class DeviceRow(GpuKind, frozen=True, kw_only=True):
    """One card or MIG instance. `memory_free` is what nobody has reserved or, with only DCGM, what is unused."""

    id: str
    node: str
    source: Literal["dra", "hami", "dcgm"]
    healthy: bool | None = None
    memory: int | None = None
    memory_free: int | None = None
    holders: list[DeviceHolder] | None = None
    use: CardUse | None = None
    closed_by: Literal["cordon", "taint", "partitions"] | None = None  # Why it takes no new pod.
    health: Health | None = None


class Card(NamedTuple):
    """`parts` are the pods that share its use, each with its part."""

    row: DeviceRow
    parts: Sequence[tuple[Pod, float]]
    use: CardUse | None


class _Found(NamedTuple):
    row: DeviceRow
    pods: Sequence[Pod]
    sample: CardSample | None
    maybe: Sequence[tuple[Pod, float]] = ()  # Pods that may be on it, and how likely that is.


def device_key(row: DeviceRow) -> str:
    return f"{row.node}/{row.id}"


def known_cards(
    stock: NodeGpus, samples: Sequence[CardSample], health: NodeHealth, cluster: ClusterState
) -> list[Card]:
    if not (samples or stock.node.lists_cards):
        return []
    cards, listed = [], [*_from_dra(stock, cluster, samples), *_from_hami(stock, samples)]
    for row, pods, sample, maybe in listed or _from_dcgm(stock, samples):
        state, weights = health.cards.get(row.id, "unknown"), [*((pod, 1.0) for pod in pods), *maybe]
        judged = replace(row, health=state, healthy=None if state == "unknown" else state != "faulty")
        total = sum(weight for _, weight in weights)
        parts = [(pod, weight / total) for pod, weight in weights]
        cards.append(Card(judged, parts, _use(sample, judged, pods, cluster) if sample else None))
    return cards


def has_run_throughout(pod: Pod, cluster: ClusterState) -> bool:
    """Whether it began before the window over which use was measured."""
    assert cluster.gpu_samples
    window_start = cluster.taken_at - timedelta(seconds=cluster.gpu_samples.window_seconds)
    return (pod.started or pod.created or window_start) <= window_start


def _row(kind: GpuKind, **fields: object) -> DeviceRow:
    return DeviceRow(kind.resource, kind.model, kind.unit, kind.profile, **fields)  # type: ignore[arg-type]


def _from_dra(stock: NodeGpus, cluster: ClusterState, samples: Sequence[CardSample]) -> Iterator[_Found]:
    # A virtual node's inventory is empty, whatever it lists.
    for device, kind in dra.gpus_of(stock.node) if stock.node.virtual else stock.inventory.dra_gpus:
        claims = cluster.claims_holding.get(device.id, ())
        if not claims and dra.is_only_possible(device, kind):
            continue
        holders: list[DeviceHolder] = []
        pods: dict[str, Pod] = {}
        for claim, share in claims:
            users = cluster.claim_users.get((claim.namespace, claim.name), ())
            memory, names = dra.memory_in(share or {}, device), [pod.name for pod in users] or (None,)
            holders += [DeviceHolder(claim.namespace, name, claim.name, memory) for name in names]
            pods.update((pod.key, pod) for pod in users)
        is_cut_up = not (claims or stock.device_use.has_room(device, None))
        row = _row(
            kind, id=dra.id_of(device), node=stock.node.name, source="dra", holders=holders,
            memory=dra.memory_in(device.capacity, device), memory_free=dra.memory_left(device, stock.device_use),
            closed_by="taint" if device.is_closed_to() else "partitions" if is_cut_up else None,
        )  # fmt: skip
        yield _Found(row, [*pods.values()], sample_of(device, samples))


def _from_hami(stock: NodeGpus, samples: Sequence[CardSample]) -> Iterator[_Found]:
    if not (kinds := {card: offer.kind for offer in stock.inventory.offers for card in offer.cards}):
        return
    pods = list({holding.pod.key: holding.pod for holding in stock.holdings if holding.pod}.values())
    left = left_on([*kinds], pods)
    for card, kind in kinds.items():
        shares = [(pod, share) for pod in pods if (share := (shares_of(pod) or {}).get(card.id))]
        holders = [DeviceHolder(pod.namespace, pod.name, memory=s.memory * MIB, cores=s.cores) for pod, s in shares]
        row = _row(
            kind, id=card.id, node=stock.node.name, source="hami", closed_by="cordon" if card.cordoned else None,
            memory=card.devmem * MIB, memory_free=left and max(left[card].memory, 0) * MIB, holders=left and holders,
        )  # fmt: skip
        yield _Found(row, [pod for pod, _ in shares], next((each for each in samples if each.id == card.id), None))


def _from_dcgm(stock: NodeGpus, samples: Sequence[CardSample]) -> Iterator[_Found]:
    cards = list(sampled_cards(stock, samples))
    for sample, offer, pods, unnamed in cards:
        holders = None if pods is None else [DeviceHolder(pod.namespace, pod.name) for pod in pods]
        row = _row(offer.kind, id=sample.id, node=stock.node.name, source="dcgm", holders=holders)
        held = sum(each.offer is offer and bool(each.pods) for each in cards)
        yield _Found(row, pods or (), sample, [(pod, 1 / held) for pod in unnamed])


def _use(sample: CardSample, row: DeviceRow, pods: Sequence[Pod], cluster: ClusterState) -> CardUse:
    held_throughout = any(has_run_throughout(pod, cluster) for pod in pods)
    idle = sample.quiet and (None if row.holders is None else held_throughout)
    mean = sample.mean_utilization if held_throughout else None
    if row.healthy is False:  # Its holder wastes nothing.
        idle, mean = False, None
    return CardUse(sample.utilization, sample.memory_used, sample.memory_free, idle, sample.xid, mean)
