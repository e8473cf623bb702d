"""Who holds what."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from capacity.accelerators.offers import GpuKind
from capacity.accelerators.stock import Holding
from capacity.cluster.pods import Pod, PodShape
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


def is_negligible(pod: Pod) -> bool:
    """A bound pod that asks for next to nothing makes its node look emptier than it is."""
    return pod.node is not None and not pod.shape.device_claims and _asks_nothing(pod.shape)


@lru_cache(maxsize=4096)
def _asks_nothing(shape: PodShape) -> bool:
    return shape.requests.is_negligible()


def pod_rows(cluster: Cluster, holdings: Sequence[Holding]) -> Iterator[PodRow]:
    held: dict[int, list[HeldGpus]] = {}
    for _, pod, kind, count in holdings:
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
            negligible=is_negligible(pod),
            gpus=held.get(id(pod), []),
        )
