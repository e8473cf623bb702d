"""Start times for a report's queued work and waiting workloads."""

from collections import defaultdict

from msgspec import Struct

from capacity.report.pending import PendingAnalysis, PendingPod
from capacity.report.queued import Backlog, queued_key
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.starts.estimate import StartEstimate, TrackRecord
from capacity.simulation.starts.estimator import PastReader, StartEstimator


class Starts(Struct, frozen=True):
    """They move with the clock, so they are kept apart from the rows, and joined on reading.

    Of a workload in several parts, it is the next part's.
    """

    of_queued: dict[str, StartEstimate] = {}
    of_workload: dict[str, StartEstimate] = {}
    track_record: TrackRecord | None = None


def estimate_starts(
    snapshot: SchedulerSnapshot, backlog: Backlog, pending: PendingAnalysis, past: PastReader
) -> Starts:
    if not (backlog.work or pending.pods) or not (estimator := StartEstimator.with_evidence(snapshot, past())):
        return Starts()
    rows, pods = {queued_key(work): work for work in backlog.work}, {(p.namespace, p.name): p for p in pending.pods}
    held_up, top_levels = {}, {}
    for work in estimator.waiting:
        namespace = work.workload.namespace
        own = [pod for name in work.pods if (pod := pods.get((namespace, name)))]
        if (row := rows.get(work.key)) and not (row.never_fits or row.runs_elsewhere):
            held_up[work.key] = bool(row.hold or row.room or row.has_quota or row.verdict == "unknown")
        elif not row and own and all(map(_waits_for_room, own)):
            held_up[work.key] = any(pod.verdict != "fits" for pod in own)
        top_levels[work.key] = f"{namespace}/{work.top_level}"
    estimates, parts = estimator.estimates(held_up), defaultdict(list)
    for key, estimate in estimates.items():
        parts[top_levels[key]].append(estimate)
    of_workload = {key: min(found, key=lambda each: each.expected) for key, found in parts.items()}
    of_queued = {key: estimate for key, estimate in estimates.items() if key in rows}
    return Starts(of_queued, of_workload, estimator.track_record if held_up else None)


def _waits_for_room(pod: PendingPod) -> bool:
    """Preemption is not simulated, and nothing tells when a node will be back."""
    return not pod.never_fits and pod.verdict not in ("preempts", "unavailable")
