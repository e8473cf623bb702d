"""When a what-if that does not fit now would start, if it were submitted now."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from capacity.cluster.nodes import HOSTNAME
from capacity.cluster.topology import TopologyRequest
from capacity.cluster.workloads import Workload
from capacity.gc_pause import paused_gc
from capacity.scheduling.filters import DEFAULT_FILTERS
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.queue.events import StartNeeds
from capacity.simulation.starts.estimate import StartEstimate
from capacity.simulation.starts.estimator import PastReader, StartEstimator
from capacity.simulation.starts.present import WaitingWork, line_of
from capacity.simulation.whatif.candidate import Candidate
from capacity.simulation.whatif.result import WhatIfResult
from capacity.simulation.whatif.workload_fit import FitContext, QueueOption, admissions


@paused_gc()
def start_of(
    answer: WhatIfResult,
    candidates: Sequence[Candidate],
    context: FitContext,
    current: SchedulerSnapshot,
    past: PastReader,
) -> StartEstimate | None:
    """Of several workloads, that of the last. `current` is the cluster without the query's changes."""
    if not answer.has_to_wait:
        return None
    # A server answers many queries from one snapshot, and most of them change nothing in it.
    estimator = current.memoize("start estimator", lambda: StartEstimator.with_evidence(current, past()))
    # The track record goes first, so that it does not depend on which query came first.
    if not (estimator and estimator.track_record):
        return None
    query = context.query
    keys = [f"{each.workload.namespace}/{each.ref}" if each.ref else "" for each in candidates]
    replaced, since = set(filter(None, keys)), [estimator.waiting_since(key) if key else None for key in keys]
    changes_nodes = query.add_nodes or query.drain or query.drain_selector or query.lose
    if changes_nodes or any(each.replaces for each in candidates) or (replaced and estimator.knows_any(replaced)):
        estimator = estimator.after(context.snapshot, context.quotas, replaced)
    new = [_submitted(number, each, since[number], context, estimator) for number, each in enumerate(candidates)]
    held_up = {work.key: not judged.fits for (work, _), judged in zip(new, answer.workloads, strict=True)}
    found = estimator.estimates(held_up, new)
    return max(found.values(), key=lambda each: each.expected) if len(found) == len(new) else None


def _packed(workload: Workload, most_nodes: int | None) -> Workload:
    """On no more than so many nodes, with the same number of pods on each."""
    if not most_nodes:
        return workload
    (only,) = workload.pod_sets
    request = replace(only.topology or TopologyRequest(), slices=((HOSTNAME, -(-only.count // most_nodes)),))
    return replace(workload, pod_sets=(replace(only, topology=request),))


def _submitted(
    number: int, candidate: Candidate, since: datetime | None, context: FitContext, estimator: StartEstimator
) -> tuple[WaitingWork, StartNeeds]:
    """Work that waits already keeps its place. Bare requests join the first of their queues that takes them."""
    ways = []
    for admission in admissions(candidate, context.quotas):
        options = [QueueOption(candidate, admission, each, context) for each in admission.assignments]
        assignments = [
            option.allowance.assignment._replace(workload=_packed(option.workload, context.query.max_nodes))
            for option in options
        ]
        added = [each for each in options[0].filters if each not in DEFAULT_FILTERS]
        needs = estimator.model.needs_by(assignments, added)
        ways.append((needs, assignments[0].queue))
    needs, queue = max(ways, key=lambda way: estimator.model.vacated.allocation_for(way[0]) is not None)
    workload = replace(candidate.workload, queue=queue)
    line, since = line_of(workload, context.snapshot), since or context.snapshot.cluster.taken_at
    # No real key has a space.
    return WaitingWork(f"new {number}", workload, since, line), needs
