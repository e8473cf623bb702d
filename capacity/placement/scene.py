"""A cluster as it is, or as it would be after a change: what a rule looks at."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from capacity.cluster.nodes import Node, as_new
from capacity.cluster.pods import Pod
from capacity.cluster.pools import Pool, pools_of
from capacity.cluster.queueing import Queues
from capacity.cluster.snapshot import Cluster
from capacity.placement.devicetable import DeviceTable
from capacity.placement.layers import Layer, Moves, Residents
from capacity.placement.nodetable import Counts, Mask, NodeTable, is_cordoned
from capacity.placement.podindex import PodIndex
from capacity.placement.queries import Query

T = TypeVar("T")
M = TypeVar("M")


@dataclass(eq=False)
class Scene:
    """Pods are in two sets of layers.

    Every node sees the `placed` ones. A `local` pod counts only while its own node is being judged, which is how
    the scheduler tries out evictions and holds room for nominated pods: one node at a time.
    """

    cluster: Cluster
    nodes: NodeTable
    bound: PodIndex
    devices: DeviceTable
    pools: Sequence[Pool]
    queues: Queues
    nominated: Sequence[Pod]
    cordoned: Mask
    lasting: Residents
    placed: tuple[Layer, ...]
    local: tuple[Layer, ...] = ()
    emptied: bool = False
    extra_room: Mapping[str, Counts] = field(default_factory=dict)
    copied_from: Mapping[str, str] = field(default_factory=dict)  # For added nodes.
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, cluster: Cluster) -> "Scene":
        nodes = NodeTable(cluster.nodes)
        bound = PodIndex([cluster.pods_on(node.name) for node in cluster.nodes])
        nominated = [pod for pod in cluster.pending if pod.nominated_node in nodes.position]
        residents = Residents(bound, np.ones(len(bound.pods), dtype=np.int64), nodes.size)
        lasting = Residents(bound, bound.permanent, nodes.size)
        fixed = DeviceTable(cluster), pools_of(cluster), Queues(cluster)
        return cls(cluster, nodes, bound, *fixed, nominated, nodes.flag(is_cordoned), lasting, (residents,))

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        """A result that holds until a pod is placed or removed."""
        if key not in self._memo:
            self._memo[key] = work_out()
        result: T = self._memo[key]
        return result

    def _sum(self, parts: Iterable[Counts]) -> Counts:
        total = self.nodes.zeros()
        for part in parts:
            total[: len(part)] += part
        return total

    def free(self, resource: str) -> Counts:
        """Negative on an overcommitted node."""

        def work_out() -> Counts:
            taken = self._sum(layer.requested(resource) for layer in self.placed + self.local)
            extra = [self.extra_room[resource]] if resource in self.extra_room else []
            return self._sum([self.nodes.allocatable(resource), -taken, *extra])

        return self.remember(("free", resource), work_out)

    def count(self, query: Query) -> Counts:
        return self._sum(layer.count(query) for layer in self.placed)

    def local_count(self, query: Query) -> Counts:
        return self._sum(layer.count(query) for layer in self.local)

    def count_on_node(self, query: Query) -> Counts:
        """For rules that look no further than the node itself."""
        return self._sum(layer.count(query) for layer in self.placed + self.local)

    def marks(self, kind: type[M]) -> list[M]:
        found = dict.fromkeys(mark for layer in self.placed + self.local for mark in layer.marks(kind))
        return [mark for mark in found if isinstance(mark, kind)]

    def occupants(self, node: int) -> tuple[list[Pod], list[Pod]]:
        """The snapshot's pods that are still on a node, and those that were put there since, in order."""
        stayers: list[Pod] = []
        newcomers: list[Pod] = []
        for layer in self.placed:
            if isinstance(layer, Residents):
                stayers += layer.pods_on(node)
            elif isinstance(layer, Moves):
                for pod, weight in layer.by_node().get(node, ()):
                    if weight > 0:
                        newcomers.append(pod)
                    else:
                        stayers = [each for each in stayers if each is not pod]
        return stayers, newcomers

    def per_node(self, question: Hashable, among: Mask, answer: Callable[[int], int]) -> Counts:
        """For what has to be worked out node by node, from its occupants.

        Scenes share their answers. One holds for as long as the last move on its node is the same.
        """
        size, last_move = len(self.cluster.nodes), self.nodes.zeros()
        for layer in self.placed:
            if isinstance(layer, Moves):
                known = last_move[: len(layer.last_move)]
                np.maximum(known, layer.last_move, out=known)
        shared = self.bound.shared((question, self.placed[0]))
        answers, outdated = self.nodes.zeros(), among.copy()
        if shared:
            as_of, answers[:size] = shared[0]
            outdated[:size] &= last_move[:size] != as_of
        for node in np.flatnonzero(outdated).tolist():
            answers[node] = answer(node)
        shared[:] = [(last_move[:size], answers[:size].copy())]
        return answers

    def views(self, pod: Pod) -> Iterator["Scene"]:
        """The scenes in which a pod must pass: with the nominated pods that outrank it, and without them."""
        if not any(other.shape.priority >= pod.shape.priority for other in self.nominated):
            yield self
            return
        held = self.remember(("nominated", pod.shape.priority), lambda: self._holding_room(pod.shape.priority))
        if pod.nominated_node in self.nodes.position and pod.node is None:
            own = Moves(self.nodes.size)
            own.add(pod, self.nodes.position[pod.nominated_node], -1)
            held = replace(held, local=(*held.local, own))
        yield held
        if pod.shape.affinity:  # The only rule that more pods can help to pass.
            yield self

    def _holding_room(self, priority: int) -> "Scene":
        held = Moves(self.nodes.size)
        for pod in self.nominated:
            if pod.shape.priority >= priority and pod.nominated_node:
                held.add(pod, self.nodes.position[pod.nominated_node])
        return replace(self, local=(*self.local, held))

    def when_empty(self) -> "Scene":
        """Every node well and uncordoned, with only DaemonSet and static pods left."""

        def work_out() -> Scene:
            return replace(self, placed=(self.lasting,), nominated=(), cordoned=~self.nodes.every(), emptied=True)

        return self.remember("empty", work_out)

    def after_evicting_below(self, priority: int) -> "Scene | None":
        """None if no pod has a lower priority."""

        def work_out() -> Scene | None:
            victims = self.bound.priority < priority
            if not victims.any():
                return None
            return replace(self, local=(*self.local, Residents(self.bound, -victims.astype(np.int64), self.nodes.size)))

        return self.remember(("evicting", priority), work_out)

    def with_cordons(self, cordoned: Mask) -> "Scene":
        return replace(self, cordoned=cordoned)

    def with_copies_of(self, originals: Sequence[Node]) -> "Scene":
        """A new, healthy node like each of these, running the same DaemonSet pods."""
        copies = [
            as_new(node, f"{node.name}+{number}") for number, node in enumerate(originals, len(self.copied_from) + 1)
        ]
        nodes = NodeTable(copies, base=self.nodes)
        daemons = Moves(nodes.size)
        for position, original in enumerate(originals, self.nodes.size):
            for pod in self.cluster.pods_on(original.name):
                if pod.permanent:
                    daemons.add(pod, position)
        return replace(
            self,
            nodes=nodes,
            placed=(*self.placed, daemons),
            cordoned=np.concatenate([self.cordoned, np.zeros(len(copies), dtype=np.bool_)]),
            copied_from={
                **self.copied_from,
                **{new.name: old.name for new, old in zip(copies, originals, strict=True)},
            },
        )

    def fork(self) -> "Scene":
        """A scene of its own to `put` pods in. This one must stay as it is meanwhile."""
        return replace(self, placed=(*self.placed, Moves(self.nodes.size)))

    def put(self, pod: Pod, nodes: int | Counts, weight: int = 1) -> None:
        moves = self.placed[-1]
        assert isinstance(moves, Moves), "fork the scene first"
        moves.add(pod, nodes, weight)
        self._memo.clear()
