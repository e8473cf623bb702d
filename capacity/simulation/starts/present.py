"""The work that runs and waits in a snapshot, as the simulation takes it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from capacity.accelerators import gpus_in
from capacity.admission.admit import Step
from capacity.admission.flavors import ANY_TAINT
from capacity.admission.scheduler_queues import queue_of
from capacity.admission.waiting import workload_of
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.queues import QueuedWorkload
from capacity.cluster.runs import Run
from capacity.cluster.state import ClusterState
from capacity.cluster.workloads import MAIN, PodSet, Workload
from capacity.resources import Resources
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.queue.events import Allocation, StartNeeds
from capacity.simulation.queue.model import QueueModel
from capacity.simulation.starts.history import RunFeatures
from capacity.simulation.starts.trials import WaitingJob
from capacity.sources.runs import run_key_of


class WaitingWork(NamedTuple):
    """Queued work, or the other pending pods of one run. `key` is the namespace and its `Kind/name`."""

    key: str
    workload: Workload
    since: datetime
    line: str
    top_level: str = ""
    run: Run | None = None
    pods: Sequence[str] = ()
    only: Step | None = None  # The step of admission that it has yet to pass.
    is_admitted: bool = False

    @property
    def place(self) -> tuple[bool, int, datetime, str]:
        return not self.is_admitted, -self.workload.priority, self.since, self.key

    @property
    def traits(self) -> RunFeatures:
        if run := self.run:
            return RunFeatures.of(run.workload, run.owner, is_service=run.is_service)
        return RunFeatures.of(self.workload, None)

    def waiter(self, needs: StartNeeds, held: Allocation | None = None) -> WaitingJob:
        """Work that is admitted has been charged already, and gives that back at its end."""
        if self.is_admitted and needs.options:
            held = held or Allocation(needs.options[0].charges, {})
            needs = StartNeeds([each._replace(charges=()) for each in needs.options])
        return WaitingJob(self.key, self.traits, self.since.timestamp(), self.workload.priority, needs, held)

    def needs(self, model: QueueModel) -> StartNeeds:
        """Pods that are no gang start together if they ever could, and else one first."""
        needs = model.needs(self.workload, only=self.only)
        loose = [replace(each, count=1, min_count=1) for each in self.workload.pod_sets if each.gang is None]
        if loose and not model.vacated.allocation_for(needs):
            return model.needs(replace(self.workload, pod_sets=(loose[0],)), only=self.only)
        return needs


def line_of(workload: Workload, snapshot: SchedulerSnapshot) -> str:
    """Work without a queue is all in one line."""
    if (queue := workload.queue) is None:
        return ""
    route = snapshot.index.quotas.kueue.route(workload.namespace, queue.name) if queue.system == "kueue" else None
    return f"{queue.system}/{route.queue.name if route else queue.name}"


def waiting_work(snapshot: SchedulerSnapshot) -> Iterator[WaitingWork]:
    cluster, runs = snapshot.cluster, {}
    for run in (run for run in cluster.runs if not run.finished):
        runs[run.key] = run
        if run.kueue_workload:
            runs[f"{run.workload.namespace}/Workload/{run.kueue_workload}"] = run
    for work in cluster.queued_workloads:
        keys = [f"{work.namespace}/{owner}" for owner in work.owners]
        workload, its_run = _of_queued(work), next(filter(None, map(runs.get, keys)), None)
        yield WaitingWork(
            key=keys[0],
            workload=workload,
            since=work.since or cluster.taken_at,
            line=line_of(workload, snapshot),
            top_level=work.top_level,
            run=its_run,
            pods=work.pods,
            only="resource-quota" if work.held_by == "quota" else None if work.replicas else "queue",
            is_admitted=work.has_quota,
        )
    for (namespace, ref), pods in _other_pending(cluster).items():
        workload, its_run = _of_pods(ref, pods, cluster), runs.get(f"{namespace}/{ref}")
        yield WaitingWork(
            key=f"{namespace}/{ref}",
            workload=workload,
            since=min(pod.created or cluster.taken_at for pod in pods),
            line=line_of(workload, snapshot),
            top_level=pods[0].top_level,
            run=its_run,
            pods=[pod.name for pod in pods],
            only="queue" if workload.queue else "resource-quota",
            is_admitted=workload.queue is None,  # Only Volcano and KAI look at a quota once pods exist.
        )


def _of_queued(work: QueuedWorkload) -> Workload:
    """Where only totals are known, they are shared evenly among pods that may tolerate anything."""
    if work.sets:
        return workload_of(work)
    totals = work.totals or work.requests
    count = work.totals_of or gpus_in(totals) or 1
    requests = Resources({name: amount // count for name, amount in totals.items()})
    pod_set = PodSet(MAIN, PodShape(requests, tolerations=ANY_TAINT), count, count)
    return replace(workload_of(work), pod_sets=(pod_set,))


def _other_pending(cluster: ClusterState) -> dict[tuple[str, str], list[Pod]]:
    """Nothing tells when a gate will be lifted."""
    queued = {(work.namespace, name) for work in cluster.queued_workloads for name in work.pods}
    found = defaultdict(list)
    for pod in cluster.pending:
        if not (pod.shape.gates or pod.is_daemon_or_static or (pod.namespace, pod.name) in queued):
            found[run_key_of(pod)].append(pod)
    return found


def _of_pods(ref: str, pods: Sequence[Pod], cluster: ClusterState) -> Workload:
    (kind, _, name), first, alike = ref.partition("/"), pods[0], defaultdict(list)
    for pod in pods:
        alike[pod.shape].append(pod)
    sets = [PodSet("", shape, len(own), len(own), labels=own[-1].labels, gang=None) for shape, own in alike.items()]
    return Workload(
        namespace=first.namespace,
        kind=kind,
        name=name,
        pod_sets=tuple(sets),
        queue=queue_of(first, cluster),
        priority=first.shape.priority,
    )
