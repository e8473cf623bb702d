"""Who holds what."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from capacity.accelerators.offers import GpuKind
from capacity.accelerators.stock import Holding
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
    negligible: bool
    gpus: list[HeldGpus]


def negligible(pods: Sequence[Pod]) -> list[bool]:
    """For each pod, whether it is bound and asks for next to nothing, which makes its node look emptier than it is."""
    shapes = {id(pod.shape): pod.shape for pod in pods}
    is_tiny = {key: not shape.device_claims and shape.requests.is_negligible() for key, shape in shapes.items()}
    return [pod.node is not None and is_tiny[id(pod.shape)] for pod in pods]


def pod_rows(cluster: Cluster, holdings: Sequence[Holding]) -> Iterator[PodRow]:
    held: dict[int, list[HeldGpus]] = {}
    for _, pod, kind, count in holdings:
        held.setdefault(id(pod), []).append(HeldGpus(kind.resource, kind.model, kind.unit, kind.profile, count=count))
    for pod, is_negligible in zip(cluster.pods, negligible(cluster.pods), strict=True):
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
            negligible=is_negligible,
            gpus=held.get(id(pod), []),
        )
