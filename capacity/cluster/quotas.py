"""What a namespace has used of its quotas."""

from collections.abc import Iterator

from msgspec import Struct

from capacity.cluster.devices import CLASS_QUOTA_SUFFIX, quota_charge
from capacity.cluster.pods import PodShape
from capacity.cluster.policies import Quota, QuotaLine
from capacity.cluster.selectors import Requirement
from capacity.cluster.snapshot import Cluster
from capacity.resources import Resources
from capacity.resources.names import CPU, DISK, MEMORY


class Allowance(Struct, frozen=True):
    quota: Quota
    line: QuotaLine
    used: int

    @property
    def left(self) -> int:
        return max(self.line.hard - self.used, 0)

    @property
    def bounds_requests(self) -> bool:
        """A quota on CPU or memory limits makes every pod state one, and a request cannot exceed its limit."""
        return not (self.line.counts_limits and self.line.resource == DISK)

    def cost_of(self, shape: PodShape) -> int:
        if self.line.resource.endswith(CLASS_QUOTA_SUFFIX):
            return sum(quota_charge(ref.needs, self.line.resource) for ref in shape.device_claims if ref.needs)
        return (shape.limits if self.line.counts_limits else shape.requests).amount(self.line.resource)


def allowances(quota: Quota, cluster: Cluster) -> Iterator[Allowance]:
    """A quota's use is its `status.used`, or else the sum over the namespace's pods."""
    requests = limits = Resources()
    if any(line.used is None for line in quota.lines):
        pods = cluster.pods_by_namespace.get(quota.namespace, ())
        shapes = [pod.shape for pod in pods if not (pod.deleted and pod.deleted < cluster.taken_at)]
        shapes = [shape for shape in shapes if covers(quota, shape)]
        requests = Resources.total(shape.requests for shape in shapes)
        limits = Resources.total(shape.limits for shape in shapes)
    for line in quota.lines:
        summed = (limits if line.counts_limits else requests).amount(line.resource)
        if line.key == "count/pods":
            summed += cluster.finished_pods.get(quota.namespace, 0)
        elif line.key.endswith(CLASS_QUOTA_SUFFIX) and line.used is None:
            claims = (claim for claim in cluster.device_claims if claim.namespace == quota.namespace)
            summed = sum(quota_charge(claim.needs, line.resource) for claim in claims)
        yield Allowance(quota, line, summed if line.used is None else line.used)


def covers(quota: Quota, shape: PodShape) -> bool:
    return all(_in_scope(scope, shape) for scope in quota.scopes)


def _in_scope(scope: Requirement, shape: PodShape) -> bool:
    match scope.key:
        case "Terminating" | "NotTerminating":
            return shape.has_deadline == (scope.key == "Terminating")
        case "BestEffort" | "NotBestEffort":
            asked = shape.requests.minus_floored(shape.overhead).max(shape.limits).only((CPU, MEMORY))
            return asked.is_zero() == (scope.key == "BestEffort")
        case "PriorityClass":
            return scope.accepts(shape.priority_class or None)
        case "CrossNamespacePodAffinity":
            return shape.looks_across_namespaces
    return False
