"""What a person submits, as sets of like pods: one model for manifests, queued work and pending gangs."""

from typing import Literal, NamedTuple

from msgspec import Struct

from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.topology import TopologyRequest
from capacity.resources import Resources

MAIN = "main"  # Kueue's name for the only pod set, and ours for the only gang.


class QueueName(NamedTuple):
    system: Literal["kueue", "volcano", "kai"]
    name: str  # For Kueue, the LocalQueue's.


class PodSet(Struct, frozen=True, omit_defaults=True, gc=False):
    """`count` like pods. The workload cannot go on unless `min_count` of them run at once."""

    name: str
    shape: PodShape
    count: int
    min_count: int
    topology: TopologyRequest | None = None
    labels: dict[str, str] = {}
    gang: str | None = MAIN  # The pod sets of one gang start all or nothing. With None, each pod starts on its own.
    groups: int = 1  # The counts are shared evenly among so many copies of the gang, as in a LeaderWorkerSet.
    stages: tuple[int, ...] = (0,)  # Pod sets need nodes at once only if they share a stage.
    charges: Resources | None = None  # What Kueue says that it charges for each pod, in place of its requests.

    def __hash__(self) -> int:
        return hash((self.shape, self.count, self.min_count, self.topology))


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    namespace: str
    kind: str
    name: str
    pod_sets: tuple[PodSet, ...]
    queue: QueueName | None = None
    priority: int = 0  # In its queue. Its pods have their own.
    min_available: int = 0  # It needs so many pods in all, as well as each `min_count`.
    time_limit: int | None = None  # In seconds.
    labels: dict[str, str] = {}

    @property
    def requests(self) -> Resources:
        return Resources.total(each.shape.requests.scale(each.count) for each in self.pod_sets)

    def pod_of(self, pod_set: PodSet) -> Pod:
        return Pod(self.namespace, self.name, pod_set.shape, pod_set.labels)


class RuntimeTemplate(Struct, frozen=True):
    """A TrainingRuntime or a ServingRuntime, as JSON. A cluster-wide one has no namespace."""

    kind: str
    namespace: str
    document: str
