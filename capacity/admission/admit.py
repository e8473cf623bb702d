"""Whether a workload gets past its namespace's ResourceQuotas and its queue, be that Kueue's, Volcano's or KAI's."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from capacity.admission.defaults import extended_resource_tolerations
from capacity.admission.flavor_assigner import FlavorAssigner
from capacity.admission.flavors import ANY_TAINT
from capacity.admission.quotas import Quotas, member_of, stages_of
from capacity.admission.resource_quota import covers
from capacity.admission.results import Admission, Amount, Assignment, Hold, QuotaCheck, QuotaLimit, first_hold
from capacity.admission.scheduler_queues import QUEUE_KINDS
from capacity.cluster.pods import Pod
from capacity.cluster.queues import VOLCANO_SCHEDULER
from capacity.cluster.taints import Toleration
from capacity.cluster.workloads import MAIN, PodSet, QueueName, Workload
from capacity.resources.names import by_importance

Step = Literal["queue", "resource-quota"]


def admit(workload: Workload, quotas: Quotas, *, covered_only: bool = False, only: Step | None = None) -> Admission:
    """With all its pods if it can be, and else with as many as it can, down to the fewest that it could run with.

    Nothing is charged. With `covered_only`, a resource that its Kueue queue does not cover is no objection. `only` one
    of the two steps is for work that is past the other.
    """
    whole = _admit(workload, quotas, covered_only, only)
    spare = max((each.count - each.min_count for each in workload.pod_sets), default=0)
    if not whole.hold or spare <= 0:
        return whole
    best, low, high = _admit(_reduced(workload, 0, spare), quotas, covered_only, only), 0, spare
    while not best.hold and high - low > 1:
        middle = (low + high) // 2
        found = _admit(_reduced(workload, middle, spare), quotas, covered_only, only)
        best, low, high = (best, low, middle) if found.hold else (found, middle, high)
    return best


def admit_pod(
    pod: Pod, queue: QueueName | None, quotas: Quotas, *, covered_only: bool = False, only: Step | None = None
) -> Admission:
    kind, _, name = pod.owner_or_self.partition("/")
    kind, name = ("PodGroup", pod.group) if pod.group else (kind, name)
    pod_set = PodSet(MAIN, pod.shape, 1, 1, labels=pod.labels)
    workload = Workload(namespace=pod.namespace, kind=kind, name=name, pod_sets=(pod_set,), queue=queue)
    return admit(replace(workload, priority=pod.shape.priority), quotas, covered_only=covered_only, only=only)


def smallest(workload: Workload) -> Workload:
    """With the fewest pods that it could run with."""
    return _reduced(workload, 0, 1) if any(each.count > each.min_count for each in workload.pod_sets) else workload


def queue_for(workload: Workload, quotas: Quotas) -> QueueName | None:
    """Work that names no queue goes to the one named `default`, and never to just any."""
    if workload.queue:
        return workload.queue
    if quotas.kueue.route(workload.namespace, "default"):
        return QueueName("kueue", "default")
    is_volcanos = any(each.shape.scheduler == VOLCANO_SCHEDULER for each in workload.pod_sets)
    return (
        QueueName("volcano", "default")
        if is_volcanos and QueueName("volcano", "default") in quotas.schedulers
        else None
    )


def _reduced(workload: Workload, step: int, steps: int) -> Workload:
    """Each pod set gives up the same share of its spare pods. The smallest pods make up `min_available`."""
    sets = workload.pod_sets
    counts = [each.min_count + (each.count - each.min_count) * step // steps for each in sets]
    names = sorted({name for each in sets for name in each.shape.requests}, key=by_importance)
    for number in sorted(range(len(sets)), key=lambda n: [sets[n].shape.requests.amount(name) for name in names]):
        counts[number] = min(counts[number] + max(workload.min_available - sum(counts), 0), sets[number].count)
    return replace(workload, pod_sets=tuple(replace(s, count=count) for s, count in zip(sets, counts, strict=True)))


def _admit(workload: Workload, quotas: Quotas, covered_only: bool, only: Step | None) -> Admission:
    queue = None if only == "resource-quota" else queue_for(workload, quotas)
    if queue is None:
        admission = Admission([Assignment(workload, (), None)])
    elif queue.system == "kueue":
        admission = _by_kueue(workload, queue, quotas, covered_only)
    else:
        admission = _by_scheduler(workload, queue, quotas)
    checks = [] if only == "queue" else list(_resource_quota_checks(workload, quotas))
    found = [_as_created(each, checks, quotas) for each in admission.assignments]
    return admission._replace(assignments=sorted(found, key=_rank))


def _rank(assignment: Assignment) -> tuple[int, float]:
    """Of hopeless choices, the one that comes closest."""
    hold = assignment.hold
    if hold is None or not hold.lasting:
        return bool(hold), 0
    return 2, -(hold.most or 0) / (hold.asked or 1)


def _as_created(assignment: Assignment, checks: list[QuotaCheck], quotas: Quotas) -> Assignment:
    """What the API server does to the pods once the queue has let them through."""
    if quotas.adds_tolerations():
        sets = (_tolerating(each, extended_resource_tolerations(each.shape)) for each in assignment.workload.pod_sets)
        assignment = assignment._replace(workload=replace(assignment.workload, pod_sets=tuple(sets)))
    if not checks:
        return assignment
    holds = [each for each in (assignment.hold, first_hold(checks)) if each]
    hold = max(holds, key=lambda each: each.lasting, default=None)
    return assignment._replace(checks=[*checks, *assignment.checks], hold=hold)


def _tolerating(pod_set: PodSet, tolerations: tuple[Toleration, ...]) -> PodSet:
    return replace(pod_set, shape=replace(pod_set.shape, tolerations=pod_set.shape.tolerations + tolerations))


def _by_kueue(workload: Workload, queue: QueueName, quotas: Quotas, covered_only: bool) -> Admission:
    cluster = quotas.cluster
    if route := quotas.kueue.route(workload.namespace, queue.name):
        return FlavorAssigner(workload, route, quotas, covered_only=covered_only).admission()
    is_local = any((each.namespace, each.name) == (workload.namespace, queue.name) for each in cluster.local_queues)
    kind = "ClusterQueue" if is_local else "LocalQueue"
    if cluster.has_listed(kind) and cluster.local_queues and queue.name:
        hold = Hold("no-queue", "kueue", queue.name, lasting=True, subject=kind)
        return Admission([Assignment(workload, (), hold, queue)])
    # Flavors that are not known may tolerate anything.
    anywhere = replace(workload, pod_sets=tuple(_tolerating(each, ANY_TAINT) for each in workload.pod_sets))
    return Admission([Assignment(anywhere, (), None, queue)], (kind,))


def _by_scheduler(workload: Workload, queue: QueueName, quotas: Quotas) -> Admission:
    queues, kind = quotas.schedulers, QUEUE_KINDS[queue.system]
    if queue not in queues and not quotas.cluster.has_listed(kind):
        return Admission([Assignment(workload, (), None, queue)], ("Queue",))
    asked: dict[str, Amount] = {}
    for sets in stages_of(workload):
        costs = [(queues.cost_of(queue, member_of(workload, each)), each.count) for each in sets]
        for name in {name for cost, _ in costs for name in cost}:
            asked[name] = max(asked.get(name, 0), sum(cost.get(name, 0) * count for cost, count in costs))
    is_firm = any(queues.is_firm(queue, member_of(workload, each)) for each in workload.pod_sets)
    limits = queues.limits(queue, is_firm=is_firm)
    checks = [QuotaCheck(limit, asked[limit.resource]) for limit in limits if asked.get(limit.resource)]
    holds = [each for each in (queues.hold(queue), first_hold(checks)) if each]
    return Admission([Assignment(workload, checks, max(holds, key=lambda each: each.lasting, default=None), queue)])


def _resource_quota_checks(workload: Workload, quotas: Quotas) -> Iterator[QuotaCheck]:
    for each in quotas.resource_quotas.usage(workload.namespace):
        costs = (
            [each.cost_of(s.shape) * s.count for s in sets if covers(each.quota, s.shape)]
            for sets in stages_of(workload)
        )
        if asked := max(map(sum, costs)):
            line, amounts = each.line, (each.line.hard, each.used, each.left, each.left, each.line.hard)
            limit = QuotaLimit("resource-quota", each.quota.name, "", line.resource, *amounts, line.key)
            yield QuotaCheck(limit, asked)
