"""The fixes that need no new node, since the pods that hold the room can be evicted."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from capacity.admission.disruption_budget import DisruptionBudgets
from capacity.cluster.pods import Pod
from capacity.cluster.workloads import Workload
from capacity.resources import Resources
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.fixes.steps import Fix, FixStep
from capacity.scheduling.framework import FilterResult, run_filters
from capacity.scheduling.gang import ReplicaPlacer
from capacity.scheduling.gang_parts import pods_of
from capacity.scheduling.gang_placement import place
from capacity.scheduling.moves import held_model_on, is_movable, with_model
from capacity.scheduling.node_table import UNLIMITED, Counts, Mask
from capacity.scheduling.preemption import after_preemption
from capacity.scheduling.scoring import best_fit
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.scheduling.topology_layout import layouts

NODES_EXAMINED = 32
NODES_FREED = 4
FAILED_TRIES = 3
MOST_MOVES = 8  # Off one node.

_PREEMPT = Fix((FixStep("preempt"),), "fits")
_OF_ROOM = ("shortage", "pod-slots")

_Need = tuple[str, int, Counts]  # A resource, what the pod asks of it, and what each node has free.


def by_preemption(
    pod: Pod, snapshot: SchedulerSnapshot, copies: int, filters: Sequence[FilterPlugin], max_nodes: int | None
) -> Fix | None:
    """Nobody has to do anything: its scheduler would make the room."""
    if (cleared := after_preemption(pod, snapshot)) is None or run_filters(pod, cleared, filters).unchecked:
        return None
    enough = ReplicaPlacer(pod, cleared, filters, max_nodes).most(copies).copies >= copies
    return _PREEMPT if enough else None


def gang_by_preemption(workload: Workload, snapshot: SchedulerSnapshot, filters: Sequence[FilterPlugin]) -> Fix | None:
    """Kueue lets no pod of a workload with a topology reach the scheduler until there is room for all."""
    if any(layouts(each.topology, snapshot.index)[-1].is_kueues for each in workload.pod_sets):
        return None
    views = [after_preemption(pod, snapshot) for pod in sorted(pods_of(workload), key=lambda pod: pod.shape.priority)]
    return _PREEMPT if all(views) and views[0] and place(workload, views[0], filters) else None


def by_moving(
    pod: Pod,
    snapshot: SchedulerSnapshot,
    now: FilterResult,
    copies: int,
    filters: Sequence[FilterPlugin],
    max_nodes: int | None,
) -> Fix | None:
    """Pods that the plan would move too, each to a node of its own model that has room for it now."""
    if now.unchecked:
        return None
    index = snapshot.index.base
    budgets = index.memoize("budgets", lambda: DisruptionBudgets(index.cluster))
    steps: list[FixStep] = []
    moved: list[Pod] = []
    freed, failures = now.fits.copy(), 0
    needs = _needs(pod, snapshot)
    for node in _closest_nodes(pod, snapshot, now, copies):
        if not (leaving := _in_the_way(needs, snapshot, node)):
            continue
        trial = _moved_away(leaving, node, snapshot, ~freed) if budgets.allow([*moved, *leaving]) else None
        if trial and run_filters(pod, trial, filters).fits[node]:
            snapshot, moved, freed[node] = trial, [*moved, *leaving], True
            needs = _needs(pod, snapshot)
            steps.append(FixStep("move-pods", node=snapshot.nodes.nodes[node].name, count=len(leaving)))
            if copies == 1 or ReplicaPlacer(pod, snapshot, filters, max_nodes).most(copies).copies >= copies:
                return Fix(tuple(steps), "fits", steps[0].node if copies == 1 else "")
        else:
            failures += 1
        if failures == FAILED_TRIES or len(steps) == NODES_FREED:
            break
    return None


def _closest_nodes(pod: Pod, snapshot: SchedulerSnapshot, now: FilterResult, copies: int) -> list[int]:
    """Of the nodes that lack only room, those that lack least. Moves create none, so it must be there in all."""
    if "PodDisruptionBudget" in snapshot.cluster.unreadable_kinds:
        return []
    able, shortages = ~now.fits, []
    for blocker in now.blockers:
        if blocker.cause not in _OF_ROOM or blocker.available is None or not blocker.asked:
            able &= ~blocker.rejects
            continue
        asked = min(blocker.asked, UNLIMITED)
        if not _adds_up_to(blocker.available, asked * copies):
            return []
        able &= snapshot.nodes.allocatable(blocker.subject) >= asked
        shortages.append((asked, blocker.available))
    nodes = able.nonzero()[0]
    lacking = sum((np.maximum(asked - free[nodes], 0) / asked for asked, free in shortages), np.zeros(len(nodes)))
    closest: list[int] = nodes[np.argsort(lacking, kind="stable")[:NODES_EXAMINED]].tolist()
    return closest


def _adds_up_to(free: Counts, amount: int) -> bool:
    return bool(free.max() >= amount or np.maximum(free, 0).sum(dtype=np.float64) >= amount)


def _needs(pod: Pod, snapshot: SchedulerSnapshot) -> list[_Need]:
    return [(name, asked, snapshot.free(name)) for name, asked in pod.shape.requests.items() if asked]


def _in_the_way(needs: Sequence[_Need], snapshot: SchedulerSnapshot, node: int) -> list[Pod]:
    """Few movable pods that hold what the node lacks; none if the movable ones do not hold enough."""
    movable = snapshot.memoize(("movable", node), lambda: _movable(node, snapshot))[:]
    if not movable:
        return []
    lacking = {name: asked - int(free[node]) for name, asked, free in needs}
    most = snapshot.memoize(("most movable", node), lambda: _most_held(movable))
    if any(short > most.get(name, 0) for name, short in lacking.items()):
        return []
    leaving: list[Pod] = []

    def use(requests: Resources) -> tuple[float, float]:
        shares = [requests.amount(name) / short for name, short in lacking.items()]
        return sum([min(share, 1) for share in shares]), -sum(shares)

    while lacking := {name: short for name, short in lacking.items() if short > 0}:
        sizes = [each.shape.requests for each in movable]
        if not movable or len(leaving) == MOST_MOVES or not use(best := max(dict.fromkeys(sizes), key=use))[0]:
            return []
        leaving.append(movable.pop(sizes.index(best)))
        lacking = {name: short - best.amount(name) for name, short in lacking.items()}
    return leaving


def _most_held(pods: Sequence[Pod]) -> dict[str, int]:
    """The most of each resource that moving some of them could free."""
    sizes = [pod.shape.requests for pod in pods]
    names = {name for size in sizes for name in size}
    return {name: sum(sorted([size.amount(name) for size in sizes])[-MOST_MOVES:]) for name in names}


def _movable(node: int, snapshot: SchedulerSnapshot) -> list[Pod]:
    """Going by requests alone, which spares most nodes of a full cluster the filters."""

    def hosts(requests: Resources, model: str) -> set[int]:
        able = with_model(model, snapshot.nodes)
        for name, asked in requests.items():
            if asked:
                able &= snapshot.free(name) >= min(asked, UNLIMITED)
        return {*able.nonzero()[0][:2].tolist()}

    pods = (each for each in snapshot.occupants(node)[0] if is_movable(each, snapshot.index))
    needs = ((each, (each.shape.requests, held_model_on(each, node, snapshot.nodes))) for each in pods)
    return [each for each, need in needs if snapshot.memoize(("hosts", need), partial(hosts, *need)) - {node}]


def _moved_away(pods: Sequence[Pod], node: int, snapshot: SchedulerSnapshot, among: Mask) -> SchedulerSnapshot | None:
    trial = snapshot.clone()
    for pod in pods:
        trial.forget(pod, node)
        outcome = run_filters(pod, trial)
        allowed = outcome.fits & among & with_model(held_model_on(pod, node, trial.nodes), trial.nodes)
        allowed[node] = False
        if outcome.unchecked or not allowed.any():
            return None
        trial.assume(pod, best_fit(pod, trial, allowed))
    return trial
