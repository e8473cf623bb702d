"""The room that nodes have for a gang's next pods, once its earlier ones are in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from capacity.cluster.pods import Pod, PodShape
from capacity.resources import Resources
from capacity.resources.amounts import NOTHING
from capacity.resources.names import PODS, is_extended
from capacity.scheduling.autoscaling import is_plain
from capacity.scheduling.filters import DEFAULT_FILTERS
from capacity.scheduling.filters.hami_cards import is_hami_node
from capacity.scheduling.filters.inter_pod_affinity import anti_affinity_terms_of
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.framework import run_filters
from capacity.scheduling.gang import MAX_PER_NODE, ReplicaPlacer
from capacity.scheduling.node_table import UNLIMITED, Counts, Mask, has_any
from capacity.scheduling.snapshot import SchedulerSnapshot

_ONE_POD = Resources({PODS: 1})


class Room(NamedTuple):
    """How many copies of a pod fit. If they are coupled, as by anti-affinity, these are only upper bounds."""

    per_node: Counts
    total: int = UNLIMITED
    is_coupled: bool = False


@dataclass(frozen=True)
class GangTrial:
    """Where only requests tell the pods apart, placing them is arithmetic, and `taken` stands in for a clone."""

    snapshot: SchedulerSnapshot
    filters: Sequence[FilterPlugin]
    is_arithmetic: bool
    taken: dict[str, Counts] = field(default_factory=dict)

    @classmethod
    def of(cls, pods: Sequence[Pod], snapshot: SchedulerSnapshot, filters: Sequence[FilterPlugin]) -> "GangTrial":
        is_arithmetic = filters is DEFAULT_FILTERS and all(needs_only_counting(pod.shape, snapshot) for pod in pods)
        return cls(snapshot, filters, is_arithmetic)

    def room(self, pod: Pod) -> Room:
        if not self.is_arithmetic:
            placer = ReplicaPlacer(pod, self.snapshot, self.filters)
            return Room(placer.room, placer.total, placer.is_coupled)
        room = self.eligible(pod) * MAX_PER_NODE
        for resource, asked in pod.shape.requests.items():
            if asked:
                np.minimum(room, self.free(resource, pod) // min(asked, 2 * UNLIMITED), out=room)
        return Room(np.maximum(room, 0, out=room))

    def copies(self, requests: Resources, pod: Pod, beside: Resources = NOTHING) -> Counts:
        """No more of these requests fit on each node, `beside` others. What a node does not advertise binds nothing."""
        copies = self.snapshot.nodes.zeros() + UNLIMITED
        for resource, asked in requests.items():
            if asked:
                free = self.free(resource, pod) - min(beside.amount(resource), UNLIMITED)
                is_advertised = self.snapshot.nodes.allocatable(resource) > 0
                np.minimum(copies, free // min(asked, 2 * UNLIMITED), out=copies, where=is_advertised)
        return np.maximum(copies, 0, out=copies)

    def displaced(self, pod: Pod, other: Pod, room: Counts) -> Counts:
        """How much of another pod's `room` on each node this one would take, at least."""
        return room - np.minimum(room, self.copies(other.shape.requests, other, beside=pod.shape.requests))

    def with_pods(self, pod: Pod, per_node: Counts) -> "GangTrial":
        if not self.is_arithmetic:
            snapshot = self.snapshot.clone()
            assume_copies(snapshot, pod, per_node)
            return GangTrial(snapshot, self.filters, False)
        taken = dict(self.taken)
        for resource, asked in pod.shape.requests.items():
            taken[resource] = taken.get(resource, 0) + per_node * min(asked, UNLIMITED)
        return GangTrial(self.snapshot, self.filters, True, taken)

    def _view(self, pod: Pod) -> SchedulerSnapshot:
        return next(self.snapshot.with_nominated_pods(pod))

    def free(self, resource: str, pod: Pod) -> Counts:
        free = self.snapshot.memoize(("free", resource, pod.shape.priority), lambda: self._view(pod).free(resource))
        return free - self.taken[resource] if resource in self.taken else free

    def eligible(self, pod: Pod) -> Mask:
        shape = without_size(pod.shape)
        repelled_by = tuple(anti_affinity_terms_of(pod, self._view(pod)))
        return self.snapshot.memoize(
            ("eligible", shape, repelled_by), lambda: run_filters(replace(pod, shape=shape), self.snapshot).fits
        )


def emptied(snapshot: SchedulerSnapshot) -> SchedulerSnapshot:
    """Unlike a lone pod, a gang brings its own neighbours."""
    if snapshot.emptied and not snapshot.ignores_neighbours:
        return snapshot
    return snapshot.memoize("empty", lambda: snapshot.without_workloads(ignores_neighbours=False))


def without_size(shape: PodShape) -> PodShape:
    """Thousands of waiting workloads may differ only in size, and share all other work through this."""
    return replace(shape, requests=_ONE_POD, limits=NOTHING, overhead=NOTHING, unit_typos=())


def assume_copies(snapshot: SchedulerSnapshot, pod: Pod, per_node: Counts) -> None:
    for copy in range(int(per_node.max(initial=0))):
        snapshot.assume(pod, np.flatnonzero(per_node > copy))


def needs_only_counting(shape: PodShape, snapshot: SchedulerSnapshot) -> bool:
    if not is_plain(shape) or shape.disks or shape.new_claims:
        return False
    hands_out_devices = snapshot.cluster.device_classes or has_any(snapshot.nodes.flag(is_hami_node))
    return not (hands_out_devices and any(map(is_extended, shape.requests)))
