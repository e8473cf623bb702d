"""Sets of pods on nodes. A snapshot adds them up, and a pod with a negative weight cancels itself out."""

from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from typing import Self

import numpy as np

from capacity.cluster.pods import Pod
from capacity.cluster.selectors import Labels
from capacity.scheduling.node_table import UNLIMITED, Counts
from capacity.scheduling.pod_index import PodIndex
from capacity.scheduling.pod_queries import ExistingAntiAffinityTerm, PodQuery, PodsUsing, PodUsage, usages_of

_NONE: Counts = np.zeros(0, dtype=np.int64)
_Sparse = tuple[Counts, Counts]  # Some nodes, and an amount on each that is not zero.


class BoundPods:
    """The cluster's bound pods, each with a weight of 1, 0 or −1."""

    def __init__(self, index: PodIndex, weights: Counts) -> None:
        self._index, self._weights, self._size = index, weights, len(index.first_on) - 1
        self._requested: dict[str, Counts] = {}

    def requested(self, resource: str) -> Counts:
        if resource in self._index.resources and resource not in self._requested:
            self._requested[resource] = self._by_node(self._index.node, self._index.requests(resource) * self._weights)
        return self._requested.get(resource, _NONE)

    def count(self, query: PodQuery) -> Counts:
        pods = self._index.matching(query)
        return self._by_node(self._index.node[pods], self._weights[pods])

    def _by_node(self, nodes: Counts, amounts: Counts) -> Counts:
        totals = np.zeros(self._size, dtype=np.int64)
        np.add.at(totals, nodes, amounts)
        return totals

    def pods_on(self, node: int, weight: int) -> Sequence[Pod]:
        if node >= self._size:
            return ()
        first, end = self._index.first_on[node : node + 2]
        weights = self._weights[first:end].tolist()
        pods = self._index.pods_on(node) if weight in weights else ()
        return [pod for pod, own in zip(pods, weights, strict=False) if own == weight]

    def usages(self, kind: type) -> Iterable[PodUsage]:
        return self._index.holders(kind)

    def anti_affinity_terms_near(self, labels: Labels) -> Iterable[PodUsage]:
        return self._index.anti_affinity_terms_near(labels)


