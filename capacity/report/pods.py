"""Who holds what."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from operator import attrgetter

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
) -> Iterable[PodRow]:
    """`claimed` holds the GPUs that each pending pod's claims ask for."""
    pods, new_pods = memo.group("pods by key", cluster.pods, attrgetter("key"))
    held, new_held = memo.group("holdings by pod", [each for each in holdings if each.pod], attrgetter("pod.key"))
    size_of = cache(_size_of)  # Many pods have one shape.

    def item_of(key: str) -> tuple[Pod, Sequence[GpuAllocation], int] | None:
        return (pods[key][0], held.get(key, ()), claimed.get(key, 0)) if key in pods else None

    rows = memo.update("pod rows", lambda _, each: _row(*each, size_of), item_of, [*new_pods, *new_held], claimed)
    return rows.values()


def _size_of(shape: PodShape) -> tuple[bool, int]:
    return _is_tiny(shape), gpus_in(shape.requests)


def _row(
    pod: Pod, holdings: Sequence[GpuAllocation], claimed: int, size_of: Callable[[PodShape], tuple[bool, int]]
) -> PodRow:
    is_tiny, asked = size_of(pod.shape)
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
        gpus=[HeldGpus(k.resource, k.model, k.unit, k.profile, count=count) for _, _, k, count in holdings] or (),
    )
    return AskingPod(**asdict(row), asked_gpus=asked + claimed) if asked + claimed and not holdings else row
