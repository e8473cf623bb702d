"""How long pods waited to start, as counts that can be added up."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import UTC, date, datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from capacity.cluster.pods import Pod
from capacity.cluster.runs import Run
from capacity.report.analyse import Analysis

RecordedStarts = Callable[[Set[str]], Mapping[str, datetime]]  # Of the unfinished runs with these keys.

_FIRST_PODS = timedelta(minutes=2)  # A large job's first pods are still being made when the earliest starts.


class Waits(Counter[int]):
    """Pods by seconds, to three digits."""

    __init__ = dict.__init__  # Every workload has two, and Counter's own takes ten times as long.


class WaitKey(NamedTuple):
    day: date
    namespace: str
    gpu: str  # Empty for pods without GPUs.


class PodWait(NamedTuple):
    """`seconds` run from the pod's creation, and `total_seconds` from its job's submission, until a node took it."""

    day: date
    namespace: str
    gpu: str
    workload: str
    owner: str
    seconds: int
    total_seconds: int


def waits_since(previous: datetime, analysis: Analysis, recorded_starts: RecordedStarts) -> Counter[PodWait]:
    """A DaemonSet's pods never queue, and would drown the rest."""
    now = analysis.cluster.taken_at
    new = [
        pod
        for pod in analysis.cluster.pods
        if pod.started and previous < pod.started <= now and not pod.is_daemon_or_static
    ]
    if not new:
        return Counter()
    kinds = {holding.pod.key: holding.kind.key for holding in analysis.holdings if holding.pod}
    submitted, found = _submissions(new, analysis.cluster.runs, recorded_starts), Counter[PodWait]()
    for pod in new:
        if pod.started and pod.created:
            origins = pod.created, min(submitted.get(id(pod), pod.created), pod.created)
            own, total = (int(float(f"{max((pod.started - each).total_seconds(), 0):.3g}")) for each in origins)
            day, gpu = pod.started.astimezone(UTC).date(), kinds.get(pod.key, "")
            found[PodWait(day, pod.namespace, gpu, pod.top_level, pod.owner or "", own, total)] += 1
    return found


def _submissions(pods: Iterable[Pod], runs: Iterable[Run], recorded_starts: RecordedStarts) -> dict[int, datetime]:
    """For the pods with which a run began. One that replaces another, or adds to a service, waited in no queue."""
    going = {run.key: run for run in runs if not run.finished and (run.kueue_workload or not run.is_service)}
    members = [
        (pod, going[key])
        for pod in pods
        for ref in (pod.owner_or_self, *pod.ancestors)
        if (key := f"{pod.namespace}/{ref}") in going
    ]
    recorded, found = recorded_starts({run.key for _, run in members}), {}
    for pod, run in members:
        since = run.requeued or run.submitted
        # If all its pods were replaced, only the record still knows when it began.
        starts = [time for time in (run.started, recorded.get(run.key)) if time and time >= since]
        if pod.created and starts and pod.created <= min(starts) + _FIRST_PODS:
            found[id(pod)] = since
    return found


def percentile(waits: Mapping[int, int], percent: int) -> int | None:
    """The shortest wait that so many of the pods did not exceed."""
    if not waits:
        return None
    ordered = sorted(waits)
    so_far = list(accumulate(map(waits.__getitem__, ordered)))
    return ordered[bisect_left(so_far, so_far[-1] * percent / 100)]
