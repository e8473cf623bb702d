"""From Workloads, PodGroups and controllers to the work that waits. A pod that exists is never counted here."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from capacity.admission.defaults import with_classes, with_defaults
from capacity.cluster.autoscalers import Event
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.policies import quota_resource
from capacity.cluster.queues import QueuedWorkload
from capacity.cluster.state import ClusterState
from capacity.cluster.topology import TopologyRequest
from capacity.cluster.workloads import MAIN, PodSet
from capacity.kube.autoscalers import MOST_CHARACTERS, is_quota_refusal
from capacity.kube.card_annotations import with_card_selector
from capacity.kube.pod_groups import ReadPodGroup
from capacity.kube.pods import PodMetadata, controller_of
from capacity.kube.queued import Controller, Template, WirePodSet, WireWorkload
from capacity.kube.shapes import template_shape
from capacity.resources import QuantityError, Resources
from capacity.resources.names import PODS
from capacity.sources.reservations import kueue_reservations, uncharged_resources, volcano_reservations

CONTROLLERS = ("ReplicaSet", "StatefulSet", "Job")
POD_GROUPS = ("PodGroup", "PodGroup.scheduling.run.ai")
KINDS = ("Workload", *POD_GROUPS, *CONTROLLERS)

_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_LOSES_ITS_PLACE = ("PodsReadyTimeout", "AdmissionCheck")  # Preempted work keeps it.
_QUOTA_NAME = re.compile(r"quota: ([\w.-]+)")
_REQUESTED = re.compile(r"requested: (\S+?),? used:")


def with_queued_work(cluster: ClusterState, found: Mapping[str, Sequence[Any]]) -> ClusterState:
    """`found` holds the objects of each of KINDS."""
    pods, groups = _Pods(cluster), [each for kind in POD_GROUPS for each in found[kind]]
    held = [_workload(each, pods, cluster) for each in found["Workload"] if each.is_waiting]
    held += filter(None, (_pod_group(each, pods, cluster) for each in groups))
    in_a_queue = {(each.namespace, each.workload) for each in held if each.replicas}
    rejected = (each for each in _rejected(found, pods, cluster) if (each.namespace, each.workload) not in in_a_queue)
    return replace(
        cluster,
        queued_workloads=tuple(sorted([*held, *rejected], key=lambda each: (each.namespace, each.name, each.kind))),
        pod_groups=tuple(each.group for each in groups),
        reservations=(*kueue_reservations(found["Workload"]), *volcano_reservations(held)),
        uncharged_resources=uncharged_resources(found["Workload"]),
    )


class _Pods:
    """A namespace's pods by each name under which a Workload, a PodGroup or a controller may know them."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._filed: dict[str, dict[str | None, list[Pod]]] = {}

    def of(self, namespace: str, *names: str | None) -> list[Pod]:
        if namespace not in self._filed:
            filed = self._filed[namespace] = defaultdict(list)
            for pod in self._cluster.pods_by_namespace.get(namespace, ()):
                groups = f"Workload/{pod.labels.get(_KUEUE_GROUP, '')}", f"PodGroup/{pod.group}"
                for name in () if pod.deletion_timestamp else (f"Pod/{pod.name}", pod.workload, *groups):
                    filed[name].append(pod)
        found = (pod for name in names if name for pod in self._filed[namespace].get(name, ()))
        return list({pod.name: pod for pod in found}.values())


def _shape(template: Template, namespace: str, cluster: ClusterState) -> PodShape:
    # A spec that is left as it was read has had its size worked out already.
    spec = with_defaults(template.spec, namespace, cluster) if namespace in cluster.limit_ranges_in else template.spec
    spec = with_classes(spec, template.metadata.labels, cluster)
    return with_card_selector(template_shape(spec), template.metadata.annotations)


def _owner(metadata: PodMetadata) -> str | None:
    owner = controller_of(metadata.owner_references)
    return f"{owner.kind}/{owner.name}" if owner else None


