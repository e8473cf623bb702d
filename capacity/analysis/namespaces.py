"""What each namespace holds, and what it can still get."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from capacity.accelerators.offers import GpuKind
from capacity.accelerators.schemes import dra
from capacity.accelerators.stock import Holding
from capacity.analysis.gpus import GpuRow
from capacity.analysis.nodes import NodeRow
from capacity.analysis.pending import Docket, waiting_requests
from capacity.analysis.use import Use, UseSummary
from capacity.cluster.devices import CLASS_QUOTA_SUFFIX
from capacity.cluster.quotas import Allowance, allowances
from capacity.cluster.snapshot import Cluster
from capacity.cluster.taints import is_tolerated
from capacity.resources import Resources
from capacity.resources.names import Number, to_number

Limiter = Literal["quota", "cluster"]


class QuotaRow(Struct, frozen=True):
    """One key of a ResourceQuota. A quota with `scopes` binds only some pods, and so not the namespace."""

    name: str
    key: str
    resource: str
    hard: Number
    used: Number
    scopes: list[str]


class GpuUse(GpuKind, frozen=True, kw_only=True):
    requested: int
    pending: int


class NamespaceFacts(Struct, frozen=True):
    name: str
    pods: int
    pending_pods: int
    requested: Resources
    pending: Resources
    waiting: Resources
    quota: Resources | None
    quota_left: Resources | None
    quotas: list[QuotaRow] | None


class NamespaceUse(NamespaceFacts, frozen=True):
    """The part that depends on the namespace alone, and so changes only when the namespace does."""

    gpus: list[GpuUse]
    tolerates: list[str]


class NamespaceGpus(GpuUse, frozen=True, kw_only=True):
    """`reserved` GPUs are free, but behind a taint that none of the namespace's pods tolerates."""

    obtainable: int | None
    reserved: int
    limited_by: Limiter | None
    use: Use | None


class NamespaceRow(NamespaceFacts, frozen=True):
    """`quota` and `quota_left` are the tightest unscoped quota's, per resource. All that needs a quota is null if
    quotas could not be read.
    """

    headroom: Resources | None
    limited_by: dict[str, Limiter] | None
    gpus: list[NamespaceGpus]


def namespace_uses(
    cluster: Cluster, nodes: Sequence[NodeRow], holdings: Sequence[Holding], docket: Docket
) -> list[NamespaceUse]:
    real = {node.name for node in nodes if not node.virtual}
    fences = {taint for node in nodes if node.gpus for taint in cluster.node_named[node.name].taints if taint.repels}
    held: dict[str, Counter[GpuKind]] = defaultdict(Counter)
    for namespace, _, kind, count in holdings:
        held[namespace][kind] += count
    wanted: dict[str, Counter[GpuKind]] = defaultdict(Counter)
    for (namespace, kind), count in docket.demand.items():
        wanted[namespace][kind] += count
    waiting = defaultdict(list)
    allowed: dict[str, list[Allowance]] = defaultdict(list)
    for pending in docket.pods:
        waiting[pending.namespace].append(pending)
    for quota in cluster.quotas:
        allowed[quota.namespace] += allowances(quota, cluster)
    known = "ResourceQuota" not in cluster.forbidden

    uses = []
    for name in cluster.namespace_labels:
        pods = cluster.pods_by_namespace.get(name, ())
        tolerations = {each for shape in {pod.shape for pod in pods} for each in shape.tolerations} if fences else ()
        tightest = _tightest(allowed[name])
        uses.append(
            NamespaceUse(
                name=name,
                pods=len(pods),
                pending_pods=len(waiting[name]),
                requested=Resources.total([pod.shape.requests for pod in pods if pod.node in real]),
                pending=Resources.total(pod.requests for pod in waiting[name]),
                waiting=waiting_requests(waiting[name]),
                quota=Resources({each.line.resource: each.line.hard for each in tightest}) if known else None,
                quota_left=Resources({each.line.resource: each.left for each in tightest}) if known else None,
                quotas=[_quota_row(each) for each in allowed[name]] if known else None,
                gpus=[
                    GpuUse(k.resource, k.model, k.unit, k.profile, requested=held[name][k], pending=wanted[name][k])
                    for k in sorted(held[name] | wanted[name], key=lambda kind: kind.key)
                ],
                tolerates=sorted(str(taint) for taint in fences if is_tolerated(taint, tolerations)),
            )
        )
    return uses


def _tightest(allowed: Sequence[Allowance]) -> list[Allowance]:
    binding = (each for each in allowed if each.bounds_requests and not each.quota.scopes)
    return list({each.line.resource: each for each in sorted(binding, key=lambda each: -each.left)}.values())


def _quota_row(allowance: Allowance) -> QuotaRow:
    quota, line = allowance.quota, allowance.line
    hard, used = to_number(line.resource, line.hard), to_number(line.resource, allowance.used)
    return QuotaRow(quota.name, line.key, line.resource, hard, used, [str(scope) for scope in quota.scopes])


def headroom_of(free: Resources, quota_left: Resources) -> tuple[Resources, dict[str, Limiter]]:
    """The lesser of the cluster's room and the quota's, and which of the two that is."""
    free = free.with_zeros(name for name in quota_left if not name.endswith(CLASS_QUOTA_SUFFIX))
    limiters: dict[str, Limiter] = {
        name: "quota" if name in quota_left and quota_left[name] <= free[name] else "cluster" for name in sorted(free)
    }
    return free.capped_by(quota_left), limiters


def namespace_row(use: NamespaceUse, free: Resources, gpus: Sequence[GpuRow], measured: UseSummary) -> NamespaceRow:
    headroom, limited_by = (None, None) if use.quota_left is None else headroom_of(free, use.quota_left)
    return NamespaceRow(
        name=use.name,
        pods=use.pods,
        pending_pods=use.pending_pods,
        requested=use.requested.with_zeros(free),
        pending=use.pending.with_zeros(free),
        waiting=use.waiting.with_zeros(free),
        quota=use.quota,
        quota_left=use.quota_left,
        quotas=use.quotas,
        headroom=headroom,
        limited_by=limited_by,
        gpus=[_namespace_gpus(use, row, measured.namespaces.get(use.name, {}).get(row.key)) for row in gpus],
    )


def _namespace_gpus(use: NamespaceUse, row: GpuRow, measured: Use | None) -> NamespaceGpus:
    own = next((each for each in use.gpus if each.key == row.key), None)
    reserved = sum(fence.free for fence in row.fenced if not {*fence.taints} <= {*use.tolerates})
    obtainable = limited_by = None
    if use.quota_left is not None:
        name = dra.quota_resource(row) or row.resource
        headroom, limiters = headroom_of(Resources({name: row.free - reserved}), use.quota_left)
        obtainable, limited_by = headroom[name], limiters[name]
    return NamespaceGpus(
        row.resource,
        row.model,
        row.unit,
        row.profile,
        requested=own.requested if own else 0,
        pending=own.pending if own else 0,
        obtainable=obtainable,
        reserved=reserved,
        use=measured,
        limited_by=limited_by,
    )
