"""Choosing among the edits, and confirming the choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capacity.cluster.pods import Pod
from capacity.scheduling.filters import DEFAULT_FILTERS
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.fixes.add_nodes import more_nodes
from capacity.scheduling.fixes.edits import Draft, remedy_for
from capacity.scheduling.fixes.evictions import by_moving, by_preemption
from capacity.scheduling.fixes.steps import Fix
from capacity.scheduling.framework import FilterResult, run_filters
from capacity.scheduling.gang import ReplicaPlacer
from capacity.scheduling.node_table import has_any
from capacity.scheduling.snapshot import SchedulerSnapshot

# About a third off one request. A pod that only has to wait is not asked to give up more while nodes would do.
MODEST_COST = 2.5
COST_OF_WAITING = 1.5  # How much dearer a fix may be for sparing the wait.
NODES_TRIED = 4


class _Candidate(NamedTuple):
    fix: Fix
    cost: float


def _fix_of(candidate: _Candidate | None) -> Fix | None:
    return candidate.fix if candidate else None


@dataclass(frozen=True)
class Fixer:
    """Fixes for one pod. With `copies`, an edit counts only if that many copies then fit together."""

    snapshot: SchedulerSnapshot
    filters: Sequence[FilterPlugin] = DEFAULT_FILTERS
    copies: int = 1
    max_nodes: int | None = None
    admits: Callable[[Pod], bool] | None = None

    def smallest(self, pod: Pod, now: FilterResult, empty: FilterResult, waiting: int = 1) -> Fix | None:
        """`waiting` is how many such pods there are, for added nodes to take them all."""
        start = Draft(pod, self.snapshot)
        for typo in pod.shape.unit_typos:
            start.correct(typo)
        if start.changes:
            now, empty = (
                run_filters(start.pod, each, self.filters)
                for each in (self.snapshot, self.snapshot.without_workloads())
            )
        elif has_any(now.fits) and self.copies == 1:
            return None

        if has_any(empty.fits) and not start.changes:
            wanted = max(waiting, self.copies), self.filters, self.max_nodes
            return (
                by_preemption(pod, self.snapshot, *wanted)
                or _fix_of(self._cheapest(start, now, most=MODEST_COST))
                or by_moving(pod, self.snapshot, now, *wanted)
                or more_nodes(pod, self.snapshot, now, empty, *wanted)
                or _fix_of(self._cheapest(start, now))
            )
        at_once = self._cheapest(start, now)
        later = self._cheapest(Draft(start.pod, self.snapshot.without_workloads(), start.changes), empty)
        if at_once and not (later and later.cost + COST_OF_WAITING < at_once.cost):
            return at_once.fix
        return _fix_of(later)

    def _cheapest(self, start: Draft, result: FilterResult, most: float = np.inf) -> _Candidate | None:
        """Ignores the fixes that cost more than `most`."""
        snapshot = start.snapshot
        remedies = [(blocker, remedy_for(blocker, start.pod, snapshot)) for blocker in result.blockers]
        costs = np.zeros(snapshot.nodes.size)
        for blocker, remedy in remedies:
            costs += np.where(blocker.rejects, remedy.cost if remedy else np.inf, 0.0)
        for _ in range(min(NODES_TRIED, len(costs))):
            node = int(costs.argmin())
            if (cost := float(costs[node])) == np.inf or cost > most:
                break
            draft = Draft(start.pod, snapshot, [*start.changes])
            for blocker, remedy in remedies:
                if remedy and blocker.rejects[node]:
                    remedy.apply(draft, node)
            if draft.changes and self._works(draft, node):
                name = snapshot.nodes.nodes[node].name
                return _Candidate(Fix(tuple(draft.changes), "waiting" if snapshot.emptied else "fits", name), cost)
            costs[costs == cost if self.copies > 1 else node] = np.inf
        return None

    def _works(self, draft: Draft, node: int) -> bool:
        result = run_filters(draft.pod, draft.snapshot, self.filters)
        if result.unchecked or not result.fits[node] or (self.admits and not self.admits(draft.pod)):
            return False
        if self.copies == 1:
            return True
        return (
            ReplicaPlacer(draft.pod, draft.snapshot, self.filters, self.max_nodes).most(self.copies).copies
            >= self.copies
        )
