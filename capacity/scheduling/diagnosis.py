"""Why a pending pod waits. Each is judged alone against the snapshot."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np

from capacity.accelerators import awaits_gpus, is_gpu
from capacity.cluster.pods import DEFAULT_SCHEDULER, Pod
from capacity.resources.names import HAMI_RESOURCES, is_extended
from capacity.scheduling.absent_devices import unadvertised_gpus, unhealthy_devices
from capacity.scheduling.autoscaling import ScaleUp, ScaleUpStatus, best_option, expansion_options
from capacity.scheduling.causes import Cause
from capacity.scheduling.filters.hami_cards import is_hami_node, is_under_quota
from capacity.scheduling.filters.inter_pod_affinity import anti_affinity_terms_of
from capacity.scheduling.filters.node_resources import free_for
from capacity.scheduling.framework import FilterResult, run_filters
from capacity.scheduling.node_table import UNLIMITED, Counts, Mask, has_any, is_down
from capacity.scheduling.preemption import after_preemption, kai_rank
from capacity.scheduling.snapshot import SchedulerSnapshot

Verdict = Literal[
    "gated", "fits", "never", "preempts", "scales", "capped", "unavailable", "fragmented", "waiting", "unknown"
]
# Why a pod that fits nowhere may yet start with nobody touching it.
TransientCause = Literal["unhealthy-devices", "new-claim", "new-node", "no-driver"]

NEW_POD = timedelta(minutes=10)
# With one of these, no node of any size would do.
_POD_FAULTS: set[Cause] = {"claim-missing", "claim-lost", "claim-deleting", "claim-unbound", "device-class"}
_CLAIM_AWAITED: set[Cause] = {"claim-missing", "claim-unbound"}
_SCALING: dict[ScaleUpStatus, Verdict] = {
    "arriving": "scales",
    "adds": "scales",
    "unmatched": "unknown",
    "failing": "waiting",
    "at-limit": "capped",
    "no-size": "unknown",
}


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict
    now: FilterResult
    empty: FilterResult
    by_preemption: Mask
    never_fits: bool
    excuse: TransientCause | None
    scaling: ScaleUp | None


def diagnose(pod: Pod, snapshot: SchedulerSnapshot) -> Diagnosis:
    now, empty = run_filters(pod, snapshot), run_filters(pod, snapshot.without_workloads())
    by_preemption = ~snapshot.nodes.every()
    if not has_any(now.fits) and (cleared := after_preemption(pod, snapshot)):
        by_preemption = run_filters(pod, cleared).fits
    could_grow = not (
        has_any(now.fits) or has_any(by_preemption) or any(b.cause in _POD_FAULTS for b in empty.blockers)
    )
    could_grow = could_grow and all(b.cause != "card-quota" for b in now.blockers)
    scaling = best_option(pod, expansion_options(pod, snapshot)) if could_grow else None
    if scaling and scaling.outlook == "no-size" and has_any(empty.fits):
        scaling = None
    verdict = _SCALING[scaling.outlook] if scaling else _verdict(pod, snapshot, now, empty, by_preemption)
    never = verdict == "never"
    excuse = _transient_cause(pod, snapshot, empty) if never else None
    return Diagnosis("gated" if pod.shape.gates else verdict, now, empty, by_preemption, never, excuse, scaling)


def equivalence_key(pod: Pod, snapshot: SchedulerSnapshot) -> Hashable:
    """All that a diagnosis depends on. Pods with the same key share one."""
    shape = pod.shape
    has_claims = bool(shape.claims or shape.device_claims)
    selectors = [term.selector for term in shape.affinity + shape.anti_affinity] + [r.selector for r in shape.spread]
    keys = {need.key for selector in selectors for need in selector or ()}
    keys.update(key for constraint in shape.spread for key in constraint.match_label_keys)
    anti_affinity_terms = tuple(anti_affinity_terms_of(pod, next(snapshot.with_nominated_pods(pod))))
    return (
        shape,
        pod.namespace if selectors or has_claims or anti_affinity_terms or is_under_quota(pod, snapshot) else None,
        tuple((key, pod.labels.get(key)) for key in sorted(keys)),
        anti_affinity_terms,
        pod.key if pod.nominated_node else None,
        has_claims and _is_new(pod, snapshot),
        *(kai_rank(pod, snapshot) or ()),
    )


def _verdict(
    pod: Pod, snapshot: SchedulerSnapshot, now: FilterResult, empty: FilterResult, by_preemption: Mask
) -> Verdict:
    if has_any(now.fits):
        return "unknown" if now.unchecked else "fits"
    if not has_any(empty.fits):
        return "unknown" if is_beyond_judging(pod, snapshot) else "never"
    if has_any(by_preemption):
        return "unknown" if now.unchecked else "preempts"
    if snapshot.nodes.flag(is_down)[empty.fits].all():
        return "unavailable"
    return (
        "fragmented" if _is_fragmented(pod, snapshot, now, empty.fits & snapshot.nodes.in_state("open")) else "waiting"
    )


def is_beyond_judging(pod: Pod, snapshot: SchedulerSnapshot) -> bool:
    """Pools may be there unseen, and other schedulers hand out resources that are in no node's allocatable."""
    if "NodePool" in snapshot.cluster.unreadable_kinds or snapshot.cluster.autoscaler_is_starting:
        return True
    if any(map(pod.shape.requests.amount, snapshot.cluster.unjudged_resources)):
        return True
    if pod.shape.scheduler == DEFAULT_SCHEDULER:
        return False
    asked = [name for name, amount in pod.shape.requests.items() if amount]
    if snapshot.nodes.flag(is_hami_node).any():
        asked = [name for name in asked if name not in HAMI_RESOURCES]
    return any(not snapshot.nodes.allocatable(name).any() for name in asked)