def _still_wanted(total: Resources, replicas: int, pods: Sequence[Pod]) -> dict[str, Any]:
    missing = max(replicas - len(pods), 0)
    rest = total.minus_floored(Resources.total(pod.shape.requests for pod in pods)).only(total)
    return {"replicas": missing, "requests": rest if missing else Resources()}


def _workload(wire: WireWorkload, pods: _Pods, cluster: ClusterState) -> QueuedWorkload:
    metadata, status = wire.metadata, wire.status
    sets = tuple(filter(None, (_pod_set(each, wire, cluster) for each in wire.spec.pod_sets)))
    names = (f"{each.kind}/{each.name}" for each in metadata.owner_references)
    gated = [pod for pod in pods.of(metadata.namespace, f"Workload/{metadata.name}", *names) if not pod.node]
    said = {each.type: each.message for each in status.conditions}
    evicted = status.holding("Evicted")
    moved_back = evicted.last_transition_time if evicted and evicted.reason in _LOSES_ITS_PLACE else None
    total = Resources.total(each.shape.requests.scale(each.count) for each in sets)
    return QueuedWorkload(
        held_by="kueue",
        kind="Workload",
        namespace=metadata.namespace,
        name=metadata.name,
        workload=_owner(metadata),
        queue=wire.spec.queue_name,
        priority=wire.spec.priority,
        in_line=not status.holding("QuotaReserved"),
        since=moved_back or metadata.creation_timestamp,
        message=(said.get("QuotaReserved") or said.get("Evicted") or said.get("Admitted") or "")[:MOST_CHARACTERS],
        sets=sets,
        pods=tuple(pod.name for pod in gated),
        has_quota=bool(status.holding("QuotaReserved")),
        **_still_wanted(total, sum(each.count for each in sets), gated),
    )


