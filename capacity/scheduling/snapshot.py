"""A cluster as it is, or as it would be after a change: what a filter looks at."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from capacity.checkpoints import checkpoint
from capacity.cluster.dra import DeviceId
from capacity.cluster.nodes import Node
from capacity.cluster.pods import Pod
from capacity.cluster.selectors import Labels
from capacity.cluster.state import ClusterState
from capacity.memo import NO_MEMO, Memo
from capacity.scheduling.cluster_index import ClusterIndex
from capacity.scheduling.faulty_gpus import NO_FAULTY_GPUS, FaultyUnits
from capacity.scheduling.node_table import CACHED, Counts, Mask, NodeTable, is_cordoned
from capacity.scheduling.overlays import AssumedPods, BoundPods, PodOverlay, padded, without
from capacity.scheduling.pod_queries import ExistingAntiAffinityTerm, PodQuery

M = TypeVar("M")


class SchedulerSnapshot:
    """Only `assume`, `forget` and `add_nodes` change one.

    Every node sees the bound and the assumed pods. A local pod counts only while its own node is being judged, which
    is how the scheduler tries out evictions and holds room for nominated pods: one node at a time.

    GPUs that a fatal fault covers are not free, although the real scheduler would hand them out.
    """

    def __init__(self, index: ClusterIndex) -> None:
        self._index, self._bound, self._assumed = index, index.bound, AssumedPods(index.pods)
        self._local: tuple[PodOverlay, ...] = ()
        self._cordoned = index.nodes.flag(is_cordoned)
        self._extra_room: Mapping[str, Counts] = {}
        self._faulty = index.faulty
        self._memo: dict[Hashable, Any] = {}
        self.ignores_neighbours = False  # Whether affinity and spread among pods are left unjudged.
        self.is_repaired = False  # Whether the cards that HAMi calls unhealthy count too.
        self._nominate(pod for pod in index.cluster.nominated if pod.nominated_node in index.nodes.position)

    @classmethod
    def of(cls, cluster: ClusterState, memo: Memo = NO_MEMO) -> Self:
        return cls(ClusterIndex.of(cluster, memo))

    @property
    def index(self) -> ClusterIndex:
        return self._index

    @property
    def cluster(self) -> ClusterState:
        return self._index.cluster

    @property
    def nodes(self) -> NodeTable:
        return self._index.nodes

    @property
    def cordoned(self) -> Mask:
        return self._cordoned

    @property
    def emptied(self) -> bool:
        return self._bound is self._index.daemon_pods

    @property
    def has_nominated_pods(self) -> bool:
        return bool(self._nominated)

    def unchanged_nodes(self) -> Mask:
        """Those that were read, and on which no pod has moved and no card is faulty."""
        unchanged: Mask = padded(self._assumed.generation, self.nodes.size) == 0
        unchanged[len(self.cluster.nodes) :] = False
        return unchanged & ~self.nodes.named(self._faulty.cards) if self._faulty.cards else unchanged

    def memoize(self, key: Hashable, compute: Callable[[], M]) -> M:
        """For a result that holds until this snapshot changes."""
        if len(memo := self._memo) > CACHED // 4:
            memo = self._memo = {}
        if key not in memo:
            memo[key] = compute()
        result: M = memo[key]
        return result

    def _copy(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        other._memo = {}
        return other

    def assume(self, pod: Pod, nodes: int | Counts) -> None:
        """Put the pod on a node, or a copy on each of several distinct ones. That ends its nomination."""
        self._assumed.add(pod, nodes, 1)
        self.forget(pod, None)

    def forget(self, pod: Pod, node: int | None) -> None:
        """Take a bound or assumed pod off its node. With no node, end its nomination."""
        checkpoint()
        self._memo = {}
        if node is not None:
            if not any(each is pod for pods in self.occupants(node) for each in pods):
                raise ValueError(f"{pod.key} is not on {self.nodes.nodes[node].name}")
            self._assumed.add(pod, node, -1)
        elif pod.key in self._nominated:
            self._nominate(each for each in self._nominated.values() if each.key != pod.key)

    def add_nodes(self, originals: Sequence[Node]) -> None:
        """A new, healthy node like each of these, running the same DaemonSet pods."""
        self._memo = {}
        first, self._index = self.nodes.size, self._index.with_copies_of(originals)
        self._cordoned = np.concatenate([self._cordoned, np.zeros(len(originals), dtype=np.bool_)])
        names = np.array([node.name for node in originals])
        for name in dict.fromkeys(names.tolist()):
            for pod in self.cluster.pods_on(name):
                if pod.is_daemon_or_static:
                    self._assumed.add(pod, first + np.flatnonzero(names == name), 1)

    def _nominate(self, pods: Iterable[Pod]) -> None:
        self._nominated = {pod.key: pod for pod in pods}
        # Those of each priority and above, once asked for.
        self._nominated_from: dict[int, AssumedPods | None] = {p.shape.priority: None for p in self._nominated.values()}
        self._priorities = sorted(self._nominated_from)

    def clone(self) -> Self:
        other = self._copy()
        other._assumed = self._assumed.clone()
        return other

    def without_workloads(self, *, ignores_neighbours: bool = True) -> Self:
        """Every node well and uncordoned, with only DaemonSet and static pods left."""
        other = self._copy()
        other._bound, other._assumed = self._index.daemon_pods, AssumedPods(self._index.pods)
        other._cordoned, other.ignores_neighbours = ~self.nodes.every(), ignores_neighbours
        other._nominate(())
        other._faulty = NO_FAULTY_GPUS
        return other

    def ignoring_faults(self) -> Self:
        """As the real scheduler sees it."""
        other = self.clone()
        other._faulty = NO_FAULTY_GPUS
        return other

    def faulty_cards(self, node: int) -> frozenset[DeviceId | str]:
        """For the filters that pick single devices or shared cards."""
        return self._faulty.cards.get(self.nodes.nodes[node].name, frozenset())

    def faulty_held_by(self, pod: Pod) -> dict[str, int]:
        """By resource, what will be of no use to others once a bound pod has gone."""
        if not self._faulty.units:
            return {}
        on_its_node = ((resource, nodes.get(pod.node or "")) for resource, nodes in self._faulty.units.items())
        return {resource: units.held[pod.key] for resource, units in on_its_node if units and pod.key in units.held}

    def with_cordons(self, cordoned: Mask) -> Self:
        other = self.clone()
        other._cordoned = cordoned
        return other

    def with_extra_room(self, extra_room: Mapping[str, Counts]) -> Self:
        """On top of what is allocatable, and in place of any earlier extra."""
        other = self.clone()
        other._extra_room = extra_room
        return other

    def after_evicting_below(self, priority: int) -> Self | None:
        """None if no pod has a lower priority."""
        pods, undoing = self._index.pods, self._assumed.negated_below(priority, self._index.pods)
        if not (len(undoing.generation) or pods.lowest_priority < priority):
            return None
        victims = self._index.base.memoize(
            ("below", priority), lambda: BoundPods(pods, (pods.priority < priority) * -1)
        )
        other = self.clone()
        other._local = (*self._local, victims, undoing)
        return other

    def after_evicting(self, key: Hashable, victims: Callable[[], Counts]) -> Self:
        """`victims` gives a 1 for each bound pod that goes, and is asked once for each `key`."""
        gone = self._index.base.memoize(key, lambda: BoundPods(self._index.pods, -victims()))
        other = self.clone()
        other._local = (*self._local, gone)
        return other

    def with_nominated_pods(self, pod: Pod) -> Iterator[Self]:
        """Read-only views in which a pod must pass: with the nominated pods that outrank it, and without them."""
        if (at := bisect_left(self._priorities, pod.shape.priority)) == len(self._priorities):
            yield self
            return
        priority = self._priorities[at]
        held = self._nominated_from[priority] or self._hold_from(priority)
        if pod.nominated_node and pod.key in self._nominated:
            held = held.clone()
            held.add(pod, self.nodes.position[pod.nominated_node], -1)
        view = self._copy()
        view._local = (*self._local, held)
        yield view
        if pod.shape.affinity:  # The only filter that more pods can help to pass.
            yield self

    def _hold_from(self, priority: int) -> AssumedPods:
        """Builds on the nearest higher priority that has been asked for."""
        known = ((each, held) for each, held in self._nominated_from.items() if held and each > priority)
        above, held = min(known, default=(math.inf, AssumedPods(self._index.pods)))
        held = held.clone()
        for each in sorted(self._nominated.values(), key=lambda pod: -pod.shape.priority):
            if each.nominated_node and priority <= each.shape.priority < above:
                held.add(each, self.nodes.position[each.nominated_node], 1)
        self._nominated_from[priority] = held
        return held

    def _overlays(self, *, local: bool = True) -> tuple[PodOverlay, ...]:
        return self._bound, self._assumed, *(self._local if local else ())

    def _sum(self, parts: Iterable[Counts]) -> Counts:
        checkpoint()
        total = self.nodes.zeros()
        for part in parts:
            if len(part):
                total[: len(part)] += part
        return total

    def free(self, resource: str) -> Counts:
        """Negative on an overcommitted node. It is shared, and cannot be written to."""
        if self._local or self._extra_room or len(self._assumed.generation) or resource in self._faulty.units:
            return self.memoize(("free", resource), lambda: self._free(resource))
        return self._index.memoize(("free", resource, self._bound), lambda: self._free(resource))

    def _free(self, resource: str) -> Counts:
        checkpoint()
        free = self.nodes.allocatable(resource).copy()
        if (extra := self._extra_room.get(resource)) is not None:
            free[: len(extra)] += extra
        for overlay in self._bound, self._assumed, *self._local:
            if len(requested := overlay.requested(resource)):
                free[: len(requested)] -= requested
        if faulty := self._faulty.units.get(resource):
            free -= np.minimum(self._unheld(resource, faulty), np.maximum(free, 0))
        free.flags.writeable = False
        return free

    def _unheld(self, resource: str, faulty: Mapping[str, FaultyUnits]) -> Counts:
        def on_node(node: int) -> int:
            return faulty[self.nodes.nodes[node].name].free_beside(self.pods_on(node))

        among = self._index.memoize(("faulty", resource), lambda: self.nodes.named(faulty))
        return self.per_node(("faulty", resource), among, on_node, local=True)

    def count(self, query: PodQuery) -> Counts:
        """It is shared, and must not be written to."""
        return self.memoize(query, lambda: self._sum([self._bound.count(query), self._assumed.count(query)]))

    def local_count(self, query: PodQuery) -> Counts:
        return self._sum(each.count(query) for each in self._local)

    def count_on_node(self, query: PodQuery) -> Counts:
        """For filters that look no further than the node itself."""
        return self._sum(each.count(query) for each in self._overlays())

    def usages(self, kind: type[M], *, with_bound: bool = True) -> list[M]:
        """At least every usage of this kind that a pod holds."""
        overlays = (each for each in self._overlays() if with_bound or isinstance(each, AssumedPods))
        found = dict.fromkeys(usage for each in overlays for usage in each.usages(kind))
        return [usage for usage in found if isinstance(usage, kind)]

    def anti_affinity_terms_near(self, labels: Labels) -> list[ExistingAntiAffinityTerm]:
        """At least the anti-affinity terms that match these labels."""
        found = {usage: None for each in self._overlays() for usage in each.anti_affinity_terms_near(labels)}
        return [usage for usage in found if isinstance(usage, ExistingAntiAffinityTerm)]

    def occupants(self, node: int) -> tuple[Sequence[Pod], Sequence[Pod]]:
        """The bound pods that are still on a node, and the assumed ones, in order."""
        return without(self._bound.pods_on(node, 1), self._assumed.pods_on(node, -1)), self._assumed.pods_on(node, 1)

    def pods_on(self, node: int) -> list[Pod]:
        """As the node itself sees them, so with the local ones."""
        put, taken = ([pod for each in self._overlays() for pod in each.pods_on(node, weight)] for weight in (1, -1))
        return without(put, taken)

    def per_node(self, question: Hashable, among: Mask, answer: Callable[[int], int], *, local: bool = False) -> Counts:
        """For what has to be worked out node by node: from its `occupants` or, with `local`, from `pods_on`.

        Snapshots of a cluster share their answers. One holds for as long as its node's generation is the same.
        The `question` must name all that decides which nodes are `among`.
        """
        overlays, nodes = self._overlays(local=local), self.nodes
        generations = np.array([padded(o.generation, nodes.size) for o in overlays if isinstance(o, AssumedPods)])
        question = question, bool(self._faulty.cards)
        shared = self._index.pods.shared((question, *(isinstance(o, BoundPods) and o for o in overlays)))
        answers, outdated = nodes.zeros(), among.copy()
        for table, as_of, known in shared[:]:
            same = slice(None if table is nodes else len(self.cluster.nodes))
            answers[same] = known[same]
            outdated[same] &= (generations[:, same] != as_of[:, same]).any(axis=0)
        for node in outdated.nonzero()[0].tolist():
            checkpoint()
            answers[node] = answer(node)
        shared[:] = [(nodes, generations, answers.copy())]
        return answers
