import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from itertools import count
from typing import Any, TypeVar

import numpy as np

from capacity.cluster import keys
from capacity.cluster.pods import Pod
from capacity.cluster.selectors import Labels
from capacity.cluster.state import ClusterState
from capacity.cluster.tables import Column, Key, RowsByValue
from capacity.scheduling.node_table import CACHED, UNLIMITED, Counts, NodeTable
from capacity.scheduling.pod_queries import (
    ExistingAntiAffinityTerm,
    PodQuery,
    PodsUsing,
    PodUsage,
    has_usages,
    usages_of,
)

V = TypeVar("V")


class PodIndex:
    """Bound pods, node by node, indexed so that no question costs a pass over all of them."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._table = cluster, cluster.pod_table
        position: dict[str | None, int] = {node.name: at for at, node in enumerate(cluster.nodes)}
        nowhere = len(cluster.nodes)
        nodes = self._table.column(keys.NODE).numbers(lambda name: position.get(name, nowhere))
        nodes = nodes.astype(np.min_scalar_type(nowhere))  # Short numbers sort several times as fast.
        self.first_on: list[int] = [0, *np.bincount(nodes, minlength=nowhere)[:nowhere].cumsum().tolist()]
        self._rows = np.argsort(nodes, kind="stable")[: self.first_on[-1]].astype(np.int32)  # In the cluster's pods.
        self.node = nodes[self._rows]
        self.resources = {name for each in self._table.column(keys.REQUESTS).values for name in each}
        self.matching: Callable[[PodQuery], Counts] = lru_cache(CACHED)(self._matching)
        # Per-node answers that snapshots share, by question, and the numbers that tell their nodes' states apart.
        self.shared: Callable[[Hashable], list[tuple[NodeTable, Counts, Counts]]] = lru_cache(CACHED // 8)(lambda _: [])
        self.generations = count(1)
        self._amounts = cache(self._amounts_of)
        self._usages = cache(self._find_usages)
        self._by_label = lru_cache(64)(self._index_label)

    @cached_property
    def pods(self) -> Sequence[Pod]:
        return self._table.at(self._rows)

    def pods_on(self, node: int) -> Sequence[Pod]:
        return self._cluster.pods_on(self._cluster.nodes[node].name)

    def _column(self, key: Key[V]) -> Column[V]:
        return self._table.column(key).at(self._rows)

    def requests(self, resource: str) -> Counts:
        return self._amounts(resource)[self._column(keys.REQUESTS).codes]

    def _amounts_of(self, resource: str) -> Counts:
        distinct = self._table.column(keys.REQUESTS).values
        return np.array([n if (n := each.amount(resource)) < UNLIMITED else UNLIMITED for each in distinct], np.int64)

    @cached_property
    def priority(self) -> Counts:
        return self._column(keys.PRIORITY).numbers()

    @cached_property
    def lowest_priority(self) -> float:
        return int(self.priority.min()) if len(self.priority) else math.inf

    @property
    def is_daemon_or_static(self) -> Counts:
        return self._column(keys.IS_DAEMON_OR_STATIC).numbers().astype(np.int8)

    def holders(self, kind: type) -> Mapping[PodUsage, list[int]]:
        """Every question asks for the anti-affinity terms, and few for any other kind."""
        return self._usages(kind is ExistingAntiAffinityTerm).get(kind, {})

    def _find_usages(self, of_anti_affinity: bool) -> Mapping[type, Mapping[PodUsage, list[int]]]:
        namespaces, shapes = self._column(keys.NAMESPACE), self._column(keys.SHAPE)
        holds = self._column(keys.HAS_ANTI_AFFINITY).numbers() if of_anti_affinity else shapes.numbers(has_usages)
        at, alike = np.flatnonzero(holds), defaultdict(list)  # What a pod holds depends on nothing else.
        for index, namespace, shape in np.stack([at, namespaces.codes[at], shapes.codes[at]], axis=1).tolist():
            alike[namespace, shape].append(index)
        found: dict[type, dict[PodUsage, list[int]]] = defaultdict(dict)
        for (namespace, shape), indexes in alike.items():
            for usage in dict.fromkeys(usages_of(Pod(namespaces.values[namespace], "", shapes.values[shape]))):
                found[type(usage)].setdefault(usage, []).extend(indexes)
        return found

    @cached_property
    def _anti_affinity_terms(self) -> Mapping[tuple[str, str] | None, list[ExistingAntiAffinityTerm]]:
        """Each anti-affinity term, filed under a label that a pod must have for the term to match it."""
        filed: dict[tuple[str, str] | None, list[ExistingAntiAffinityTerm]] = defaultdict(list)
        for usage in self.holders(ExistingAntiAffinityTerm):
            if isinstance(usage, ExistingAntiAffinityTerm) and usage.term.selector is not None:
                needs = [need for need in usage.term.selector if need.operator == "In"]
                if not needs:
                    filed[None].append(usage)
                    continue
                rarest = min(needs, key=lambda need: sum(len(filed.get((need.key, v), ())) for v in need.values))
                for value in rarest.values:
                    filed[rarest.key, value].append(usage)
        return dict(filed)

    def anti_affinity_terms_near(self, labels: Labels) -> Iterator[ExistingAntiAffinityTerm]:
        """The anti-affinity terms that might match these labels."""
        for label in (None, *labels.items()) if self._anti_affinity_terms else ():
            yield from self._anti_affinity_terms.get(label, ())

    def _index_label(self, key: str | None) -> RowsByValue[Any]:
        """The pods with each value of a label or, for None, in each namespace."""
        if key is None:
            return RowsByValue(self._column(keys.NAMESPACE))
        return RowsByValue(self._column(keys.LABELS).mapped(lambda labels: labels.get(key)))

    def _matching(self, query: PodQuery) -> Counts:
        if isinstance(query, PodsUsing):
            return np.array(self.holders(type(query.usage)).get(query.usage, []), dtype=np.int64)
        if query.selector is None:
            return np.zeros(0, dtype=np.int64)
        narrowings: list[tuple[str | None, frozenset[str]]] = [
            (need.key, frozenset(need.values)) for need in query.selector if need.operator == "In"
        ]
        if query.namespaces is not None:
            narrowings.append((None, query.namespaces))
        options = [[self._by_label(key)(value) for value in values] for key, values in narrowings]
        fewest = min(options, key=lambda parts: sum(map(len, parts))) if options else [np.arange(len(self._rows))]
        near = np.concatenate([np.zeros(0, dtype=np.int64), *fewest])
        return near[np.fromiter(map(query.matches, self._table.at(self._rows[near])), np.bool_)]
