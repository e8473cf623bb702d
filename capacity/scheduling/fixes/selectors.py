"""Mending a node selector or a node affinity."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from capacity.checkpoints import checkpoint
from capacity.cluster.nodes import Node
from capacity.cluster.selectors import NodeTerm, Requirement
from capacity.scheduling.fixes.near_misses import KnownNames
from capacity.scheduling.node_table import CACHED, NodeTable

Costs = NDArray[np.float64]

OTHER_VALUE, DROPPED = 5.0, 6.0
LABELS_CACHED, TERMS_CACHED = 16, 32
MOST_GUESSED = 10  # Of one requirement's values.


class SelectorSuggester:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._guesses = lru_cache(CACHED)(self._guess)
        self.term_costs = lru_cache(TERMS_CACHED)(self._term_costs)  # Must not be written to.
        self._values = lru_cache(LABELS_CACHED)(lambda key: KnownNames(filter(None, nodes.domains(key).code_of)))

    def _guess(self, need: Requirement) -> dict[Requirement, float]:
        """What may have been meant by a requirement that no node meets."""
        if need.operator not in ("In", "Exists") or self._nodes.matching_requirement(need).any():
            return {}
        if values := self._values(need.key):
            return {
                Requirement(need.key, "In", (value,)): cost
                for wrong in need.values[:MOST_GUESSED]
                for value, cost in values.near(wrong).items()
            }
        return {Requirement(key, need.operator, need.values): cost for key, cost in self._keys.near(need.key).items()}

    @cached_property
    def _keys(self) -> KnownNames:
        return KnownNames(sorted({key for node in self._nodes.nodes for key in node.labels}))

    def costs(self, need: Requirement) -> Costs:
        """What it takes for each node to pass."""
        checkpoint()
        replaceable = self._nodes.domains(need.key).present & (need.operator == "In")
        costs = np.where(replaceable, OTHER_VALUE, DROPPED)
        for guess, cost in self._guesses(need).items():
            costs = np.where(self._nodes.matching_requirement(guess), np.minimum(costs, cost), costs)
        return np.where(self._nodes.matching_requirement(need), 0.0, costs)

    def _term_costs(self, term: NodeTerm) -> Costs:
        costs = np.full(self._nodes.size, 0.0 if term.match_expressions or term.match_fields else np.inf)
        for need in term.match_expressions:
            costs += self.costs(need)
        for need in term.match_fields:
            costs[~self._nodes.matching_field(need)] = np.inf
        return costs

    def suggestion(self, need: Requirement, node: Node) -> Requirement | None:
        """The requirement changed so that this node passes, or None if it has to go."""
        for guess, _ in sorted(self._guesses(need).items(), key=lambda pair: pair[1]):
            if guess.accepts(node.labels.get(guess.key)):
                return guess
        if need.operator == "In" and need.key in node.labels:
            return Requirement(need.key, "In", (node.labels[need.key],))
        return None
