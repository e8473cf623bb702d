"""What every monitor says of each of a node's GPUs, in one form."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from capacity.accelerators.card_samples import sample_of, sampled_cards
from capacity.accelerators.inventory import NodeGpus
from capacity.accelerators.offers import GpuKind, cards_for
from capacity.accelerators.schemes import dra
from capacity.cluster.dra import Device, DeviceId, DeviceTaint
from capacity.cluster.health import HealthSignal, SignalSource, xid_signal
from capacity.cluster.measurements import CardSample
from capacity.cluster.pods import Pod
from capacity.cluster.shared_cards import shares_of
from capacity.cluster.state import ClusterState

_XID_TAINT, _LOST_TAINT = "gpu.nvidia.com/xid", "gpu.nvidia.com/gpu-lost"
# Other drivers, and admins, choose their own keys. One that only reserves a device or retires it is no fault.
_TROUBLE = re.compile(r"health|error|(?<!de)fault|fail|broken|lost|xid|ecc", re.IGNORECASE)


class CardSignal(NamedTuple):
    device: str  # The card's UUID, unless the signal is about one MIG instance.
    source: SignalSource
    signal: HealthSignal


class MonitoredGpu(NamedTuple):
    """A card or MIG instance, which stands for so many `units` of its kind."""

    id: str  # As in the report's `devices`.
    scheduled_as: DeviceId | str | None  # None where the scheduler only counts.
    kind: GpuKind
    units: int
    holders: list[tuple[Pod | None, int]]  # Those that are known, and their units. None is a claim without a pod.
    signals: list[CardSignal]
    is_monitored: bool
    is_closed: bool = False  # By a taint or a cordon, so that the scheduler passes it over already.


def monitored_gpus(gpus: NodeGpus, samples: Sequence[CardSample], cluster: ClusterState) -> list[MonitoredGpu]:
    if not (samples or gpus.node.lists_cards):
        return []
    listed = [*_from_dra(gpus, samples, cluster), *_from_hami(gpus, samples)]
    return listed or list(_from_dcgm(gpus, samples))


def _of_card(uuid: str, samples: Sequence[CardSample]) -> tuple[list[CardSignal], bool]:
    signals = next((each.signals for each in samples if each.uuid == uuid), None)
    return [CardSignal(uuid, "dcgm", each) for each in signals or ()], signals is not None


def _from_dra(gpus: NodeGpus, samples: Sequence[CardSample], cluster: ClusterState) -> Iterator[MonitoredGpu]:
    is_quiet = not (samples or gpus.node.bad_conditions or any(device.taints for device in gpus.node.devices))
    holding = cluster.claims_holding
    for device, kind in gpus.inventory.dra_gpus:
        if not (samples or device.taints or device.id in holding):  # Most partitions of a card.
            if not (is_quiet and dra.is_only_possible(device, kind)):  # Those count only beside a fault.
                yield MonitoredGpu(dra.id_of(device), device.id, kind, 1, [], [], is_monitored=False)
            continue
        sample, name = sample_of(device, samples), dra.id_of(device)
        signals, is_monitored = _of_card(sample.uuid if sample else device.text("parentUUID"), samples)
        signals += (CardSignal(name, "device-taint", each) for each in taint_signals(device))
        claims = holding.get(device.id, ())
        users = [pod for claim, _ in claims for pod in cluster.claim_users.get((claim.namespace, claim.name), ())]
        holders: list[tuple[Pod | None, int]] = [(pod, int(not place)) for place, pod in enumerate(users)]
        holders = holders or [(None, 1)] * bool(claims)
        yield MonitoredGpu(name, device.id, kind, 1, holders, signals, is_monitored, device.is_closed_to())


def taint_signals(device: Device) -> Iterator[HealthSignal]:
    return filter(None, map(_taint_signal, device.taints))


def _taint_signal(taint: DeviceTaint) -> HealthSignal | None:
    if taint.key == _XID_TAINT and taint.value.isdecimal() and len(taint.value) < 10:
        signal = xid_signal(int(taint.value))
    elif taint.key == _LOST_TAINT:
        signal = HealthSignal("gpu-lost", "fatal")
    elif _TROUBLE.search(f"{taint.key.rpartition('/')[2]} {taint.value}"):
        signal = HealthSignal("device-taint", "fatal", detail="=".join(filter(None, (taint.key, taint.value))))
    else:
        return None
    # The driver's own verdict stands: a site may tell it to ignore a code.
    mild = "degraded" if signal.severity == "fatal" else signal.severity
    return replace(signal, severity="fatal" if taint.blocks_scheduling else mild, since=taint.time_added)


def _from_hami(gpus: NodeGpus, samples: Sequence[CardSample]) -> Iterator[MonitoredGpu]:
    if not (cards := [(card, offer.kind) for offer in gpus.inventory.offers for card in offer.cards]):
        return
    pods = {each.pod.key: each.pod for each in gpus.holdings if each.pod}
    shares = [(pod, shares_of(pod) or {}) for pod in pods.values()]
    for card, kind in cards:
        signals, _ = _of_card(card.id, samples)
        if not card.health:
            signals.append(CardSignal(card.id, "device-plugin", HealthSignal("unhealthy", "fatal")))
        holders: list[tuple[Pod | None, int]] = [(pod, own[card.id].slots) for pod, own in shares if card.id in own]
        yield MonitoredGpu(card.id, card.id, kind, card.count, holders, signals, True, card.cordoned)


def _from_dcgm(gpus: NodeGpus, samples: Sequence[CardSample]) -> Iterator[MonitoredGpu]:
    cards = list(sampled_cards(gpus, samples))
    held = {(each.pod.key, each.kind): each.gpus for each in (gpus.holdings if cards else ()) if each.pod}
    for sample, offer, pods, _ in cards:
        units = 1
        if offer.kind.unit == "shared":
            peers = sum(each.offer is offer for each in cards)
            is_only_kind = len(gpus.inventory.offers) == 1
            units = cards_for(offer.capacity, max(peers, gpus.inventory.cards * is_only_kind))
        holders: list[tuple[Pod | None, int]] = [
            (pod, min(held.get((pod.key, offer.kind), 1), units)) for pod in pods or ()
        ]
        yield MonitoredGpu(sample.id, None, offer.kind, units, holders, *_of_card(sample.uuid, [sample]))
