"""What Volcano's and KAI's queues leave. Every ancestor of a queue binds it too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from fractions import Fraction
from typing import Self

from capacity.admission.results import Amount, Hold, QuotaLimit
from capacity.cluster import kai, keys
from capacity.cluster.pods import Pod
from capacity.cluster.queues import SchedulerQueue
from capacity.cluster.state import ClusterState
from capacity.cluster.workloads import QueueName
from capacity.resources.names import NVIDIA_GPU

QUEUE_KINDS = {"volcano": "Queue", "kai": "Queue.scheduling.run.ai"}

NO_LIMIT = 2**62


def queue_of(pod: Pod, cluster: ClusterState) -> QueueName | None:
    if pod.shape.scheduler == kai.SCHEDULER:
        return QueueName("kai", name) if (name := kai.queue_of(pod, cluster)) else None
    group = cluster.pod_group_named.get((pod.namespace, pod.group))
    return QueueName(group.scheduler, group.queue) if group else None


class SchedulerQueues:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._queues = {QueueName("volcano", each.name): each for each in cluster.volcano_queues}
        self._queues |= {QueueName("kai", each.name): each for each in cluster.kai_queues}
        self._parents = {QueueName(name.system, each.parent) for name, each in self._queues.items()}
        # By queue, resource, and whether only what cannot be preempted is counted.
        self._usage: dict[tuple[QueueName, str, bool], Amount] = defaultdict(int)
        self._used_by: dict[str, set[QueueName]] = defaultdict(set)
        for pod in cluster.pod_table.where(keys.MAY_BE_QUEUED) if self._queues else ():
            if (pod.group or pod.shape.scheduler == kai.SCHEDULER) and (name := queue_of(pod, cluster)):
                self._used_by[pod.namespace].add(name)
                self.add_pods(name, pod, bool(pod.node))
        for group in cluster.pod_groups:
            self._used_by[group.namespace].add(QueueName(group.scheduler, group.queue))
        # A dump may lack the PodGroups that lead from pods to their queue. Children go before their parents.
        for name, queue in sorted(self._queues.items(), key=lambda each: -len(self._lineage(each[0]))):
            self.add_usage(name, {r: max(n - self._usage[name, r, False], 0) for r, n in queue.allocated.items()})
        for each in cluster.reservations:
            self.add_usage(each.queue, {resource: amount for (_, resource), amount in each.usage})

    def __contains__(self, name: QueueName) -> bool:
        return name in self._queues

    def clone(self) -> Self:
        other = copy(self)
        other._usage = self._usage.copy()
        return other

    def used_by(self, namespace: str) -> list[QueueName]:
        """A pod chooses its queue, so a namespace's queues are those that its work names."""
        return sorted(name for name in self._used_by.get(namespace, ()) if name in self._queues)

    def _lineage(self, name: QueueName) -> dict[QueueName, SchedulerQueue]:
        found: dict[QueueName, SchedulerQueue] = {}
        while name in self._queues and name not in found:
            found[name] = self._queues[name]
            name = QueueName(name.system, found[name].parent)
        return found

    def cost_of(self, name: QueueName, pod: Pod) -> dict[str, Amount]:
        cost: dict[str, Amount] = dict(pod.shape.requests.items())
        if name.system == "kai":  # It has one quota for all GPUs, whole or not.
            cost[NVIDIA_GPU] = cost.get(NVIDIA_GPU, 0) + cost.pop("amd.com/gpu", 0)
            if share := pod.shape.gpu_share:
                part = kai.part_of_card(share, self._cluster.node_named.get(pod.node or ""))
                cost[NVIDIA_GPU] += share.devices * (part or 0)
        return cost

    def is_firm(self, name: QueueName, pod: Pod) -> bool:
        """Whether it must stay within the guaranteed quota."""
        return name.system == "kai" and not kai.is_preemptible(pod, self._cluster)

    def add_pods(self, name: QueueName, pod: Pod, count: int) -> None:
        cost = {resource: amount * count for resource, amount in self.cost_of(name, pod).items()}
        self.add_usage(name, cost, is_firm=self.is_firm(name, pod))

    def add_usage(self, name: QueueName, usage: Mapping[str, Amount], *, is_firm: bool = False) -> None:
        for each in self._lineage(name):
            for resource, amount in usage.items():
                self._usage[each, resource, False] += amount
                self._usage[each, resource, True] += amount * is_firm

    def hold(self, name: QueueName) -> Hold | None:
        """Why it would take nothing at all."""
        if name not in self._queues:
            return Hold("no-queue", name.system, name.name, lasting=True)
        if name in self._parents:
            return Hold("parent-queue", name.system, name.name, lasting=True)
        closed = next((each for each in self._lineage(name).values() if each.closed), None)
        return Hold("closed", name.system, closed.name) if closed else None

    def limits(self, name: QueueName, *, is_firm: bool = False) -> Iterator[QuotaLimit]:
        """What KAI gives beyond a queue's quota counts as borrowed."""
        for each, queue in self._lineage(name).items():
            for resource in queue.limit | queue.quota:
                most, used = _exact(queue.limit.get(resource, NO_LIMIT)), self._usage.get((each, resource, False), 0)
                nominal = min(_exact(queue.quota.get(resource, NO_LIMIT)), most)
                left, available = max(nominal - used, 0), max(most - used, 0)
                yield QuotaLimit(name.system, queue.name, "", resource, nominal, used, left, available, most)
                if is_firm and resource in queue.quota:
                    used = self._usage.get((each, resource, True), 0)
                    left = max(nominal - used, 0)
                    yield QuotaLimit(
                        "kai-non-preemptible", queue.name, "", resource, nominal, used, left, left, nominal
                    )


def _exact(number: float) -> Amount:
    return int(number) if number == int(number) else Fraction(str(number))
