"""Nodes as columns, so that a filter judges all of them at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, groupby
from operator import is_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from capacity.accelerators import has_several_models, inventory_reader
from capacity.accelerators.offers import AdvertisedGpus, GpuKind
from capacity.cluster.nodes import Node, NodeState
from capacity.cluster.selectors import NODE_NAME_FIELD, NodeTerm, Requirement, Selector
from capacity.cluster.tables import Column
from capacity.cluster.taints import CORDON, Taint, Toleration, is_tolerated
from capacity.memo import Memo
from capacity.resources import Resources

Mask = NDArray[np.bool_]
Counts = NDArray[np.int64]

# Far above any real amount (it is 8 PiB), and low enough that sums over a node's pods stay within 64 bits.
UNLIMITED = 2**53
CACHED = 2048  # Entries per cache. Queries come from users, so none may grow without bound.


def has_any(mask: Mask) -> bool:
    """Ten times as quick as `any()`, which tells where thousands of pods are each judged."""
    return 1 in mask.tobytes()


@dataclass(frozen=True)
class Domains:
    """A label's value on each node, as a number. Zero stands for a missing label."""

    codes: Counts
    code_of: dict[str | None, int]

    @cached_property
    def present(self) -> Mask:
        """Must not be written to."""
        return self.codes > 0

    def where(self, accepts: Callable[[str | None], bool]) -> Mask:
        """Each value is tried once."""
        accepted: Mask = np.array([*map(accepts, self.code_of)], np.bool_)[self.codes]
        return accepted

    def totals(self, per_node: Counts) -> Counts:
        """The sum over each value's nodes; none for the nodes that lack the label."""
        totals = np.bincount(self.codes, weights=per_node, minlength=len(self.code_of)).astype(np.int64)
        totals[0] = 0
        return totals


class Untolerated(NamedTuple):
    """The taints of one key that a pod does not tolerate."""

    taints: tuple[Taint, ...]
    nodes: Mask


