"""Who holds what."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain

from msgspec import Struct
from msgspec.structs import asdict

from capacity.accelerators import gpus_in
from capacity.accelerators.inventory import GpuAllocation
from capacity.accelerators.offers import GpuKind
from capacity.cluster.keys import NODE, SHAPE
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.state import ClusterState
from capacity.memo import Memo
from capacity.resources import Resources


class HeldGpus(GpuKind, frozen=True, kw_only=True):
    count: int


class PodRow(Struct, frozen=True, gc=False):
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
    gpus: Sequence[HeldGpus]
    top_level: str | None = None


class AskingPod(PodRow, frozen=True):
    """With the GPUs that it asks for, if it holds none: it is pending, or on a node that is virtual or gone."""

    asked_gpus: int = 0


def count_negligible(cluster: ClusterState) -> int:
    """The bound pods that ask for next to nothing, and so make their nodes look emptier than they are."""
    column = cluster.pod_table.column
    return int((column(SHAPE).numbers(_is_tiny) & column(NODE).numbers(bool)).sum())


def _is_tiny(shape: PodShape) -> bool:
    return not shape.device_claims and shape.requests.is_negligible()


def pod_rows(
    cluster: ClusterState, holdings: Sequence[GpuAllocation], claimed: Mapping[str, int], memo: Memo
) -> Iterator[PodRow]:
    """`claimed` holds the GPUs that each pending pod's claims ask for."""
    nodes: dict[str | None, tuple[Sequence[Pod], list[GpuAllocation], Mapping[str, int]]]
    nodes = {node: (pods, [], {} if node else claimed) for node, pods in cluster.pods_by_node.items()}
    for each in holdings:
        if each.pod:
            nodes[each.pod.node][1].append(each)
    sizes: dict[int, tuple[bool, int]] = {}
    return chain.from_iterable(memo.map("pods", lambda _, each: list(_rows(*each, sizes)), nodes))


def _rows(
    pods: Sequence[Pod],
    holdings: Sequence[GpuAllocation],
    claimed: Mapping[str, int],
    sizes: dict[int, tuple[bool, int]],
) -> Iterator[PodRow]:
    """`sizes` spares working out again what pods with one shape share."""
    held: dict[tuple[str, str], list[HeldGpus]] = defaultdict(list)
    for _, pod, kind, count in holdings:
        assert pod
        held[pod.namespace, pod.name].append(HeldGpus(kind.resource, kind.model, kind.unit, kind.profile, count=count))
    for pod in pods:
        if id(pod.shape) not in sizes:
            sizes[id(pod.shape)] = _is_tiny(pod.shape), gpus_in(pod.shape.requests)
        is_tiny, asked = sizes[id(pod.shape)]
        row = PodRow(
            namespace=pod.namespace,
            name=pod.name,
            node=pod.node,
            workload=pod.workload,
            top_level=pod.top_level,
            phase=pod.phase,
            terminating=pod.deletion_timestamp is not None,
            priority=pod.shape.priority,
            created=pod.created,
            requests=pod.shape.requests,
            negligible=is_tiny and pod.node is not None,
            gpus=held.get((pod.namespace, pod.name), ()),
        )
        asked += claimed.get(pod.key, 0) if claimed else 0
        yield AskingPod(**asdict(row), asked_gpus=asked) if asked and not row.gpus else row
