"""The runs that a cluster still holds: all of Kueue's, and the others that use a queue or a device."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter, itemgetter

from msgspec import Struct

from capacity.cluster.pods import FINISHED, Pod, PodShape
from capacity.cluster.queues import PodGroup
from capacity.cluster.runs import Run, RunOutcome
from capacity.cluster.workloads import MAIN, PodSet, QueueName, Workload
from capacity.kube.owners import OwnerObject
from capacity.kube.runs import RunFacts, shifted
from capacity.kube.workloads.base import queue_named_in
from capacity.memo import Memo
from capacity.sources.owners import Key, OwnerResolver, run_of
from capacity.times import earliest

_SERVICES = (
    "Deployment/", "ReplicaSet/", "Rollout/", "StatefulSet/", "LeaderWorkerSet/", "InferenceService/", "RayService/",
    "RayCluster/", "Notebook/",
)  # fmt: skip
_NO_FACTS = RunFacts()
_created, _shape, _priority = attrgetter("created"), attrgetter("shape"), attrgetter("shape.priority")


class _Parts(Struct, gc=False):
    """All that was read of what starts and ends as one."""

    top_level: str
    own: OwnerObject | None = None
    jobs: dict[str, OwnerObject] = {}  # By `Job/name`, and `own` too if it is one.
    kueue: dict[str, OwnerObject] = {}  # By name.
    pods: Sequence[Pod] = ()
    group_queue: QueueName | None = None  # That of its pods' PodGroup.
    person: str | None = None  # That of its top-level owner.


def runs_in(
    objects: Mapping[Key, OwnerObject],
    pods: Sequence[Pod],
    resolver: OwnerResolver,
    groups: Iterable[PodGroup],
    memo: Memo,
) -> tuple[Run, ...]:
    """`pods` have their owners resolved, and include the finished ones."""
    queues = {(each.namespace, each.name): QueueName(each.scheduler, each.queue) for each in groups}
    of_objects, (members, changed) = _of_objects(objects, resolver), memo.group("pods by run", pods, run_key_of)

    def parts_of(key: Key) -> _Parts | Pod | None:
        (namespace, _), own = key, members.get(key, ())
        if parts := of_objects.get(key):
            parts.person = resolver.person(namespace, parts.top_level)
        elif not (pod := _first_with_devices(own)):
            return None
        elif len(own) == 1 and key not in objects and not (pod.group or pod.time_limit or pod.phase in FINISHED):
            return pod
        else:
            parts = _Parts(pod.top_level, person=pod.owner)
        parts.pods, parts.own = own, objects.get(key)
        parts.group_queue = queues.get((namespace, own[0].group)) if queues and own else None
        return parts

    regrouped = members if (memo.swap("queues of groups", queues) or {}) != queues else ()
    runs_of = partial(_runs_of, resolver)
    found = memo.update("runs", runs_of, parts_of, chain(changed, regrouped), {*objects, *of_objects})
    return tuple(map(itemgetter(1), sorted(chain.from_iterable(found.values()), key=itemgetter(0))))


def _of_objects(objects: Mapping[Key, OwnerObject], resolver: OwnerResolver) -> dict[Key, _Parts]:
    found: dict[Key, _Parts] = {}
    for (namespace, ref), each in objects.items():
        if not (each.run and (each.run.pod_sets or ref.startswith("Workload/"))):
            continue
        refs = resolver.chain_of_object(namespace, ref)
        parts = found.setdefault((namespace, run_of(refs)), _Parts(refs[-1]))
        if ref.startswith("Workload/"):
            parts.kueue[ref.removeprefix("Workload/")] = each
        else:
            parts.jobs[ref] = each
    return found


def _first_with_devices(pods: Iterable[Pod]) -> Pod | None:
    without = None  # Replicas share a shape.
    for pod in pods:
        if pod.shape is not without and not pod.is_daemon_or_static:
            if _asks_for_devices(pod.shape):
                return pod
            without = pod.shape
    return None


def run_key_of(pod: Pod) -> Key:
    own = pod.workload or pod.owner_or_self
    return pod.namespace, run_of((own, *pod.ancestors)) if pod.ancestors else own


@lru_cache(maxsize=1024)
def _asks_for_devices(shape: PodShape) -> bool:
    return bool(shape.device_claims) or any("/" in name and amount for name, amount in shape.requests.items())


def _runs_of(resolver: OwnerResolver, key: Key, parts: _Parts | Pod) -> list[tuple[tuple[datetime, str], Run]]:
    """Each with what it is sorted by."""
    if isinstance(parts, Pod):
        return [((parts.created, "/".join(key)), _run_of_pod(key[1], parts, parts.created))] if parts.created else []
    found, is_queued = [], False
    if parts.kueue:
        runs = (_queued_run(key, parts, name, each, resolver) for name, each in parts.kueue.items())
        found, since = [((run.submitted, run.key), run) for run in runs if run], _own_created(parts)
        # Kueue may still hold the Workloads of earlier jobs of this name.
        is_queued = any(_is_current(each, since) for each in parts.kueue.values())
    if not is_queued and (run := _plain_run(key, parts, resolver)):
        found.append(((run.submitted, run.key), run))
    return found


def _own_created(parts: _Parts) -> datetime | None:
    if parts.own and parts.own.created:
        return parts.own.created
    return earliest(map(_created, parts.jobs.values() if parts.jobs else ())) or earliest(map(_created, parts.pods))


def _is_current(workload: OwnerObject, since: datetime | None) -> bool:
    finished = workload.run and workload.run.finished
    return not (finished and since and finished < since)


def _queued_run(key: Key, parts: _Parts, name: str, workload: OwnerObject, resolver: OwnerResolver) -> Run | None:
    facts, (namespace, ref) = workload.run or _NO_FACTS, key
    if not (workload.created and facts.pod_sets) or (facts.suspended and not facts.finished):
        return None
    is_current = _is_current(workload, parts.own.created if parts.own else None)
    is_service = ref.startswith(_SERVICES)
    # Kueue admits a Deployment pod by pod, and a LeaderWorkerSet group by group.
    is_a_part = is_service and (workload.parent != ref or ref.startswith("LeaderWorkerSet/"))
    pods = [] if not (is_current and facts.admitted) or is_a_part else parts.pods
    # Pods of an earlier admission, or of a later job of this name, are not this run's.
    starts = (time for time in map(_start_of, pods) if time and facts.admitted and facts.admitted <= time)
    started = earliest(time for time in starts if not facts.finished or time <= facts.finished)
    if facts.admitted and not started:
        is_placed = facts.finished or is_a_part or any(pod.node for pod in pods)
        started = facts.pods_ready or (facts.admitted if is_placed else None)
    limit, deadline = _time_limit([facts, *(_facts_in(_objects(parts)) if is_current else ())], pods)
    kind, _, own_name = (f"Workload/{name}" if is_a_part else ref).partition("/")
    person = resolver.person_in(workload) or (parts.person if is_current else None)
    return Run(
        workload=Workload(
            namespace=namespace,
            kind=kind,
            name=own_name,
            pod_sets=facts.pod_sets,
            queue=QueueName("kueue", facts.queue) if facts.queue else None,
            priority=facts.priority,
            time_limit=limit,
        ),
        top_level=parts.top_level,
        submitted=workload.created,
        requeued=facts.requeued,
        admitted=facts.admitted,
        started=started,
        finished=facts.finished,
        outcome=facts.outcome,
        deadline=deadline if facts.admitted and not facts.finished else None,
        owner=person if facts.finished else parts.person,
        kueue_workload=name,
        cluster_queue=facts.cluster_queue,
        is_service=is_service,
    )


def _plain_run(key: Key, parts: _Parts, resolver: OwnerResolver) -> Run | None:
    (namespace, ref), pods, objects = key, parts.pods, _objects(parts)
    is_service, facts = ref.startswith(_SERVICES), _facts_in(objects) if objects else ()
    # A service may be years older than any of its pods, and may have had none for most of that time.
    submitted = _own_created(parts) if objects and not is_service else earliest(map(_created, pods))
    sets, queue = _pod_sets(parts), _queue(parts, objects)
    if not (submitted and sets and (queue or any(map(_asks_for_devices, map(_shape, sets))))):
        return None
    finished, outcome = _end(parts)
    if not (queue or pods or finished) and any(each.suspended for each in facts):
        return None
    started = earliest(map(_start_of, pods))
    if finished and not pods:  # Its pods are gone. Its controller began before they had nodes, so this may be early.
        started = earliest(each.counted_from for each in facts)
    limit, deadline = _time_limit(facts, pods)
    kind, _, name = ref.partition("/")
    return Run(
        workload=Workload(
            namespace=namespace,
            kind=kind,
            name=name,
            pod_sets=sets,
            queue=queue,
            priority=max(map(_priority, sets)),
            time_limit=limit,
        ),
        top_level=parts.top_level,
        submitted=submitted,
        started=started,
        finished=finished,
        outcome=outcome,
        deadline=None if finished else deadline,
        owner=parts.person or (next(filter(None, map(resolver.person_in, objects)), None) if objects else None),
        is_service=is_service,
    )


def _run_of_pod(ref: str, pod: Pod, created: datetime) -> Run:
    """What `_plain_run` gives for one unfinished pod and nothing else. A large cluster has tens of thousands."""
    (kind, _, name), sets = ref.partition("/"), (PodSet(MAIN, pod.shape, 1, 1),)
    queue, priority = queue_named_in(pod.labels), pod.shape.priority
    return Run(
        workload=Workload(namespace=pod.namespace, kind=kind, name=name, pod_sets=sets, queue=queue, priority=priority),
        top_level=pod.top_level,
        submitted=created,
        started=_start_of(pod),
        owner=pod.owner,
        is_service=ref.startswith(_SERVICES),
    )


def _objects(parts: _Parts) -> list[OwnerObject]:
    return [parts.own, *parts.jobs.values()] if parts.own else [*parts.jobs.values()]


def _facts_in(objects: Iterable[OwnerObject]) -> list[RunFacts]:
    return [each.run for each in objects if each.run]


def _queue(parts: _Parts, objects: Sequence[OwnerObject]) -> QueueName | None:
    labelled: tuple[OwnerObject | Pod, ...] = (*objects, *parts.pods[:1])
    for each in labelled:
        if queue := queue_named_in(each.labels):
            return queue
    return parts.group_queue


def _pod_sets(parts: _Parts) -> tuple[PodSet, ...]:
    """From its Jobs' templates, and from the pods that have none. A failed pod has mostly been replaced."""
    others = [pod for pod in parts.pods if pod.workload not in parts.jobs]
    others = [pod for pod in others if pod.phase != "Failed"] or others
    shapes = [(each.shape, each.count) for job in parts.jobs.values() if job.run for each in job.run.pod_sets]
    alike: dict[object, list[tuple[PodShape, int]]] = defaultdict(list)
    for shape, count in (*shapes, *((pod.shape, 1) for pod in others)):
        alike[shape.requests].append((shape, count))
    counted = [(same[0][0], sum(count for _, count in same)) for same in alike.values()]
    return tuple(PodSet(f"set-{at}" if at else MAIN, shape, count, count) for at, (shape, count) in enumerate(counted))


