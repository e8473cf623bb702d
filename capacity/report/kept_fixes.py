"""The search for fixes is the dearest part of judging pending pods, so a pass may take over those of the last."""

from collections.abc import Callable, Hashable

from capacity.cluster.state import ClusterState
from capacity.memo import Memo
from capacity.scheduling.fixes.steps import Fix

_Found = dict[Hashable, tuple[Fix | None, object]]  # Each with the pods on the nodes that it names.


class KeptFixes:
    """A fix is kept while all nodes are as they were, and those that it names have the same pods."""

    def __init__(self, cluster: ClusterState, memo: Memo, *, may_keep: bool) -> None:
        self._cluster, self._found = cluster, _Found()
        nodes, earlier = memo.swap("fixes", (cluster.nodes, self._found)) or ((), _Found())
        self._earlier = earlier if may_keep and nodes == cluster.nodes else {}

    def get(self, key: Hashable, find: Callable[[], Fix | None]) -> Fix | None:
        known = self._earlier.get(key)
        fix = known[0] if known and known[1] == self._pods_beside(known[0]) else find()
        self._found[key] = fix, self._pods_beside(fix)
        return fix

    def _pods_beside(self, fix: Fix | None) -> object:
        names = [fix.node, *(step.node for step in fix.changes)] if fix else []
        return [self._cluster.pods_on(name) for name in names if name]