class AssumedPods:
    """The net effect of putting pods on nodes and taking them off. What is undone leaves nothing behind.

    A move replaces the values that it changes, so a clone shares all the others.
    """

    def __init__(self, index: PodIndex) -> None:
        self._generations = index.generations
        self.generation = _NONE  # Of each node. It changes with every move there.
        self._requested: dict[str, Counts] = {}
        self._pods: dict[tuple[int, int], tuple[Pod, ...]] = {}  # By node and weight.
        self._holders: dict[type, dict[PodUsage, _Sparse]] = {}
        self._groups: dict[Hashable, tuple[Pod, _Sparse]] = {}  # Pods that no selector can tell apart.
        self._groups_by_label: dict[tuple[str, str], frozenset[Hashable]] = {}
        self._indexed_labels: frozenset[str] = frozenset()
        # Each anti-affinity term, under a label that a pod must have to match it, with when it was last moved.
        self._terms_by_label: dict[tuple[str, str] | None, dict[PodUsage, int]] = {}

    def clone(self) -> Self:
        other = copy(self)
        other._requested, other._pods, other._groups = self._requested.copy(), self._pods.copy(), self._groups.copy()
        other._holders = {kind: holders.copy() for kind, holders in self._holders.items()}
        other._groups_by_label = self._groups_by_label.copy()
        other._terms_by_label = self._terms_by_label.copy()
        return other

    def add(self, pod: Pod, nodes: int | Counts, weight: int) -> None:
        """On each of these distinct nodes."""
        at = np.array(nodes, ndmin=1)
        size = max(len(self.generation), max(at.tolist()) + 1)
        self.generation = padded(self.generation, size)
        self.generation[nodes] = next(self._generations)
        for resource, amount in pod.shape.requests.items():
            self._requested[resource] = padded(self.requested(resource), size)
            self._requested[resource][nodes] += weight * min(amount, UNLIMITED)
        for node in at.tolist():
            opposite = self._pods.pop((node, -weight), ())
            if len(left := without(opposite, [pod]) if opposite else ()) == len(opposite):
                self._pods[node, weight] = (*self._pods.get((node, weight), ()), pod)
            if left:
                self._pods[node, -weight] = tuple(left)

        def moved(before: _Sparse | None) -> _Sparse | None:
            if before is None and len(at) == 1:
                return at, np.array([weight])
            counts = self._dense([before] if before else [])
            counts[nodes] += weight
            return (rest, counts[rest]) if len(rest := counts.nonzero()[0]) else None

        for usage in dict.fromkeys(usages_of(pod)):
            holders = self._holders.setdefault(type(usage), {})
            if after := moved(holders.pop(usage, None)):
                holders[usage] = after
            if isinstance(usage, ExistingAntiAffinityTerm):
                self._file(usage, is_held=bool(after))
        group = pod.namespace, frozenset(pod.labels.items()), bool(pod.deletion_timestamp)
        if after := moved(self._groups.pop(group, (pod, None))[1]):
            self._groups[group] = pod, after
        for label in ((key, pod.labels[key]) for key in self._indexed_labels if key in pod.labels):
            groups = self._groups_by_label.pop(label, frozenset())
            if groups := groups | {group} if after else groups - {group}:
                self._groups_by_label[label] = groups

    def _file(self, usage: ExistingAntiAffinityTerm, *, is_held: bool) -> None:
        need = next((need for need in usage.term.selector or () if need.operator == "In"), None)
        own: dict[PodUsage, int] = {usage: next(self._generations)} if is_held else {}
        for label in [(need.key, value) for value in need.values] if need else [None]:
            filed = self._terms_by_label.pop(label, {}).copy()
            filed.pop(usage, None)
            if filed or own:
                self._terms_by_label[label] = filed | own

    def _dense(self, parts: Iterable[_Sparse]) -> Counts:
        counts = np.zeros(len(self.generation), dtype=np.int64)
        for nodes, amounts in parts:
            counts[nodes] += amounts
        return counts

    def requested(self, resource: str) -> Counts:
        return self._requested.get(resource, _NONE)

    def count(self, query: PodQuery) -> Counts:
        if isinstance(query, PodsUsing):
            holders = self._holders.get(type(query.usage), {}).get(query.usage)
            return self._dense([holders]) if holders else _NONE
        need = next((need for need in query.selector or () if need.operator == "In"), None)
        groups = self._labelled(need.key, need.values) if need and self._groups else self._groups
        found = [nodes for pod, nodes in map(self._groups.__getitem__, groups) if query.matches(pod)]
        return self._dense(found) if found else _NONE

    def _labelled(self, key: str, values: Iterable[str]) -> set[Hashable]:
        """A label is indexed from the first time that a selector names it."""
        if key not in self._indexed_labels:
            found: dict[tuple[str, str], set[Hashable]] = {}
            for group, (pod, _) in self._groups.items():
                if key in pod.labels:
                    found.setdefault((key, pod.labels[key]), set()).add(group)
            self._groups_by_label.update({label: frozenset(groups) for label, groups in found.items()})
            self._indexed_labels |= {key}
        return {group for value in values for group in self._groups_by_label.get((key, value), ())}

    def pods_on(self, node: int, weight: int) -> Sequence[Pod]:
        return self._pods.get((node, weight), ())

    def negated_below(self, priority: int, index: PodIndex) -> "AssumedPods":
        """What would undo the moves of the pods with a lower priority."""
        undoing = AssumedPods(index)
        for (node, weight), pods in self._pods.items():
            for pod in pods:
                if pod.shape.priority < priority:
                    undoing.add(pod, node, -weight)
        return undoing

    def usages(self, kind: type) -> Iterable[PodUsage]:
        return self._holders.get(kind, ())

    def anti_affinity_terms_near(self, labels: Labels) -> Iterable[PodUsage]:
        if not self._terms_by_label:
            return ()
        near = {usage: at for key in (None, *labels.items()) for usage, at in self._terms_by_label.get(key, {}).items()}
        return sorted(near, key=near.__getitem__)


# Their arrays are per node, and may stop short of the last nodes.
PodOverlay = BoundPods | AssumedPods


def padded(counts: Counts, size: int) -> Counts:
    """A copy, with zeros at the end."""
    if len(counts) == size:
        return counts.copy()
    longer = np.zeros(size, dtype=np.int64)
    longer[: len(counts)] = counts
    return longer


def without(pods: Iterable[Pod], gone: Iterable[Pod]) -> list[Pod]:
    """Less one occurrence of each. Pods are told apart by identity, since replicas have no names."""
    left = list(pods)
    for pod in gone:
        if (at := next((at for at, each in enumerate(left) if each is pod), None)) is not None:
            del left[at]
    return left
