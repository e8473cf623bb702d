"""What Kueue's quotas leave to each queue.

The arithmetic and its names are those of resource_node.go in Kueue's cache.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from typing import NamedTuple, Self

from capacity.admission.results import QuotaLimit
from capacity.cluster.queues import ClusterQueue, FlavorResource, LocalQueue
from capacity.cluster.selectors import selects
from capacity.cluster.state import ClusterState


class QueueBinding(NamedTuple):
    """A namespace's way into a ClusterQueue."""

    local: LocalQueue
    queue: ClusterQueue
    is_selected: bool  # The ClusterQueue takes work from this namespace.

    @property
    def is_open(self) -> bool:
        return self.is_selected and not (self.local.stopped or self.queue.stopped)


class ResourceNode:
    """A ClusterQueue or a Cohort. Its `subtree_quota` is its own, and all that its children lend it."""

    def __init__(self, member: ClusterQueue) -> None:
        self.parent: ResourceNode | None = None
        self.quotas = {(q.flavor, name): q for group in member.groups for q in group for name in q.nominal}
        self.subtree_quota = Counter({key: quota.nominal[key[1]] for key, quota in self.quotas.items()})

    def ancestors(self) -> Iterator["ResourceNode"]:
        node = self
        while node.parent:
            yield (node := node.parent)

    def local_quota(self, key: FlavorResource) -> int:
        """The part that it lends to nobody."""
        limit = self.quotas[key].lending_limit.get(key[1]) if key in self.quotas else None
        return 0 if limit is None else max(self.subtree_quota[key] - limit, 0)

    def borrowing_limit(self, key: FlavorResource) -> int | None:
        return self.quotas[key].borrowing_limit.get(key[1]) if key in self.quotas else None


def _resource_nodes(cluster: ClusterState) -> dict[str, ResourceNode]:
    """Those of the ClusterQueues, by name. A cohort needs no object of its own."""
    queues = {each.name: ResourceNode(each) for each in cluster.cluster_queues}
    cohorts = {each.name: ResourceNode(each) for each in cluster.cohorts}
    for members, nodes in ((cluster.cohorts, cohorts), (cluster.cluster_queues, queues)):
        for each in (each for each in members if each.cohort):
            parent = cohorts.setdefault(each.cohort, ResourceNode(ClusterQueue(each.cohort, "", ())))
            if nodes[each.name] not in (parent, *parent.ancestors()):  # Kueue stops a cycle; this keeps sums finite.
                nodes[each.name].parent = parent
    for node in sorted((*queues.values(), *cohorts.values()), key=lambda node: -len([*node.ancestors()])):
        if node.parent:
            node.parent.subtree_quota.update({key: n - node.local_quota(key) for key, n in node.subtree_quota.items()})
    return queues


class QuotaTree:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._nodes = cluster, _resource_nodes(cluster)
        # A cohort's usage is what its children use beyond their local quota.
        self._usage: Counter[tuple[ResourceNode, FlavorResource]] = Counter()
        self._limits: dict[tuple[str, FlavorResource], QuotaLimit] = {}  # Until the next charge.
        for name, node in self._nodes.items():
            self.add_usage(name, {key: quota.reserved.amount(key[1]) for key, quota in node.quotas.items()})
        named = {each.name: each for each in cluster.cluster_queues}
        self._routes: dict[str, dict[str, QueueBinding]] = defaultdict(dict)  # By namespace and LocalQueue.
        for local in cluster.local_queues:
            if queue := named.get(local.cluster_queue):
                self._routes[local.namespace][local.name] = QueueBinding(local, queue, self._is_selected(local, queue))

    def clone(self) -> Self:
        other = copy(self)
        other._usage = self._usage.copy()
        return other

    def add_usage(self, cluster_queue: str, usage: Mapping[FlavorResource, int]) -> None:
        self._limits = {}
        for key, amount in usage.items():
            for node in (self._nodes[cluster_queue], *self._nodes[cluster_queue].ancestors()):
                before = self._used_in_parent(node, key)
                self._usage[node, key] += amount
                amount = self._used_in_parent(node, key) - before

    def release(self, cluster_queue: str, usage: Mapping[FlavorResource, int]) -> None:
        """Use stops at zero, since a queue's status may lag behind its Workloads."""
        if node := self._nodes.get(cluster_queue):
            self.remove_usage(cluster_queue, {key: min(n, self._usage[node, key]) for key, n in usage.items()})

    def remove_usage(self, cluster_queue: str, usage: Mapping[FlavorResource, int]) -> None:
        self.add_usage(cluster_queue, {key: -amount for key, amount in usage.items()})

    def node(self, cluster_queue: str) -> ResourceNode | None:
        return self._nodes.get(cluster_queue)

    def used(self, node: ResourceNode, key: FlavorResource) -> int:
        return self._usage[node, key]

    def _used_in_parent(self, node: ResourceNode, key: FlavorResource) -> int:
        return max(self._usage[node, key] - node.local_quota(key), 0)

    def available(self, cluster_queue: str, key: FlavorResource) -> int:
        """Unused local quota, and what the cohort can spare within the borrowing limit. Negative if overadmitted."""
        *below, root = self._nodes[cluster_queue], *self._nodes[cluster_queue].ancestors()
        available = root.subtree_quota[key] - self._usage[root, key]
        for node in reversed(below):
            if (limit := node.borrowing_limit(key)) is not None:
                stored_in_parent = node.subtree_quota[key] - node.local_quota(key)
                available = min(available, stored_in_parent - self._used_in_parent(node, key) + limit)
            available += max(node.local_quota(key) - self._usage[node, key], 0)
        return available

    def potential_available(self, cluster_queue: str, key: FlavorResource) -> int:
        """What would be available if nothing were in use."""
        *below, root = self._nodes[cluster_queue], *self._nodes[cluster_queue].ancestors()
        available = root.subtree_quota[key]
        for node in reversed(below):
            available += node.local_quota(key)
            if (limit := node.borrowing_limit(key)) is not None:
                available = min(available, node.subtree_quota[key] + limit)
        return available

    def _is_selected(self, local: LocalQueue, queue: ClusterQueue) -> bool:
        is_unknown = queue.namespaces is not None and not self._cluster.has_listed("Namespace")
        return is_unknown or selects(queue.namespaces, self._cluster.namespace_labels[local.namespace])

    def route(self, namespace: str, local_name: str) -> QueueBinding | None:
        return self._routes.get(namespace, {}).get(local_name)

    def routes(self, namespace: str) -> list[QueueBinding]:
        """One to each ClusterQueue, since two ways into one give no more."""
        found = sorted(self._routes.get(namespace, {}).values(), key=lambda each: each.is_open)
        return list({each.queue.name: each for each in found}.values())

    def limits(self, queue: ClusterQueue) -> Iterator[QuotaLimit]:
        return (self.limit(queue, key) for key in self._nodes[queue.name].quotas)

    def limit(self, queue: ClusterQueue, key: FlavorResource) -> QuotaLimit:
        """Quota that was lent comes back only if the queue preempts for it."""
        if (known := self._limits.get((queue.name, key))) is None:
            node, available = self._nodes[queue.name], max(self.available(queue.name, key), 0)
            nominal, used = node.quotas[key].nominal[key[1]], self._usage[node, key]
            unused = max(nominal - used, 0)
            left = unused if queue.reclaims else min(unused, available)
            most = self.potential_available(queue.name, key)
            known = QuotaLimit("kueue", queue.name, *key, nominal, used, left, max(left, available), most)
            self._limits[queue.name, key] = known
        return known