def _is_fragmented(pod: Pod, snapshot: SchedulerSnapshot, now: FilterResult, among: Mask) -> bool:
    needs = [
        (asked, free_for(pod, name, snapshot))
        for name, asked in pod.shape.requests.items()
        if name not in HAMI_RESOURCES
    ]
    needs += [
        (b.asked or 0, b.available) for b in now.blockers if b.cause == "device-shortage" and b.available is not None
    ]
    alone, nodes = among.copy(), among.nonzero()[0]
    for asked, free in needs:
        if asked:
            alone &= free >= asked
            if np.minimum(np.maximum(free[nodes], 0), min(asked, UNLIMITED)).sum(dtype=np.float64) < asked:
                return False
    return not has_any(alone)


def _transient_cause(pod: Pod, snapshot: SchedulerSnapshot, empty: FilterResult) -> TransientCause | None:
    def fits_with(extra_room: Mapping[str, Counts], *, is_repaired: bool = False) -> bool:
        roomier = snapshot.without_workloads().with_extra_room(extra_room)
        roomier.is_repaired |= is_repaired
        return bool(run_filters(pod, roomier).fits.any())

    unhealthy = {name: unhealthy_devices(name, snapshot.nodes) for name in filter(is_extended, pod.shape.requests)}
    could_help = any(map(np.count_nonzero, unhealthy.values())) or any(b.cause == "card-share" for b in empty.blockers)
    if could_help and fits_with(unhealthy, is_repaired=True):
        return "unhealthy-devices"
    gpus, bare = [*filter(is_gpu, pod.shape.requests)], snapshot.nodes.flag(awaits_gpus)
    if has_any(bare) and fits_with(dict.fromkeys(gpus, bare * UNLIMITED)):
        return "new-node"
    absent = {name: unadvertised_gpus(name, snapshot.nodes) for name in gpus}
    if any(map(np.count_nonzero, absent.values())) and fits_with(absent):
        return "no-driver"
    rest = [each.rejects for each in empty.blockers if each.cause not in _CLAIM_AWAITED]
    return "new-claim" if _is_new(pod, snapshot) and not np.any(rest, axis=0).all() else None


def _is_new(pod: Pod, snapshot: SchedulerSnapshot) -> bool:
    return pod.created is not None and snapshot.cluster.taken_at - pod.created < NEW_POD
