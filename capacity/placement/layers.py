"""Sets of pods on nodes. A scene adds them up, and a pod with a negative weight cancels itself out."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from capacity.cluster.pods import Pod
from capacity.cluster.selectors import Labels
from capacity.placement.nodetable import CACHED, UNLIMITED, Counts
from capacity.placement.podindex import PodIndex
from capacity.placement.queries import Mark, Query, Repellent, marks_of

_move_numbers = itertools.count(1)


class Layer(Protocol):
    """Arrays are per node, and may stop short of nodes that were added later."""

    def requested(self, resource: str) -> Counts: ...

    def count(self, query: Query) -> Counts: ...

    def marks(self, kind: type) -> Iterable[Mark]:
        """At least every mark of this kind that a pod here holds."""

    def uses(self, kind: type) -> Iterator[tuple[Mark, int, int]]:
        """Each mark of this kind, with the node and the weight of a pod that holds it."""

    def repellents_near(self, labels: Labels) -> Iterable[Repellent]: ...


class Residents:
    """The snapshot's bound pods, each with a weight of 1, 0 or −1."""

    def __init__(self, index: PodIndex, weights: Counts, size: int) -> None:
        self._index, self._weights, self._size = index, weights, size
        self._requested: dict[str, Counts] = {}

    def requested(self, resource: str) -> Counts:
        if resource not in self._index.resources:
            return np.zeros(0, dtype=np.int64)
        if resource not in self._requested:
            self._requested[resource] = self._by_node(self._index.node, self._index.requests(resource) * self._weights)
        return self._requested[resource]

    def count(self, query: Query) -> Counts:
        pods = self._index.matching(query)
        return self._by_node(self._index.node[pods], self._weights[pods])

    def _by_node(self, nodes: Counts, amounts: Counts) -> Counts:
        totals = np.zeros(self._size, dtype=np.int64)
        np.add.at(totals, nodes, amounts)
        return totals

    def pods_on(self, node: int) -> list[Pod]:
        index = self._index
        span = range(*index.first_on[node : node + 2]) if node < self._size else ()
        return [index.pods[pod] for pod in span if self._weights[pod] > 0]

    def marks(self, kind: type) -> Iterable[Mark]:
        return self._index.holders.get(kind, ())

    def uses(self, kind: type) -> Iterator[tuple[Mark, int, int]]:
        for mark, pods in self._index.holders.get(kind, {}).items():
            yield from ((mark, int(self._index.node[pod]), int(self._weights[pod])) for pod in pods)

    def repellents_near(self, labels: Labels) -> Iterable[Repellent]:
        return self._index.repellents_near(labels)


class Moves:
    """Pods that are put on nodes, or taken off them, one step after another."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.last_move = np.zeros(size, dtype=np.int64)  # Each move has a number of its own, in every scene.
        self._steps: list[tuple[Pod, Counts, int]] = []
        self._requested: dict[str, Counts] = {}
        self._counts: dict[Query, Counts] = {}
        self._marks: dict[type, dict[Mark, None]] = {}
        self._by_node: dict[int, list[tuple[Pod, int]]] = {}
        self._steps_filed = 0

    def add(self, pod: Pod, nodes: int | Counts, weight: int = 1) -> None:
        """Put a copy of the pod on each of these distinct nodes; a weight of −1 takes it off."""
        at = np.atleast_1d(np.asarray(nodes, dtype=np.int64))
        self._steps.append((pod, at, weight))
        self.last_move[at] = next(_move_numbers)
        for resource, amount in pod.shape.requests.items():
            if resource not in self._requested:
                self._requested[resource] = np.zeros(self._size, dtype=np.int64)
            self._requested[resource][at] += weight * min(amount, UNLIMITED)
        for query, counts in self._counts.items():
            if query.matches(pod):
                counts[at] += weight
        for mark in marks_of(pod):
            self._marks.setdefault(type(mark), {})[mark] = None

    def by_node(self) -> Mapping[int, Sequence[tuple[Pod, int]]]:
        """Each pod and its weight, in order. Filed only on demand, as few clusters have rules that ask."""
        for pod, at, weight in self._steps[self._steps_filed :]:
            for node in at.tolist():
                self._by_node.setdefault(node, []).append((pod, weight))
        self._steps_filed = len(self._steps)
        return self._by_node

    def requested(self, resource: str) -> Counts:
        return self._requested.get(resource, np.zeros(0, dtype=np.int64))

    def count(self, query: Query) -> Counts:
        if (counts := self._counts.get(query)) is None:
            counts = np.zeros(self._size, dtype=np.int64)
            for pod, at, weight in self._steps:
                if query.matches(pod):
                    counts[at] += weight
            if len(self._counts) < CACHED:
                self._counts[query] = counts
        return counts

    def marks(self, kind: type) -> Iterable[Mark]:
        return self._marks.get(kind, ())

    def uses(self, kind: type) -> Iterator[tuple[Mark, int, int]]:
        for pod, at, weight in self._steps if kind in self._marks else ():
            for mark in dict.fromkeys(marks_of(pod)):
                if isinstance(mark, kind):
                    yield from ((mark, node, weight) for node in at.tolist())

    def repellents_near(self, labels: Labels) -> Iterable[Repellent]:
        return [mark for mark in self.marks(Repellent) if isinstance(mark, Repellent)]
