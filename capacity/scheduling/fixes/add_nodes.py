"""The fix that asks nothing of the pod: more nodes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from capacity.accelerators import has_gpus, is_gpu
from capacity.cluster.nodes import HOSTNAME, Node
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.selectors import NODE_NAME_FIELD, Selector
from capacity.resources.names import CPU
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.fixes.steps import Action, Fix, FixStep
from capacity.scheduling.framework import FilterResult
from capacity.scheduling.gang import ReplicaPlacer
from capacity.scheduling.snapshot import SchedulerSnapshot

MAX_ADDED_NODES = 5000
KINDS_TRIED = 3


def more_nodes(
    pod: Pod,
    snapshot: SchedulerSnapshot,
    now: FilterResult,
    empty: FilterResult,
    copies: int,
    filters: Sequence[FilterPlugin],
    max_nodes: int | None,
) -> Fix | None:
    """Enough new nodes, all like one that could hold the pod, for this many copies to fit."""
    if now.unchecked or _names_its_nodes(pod.shape):
        return None

    def fitting(*added: Node) -> int:
        grown = snapshot.clone()
        grown.add_nodes(added)
        return ReplicaPlacer(pod, grown, filters, max_nodes).most(copies).copies

    already = fitting() if now.fits.any() else 0
    for like in _nodes_to_copy(pod, snapshot, now, empty, several=copies - already > 1):
        with_one = fitting(like)
        if with_one <= already:
            continue
        count = math.ceil((copies - already) / (with_one - already))
        if count == 1 or (count <= MAX_ADDED_NODES and fitting(*[like] * count) >= copies):
            is_capped = any(pool.name == like.pool and pool.is_full for pool in snapshot.index.pools)
            action: Action = "raise-limit" if is_capped else "add-nodes"
            return Fix((FixStep(action, node=like.name, pool=like.pool or "", count=count),), "fits")
    return None


def _names_its_nodes(shape: PodShape) -> bool:
    """Then no new one will do."""

    def names(needs: Selector, key: str) -> bool:
        return any(need.key == key and need.operator == "In" for need in needs)

    terms = shape.node_terms or ()
    naming = [names(term.match_expressions, HOSTNAME) or names(term.match_fields, NODE_NAME_FIELD) for term in terms]
    return names(shape.node_selector, HOSTNAME) or (bool(terms) and all(naming))


def _nodes_to_copy(
    pod: Pod, snapshot: SchedulerSnapshot, now: FilterResult, empty: FilterResult, *, several: bool
) -> Iterator[Node]:
    """The smallest node that holds one pod, or the largest for several; one without GPUs if that will do.

    Before those comes a node that a what-if is adding copies of already.
    """
    nodes = snapshot.nodes
    asked_for = (old for new, old in snapshot.index.copied_from.items() if empty.fits[nodes.position[new]])
    if (name := next(filter(nodes.position.__contains__, asked_for), None)) is not None:  # It may have been lost.
        yield nodes.nodes[nodes.position[name]]
    candidates = empty.fits & ~nodes.in_state("virtual", "control-plane") & ~nodes.named(snapshot.index.copied_from)
    for blocker in now.blockers:
        if blocker.topology not in ("", HOSTNAME):  # A new node would be in the same zone.
            candidates &= ~blocker.rejects
    gpus = sum((nodes.allocatable(name) for name in pod.shape.requests if is_gpu(name)), nodes.zeros())
    wasteful = nodes.flag(has_gpus) & (gpus == 0) & (not pod.shape.device_claims)
    sign = -1 if several else 1
    sizes = wasteful, sign * gpus, sign * nodes.allocatable(CPU)
    for _ in range(KINDS_TRIED):
        if not candidates.any():
            return
        best = candidates
        for size in sizes:
            best = best & (size == size[best].min())
        yield nodes.nodes[int(np.argmax(best))]
        candidates &= ~best
