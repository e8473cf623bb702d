"""The workloads that restart when some of their pods are evicted."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from capacity.accelerators import has_gpus
from capacity.accelerators.inventory import node_gpus
from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.scheduling.moves import is_replica


class InterruptedWorkload(Struct, frozen=True, kw_only=True):
    """A top-level owner. `gpus` and `pods` are of all of it, and `evicted_pods` those on the nodes in question.

    `restarted_gpus` is less than `gpus` where its groups restart apart, as a LeaderWorkerSet's do. It `resumes` if
    there is room for it on the other nodes.
    """

    namespace: str
    kind: str
    name: str
    owner: str | None
    gpus: int
    restarted_gpus: int
    pods: int
    evicted_pods: int
    resumes: bool
    text: str = ""


class _Size(NamedTuple):
    """Of a whole workload's running pods."""

    pods: int
    gpus: int
    nodes: int


def running(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.node and not pod.deletion_timestamp]


def restart_key(pod: Pod) -> tuple[str, str]:
    """Pods that share one restart together."""
    return pod.namespace, pod.gang or f"Pod/{pod.name}"


class Interruptions:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._held: dict[str, Counter[str]] = {}  # By node and pod.
        self._sizes: dict[tuple[str, str], _Size] = {}

    def gpus_of(self, pod: Pod) -> int:
        """As the report counts them, so with those of its claims."""
        shape = pod.shape
        may_hold = shape.device_claims or pod.hami or shape.gpu_share or any("/" in name for name in shape.requests)
        if not may_hold or (node := self._cluster.node_named.get(pod.node or "")) is None:
            return 0
        if (held := self._held.get(node.name)) is None:
            held = self._held[node.name] = Counter()
            for each in node_gpus(node, self._cluster).holdings if has_gpus(node) else ():
                held[each.pod.key if each.pod else ""] += each.gpus
        return held[pod.key]

    def loses_work(self, pod: Pod) -> bool:
        """Whether draining its node interrupts its workload, whatever becomes of the other nodes."""
        if is_replica(pod):
            return bool(self.gpus_of(pod)) and self._size_of(pod).nodes == 1
        return bool(pod.gang or pod.workload or self.gpus_of(pod))

    def _size_of(self, pod: Pod) -> _Size:
        if (key := (pod.namespace, pod.top_level)) not in self._sizes:
            pods = running(self._cluster.pods_by_workload[key])
            self._sizes[key] = _Size(len(pods), sum(map(self.gpus_of, pods)), len({each.node for each in pods}))
        return self._sizes[key]

    def caused_by(self, evicted: Iterable[Pod], unplaced: Collection[str] = ()) -> list[InterruptedWorkload]:
        """Largest first. Replicas are interrupted only if they hold GPUs and none is left running."""
        by_workload = defaultdict(list)
        for pod in evicted:
            by_workload[pod.namespace, pod.top_level].append(pod)
        found = (each for pods in by_workload.values() for each in self._interrupted(pods, unplaced))
        return sorted(found, key=lambda each: (-each.restarted_gpus, each.namespace, each.kind, each.name))

    def _interrupted(self, pods: Sequence[Pod], unplaced: Collection[str]) -> Iterator[InterruptedWorkload]:
        if not any(self.loses_work(pod) or self.gpus_of(pod) for pod in pods):  # Which spares a look at the others.
            return
        first, (count, gpus, _) = pods[0], self._size_of(pods[0])
        if not (any(map(self.loses_work, pods)) or (gpus and len(pods) == count)):
            return
        gangs = (self._cluster.pods_by_gang[key] for key in {restart_key(pod) for pod in pods if pod.gang})
        restarted = [*(pod for pod in pods if not pod.gang), *(pod for gang in gangs for pod in running(gang))]
        kind, _, name = first.top_level.partition("/")
        yield InterruptedWorkload(
            namespace=first.namespace,
            kind=kind,
            name=name,
            owner=first.owner,
            gpus=gpus,
            restarted_gpus=sum(map(self.gpus_of, restarted)),
            pods=count,
            evicted_pods=len(pods),
            resumes=not any(pod.key in unplaced for pod in pods),
        )
