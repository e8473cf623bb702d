"""What KAI adds for a part of a GPU: it goes on a card that is shared already and has room, or on a free one."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from capacity.cluster import kai
from capacity.cluster.nodes import Node
from capacity.cluster.pods import GpuShare, Pod
from capacity.resources.names import NVIDIA_GPU
from capacity.scheduling.filters.plugin import UNCHECKED, Blocker, FilterStatus, ReplicaLimit
from capacity.scheduling.node_table import Counts
from capacity.scheduling.snapshot import SchedulerSnapshot

_MOST_CARDS = 64
_MOST_PER_CARD = 1000
_UNKNOWN = -1
_FINEST = 1e-18  # Of a card. Finer than any fraction that is written, and a whole card still fits in 64 bits.


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[FilterStatus]:
    if share := pod.shape.gpu_share:
        has_cards, room = snapshot.nodes.allocatable(NVIDIA_GPU) > 0, _has_room(share, snapshot)
        yield Blocker("not-offered", ~has_cards, NVIDIA_GPU)
        yield Blocker("card-part", has_cards & (room == 0))
        if (room == _UNKNOWN).any() and not (room > 0).any():
            yield UNCHECKED


def replica_limits(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
    if share := pod.shape.gpu_share:
        room = _has_room(share, snapshot)

        def on_node(node: int) -> int:
            return _copies(share, snapshot, node) if room[node] > 0 else int(-room[node])

        yield ReplicaLimit(NVIDIA_GPU, _per_node(("kai", share), on_node, snapshot))


def _per_node(question: Hashable, answer: Callable[[int], int], snapshot: SchedulerSnapshot) -> Counts:
    among = snapshot.nodes.allocatable(NVIDIA_GPU) > 0
    return snapshot.per_node(question, among, answer, local=True) * among


def _has_room(share: GpuShare, snapshot: SchedulerSnapshot) -> Counts:
    """1, 0 or _UNKNOWN. Nodes are asked for the largest share that they could give, which serves every size."""
    step = GpuShare(_FINEST, devices=share.devices) if share.fraction else GpuShare(memory=1, devices=share.devices)

    def most_steps(position: int) -> int:
        node = snapshot.nodes.nodes[position]
        left = sorted(_left_on(node, snapshot.pods_on(position)), reverse=True)
        if len(left) < step.devices or left[step.devices - 1] <= 0:
            return 0
        return left[step.devices - 1] // part if (part := kai.part_of_card(step, node)) else _UNKNOWN

    asked = math.ceil(Fraction(str(share.fraction)) / Fraction(str(_FINEST))) if share.fraction else share.memory
    most = _per_node(("kai steps", step), most_steps, snapshot)
    return np.where(most == _UNKNOWN, _UNKNOWN, most >= asked)


def _copies(share: GpuShare, snapshot: SchedulerSnapshot, position: int) -> int:
    node = snapshot.nodes.nodes[position]
    left, part = _left_on(node, snapshot.pods_on(position)), kai.part_of_card(share, node)
    assert part
    slots = sorted(min(max(each // part, 0), _MOST_PER_CARD) for each in left)
    # A pod's parts are on different cards, so the roomiest cards cannot make up for the others.
    return min(
        sum(slots[: max(len(slots) - skip, 0)]) // (share.devices - skip)
        for skip in range(min(share.devices, len(slots) + 1))
    )


def _left_on(node: Node, pods: Sequence[Pod]) -> list[Fraction]:
    """The free part of each card that no pod holds whole."""
    shared = {card: Fraction(1) for pod in pods for card in kai.cards_of(pod)}
    whole = sum(pod.shape.requests.amount(NVIDIA_GPU) for pod in pods if not kai.cards_of(pod))
    unplaced = []
    for pod in pods:
        if share := pod.shape.gpu_share:
            part = kai.part_of_card(share, node) or Fraction(0)
            for card in (cards := kai.cards_of(pod)):
                shared[card] -= part
            unplaced += [] if cards else [(part, share.devices)]
    free = min(node.allocatable.amount(NVIDIA_GPU) - whole - len(shared), _MOST_CARDS)
    left = [*shared.values(), *[Fraction(1)] * free]
    for part, devices in unplaced:
        left.sort()
        for number in [number for number, room in enumerate(left) if room >= part][:devices]:
            left[number] -= part
    return left