def _end(parts: _Parts) -> tuple[datetime | None, RunOutcome | None]:
    own = parts.own.run if parts.own else None
    if own and own.finished:
        return own.finished, own.outcome
    for pod in parts.pods:
        if not pod.finished:
            return None, None
    ends: list[tuple[datetime | None, RunOutcome | None]]
    ends = [(job.run.finished, job.run.outcome) for job in parts.jobs.values() if job.run]
    if not ends:
        ends = [(pod.ended, "succeeded" if pod.phase == "Succeeded" else "failed") for pod in parts.pods]
    elif not all(time for time, _ in ends):
        return None, None
    timed = [(time, outcome) for time, outcome in ends if time]
    return max(timed, key=lambda end: end[0]) if timed else (None, None)


def _time_limit(facts: Sequence[RunFacts], pods: Sequence[Pod]) -> tuple[int | None, datetime | None]:
    """The shortest limit, and the first moment at which one runs out. Pods' own bind only if every pod has one."""
    limits = [(each.time_limit, each.counted_from) for each in facts if each.time_limit] if facts else []
    if pods and pods[0].time_limit and all(pod.time_limit for pod in pods):
        starts = [pod.started for pod in pods if pod.started]
        limits.append((max(pod.time_limit or 0 for pod in pods), max(starts, default=None)))
    if not limits:
        return None, None
    deadlines = (shifted(start, seconds) for seconds, start in limits if start)
    return min((seconds for seconds, _ in limits), default=None), earliest(deadlines)


def _start_of(pod: Pod) -> datetime | None:
    return (pod.started or pod.created) if pod.node else None
