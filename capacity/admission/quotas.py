"""Every quota of a cluster, as state that workloads are charged to and released from."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from datetime import datetime
from functools import cache
from typing import Self

from capacity.admission.defaults import tolerates_extended_resources
from capacity.admission.flavors import FlavorMatcher
from capacity.admission.kueue import QuotaTree
from capacity.admission.resource_quota import ResourceQuotas
from capacity.admission.results import Assignment
from capacity.admission.scheduler_queues import SchedulerQueues, queue_of
from capacity.cluster.pods import Pod
from capacity.cluster.queues import Reservation
from capacity.cluster.state import ClusterState
from capacity.cluster.workloads import PodSet, QueueName, Workload

_Place = tuple[int, float, str]  # The negated priority, the time and the name: the lowest is the head of its line.


class Quotas:
    """`admit` only reads them. Clone a snapshot's before charging or releasing anything."""

    def __init__(self, cluster: ClusterState) -> None:
        self.cluster, self.flavor_matcher = cluster, FlavorMatcher(cluster)
        self.resource_quotas, self.kueue = ResourceQuotas(cluster), QuotaTree(cluster)
        self.schedulers = SchedulerQueues(cluster)
        # Worked out when first asked for, and once for all clones.
        self.adds_tolerations = cache(lambda: tolerates_extended_resources(cluster))
        self.offered = cache(lambda: frozenset(name for node in cluster.nodes for name in node.capacity))
        self._reservations: dict[str, Sequence[Reservation]] = {}  # By namespace. A release replaces the list.
        for each in cluster.reservations:
            self._reservations[each.namespace] = [*self._reservations.get(each.namespace, ()), each]
        # What waits in each StrictFIFO ClusterQueue, by namespace and each `Kind/name` that it goes by.
        self._lines: dict[str, dict[tuple[str, str], _Place]] = {}
        self._own_lines: set[str] = set()  # The others are shared with a clone.
        self._heads: dict[str, _Place | None] = {}
        for work in cluster.queued_workloads:
            if work.held_by == "kueue" and work.in_line:
                self.enqueue(work.namespace, work.queue, work.owners, work.priority, work.since or cluster.taken_at)

    def clone(self) -> Self:
        other = copy(self)
        other.resource_quotas, other.kueue = self.resource_quotas.clone(), self.kueue.clone()
        other.schedulers, other._reservations = self.schedulers.clone(), self._reservations.copy()
        other._lines, other._heads = self._lines.copy(), self._heads.copy()
        self._own_lines, other._own_lines = set(), set()
        return other

    def queues_of(self, namespace: str) -> list[QueueName]:
        """Its ways into Kueue, or else the queues of Volcano and KAI that its work names."""
        local = [QueueName("kueue", route.local.name) for route in self.kueue.routes(namespace)]
        return local or self.schedulers.used_by(namespace)

    def covered_by(self, namespace: str, queue: QueueName) -> frozenset[str] | None:
        """The resources that work in a Kueue queue may ask for. Other queues forbid none."""
        route = self.kueue.route(namespace, queue.name) if queue.system == "kueue" else None
        return route and frozenset(name for group in route.queue.groups for each in group for name in each.nominal)

    def enqueue(self, namespace: str, local_queue: str, owners: Sequence[str], priority: int, since: datetime) -> None:
        """Put work in Kueue's line, where it stays until it is charged."""
        route = self.kueue.route(namespace, local_queue)
        if route and route.queue.strict_fifo and route.is_open:
            place = -priority, since.timestamp(), f"{namespace}/{owners[0]}"
            self._line_to_change(route.queue.name).update({(namespace, owner): place for owner in owners})

    def _line_to_change(self, name: str) -> dict[tuple[str, str], _Place]:
        if name not in self._own_lines:
            self._lines[name] = dict(self._lines.get(name, {}))
            self._own_lines.add(name)
        self._heads.pop(name, None)
        return self._lines[name]

    def is_behind(self, cluster_queue: str, workload: Workload) -> bool:
        """Whether other work must be admitted first. New work goes behind all of its priority."""
        if not (line := self._lines.get(cluster_queue)):
            return False
        if (head := self._heads.get(cluster_queue)) is None:
            head = self._heads[cluster_queue] = min(line.values())
        _, *own = line.get(_key(workload), (0, float("inf"), ""))
        return head[1:] != tuple(own) and head < (-workload.priority, *own)

    def has_strict_line(self, namespace: str, queue: QueueName) -> bool:
        """Whether new work of no priority would wait behind other work, whatever it asks for."""
        route = self.kueue.route(namespace, queue.name) if queue.system == "kueue" else None
        new = Workload(namespace=namespace, kind="", name="", pod_sets=())
        return route is not None and self.is_behind(route.queue.name, new)

    def charge(self, assignment: Assignment) -> None:
        self._add(assignment, 1)
        if place := self._lines.get(assignment.cluster_queue, {}).get(_key(assignment.workload)):
            line = self._line_to_change(assignment.cluster_queue)
            for key in [key for key, each in line.items() if each == place]:
                del line[key]

    def release(self, assignment: Assignment) -> None:
        self._add(assignment, -1)

    def _add(self, assignment: Assignment, sign: int) -> None:
        workload, queue = assignment.workload, assignment.queue
        if assignment.cluster_queue:
            self.kueue.add_usage(assignment.cluster_queue, {key: sign * n for key, n in assignment.usage.items()})
        for each in max(stages_of(workload), key=lambda sets: sum(each.count for each in sets)):
            self.resource_quotas.add_usage(workload.namespace, each.shape, sign * each.count)
            if queue and queue.system != "kueue":
                self.schedulers.add_pods(queue, member_of(workload, each), sign * each.count)

    def release_existing(self, namespace: str, owners: Collection[str], pods: Iterable[Pod]) -> None:
        """Give back what these pods hold, and what is reserved for them or for these `Kind/name`s."""
        names = set(owners)
        for pod in pods:
            names.update((f"Pod/{pod.name}", pod.owner_or_self, f"PodGroup/{pod.group}"))
            self.resource_quotas.remove_usage(namespace, pod.shape)
            if pod.node and (queue := queue_of(pod, self.cluster)):
                self.schedulers.add_pods(queue, pod, -1)
        held = self._reservations.get(namespace, ())
        self._reservations[namespace] = [each for each in held if names.isdisjoint(each.owners)]
        for each in (each for each in held if not names.isdisjoint(each.owners)):
            if each.queue.system != "kueue":
                self.schedulers.add_usage(each.queue, {resource: -amount for (_, resource), amount in each.usage})
            else:
                self.kueue.release(each.queue.name, dict(each.usage))


def stages_of(workload: Workload) -> list[Sequence[PodSet]]:
    """The pod sets that run at once."""
    stages = {stage for each in workload.pod_sets for stage in each.stages}
    return [[each for each in workload.pod_sets if stage in each.stages] for stage in sorted(stages)] or [()]


def member_of(workload: Workload, pod_set: PodSet) -> Pod:
    """With what KAI reads from a pod's owner."""
    labels, owner = workload.labels | pod_set.labels, f"{workload.kind}/{workload.name}"
    group = workload.name if workload.kind == "PodGroup" else ""
    return Pod(workload.namespace, workload.name, pod_set.shape, labels, workload=owner, group=group)


def _key(workload: Workload) -> tuple[str, str]:
    return workload.namespace, f"{workload.kind}/{workload.name}"
