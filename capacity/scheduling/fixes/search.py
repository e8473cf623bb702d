"""Choosing among the edits, and confirming the choice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from capacity.cluster.pods import Pod
from capacity.scheduling.filters import DEFAULT_FILTERS
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.fixes.add_nodes import more_nodes
from capacity.scheduling.fixes.edits import Draft, Remedy, remedy_for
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
    """The edits that should get a pod onto a node. They are not yet checked against the filters."""

    cost: float
    start: Draft
    node: int
    remedies: list[Remedy]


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

        at_once = self._candidates(start, now)
        if has_any(empty.fits) and not start.changes:
            wanted = max(waiting, self.copies), self.filters, self.max_nodes
            return (
                by_preemption(pod, self.snapshot, *wanted)
                or self._first_working(each for each in at_once if each.cost <= MODEST_COST)
                or by_moving(pod, self.snapshot, now, *wanted)
                or more_nodes(pod, self.snapshot, now, empty, *wanted)
                or self._first_working(each for each in at_once if each.cost > MODEST_COST)
            )
        later = self._candidates(Draft(start.pod, self.snapshot.without_workloads(), start.changes), empty)
        later = [each._replace(cost=each.cost + COST_OF_WAITING) for each in later]
        return self._first_working(sorted(at_once + later, key=attrgetter("cost")))

    def _candidates(self, start: Draft, result: FilterResult) -> list[_Candidate]:
        """The cheapest first."""
        remedies = [(blocker.rejects, remedy_for(blocker, start.pod, start.snapshot)) for blocker in result.blockers]
        costs, found = np.zeros(start.snapshot.nodes.size), []
        for rejects, remedy in remedies:
            costs += np.where(rejects, remedy.cost if remedy else np.inf, 0.0)
        for _ in range(min(NODES_TRIED, len(costs))):
            node = int(costs.argmin())
            if (cost := float(costs[node])) == np.inf:
                break
            found.append(_Candidate(cost, start, node, [each for rejects, each in remedies if each and rejects[node]]))
            costs[costs == cost if self.copies > 1 else node] = np.inf
        return found

    def _first_working(self, candidates: Iterable[_Candidate]) -> Fix | None:
        for _, start, node, remedies in candidates:
            draft, snapshot = Draft(start.pod, start.snapshot, [*start.changes]), start.snapshot
            for remedy in remedies:
                remedy.apply(draft, node)
            if draft.changes and self._works(draft, node):
                name = snapshot.nodes.nodes[node].name
                return Fix(tuple(draft.changes), "waiting" if snapshot.emptied else "fits", name)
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
