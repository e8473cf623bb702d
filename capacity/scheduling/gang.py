"""Placing copies of a pod one after another, and counting how many would fit."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce
from typing import NamedTuple

import numpy as np

from capacity.cluster.pods import Pod
from capacity.scheduling.filters import DEFAULT_FILTERS, topology_spread
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.framework import run_filters
from capacity.scheduling.node_table import Counts, Mask
from capacity.scheduling.snapshot import SchedulerSnapshot

MAX_PER_NODE = 10_000  # Real nodes take a few hundred pods; virtual ones claim any number.
COUNTING_EFFORT = 1_000_000  # Rounds times nodes, so that counting takes about as long on any cluster.

# Picks one of the allowed nodes for the replica with this number.
NodeScorer = Callable[[SchedulerSnapshot, Mask, int], int]


class MaxReplicas(NamedTuple):
    copies: int
    exact: bool = True  # If not, counting stopped early and more may fit.


class ReplicaPlacer:
    """Puts copies of one pod into a clone of a snapshot, where they count against each other."""

    def __init__(
        self,
        pod: Pod,
        snapshot: SchedulerSnapshot,
        rules: Sequence[FilterPlugin] = DEFAULT_FILTERS,
        max_nodes: int | None = None,
        among: Mask | None = None,
    ) -> None:
        self.pod, self.snapshot = pod, snapshot.clone()
        self.placed: list[int] = []
        self._max_nodes = max_nodes
        self._used = ~snapshot.nodes.every()
        self._coupled = [rule for rule in rules if rule.coupling_topology_keys(pod, snapshot)]
        self._keys = [key for rule in self._coupled for key in rule.coupling_topology_keys(pod, snapshot)]

        fits = run_filters(pod, snapshot, [rule for rule in rules if rule not in self._coupled]).fits
        if among is not None:
            fits &= among
        rooms = [room for rule in rules for room in rule.replica_limits(pod, next(snapshot.with_nominated_pods(pod)))]
        per_node: dict[str, Counts] = {}
        for limit in rooms:
            if limit.per_node is not None:
                per_node[limit.subject] = np.minimum(limit.per_node, per_node.get(limit.subject, limit.per_node))
        self.room: Counts = np.maximum(reduce(np.minimum, per_node.values(), fits * MAX_PER_NODE), 0)
        totals = {room.subject: room.total for room in rooms if room.total is not None}
        self.total = min([int(self.room.sum()), *totals.values()])

        self.bottleneck = None  # What stops the most copies, as far as that is a matter of room.
        if self.total and not self._keys:
            binding = {name: int(self.room @ (room == self.room)) for name, room in per_node.items()}
            binding |= {name: total + 1 for name, total in totals.items() if total == self.total}
            self.bottleneck = max(binding, key=binding.__getitem__)

    @property
    def is_coupled(self) -> bool:
        """Whether a copy on one node can rule out another node, so that `room` is only an upper bound."""
        return bool(self._keys)

    def allowed(self) -> Mask:
        """Where the next copy may go."""
        allowed = self.room > 0
        if self.total <= 0:
            return allowed & False
        if self._max_nodes is not None and np.count_nonzero(self._used) >= self._max_nodes:
            allowed &= self._used
        return allowed & run_filters(self.pod, self.snapshot, self._coupled).fits if self._coupled else allowed

    def place(self, count: int, choose: NodeScorer) -> None:
        while len(self.placed) < count and (allowed := self.allowed()).any():
            self.placed.append(choose(self.snapshot, allowed, len(self.placed)))
            self._put(np.array(self.placed[-1:]))

    def _put(self, nodes: Counts) -> None:
        self.snapshot.assume(self.pod, nodes)
        self.room[nodes] -= 1
        self._used[nodes] = True
        self.total -= len(nodes)

    def most(self, enough: int | None = None) -> MaxReplicas:
        """How many copies fit in all, the placed ones included."""
        placed = len(self.placed)
        if not self._keys:
            unused = np.sort(self.room[~self._used])[::-1][: self._nodes_to_spare()]
            return MaxReplicas(placed + min(int(self.room[self._used].sum() + unused.sum()), self.total))
        if self._is_one_spread():
            return MaxReplicas(
                placed + min(topology_spread.most_copies(self.pod, self.snapshot, self.room), self.total)
            )
        trial = copy(self)
        trial.snapshot, trial.room, trial._used = self.snapshot.clone(), self.room.copy(), self._used.copy()
        return trial._fill(placed, enough)

    def _fill(self, placed: int, enough: int | None) -> MaxReplicas:
        for _ in range(COUNTING_EFFORT // max(self.snapshot.nodes.size, 1000)):
            if not (allowed := self.allowed()).any():
                return MaxReplicas(placed)
            if enough is not None and placed >= enough:
                break
            # A lone first copy decides where a group that attracts itself gathers.
            batch = self._apart(allowed)[: self.total if placed else 1]
            self._put(batch)
            placed += len(batch)
        return MaxReplicas(placed, exact=False)

    def _nodes_to_spare(self) -> int | None:
        return None if self._max_nodes is None else self._max_nodes - int(np.count_nonzero(self._used))

    def _is_one_spread(self) -> bool:
        alone = len(self._keys) == len(self.pod.shape.spread) == 1 and self._max_nodes is None
        return (
            alone
            and not self.snapshot.has_nominated_pods
            and bool(topology_spread.coupling_topology_keys(self.pod, self.snapshot))
        )

    def _apart(self, allowed: Mask) -> Counts:
        """Allowed nodes that share no domain, so that a copy on one cannot rule out a copy on another."""
        nodes = np.flatnonzero(allowed)
        nodes = nodes[np.argsort(-self.room[nodes], kind="stable")]
        for key in self._keys:
            codes = self.snapshot.nodes.domains(key).codes[nodes]
            keep = codes == 0
            keep[np.unique(codes, return_index=True)[1]] = True
            nodes = nodes[keep]
        if (spare := self._nodes_to_spare()) is not None:
            nodes = nodes[self._used[nodes] | (np.cumsum(~self._used[nodes]) <= spare)]
        return nodes