def _pod_set(wire: WirePodSet, workload: WireWorkload, cluster: ClusterState) -> PodSet | None:
    if (count := wire.count - workload.status.reclaimable(wire.name)) <= 0:
        return None
    stated = next((each.resources for each in workload.status.resource_requests if each.name == wire.name), None)
    return PodSet(
        name=wire.name,
        shape=_shape(wire.template, workload.metadata.namespace, cluster),
        count=count,
        min_count=min(wire.min_count or count, count),
        topology=wire.topology,
        labels=wire.template.metadata.labels,
        charges=Resources({name: n // count for name, n in Resources.parse(stated).items()}) if stated else None,
    )


def _pod_group(read: ReadPodGroup, pods: _Pods, cluster: ClusterState) -> QueuedWorkload | None:
    """One that waits to be let in, or that has fewer pods on nodes than it needs."""
    group, metadata, spec, status = read.group, read.wire.metadata, read.wire.spec, read.wire.status
    own = pods.of(metadata.namespace, f"PodGroup/{metadata.name}")
    pending, members = [pod for pod in own if not pod.node], max(spec.min_member - status.succeeded, 1)
    needed = members - (len(own) - len(pending))
    is_new = group.scheduler == "volcano" and status.phase in ("", "Pending", "Inqueue")
    if metadata.deletion_timestamp or needed <= 0 or not (is_new or pending):
        return None
    # Volcano's job controller writes a quota's keys beside the plain names.
    plain = {k: v for k, v in spec.min_resources.items() if not k.startswith(("requests.", "limits.", "count/"))}
    total = Resources.parse(plain).merge(Resources({PODS: members}))
    running = Resources.total(pod.shape.requests for pod in own if pod.node)
    # Others, such as Spark's, state the resources of more pods than they have members.
    is_sum = str(spec.min_resources.get("count/pods")) == str(spec.min_member)
    said = [each.message for each in status.conditions] + [each.message for each in status.scheduling_conditions]
    return QueuedWorkload(
        held_by=group.scheduler,
        kind="PodGroup",
        namespace=metadata.namespace,
        name=metadata.name,
        workload=_owner(metadata),
        queue=group.queue,
        priority=next((each.value for each in cluster.priority_classes if each.name == group.priority_class), 0),
        in_line=is_new and status.phase != "Inqueue",
        since=metadata.creation_timestamp,
        message=next(filter(None, reversed(said)), "")[:MOST_CHARACTERS],
        sets=tuple(_sets_of(pending, needed, group.topology)) if len(pending) >= needed else (),
        min_available=needed,
        totals=total.minus_floored(running).only(total),
        totals_of=needed if is_sum else 0,
        pods=tuple(pod.name for pod in pending),
        has_quota=group.scheduler == "volcano" and status.phase == "Inqueue",
        **_still_wanted(total, members, own),
    )


def _sets_of(pods: Sequence[Pod], needed: int, topology: TopologyRequest | None) -> Iterator[PodSet]:
    """Any `needed` of these pods will do."""
    examples = {pod.shape: pod for pod in reversed(pods)}
    for shape, count in Counter(pod.shape for pod in pods).items():
        like = examples[shape]
        yield PodSet(like.name, shape, count, max(count - (len(pods) - needed), 0), topology, like.labels)


def _rejected(
    found: Mapping[str, Sequence[Controller]], pods: _Pods, cluster: ClusterState
) -> Iterator[QueuedWorkload]:
    events = {key: each for key, each in cluster.last_event.items() if each.kind != "Pod"}
    for kind in CONTROLLERS:
        for each in found[kind]:
            event = events.get((kind, each.metadata.namespace, each.metadata.name))
            if work := _controller(kind, each, event, pods, cluster):
                yield work
    for event in events.values():
        if event.kind not in CONTROLLERS or not cluster.has_listed(event.kind):
            yield _from_event(event)


def _controller(
    kind: str, controller: Controller, event: Event | None, pods: _Pods, cluster: ClusterState
) -> QueuedWorkload | None:
    metadata, failure = controller.metadata, controller.status.holding("ReplicaFailure")
    if failure and is_quota_refusal(failure.message):
        message, since = failure.message[:MOST_CHARACTERS], failure.last_transition_time
    elif event:
        message, since = event.message, event.first
    else:
        return None
    own_name = f"{kind}/{metadata.name}"
    missing = controller.wanted - max(controller.present, len(pods.of(metadata.namespace, own_name)))
    if missing <= 0:
        return None
    shape = _shape(controller.template, metadata.namespace, cluster)
    return QueuedWorkload(
        held_by="quota",
        kind=kind,
        namespace=metadata.namespace,
        name=metadata.name,
        workload=(_owner(metadata) if kind == "ReplicaSet" else None) or own_name,
        queue=_quota_in(message),
        since=since,
        message=message,
        # A Job gets through its pods one by one, if it has to.
        sets=(PodSet(MAIN, shape, missing, 1 if kind == "Job" else controller.wanted),),
        replicas=missing,
        requests=shape.requests.scale(missing),
    )


def _from_event(event: Event) -> QueuedWorkload:
    """Without the controller, all that is known is what its message says that one pod went over the quota with."""
    stated = _REQUESTED.search(event.message)
    pairs = (pair.partition("=") for pair in (stated[1].split(",") if stated else ()))
    asked = Resources()
    with suppress(QuantityError):
        asked = Resources.parse(
            {name: value for key, _, value in pairs if not key.startswith("limits.") and (name := quota_resource(key))}
        )
    return QueuedWorkload(
        held_by="quota",
        kind=event.kind,
        namespace=event.namespace,
        name=event.name,
        workload=f"{event.kind}/{event.name}",
        queue=_quota_in(event.message),
        since=event.first,
        message=event.message,
        replicas=1,
        requests=asked.merge(Resources({PODS: 1})),
    )


def _quota_in(message: str) -> str:
    named = _QUOTA_NAME.search(message)
    return named[1] if named else ""
