"""Who holds what."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from capacity.accelerators.offers import GpuKind
from capacity.analysis.nodes import NodeRow
from capacity.cluster.pods import Pod
from capacity.cluster.snapshot import Cluster
from capacity.resources import Resources


class HeldGpus(GpuKind, frozen=True, kw_only=True):
    count: int


class PodRow(Struct, frozen=True):
    """An unfinished pod, with its effective request."""

    namespace: str
    name: str
    node: str | None
    workload: str | None
    phase: str
    terminating: bool
    priority: int
    created: datetime | None
    requests: Resources
    gpus: list[HeldGpus]


Holding = tuple[Pod, GpuKind, int]


def gpu_holdings(cluster: Cluster, nodes: Sequence[NodeRow]) -> list[Holding]:
    found = []
    for node in nodes:
        for kind in (counts.kind for counts in node.gpus if counts.requested):
            pods = cluster.pods_on(node.name)
            found += [(pod, kind, count) for pod in pods if (count := pod.shape.requests.amount(kind.resource))]
    return found


def pod_rows(cluster: Cluster, holdings: Sequence[Holding]) -> Iterator[PodRow]:
    held: dict[int, list[HeldGpus]] = {}
    for pod, kind, count in holdings:
        held.setdefault(id(pod), []).append(HeldGpus(kind.resource, kind.model, kind.unit, kind.profile, count=count))
    for pod in cluster.pods:
        yield PodRow(
            namespace=pod.namespace,
            name=pod.name,
            node=pod.node,
            workload=pod.workload,
            phase=pod.phase,
            terminating=pod.deleted is not None,
            priority=pod.shape.priority,
            created=pod.created,
            requests=pod.shape.requests,
            gpus=held.get(id(pod), []),
        )
