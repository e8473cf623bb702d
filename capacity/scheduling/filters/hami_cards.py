"""What HAMi's and Volcano's schedulers add: memory and cores must be free on each card, not just on the node."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from capacity.accelerators import card_sharing
from capacity.accelerators.schemes import hami
from capacity.checkpoints import checkpoint
from capacity.cluster.nodes import Node
from capacity.cluster.pods import ANY_CARD, Pod, PodShape
from capacity.cluster.shared_cards import asks_volcano, card_requests, cards_of
from capacity.scheduling.card_columns import UNKNOWN, CardColumns, NodeCards
from capacity.scheduling.filters.plugin import UNCHECKED, Blocker, FilterStatus, ReplicaLimit
from capacity.scheduling.node_table import UNLIMITED, Counts, Mask, has_any
from capacity.scheduling.overlays import padded
from capacity.scheduling.snapshot import SchedulerSnapshot

MAX_COPIES_PER_NODE = 1000


def is_hami_node(node: Node) -> bool:
    return bool(node.hami_register)


def _is_volcano_node(node: Node) -> bool:
    return bool(node.volcano_register)


def _has_cordoned_cards(node: Node) -> bool:
    return bool(node.hami_cordon)


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[FilterStatus]:
    shape = pod.shape
    if (nodes := _nodes_for(shape, snapshot)) is None:
        return
    yield from _quota_blockers(pod, snapshot)
    copies = _copies(shape, 1, nodes, snapshot)
    full = nodes & (copies == 0)
    if shape.card_selector != ANY_CARD:
        question = "allowed cards", asks_volcano(shape), shape.card_selector
        allowed = snapshot.per_node(question, nodes, partial(_allowed, shape, snapshot))
        unwanted = full & (allowed < max(each.cards for each in card_requests(shape)))
        yield Blocker("card-type", unwanted)
        full &= ~unwanted
    if (with_cordons := full & snapshot.nodes.flag(_has_cordoned_cards)).any():
        closed = with_cordons & (_copies(shape, 1, nodes, snapshot, uncordoned=True) > 0)
        yield Blocker("card-cordon", closed)
        full &= ~closed
    yield Blocker("card-share", full)
    if (copies == UNKNOWN).any() and not (copies > 0).any():
        yield UNCHECKED


def replica_limits(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
    if (nodes := _nodes_for(pod.shape, snapshot)) is not None:
        copies = _copies(pod.shape, MAX_COPIES_PER_NODE, nodes, snapshot)
        copies[(copies == UNKNOWN) | ~nodes] = UNLIMITED
        yield ReplicaLimit("GPU memory and cores", copies)


def is_under_quota(pod: Pod, snapshot: SchedulerSnapshot) -> bool:
    """Whether it is a pending pod that HAMi checks against its namespace's quota. New pods are checked on admission."""
    if pod.node or pod.created is None or not snapshot.cluster.has_hami:
        return False
    return any(each.line.is_hamis for each in snapshot.index.quotas.resource_quotas.usage(pod.namespace))


def _quota_blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
    for each in snapshot.index.quotas.resource_quotas.usage(pod.namespace) if is_under_quota(pod, snapshot) else ():
        if each.line.is_hamis and each.cost_of(pod.shape) > (each.line.hard if snapshot.emptied else each.left):
            yield Blocker("card-quota", snapshot.nodes.every(), each.line.key)


def _nodes_for(shape: PodShape, snapshot: SchedulerSnapshot) -> Mask | None:
    """Those whose cards would be shared out to it, if any."""
    nodes = snapshot.nodes.flag(_is_volcano_node if asks_volcano(shape) else is_hami_node)
    return nodes if has_any(nodes) and card_requests(shape) else None


def _allowed(shape: PodShape, snapshot: SchedulerSnapshot, position: int) -> int:
    node = snapshot.nodes.nodes[position]
    return len(card_sharing.selected(shape.card_selector, hami.models_of(node, cards_of(node) or ())))


def _copies(shape: PodShape, most: int, nodes: Mask, snapshot: SchedulerSnapshot, uncordoned: bool = False) -> Counts:
    requests, selector = card_requests(shape), shape.card_selector
    question = "hami", asks_volcano(shape), requests, selector, most, uncordoned, snapshot.is_repaired
    columns, unchanged = _columns(snapshot, uncordoned), snapshot.unchanged_nodes()
    enough = padded(columns.with_enough(requests, selector), snapshot.nodes.size) * nodes

    def on_node(position: int) -> int:
        if unchanged[position] and enough[position] != 1:
            return int(enough[position])
        if (cards := _cards_on(snapshot, uncordoned, position)) is None:
            return UNKNOWN
        left, among = cards.left, card_sharing.selected(selector, cards.usable)
        for copies in range(most):
            if (after := card_sharing.take(left, among, requests, selector)) is None:
                return copies
            left = after
        return most

    if most == len(requests) == 1 and not selector.same_numa:
        return np.where(unchanged, enough, snapshot.per_node(question, nodes & ~unchanged, on_node))
    return snapshot.per_node(question, nodes, on_node)


def _columns(snapshot: SchedulerSnapshot, uncordoned: bool) -> CardColumns:
    def as_read() -> CardColumns:
        fresh = SchedulerSnapshot(snapshot.index.base)
        fresh = fresh.without_workloads() if snapshot.emptied else fresh.ignoring_faults()
        fresh.is_repaired = snapshot.is_repaired
        shared = np.flatnonzero(fresh.nodes.flag(is_hami_node) | fresh.nodes.flag(_is_volcano_node)).tolist()
        return CardColumns({node: _cards_on(fresh, uncordoned, node) for node in shared}, fresh.nodes.size)

    return snapshot.index.base.memoize(("cards", snapshot.emptied, snapshot.is_repaired, uncordoned), as_read)


def _cards_on(snapshot: SchedulerSnapshot, uncordoned: bool, position: int) -> NodeCards | None:
    checkpoint()
    node, (bound, assumed) = snapshot.nodes.nodes[position], snapshot.occupants(position)
    if (cards := cards_of(node)) is None or (left := card_sharing.left_on(cards, bound)) is None:
        return None
    is_new = node.name in snapshot.index.copied_from
    uncordoned = uncordoned or snapshot.emptied
    usable = {
        card: model
        for card, model in hami.models_of(node, cards).items()
        if card.id not in snapshot.faulty_cards(position)
        if is_new or ((card.health or snapshot.is_repaired) and (uncordoned or not card.cordoned))
    }
    for selector, requests in ((pod.shape.card_selector, card_requests(pod.shape)) for pod in assumed):
        left = card_sharing.take(left, card_sharing.selected(selector, usable), requests, selector) or left
    return NodeCards(left, usable)
