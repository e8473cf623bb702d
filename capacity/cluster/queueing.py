"""What Kueue's quotas leave to a namespace, and the flavors under which a pod could be admitted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import NamedTuple

from msgspec.structs import replace

from capacity.cluster.pods import PodShape
from capacity.cluster.queues import ClusterQueue, Flavor, FlavorQuota, LocalQueue
from capacity.cluster.selectors import equal_to, selects
from capacity.cluster.snapshot import Cluster
from capacity.cluster.taints import is_tolerated

MOST_COMBINATIONS = 64
DEEPEST_COHORT = 20  # Kueue stops a cohort that is its own ancestor; this only keeps the sums finite.


class Line(NamedTuple):
    """One resource of one flavor in a queue. `whole` is the most that it could hold if its cohort were idle."""

    flavor: str
    resource: str
    nominal: int
    reserved: int
    left: int
    borrowable: int
    whole: int


class Route(NamedTuple):
    """A namespace's way into a ClusterQueue. One that is not open admits nothing now."""

    local: LocalQueue
    queue: ClusterQueue
    is_open: bool


class Assignment(NamedTuple):
    """A choice of flavors, the pod as Kueue would then create it, and the quotas that it would draw on."""

    flavors: tuple[str, ...]
    shape: PodShape
    lines: list[Line]

    def copies(self, *fields: str) -> int | None:
        """How many such pods the sum of these fields of its lines allows; None if no line limits them."""
        sums = ((sum(getattr(line, name) for name in fields), line.resource) for line in self.lines)
        return min((room // self.shape.requests[resource] for room, resource in sums), default=None)


class _Pot(NamedTuple):
    """Of a queue, or of a cohort with all that is lent to it."""

    quota: int
    used: int
    kept: int  # The part of the quota that it lends to nobody.
    may_borrow: int | None


class Queues:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.flavors: Mapping[str, Flavor] = {each.name: each for each in cluster.flavors}
        self._cohorts = {each.name: each for each in cluster.cohorts}
        self._children: dict[str, list[tuple[ClusterQueue, bool]]] = defaultdict(list)
        for each in cluster.cluster_queues:
            self._children[each.cohort].append((each, False))
        for each in cluster.cohorts:
            self._children[each.cohort].append((each, True))
        self._pots: dict[tuple[str, bool, str, str, bool], _Pot] = {}
        named = {each.name: each for each in cluster.cluster_queues}
        self._routes: dict[str, list[Route]] = defaultdict(list)
        for local in cluster.local_queues:
            if queue := named.get(local.cluster_queue):
                self._routes[local.namespace].append(Route(local, queue, self._is_open(local, queue)))

    def _is_open(self, local: LocalQueue, queue: ClusterQueue) -> bool:
        is_unknown = queue.namespaces is not None and not self._cluster.knows("Namespace")
        is_selected = is_unknown or selects(queue.namespaces, self._cluster.namespace_labels[local.namespace])
        return is_selected and not (local.stopped or queue.stopped)

    def routes(self, namespace: str, local_name: str = "") -> list[Route]:
        """One to each ClusterQueue, since two ways into one give no more."""
        found = [each for each in self._routes.get(namespace, ()) if local_name in ("", each.local.name)]
        return list({each.queue.name: each for each in sorted(found, key=lambda each: each.is_open)}.values())

    def lines(self, route: Route) -> Iterator[Line]:
        for group in route.queue.groups:
            yield from (self._line(route, quota, resource) for quota in group for resource in quota.nominal)

    def assignments(self, route: Route, shape: PodShape) -> Iterator[Assignment]:
        """In the order in which Kueue tries them. A resource that the queue does not cover limits nothing."""
        asked = {name for name, amount in shape.requests.items() if amount}
        groups = [group for group in route.queue.groups if any(asked & {*quota.nominal} for quota in group)]
        usable = [[quota for quota in group if self._takes(quota.flavor, shape)] for group in groups]
        for quotas in islice(product(*usable), MOST_COMBINATIONS):
            flavors = [self.flavors.get(quota.flavor) or Flavor(quota.flavor) for quota in quotas]
            admitted = replace(
                shape,
                node_selector=shape.node_selector + tuple(n for each in flavors for n in equal_to(each.node_labels)),
                tolerations=shape.tolerations + tuple(t for each in flavors for t in each.tolerations),
            )
            lines = [self._line(route, quota, name) for quota in quotas for name in quota.nominal if name in asked]
            yield Assignment(tuple(each.name for each in flavors), admitted, lines)

    def _takes(self, name: str, shape: PodShape) -> bool:
        flavor = self.flavors.get(name) or Flavor(name)
        return all(is_tolerated(each, shape.tolerations + flavor.tolerations) for each in flavor.taints if each.repels)

    def _line(self, route: Route, quota: FlavorQuota, resource: str) -> Line:
        nominal, reserved = quota.nominal[resource], quota.reserved.amount(resource)
        now, whole = (self._available(route.queue, False, quota.flavor, resource, idle) for idle in (False, True))
        left = max(nominal - reserved, 0) * route.is_open
        return Line(quota.flavor, resource, nominal, reserved, left, max(now - left, 0) * route.is_open, whole)

    def _available(
        self, member: ClusterQueue, is_cohort: bool, flavor: str, resource: str, idle: bool, depth: int = 0
    ) -> int:
        """What it keeps for itself and has not used, and what its cohort has to spare, up to its borrowing limit."""
        pot = self._pot(member, is_cohort, flavor, resource, idle)
        if not member.cohort or depth > DEEPEST_COHORT:
            return pot.quota - pot.used
        parent = self._cohorts.get(member.cohort) or ClusterQueue(member.cohort, "", ())
        shared = self._available(parent, True, flavor, resource, idle, depth + 1)
        if pot.may_borrow is not None:
            shared = min(shared, pot.quota - pot.kept - max(pot.used - pot.kept, 0) + pot.may_borrow)
        return max(pot.kept - pot.used, 0) + shared

    def _pot(self, member: ClusterQueue, is_cohort: bool, flavor: str, resource: str, idle: bool) -> _Pot:
        key = member.name, is_cohort, flavor, resource, idle
        if key not in self._pots:
            self._pots[key] = _Pot(0, 0, 0, None)  # What a cycle of cohorts finds.
            own = next(
                (q for group in member.groups for q in group if q.flavor == flavor and resource in q.nominal), None
            )
            quota, used = (own.nominal[resource], own.reserved.amount(resource) * (not idle)) if own else (0, 0)
            for child in self._children.get(member.name, ()) if is_cohort else ():
                lent = self._pot(*child, flavor, resource, idle)
                quota, used = quota + lent.quota - lent.kept, used + max(lent.used - lent.kept, 0)
            kept = max(quota - own.lending_limit.get(resource, quota), 0) if own else 0
            self._pots[key] = _Pot(quota, used, kept, own.borrowing_limit.get(resource) if own else None)
        return self._pots[key]
