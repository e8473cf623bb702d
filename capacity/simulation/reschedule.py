"""Finding evicted pods new nodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from capacity.accelerators import gpus_in
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.state import ClusterState
from capacity.resources.names import CPU, MEMORY, PODS
from capacity.scheduling.autoscaling import is_plain
from capacity.scheduling.filters.inter_pod_affinity import anti_affinity_terms_of
from capacity.scheduling.framework import run_filters
from capacity.scheduling.gang_parts import pods_of
from capacity.scheduling.gang_placement import GangPlacement, place
from capacity.scheduling.moves import gpu_model, holds_gpus, keeping_model, with_model
from capacity.scheduling.node_table import UNLIMITED, Mask
from capacity.scheduling.scoring import best_fit
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.scheduling.topology_layout import layouts
from capacity.simulation.interruptions import restart_key
from capacity.simulation.running_gangs import RunningGang, RunningGangs

# The nodes that a pod may go to. It goes to a later set only if the earlier ones have no room.
NodeChoices = Callable[[Pod], Sequence[Mask]]


class Rescheduled(NamedTuple):
    """`followers` were not evicted, and move because their gang must stay close together."""

    snapshot: SchedulerSnapshot
    destinations: list[tuple[Pod, str | None]]
    followers: list[tuple[Pod, str]]
    unchecked: list[str]

    @property
    def unplaced(self) -> list[Pod]:
        return [pod for pod, node in self.destinations if node is None]


class Rescheduler:
    """`cluster` is as it was read, with any nodes that a snapshot has lost since."""

    def __init__(self, cluster: ClusterState) -> None:
        self._gangs = RunningGangs(cluster)
        self._model_on = cache(lambda node: gpu_model(cluster.node_named[node]))

    def place(
        self, emptied: SchedulerSnapshot, pods: Sequence[Pod], choices: NodeChoices, moved: Mapping[str, str] = {}
    ) -> Rescheduled:
        """The pods are off their nodes already. `moved` has the nodes of those that an earlier round moved."""
        snapshot, evicted = emptied.clone(), {pod.key for pod in pods}
        pods, gangs = sorted(pods, key=_size, reverse=True), dict[tuple[str, str], RunningGang | None]()
        homes: dict[str, str] = {}
        followers, unchecked = [], []
        for pod in pods:
            if (key := restart_key(pod)) not in gangs:
                gang = gangs[key] = self._gangs.of(pod)
                if gang is None:
                    continue
                members = (each for some in gang.members for each in some if each.key not in evicted)
                staying = {each.key: moved.get(each.key, each.node or "") for each in members}
                unchecked += [name for each in pods_of(gang.workload) for name in run_filters(each, snapshot).unchecked]
                snapshot, placed = self._place_gang(gang, staying, snapshot, choices(pod))
                homes |= {each.key: node for each, node in placed}
                followers += [(each, node) for each, node in placed if staying.get(each.key, node) != node]
        alone = [pod for pod in pods if gangs[restart_key(pod)] is None]
        best = self._one_by_one(snapshot, alone, choices)
        if choosy := {pod.key for pod in best.unplaced}:
            # The pods left over may have few nodes to choose from, which others took: let them choose first.
            again = sorted(alone, key=lambda pod: pod.key not in choosy)
            if any(first.shape is not second.shape for first, second in zip(alone, again, strict=True)):
                best = min(best, self._one_by_one(snapshot, again, choices), key=lambda each: len(each.unplaced))
        homes |= {pod.key: node for pod, node in best.destinations if node}
        destinations = [(pod, homes.get(pod.key)) for pod in sorted(pods, key=lambda pod: pod.key)]
        return Rescheduled(best.snapshot, destinations, followers, [*dict.fromkeys((*unchecked, *best.unchecked))])

    def _model(self, pod: Pod) -> str:
        return self._model_on(pod.node) if pod.node and holds_gpus(pod) else ""

    def _one_by_one(self, emptied: SchedulerSnapshot, pods: Sequence[Pod], choices: NodeChoices) -> Rescheduled:
        snapshot = emptied.clone()
        destinations: dict[str, str] = {}
        unchecked: dict[str, None] = {}
        eligible: dict[PodShape, Mask] = {}  # Those that have passed the filters. Only room can rule them out later.
        # A pod with an affinity gets a second turn, once the pods that it follows have moved.
        for pod in (*pods, *(pod for pod in pods if pod.shape.affinity)):
            if pod.key in destinations:
                continue
            is_simple = _needs_only_room(pod, snapshot)
            if is_simple and pod.shape in eligible:
                fits = eligible[pod.shape]
            else:
                outcome = run_filters(pod, snapshot)
                fits, unchecked = outcome.fits, unchecked | dict.fromkeys(outcome.unchecked)
                eligible = {pod.shape: fits} if is_simple else {}
            if (allowed := next((some for among in choices(pod) if (some := fits & among).any()), None)) is not None:
                node = best_fit(pod, snapshot, keeping_model(allowed, self._model(pod), snapshot.nodes))
                snapshot.assume(pod, node)
                destinations[pod.key] = snapshot.nodes.nodes[node].name
                fits[node] = all(snapshot.free(name)[node] >= n for name, n in pod.shape.requests.items() if n)
        return Rescheduled(snapshot, [(pod, destinations.get(pod.key)) for pod in pods], [], [*unchecked])

    def _place_gang(
        self, gang: RunningGang, staying: Mapping[str, str], snapshot: SchedulerSnapshot, choices: Sequence[Mask]
    ) -> tuple[SchedulerSnapshot, list[tuple[Pod, str]]]:
        """All of it, in its own domain if there is room. If there is none anywhere, nothing changes."""
        trial, nodes = snapshot.clone(), snapshot.nodes
        members = [pod for some in gang.members for pod in some]
        for pod in members:
            if (at := nodes.position.get(staying.get(pod.key, ""))) is not None:
                trial.forget(pod, at)
        own, near = nodes.named(staying.values()), nodes.every()
        widest = max(gang.workload.pod_sets, key=lambda each: each.count)
        if domains := layouts(widest.topology, snapshot.index)[-1].required:
            near = np.isin(domains.codes, domains.codes[own])
        same = with_model(max(map(self._model, members)), nodes)
        for among in ((each | own) & wish for each in choices for wish in (same & near, same, nodes.every())):
            if placement := place(gang.workload, trial.with_extra_room({PODS: ~among * -UNLIMITED})):
                placed = list(_assigned(gang, placement, staying, snapshot))
                for pod, name in placed:
                    trial.assume(pod, nodes.position[name])
                return trial, placed
        return snapshot, []


def _needs_only_room(pod: Pod, snapshot: SchedulerSnapshot) -> bool:
    """Whether a copy of it on a node can keep the next off only by its requests."""
    shape = pod.shape
    if not is_plain(shape) or shape.disks or gpus_in(shape.requests) or snapshot.has_nominated_pods:
        return False
    return not any(anti_affinity_terms_of(pod, snapshot))


def _assigned(
    gang: RunningGang, placement: GangPlacement, staying: Mapping[str, str], snapshot: SchedulerSnapshot
) -> Iterator[tuple[Pod, str]]:
    """A pod keeps its node where the placement uses that."""
    for pods, per_node in zip(gang.members, placement.nodes, strict=True):
        slots = [snapshot.nodes.nodes[at].name for at in np.repeat(np.arange(len(per_node)), per_node).tolist()]
        moving = []
        for pod in pods:
            if (node := staying.get(pod.key, "")) in slots:
                slots.remove(node)
                yield pod, node
            else:
                moving.append(pod)
        yield from zip(moving, slots, strict=True)


def _size(pod: Pod) -> tuple[int, int, int]:
    requests = pod.shape.requests
    return gpus_in(requests), requests.amount(CPU), requests.amount(MEMORY)
