"""What a filter is, and what it may say."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from capacity.cluster.pods import HostPort, Pod, PodShape
from capacity.cluster.selectors import Requirement
from capacity.cluster.taints import Taint
from capacity.scheduling.causes import Cause, ReasonDetail
from capacity.scheduling.node_table import Counts, Mask
from capacity.scheduling.snapshot import SchedulerSnapshot


@dataclass(slots=True)
class Blocker:
    """One objection, and the nodes that it rules out."""

    cause: Cause
    rejects: Mask
    subject: str = ""  # The resource, taint, selector, port or claim.
    asked: int | None = None
    available: Counts | None = None
    topology: str = ""
    namespace: str = ""  # Of the pods in the way, if it is not the pod's own.
    detail: ReasonDetail | None = None
    culprit: tuple[Taint, ...] | Requirement | HostPort | None = None  # What a fix would have to change.
    rule: str = ""

    @property
    def identity(self) -> tuple[str, str, str, str]:
        return self.cause, self.subject, self.topology, self.namespace


class Unchecked:
    """The filter lacks the objects to judge some part of this pod."""


UNCHECKED = Unchecked()
FilterStatus = Blocker | Unchecked


@dataclass(slots=True)
class ReplicaLimit:
    """How many copies of a pod a filter lets in, on each node or in all, wherever it lets in one."""

    subject: str
    per_node: Counts | None = None
    total: int | None = None


def _nothing(pod: Pod, snapshot: SchedulerSnapshot) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class FilterPlugin:
    name: str
    blockers: Callable[[Pod, SchedulerSnapshot], Iterable[FilterStatus]]
    replica_limits: Callable[[Pod, SchedulerSnapshot], Iterable[ReplicaLimit]] = _nothing
    # The topology keys across which a pod's copies affect each other, so that no room per node can be stated.
    coupling_topology_keys: Callable[[Pod, SchedulerSnapshot], Iterable[str]] = _nothing
    # The part of a pod without which it has no objection.
    reads: Callable[[PodShape], object] | None = None
