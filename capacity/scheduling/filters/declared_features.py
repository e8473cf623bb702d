from collections.abc import Iterator
from functools import partial

from capacity.cluster.nodes import Node
from capacity.cluster.pods import Pod
from capacity.scheduling.filters.plugin import Blocker
from capacity.scheduling.snapshot import SchedulerSnapshot


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
    for feature in pod.shape.node_features if snapshot.cluster.checks_declared_features else ():
        yield Blocker("node-feature", snapshot.nodes.grouped(_declared).where(partial(_lacks, feature)), feature)


def _lacks(feature: str, declared: str | None) -> bool:
    return feature not in (declared or "").split(",")


def _declared(node: Node) -> str:
    return ",".join(node.declared_features)
