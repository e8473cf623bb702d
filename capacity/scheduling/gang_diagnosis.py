"""Why a workload has no place on the nodes. Quotas are not looked at."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from msgspec.structs import replace

from capacity.admission.flavors import ANY_TAINT
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.selectors import selects
from capacity.cluster.workloads import Workload
from capacity.resources.amounts import NOTHING
from capacity.resources.names import PODS, is_extended
from capacity.scheduling.absent_devices import unadvertised_gpus, unhealthy_devices
from capacity.scheduling.autoscaling import ScaleUp, best_option
from capacity.scheduling.filters import DEFAULT_FILTERS
from capacity.scheduling.filters.inter_pod_affinity import anti_affinity_terms_of
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.gang import MAX_PER_NODE
from capacity.scheduling.gang_bounds import GangShortfall, first_shortfall
from capacity.scheduling.gang_growth import Growth, NewNodeTest
from capacity.scheduling.gang_parts import parts_of, pods_of, stages_of
from capacity.scheduling.gang_placement import ClosestDomain, GangPlacement, best_attempt
from capacity.scheduling.gang_trial import GangTrial, emptied, needs_only_counting, without_size
from capacity.scheduling.node_table import UNLIMITED
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.scheduling.topology_layout import layouts
from capacity.serialization import digest_of

GangVerdict = Literal["fits", "waiting", "scales", "capped", "never", "unknown"]


@dataclass(frozen=True)
class GangDiagnosis:
    """`attempt` is its placement if it fits, and else as much of it as there is room for now.

    A `shortfall` holds even on the empty cluster with every pool at its limit. It comes with `never` or `capped`.
    """

    verdict: GangVerdict
    attempt: GangPlacement
    snapshot: SchedulerSnapshot
    filters: Sequence[FilterPlugin]
    shortfall: GangShortfall | None = None
    scaling: ScaleUp | None = None
    awaits_repair: bool = False  # Only devices that are unhealthy or lack a driver keep it from the empty cluster.

    @property
    def wanted(self) -> int:
        return sum(self.attempt.wanted)

    @property
    def fitting(self) -> int:
        return sum(self.attempt.fitting)

    @property
    def closest(self) -> ClosestDomain | None:
        return self.attempt.closest

    @cached_property
    def nodes_short(self) -> int | None:
        """Empty nodes of the best kind that the missing pods would fill. None where their count alone would not do."""
        workload, empty = self.attempt.workload, emptied(self.snapshot)
        trial, nodes = GangTrial.of(pods_of(workload), empty, self.filters), 0.0
        for position, pod, count in _missing(self.attempt):
            layout = layouts(workload.pod_sets[position].topology, empty.index)[-1]
            room = trial.room(pod)
            per_node = int((room.per_node * layout.eligible).max(initial=0))
            is_one_node = layout.required is not None and len(layout.required.values) == empty.nodes.size
            if not per_node or room.is_coupled or layout.slices or layout.exclusive or is_one_node:
                return None
            nodes += count / per_node
        return math.ceil(round(nodes, 9)) or None


def diagnose_workload(
    workload: Workload,
    snapshot: SchedulerSnapshot,
    filters: Sequence[FilterPlugin] = DEFAULT_FILTERS,
    new_node_test: NewNodeTest | None = None,
) -> GangDiagnosis:
    now = best_attempt(workload, snapshot, filters)
    if now.is_whole:
        return GangDiagnosis("fits", now, snapshot, filters)
    empty, growth = emptied(snapshot), Growth(snapshot, new_node_test)
    scaling, is_enough = _scaling(now, growth, snapshot)
    if is_enough:
        return GangDiagnosis("scales", now, snapshot, filters, scaling=scaling)
    if scaling and scaling.outlook == "failing":
        return GangDiagnosis("waiting", now, snapshot, filters, scaling=scaling)
    alone = _without_outside_affinity(workload)
    is_possible = (now if snapshot is empty and alone is workload else best_attempt(alone, empty, filters)).is_whole
    shortfall = None if is_possible else _shortfall(alone, empty, filters, growth)
    repaired = _repaired(alone, empty) if shortfall and not scaling else None
    if repaired and not _shortfall(alone, repaired, filters, growth):
        return GangDiagnosis("unknown", now, snapshot, filters, awaits_repair=True)
    verdict: GangVerdict = "capped" if scaling else "waiting" if is_possible else "never" if shortfall else "unknown"
    return GangDiagnosis(verdict, now, snapshot, filters, shortfall, scaling)


def can_ever_fit(workload: Workload, snapshot: SchedulerSnapshot) -> GangDiagnosis:
    """Its diagnosis on the empty cluster, so never `waiting`."""
    return diagnose_workload(_without_outside_affinity(workload), emptied(snapshot))


def room_key(workload: Workload, snapshot: SchedulerSnapshot) -> Hashable | None:
    """The same for workloads whose pods differ in size, but of which every node holds as many, now and when empty.

    It stands for all that a diagnosis reads of the nodes. None unless placing the workload is a matter of counting.
    """
    if len(pods := pods_of(workload)) != 1 or not needs_only_counting(pods[0].shape, snapshot):
        return None
    (first,), (pod,) = workload.pod_sets, pods
    if first.groups > 1 or (first.topology and first.topology.exclusive):
        return None
    requests, view = pod.shape.requests.amounts(), next(snapshot.with_nominated_pods(pod))
    case = *requests, *map(bool, requests.values()), pod.shape.priority, *anti_affinity_terms_of(pod, view)
    room_for = snapshot.memoize(("room", case), lambda: _room_digests(workload, pod, snapshot))
    counts = first.count, first.min_count, workload.min_available
    return without_size(pod.shape), counts, first.topology, first.stages, case, room_for(*requests.values())


def _room_digests(workload: Workload, pod: Pod, snapshot: SchedulerSnapshot) -> Callable[..., str]:
    """Its result maps other amounts of this pod's requests to a digest of how many such pods each node holds."""
    anywhere = replace(pod, shape=PodShape(NOTHING, priority=pod.shape.priority, tolerations=ANY_TAINT))
    views = dict.fromkeys([snapshot, empty := emptied(snapshot), _repaired(workload, empty)])
    names, sizes = [name for name, amount in pod.shape.requests.items() if amount], set[tuple[int, ...]]()
    for trial in (GangTrial(view, DEFAULT_FILTERS, True) for view in views if view):
        among = trial.eligible(anywhere)
        sizes.update(zip(*(trial.free(name, pod)[among].clip(0).tolist() for name in names), strict=True))
    free = np.array(sorted(sizes), np.int64).reshape(len(sizes), len(names))  # A row for each distinct node.

    @lru_cache(maxsize=8)  # For the flavors of one workload.
    def digest(*amounts: int) -> str:
        asked = [min(amount, 2 * UNLIMITED) for amount in amounts if amount]
        return digest_of(np.minimum.reduce(free // asked, axis=1, initial=MAX_PER_NODE).tobytes())

    return digest


def _repaired(workload: Workload, empty: SchedulerSnapshot) -> SchedulerSnapshot | None:
    """With all of the devices that it asks for back at work. None if none is out."""
    names = tuple(sorted({name for each in workload.pod_sets for name in each.shape.requests if is_extended(name)}))

    def build() -> SchedulerSnapshot | None:
        out = {n: np.maximum(unhealthy_devices(n, empty.nodes), unadvertised_gpus(n, empty.nodes)) for n in names}
        return empty.with_extra_room(out) if any(map(np.any, out.values())) else None

    return empty.memoize(("repaired", names), build)


def _without_outside_affinity(workload: Workload) -> Workload:
    """The pods that it wants to be near may come at any time."""
    sets = workload.pod_sets
    if not any(each.shape.affinity for each in sets):
        return workload
    inside = [
        tuple(term for term in each.shape.affinity if any(selects(term.selector, other.labels) for other in sets))
        for each in sets
    ]
    kept = (replace(each, shape=replace(each.shape, affinity=terms)) for each, terms in zip(sets, inside, strict=True))
    return replace(workload, pod_sets=tuple(kept))


def _missing(attempt: GangPlacement) -> Iterator[tuple[int, Pod, int]]:
    counts = zip(pods_of(attempt.workload), attempt.wanted, attempt.fitting, strict=True)
    return ((at, pod, wanted - fitting) for at, (pod, wanted, fitting) in enumerate(counts) if fitting < wanted)


def _scaling(attempt: GangPlacement, growth: Growth, snapshot: SchedulerSnapshot) -> tuple[ScaleUp | None, bool]:
    """The pool that would grow for the missing pods, and whether the limits let it grow enough.

    No autoscaler chooses a node's rack, and none sees pods that Kueue holds back for want of a place.
    """
    missing = list(_missing(attempt))
    for position, pod, _ in missing:
        layout = layouts(attempt.workload.pod_sets[position].topology, snapshot.index)[-1]
        if layout.required or layout.slices or layout.is_kueues or not any(x.size for x in growth.options(pod)):
            return None, False
    pod = max(missing, key=lambda each: each[2])[1]
    options = [each for each in growth.options(pod) if each.size]
    if growth.covers([(pod, count) for _, pod, count in missing]):
        return best_option(pod, options), True
    if not snapshot.emptied and (failing := next((each.pool for each in options if each.pool.is_failing), None)):
        return ScaleUp(failing.name, "failing"), False
    return ScaleUp(options[0].pool.name, "at-limit"), False


def _shortfall(
    workload: Workload, empty: SchedulerSnapshot, filters: Sequence[FilterPlugin], growth: Growth
) -> GangShortfall | None:
    sets, pods = workload.pod_sets, pods_of(workload)
    trial = GangTrial.of(pods, empty, filters)

    def among(counts: dict[int, int]) -> GangShortfall | None:
        return first_shortfall(parts_of(sets, pods, counts, empty.index), trial, growth)

    least = [min(each.min_count, each.count) for each in sets]
    for stage in stages_of(workload):
        if found := among({position: least[position] for position in stage}):
            return found
    if workload.min_available > sum(least):
        alone = [among({position: each.count}) for position, each in enumerate(sets)]
        most = sum(x.most if x and not x.level else each.count for x, each in zip(alone, sets, strict=True))
        if most < workload.min_available:
            return GangShortfall(PODS, workload.min_available, most)
    return None