class NodeTable:
    """Columns are made on first use, and must not be written to. With a `base`, its nodes come first."""

    def __init__(self, nodes: Sequence[Node], base: "NodeTable | None" = None) -> None:
        self._own, self._base = nodes, base
        self.nodes: Sequence[Node] = [*base.nodes, *nodes] if base else nodes
        self.size = len(self.nodes)
        self._every: Mask = np.ones(self.size, dtype=np.bool_)
        cached = lru_cache(CACHED)
        self.amounts: Callable[[Callable[[Node], Resources], str], Counts] = cached(self._amounts)
        self._sizes = cached(lambda read: Column.by_identity(map(read, nodes)))  # Like nodes share one map.
        self._in_state = cached(self._find_in_state)
        self.flag: Callable[[Callable[[Node], bool]], Mask] = cached(self._flag)
        self.grouped: Callable[[str | Callable[[Node], str]], Domains] = cached(self._grouped)
        self.by_offers: Callable[[Callable[[Sequence[AdvertisedGpus]], str]], Domains] = cached(self._by_offers)
        self.matching_requirement: Callable[[Requirement], Mask] = cached(self._matching_requirement)
        self.matching: Callable[[tuple[NodeTerm, ...]], Mask] = cached(self._matching)
        self.untolerated: Callable[[tuple[Toleration, ...], bool], list[Untolerated]] = cached(self._untolerated)

    @classmethod
    def of(cls, nodes: Sequence[Node], memo: Memo) -> "NodeTable":
        """The last pass's table, with its columns, if the nodes are the same objects."""
        table = cls(nodes)
        if (earlier := memo.swap("node table", table)) is None:
            return table
        if earlier.size == table.size and all(map(is_, earlier.nodes, nodes)):
            memo.swap("node table", earlier)
            return earlier
        vars(earlier).clear()  # Its caches hold it in a cycle, and it is too old for the collector to come soon.
        return table

    def every(self) -> Mask:
        return self._every.copy()

    def zeros(self) -> Counts:
        return np.zeros(self.size, dtype=np.int64)

    def at(self, positions: Iterable[int]) -> Mask:
        mask = np.zeros(self.size, dtype=np.bool_)
        mask[list(positions)] = True
        return mask

    @cached_property
    def position(self) -> dict[str, int]:
        own = {node.name: index for index, node in enumerate(self._own, self.size - len(self._own))}
        return self._base.position | own if self._base else own

    def named(self, names: Iterable[str]) -> Mask:
        return self.at(self.position[name] for name in names if name in self.position)

    def names(self, mask: Mask) -> list[str]:
        return [self.nodes[index].name for index in np.flatnonzero(mask).tolist()]

    def allocatable(self, resource: str) -> Counts:
        return self.amounts(_allocatable, resource)

    def _amounts(self, read: Callable[[Node], Resources], resource: str) -> Counts:
        own = self._sizes(read).numbers(lambda size: min(size.amount(resource), UNLIMITED))
        return np.concatenate([self._base.amounts(read, resource), own]) if self._base else own

    def _flag(self, test: Callable[[Node], bool]) -> Mask:
        own = np.array([test(node) for node in self._own], dtype=np.bool_)
        return np.concatenate([self._base.flag(test), own]) if self._base else own

    def in_state(self, *states: NodeState) -> Mask:
        return self._in_state(states).copy()

    def _find_in_state(self, states: tuple[NodeState, ...]) -> Mask:
        return self.grouped(_state).where(states.__contains__)

    def domains(self, label: str) -> Domains:
        return self.grouped(label)

    def _grouped(self, by: str | Callable[[Node], str]) -> Domains:
        values = (node.labels.get(by) if isinstance(by, str) else by(node) for node in self._own)
        return _extended(self._base.grouped(by) if self._base else None, values)

    def _by_offers(self, by: Callable[[Sequence[AdvertisedGpus]], str]) -> Domains:
        own = self.offers[self.size - len(self._own) :]
        return _extended(self._base.by_offers(by) if self._base else None, map(by, own))

    def _matching_requirement(self, need: Requirement) -> Mask:
        domains = self.domains(need.key)
        if need.operator not in ("In", "NotIn"):
            return domains.where(need.accepts)
        code_of = domains.code_of  # No need to try each of 5,000 host names.
        accepted = np.full(len(code_of), need.accepts(None))
        accepted[[code_of[value] for value in need.values if value in code_of]] = need.operator == "In"
        matched: Mask = accepted[domains.codes]
        return matched

    def selected(self, selector: Selector) -> Mask:
        mask = self.every()
        for need in selector:
            mask &= self.matching_requirement(need)
        return mask

    def matching_field(self, need: Requirement) -> Mask:
        if need.key != NODE_NAME_FIELD or need.operator not in ("In", "NotIn") or len(need.values) != 1:
            return ~self.every()
        return self.named(need.values) ^ (need.operator == "NotIn")

    def _matching(self, terms: tuple[NodeTerm, ...]) -> Mask:
        matched = ~self.every()
        for term in terms:
            if term.match_expressions or term.match_fields:
                mask = self.selected(term.match_expressions)
                for need in term.match_fields:
                    mask &= self.matching_field(need)
                matched |= mask
        return matched

    @cached_property
    def offers(self) -> Sequence[Sequence[AdvertisedGpus]]:
        read = inventory_reader()
        return [*(self._base.offers if self._base else ()), *(read(node, ()).offers for node in self._own)]

    @cached_property
    def with_several_models(self) -> Mask:
        return np.array([*map(has_several_models, self.nodes, self.offers)], dtype=np.bool_)

    @cached_property
    def gpu_kinds(self) -> frozenset[GpuKind]:
        own = frozenset(offer.kind for offers in self.offers[self.size - len(self._own) :] for offer in offers)
        return own | self._base.gpu_kinds if self._base else own

    @cached_property
    def tainted(self) -> dict[Taint, list[int]]:
        """Where each taint that keeps pods out is set."""
        found = defaultdict(list, {taint: [*at] for taint, at in self._base.tainted.items()} if self._base else {})
        for index, node in enumerate(self._own, self.size - len(self._own)):
            for taint in node.taints:
                if taint.blocks_scheduling:
                    found[taint].append(index)
        return dict(found)

    @cached_property
    def _by_taint_key(self) -> dict[str, Untolerated]:
        """The cordon's own taint is left to the filter on cordons."""
        by_key = groupby(sorted(self.tainted.keys() - {CORDON}), key=lambda taint: taint.key)
        return {key: self._with_any(taints) for key, taints in by_key}

    def _with_any(self, taints: Iterable[Taint]) -> Untolerated:
        own = tuple(taints)
        return Untolerated(own, self.at(chain(*map(self.tainted.__getitem__, own))))

    def _untolerated(self, tolerations: tuple[Toleration, ...], lasting_only: bool) -> list[Untolerated]:
        found = []
        for key, every in self._by_taint_key.items():
            if not (lasting_only and every.taints[0].is_transient):
                own = [each for each in tolerations if each.key in ("", key)]
                found.append(self._with_any(t for t in every.taints if not is_tolerated(t, own)) if own else every)
        return [each for each in found if each.taints]


def _extended(before: Domains | None, values: Iterable[str | None]) -> Domains:
    before = before or Domains(np.zeros(0, dtype=np.int64), {None: 0})
    code_of = before.code_of.copy()
    own = [code_of.setdefault(value, len(code_of)) for value in values]
    return Domains(np.concatenate([before.codes, np.array(own, dtype=np.int64)]), code_of)


def _allocatable(node: Node) -> Resources:
    return node.allocatable


def _state(node: Node) -> str:
    return node.state


def is_cordoned(node: Node) -> bool:
    return node.cordoned


def is_down(node: Node) -> bool:
    return node.cordoned or not node.ready
