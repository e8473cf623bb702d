"""Running the filters. Unlike the scheduler, which stops at a node's first objection, this keeps them all."""

from collections.abc import Sequence
from dataclasses import dataclass

from capacity.checkpoints import checkpoint
from capacity.cluster.pods import Pod
from capacity.scheduling.filters import DEFAULT_FILTERS
from capacity.scheduling.filters.plugin import Blocker, FilterPlugin
from capacity.scheduling.node_table import Mask, has_any
from capacity.scheduling.snapshot import SchedulerSnapshot


@dataclass(frozen=True)
class FilterResult:
    fits: Mask
    blockers: list[Blocker]
    unchecked: list[str]


def run_filters(
    pod: Pod, snapshot: SchedulerSnapshot, filters: Sequence[FilterPlugin] = DEFAULT_FILTERS
) -> FilterResult:
    checkpoint()
    fits = snapshot.nodes.every()
    blockers: dict[tuple[str, ...], Blocker] = {}
    unchecked: dict[str, None] = {}
    for view in snapshot.with_nominated_pods(pod):
        for plugin in filters:
            if plugin.reads and not plugin.reads(pod.shape):
                continue
            for status in plugin.blockers(pod, view):
                if not isinstance(status, Blocker):
                    unchecked[plugin.name] = None
                elif has_any(status.rejects):
                    status.rule = plugin.name
                    fits &= ~status.rejects
                    same = blockers.setdefault(status.identity, status)
                    if same is not status:
                        same.rejects = same.rejects | status.rejects
    return FilterResult(fits, list(blockers.values()), list(unchecked))
