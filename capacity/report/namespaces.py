"""What each namespace holds, and what it can still get."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct, field

from capacity.accelerators.inventory import GpuAllocation
from capacity.accelerators.offers import GpuKind
from capacity.accelerators.schemes import dra
from capacity.admission.resource_quota import QuotaUsage
from capacity.cluster import keys
from capacity.cluster.dra import CLASS_QUOTA_SUFFIX
from capacity.cluster.state import ClusterState
from capacity.cluster.taints import is_tolerated
from capacity.report.budgets import Share, budget_of
from capacity.report.gpus import GpuRow
from capacity.report.nodes import NodeRow
from capacity.report.pending import PendingAnalysis, nodes_by_kind, waiting_requests
from capacity.report.queued import Backlog, queued_requests
from capacity.report.queues import QueueRow, queue_borrowable, queue_left, queue_rows
from capacity.report.utilization import UseSummary, Utilization
from capacity.report.workloads import WorkloadFacts
from capacity.resources import Resources
from capacity.resources.amounts import NOTHING
from capacity.resources.names import CPU, MEMORY, Number, to_number
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.obtainable import GpuAllowance, GpuPlacement, ObtainableGpus
from capacity.simulation.whatif.result import Limiter

HeadroomLimit = Literal["quota", "queue", "cluster"]


class QuotaRow(Struct, frozen=True):
    """One key of a ResourceQuota. A quota with `scopes` binds only some pods, and so not the namespace."""

    name: str
    key: str
    resource: str
    hard: Number
    used: Number
    scopes: list[str]


class GpuRequests(GpuKind, frozen=True, kw_only=True):
    requested: int
    pending: int
    queued: int = 0


class NamespaceFacts(Struct, frozen=True, kw_only=True):
    name: str
    pods: int
    pending_pods: int
    requested: Resources
    pending: Resources
    waiting: Resources
    quota: Resources | None
    quota_left: Resources | None
    quotas: list[QuotaRow] | None
    queued: Resources = field(default_factory=Resources)
    queued_never: Resources = field(default_factory=Resources)
    queues: list[QueueRow] = []


class NamespaceRequests(NamespaceFacts, frozen=True, kw_only=True):
    """The part that depends on the namespace alone, and so changes only when the namespace does."""

    gpus: list[GpuRequests]
    tolerates: list[str]
    allowances: dict[str, list[GpuAllowance]] = {}


class NamespaceGpus(GpuRequests, frozen=True, kw_only=True):
    """`reserved` GPUs are free, but behind a taint that none of the namespace's pods tolerates.

    `obtainable` is how many pods of one GPU, with `pod_requests`, could start now. `limited_by` says what stops more,
    and `bottleneck` names the quota key or the resource. `borrowable` is how many more could start on
    quota that its queue's cohort lends.
    """

    obtainable: int | None
    borrowable: int | None
    budget: int | None
    reserved: int
    limited_by: Limiter | None
    use: Utilization | None
    bottleneck: str | None
    pod_requests: Resources | None


class NamespaceRow(NamespaceFacts, frozen=True, kw_only=True):
    """`quota` and `quota_left` are the tightest unscoped quota's, per resource. All that needs a quota is null if
    quotas could not be read. `borrowable` is the quota that its queues' cohorts could lend, and is not in `headroom`.
    """

    headroom: Resources | None
    borrowable: Resources | None
    budget: Resources | None
    limited_by: dict[str, HeadroomLimit] | None
    gpus: list[NamespaceGpus]


class ClusterCapacity(Protocol):
    @property
    def allocatable(self) -> Resources: ...

    @property
    def free(self) -> Resources: ...


def namespace_uses(
    snapshot: SchedulerSnapshot,
    nodes: Sequence[NodeRow],
    holdings: Sequence[GpuAllocation],
    pending_analysis: PendingAnalysis,
    backlog: Backlog,
    obtainable: ObtainableGpus,
    workloads: Sequence[WorkloadFacts],
) -> list[NamespaceRequests]:
    cluster, requested = snapshot.cluster, _requested(snapshot.cluster, nodes, workloads)
    pods = cluster.pod_table.column(keys.NAMESPACE).counts()
    kinds = nodes_by_kind(nodes) if cluster.local_queues or cluster.volcano_queues or cluster.kai_queues else {}
    fences = {
        taint
        for node in nodes
        if node.gpus
        for taint in cluster.node_named[node.name].taints
        if taint.blocks_scheduling
    }
    # A DaemonSet tolerates even a node's passing conditions, which is no way in for other pods.
    usable = sorted(taint for taint in fences if not taint.is_transient)
    held = _by_namespace(((namespace, kind), count) for namespace, _, kind, count in holdings)
    wanted, queued = _by_namespace(pending_analysis.demand.items()), _by_namespace(backlog.demand.items())
    work = defaultdict(list)
    for each in backlog.work:
        work[each.namespace].append(each)
    waiting = defaultdict(list)
    for pending in pending_analysis.pods:
        waiting[pending.namespace].append(pending)
    known = "ResourceQuota" not in cluster.unreadable_kinds

    uses = []
    for name in cluster.namespace_labels:
        queues = list(queue_rows(name, snapshot, kinds))
        flavors = [flavor for row in queues if (flavor := snapshot.index.quotas.flavor_matcher.flavors.get(row.flavor))]
        shapes = {pod.shape for pod in cluster.pods_by_namespace.get(name, ())} if fences else ()
        own = {each for shape in shapes for each in shape.tolerations}
        tolerations = own.union(*(flavor.tolerations for flavor in flavors))
        tightest = _tightest(snapshot.index.quotas.resource_quotas.usage(name))
        uses.append(
            NamespaceRequests(
                name=name,
                pods=pods.get(name, 0),
                pending_pods=len(waiting[name]),
                requested=requested.get(name, NOTHING),
                pending=Resources.total(pod.requests for pod in waiting[name]),
                waiting=waiting_requests(waiting[name]),
                quota=Resources({each.line.resource: each.line.hard for each in tightest}) if known else None,
                quota_left=Resources({each.line.resource: each.left for each in tightest}) if known else None,
                quotas=[_quota_row(each) for each in snapshot.index.quotas.resource_quotas.usage(name)]
                if known
                else None,
                queued=queued_requests(work[name]),
                queued_never=queued_requests(work[name], never_fits=True),
                queues=queues,
                gpus=list(_gpu_uses(held[name], wanted[name], queued[name])),
                tolerates=sorted(str(taint) for taint in fences if is_tolerated(taint, tolerations)),
                allowances=obtainable.allowances(name, tuple(each for each in usable if is_tolerated(each, own))),
            )
        )
    return uses


def _requested(
    cluster: ClusterState, nodes: Sequence[NodeRow], workloads: Sequence[WorkloadFacts]
) -> dict[str, Resources]:
    """By namespace, from the sums of `workloads`, which are sorted by it.

    Those sums include pods on virtual and missing nodes, so a namespace that has any is added up pod by pod.
    """
    in_namespaces = groupby(workloads, attrgetter("namespace"))
    totals = {name: Resources.total([each.requested for each in own]) for name, own in in_namespaces}
    real = {node.name for node in nodes if not node.virtual}
    elsewhere = [*cluster.orphans, *(pod for node in nodes if node.virtual for pod in cluster.pods_on(node.name))]
    for name in {pod.namespace for pod in elsewhere}:
        pods = cluster.pods_by_namespace[name]
        totals[name] = Resources.total([pod.shape.requests for pod in pods if pod.node in real])
    return totals


def _by_namespace(counts: Iterable[tuple[tuple[str, GpuKind], int]]) -> dict[str, Counter[GpuKind]]:
    found: dict[str, Counter[GpuKind]] = defaultdict(Counter)
    for (namespace, kind), count in counts:
        found[namespace][kind] += count
    return found


def _gpu_uses(held: Counter[GpuKind], pending: Counter[GpuKind], queued: Counter[GpuKind]) -> Iterator[GpuRequests]:
    for k in sorted(held | pending | queued, key=lambda kind: kind.key):
        yield GpuRequests(
            k.resource, k.model, k.unit, k.profile, requested=held[k], pending=pending[k], queued=queued[k]
        )


def _tightest(allowed: Sequence[QuotaUsage]) -> list[QuotaUsage]:
    binding = (each for each in allowed if each.bounds_requests and not each.quota.scopes)
    return list({each.line.resource: each for each in sorted(binding, key=lambda each: -each.left)}.values())


def _quota_row(allowance: QuotaUsage) -> QuotaRow:
    quota, line = allowance.quota, allowance.line
    hard, used = to_number(line.resource, line.hard), to_number(line.resource, allowance.used)
    return QuotaRow(quota.name, line.key, line.resource, hard, used, [str(scope) for scope in quota.scopes])


def headroom_of(
    free: Resources, quota_left: Resources, queue_left: Resources = NOTHING
) -> tuple[Resources, dict[str, HeadroomLimit]]:
    """The least of the quota's room, the queues' and the cluster's, and which of them that is."""
    free = free.with_zeros(name for name in quota_left if not name.endswith(CLASS_QUOTA_SUFFIX))
    room = free.capped_by(quota_left).capped_by(queue_left)
    limiters: dict[str, HeadroomLimit] = {
        name: "quota" if quota_left.get(name) == least else "queue" if queue_left.get(name) == least else "cluster"
        for name, least in sorted(room.items())
    }
    return room, limiters


def namespace_row(
    use: NamespaceRequests,
    totals: ClusterCapacity,
    gpus: Sequence[GpuRow],
    placements: Mapping[str, GpuPlacement],
    measured: UseSummary,
    share: Share | None = None,
) -> NamespaceRow:
    """`share` is the namespace's budget, if it has one."""
    free, in_queues = totals.free, queue_left(use.queues, gpus)
    headroom, limited_by = (None, None) if use.quota_left is None else headroom_of(free, use.quota_left, in_queues)
    facts = {name: getattr(use, name) for name in NamespaceFacts.__struct_fields__}
    facts |= {name: facts[name].with_zeros(free) for name in ("requested", "pending", "waiting")}
    own_use = measured.namespaces.get(use.name, {})
    return NamespaceRow(
        **facts,
        headroom=headroom,
        borrowable=queue_borrowable(use.queues) if use.queues else None,
        budget=None if share is None else budget_of(share, totals.allocatable, use.quota),
        limited_by=limited_by,
        gpus=[_namespace_gpus(use, row, placements, own_use.get(row.key), share) for row in gpus],
    )


def _namespace_gpus(
    use: NamespaceRequests,
    row: GpuRow,
    placements: Mapping[str, GpuPlacement],
    measured: Utilization | None,
    share: Share | None,
) -> NamespaceGpus:
    own = next((each for each in use.gpus if each.key == row.key), None)
    reserved = sum(fence.free for fence in row.fenced if not {*fence.taints} <= {*use.tolerates})
    if use.quota_left is None:
        got = _Obtained()
    elif row.key in use.allowances:
        got = _obtained(use.allowances[row.key], placements, row, row.usable - reserved)
    else:
        got = _as_stored_without_placements(use, use.quota_left, row, row.usable - reserved)
    budget = None if share is None else budget_of(share, Resources({row.resource: row.allocatable}), use.quota)
    return NamespaceGpus(
        row.resource,
        row.model,
        row.unit,
        row.profile,
        requested=own.requested if own else 0,
        pending=own.pending if own else 0,
        queued=own.queued if own else 0,
        obtainable=got.most,
        borrowable=got.borrowable,
        budget=budget.get(row.resource) if budget else None,
        reserved=reserved,
        use=measured,
        limited_by=got.limited_by,
        bottleneck=got.bottleneck,
        pod_requests=got.requests,
    )


class _Obtained(NamedTuple):
    most: int | None = None
    borrowable: int | None = None
    limited_by: Limiter | None = None
    bottleneck: str | None = None
    requests: Resources | None = None


def _obtained(
    allowances: Sequence[GpuAllowance], placements: Mapping[str, GpuPlacement], row: GpuRow, free: int
) -> _Obtained:
    """Through the queue and flavor that take the most, as in a what-if."""

    def counts(each: GpuAllowance) -> tuple[int, int, int]:
        copies = min(placements[each.placement].copies, free)
        most = copies if each.most is None else min(each.most, copies)
        return most, min(each.borrowing or most, copies), copies

    best = max(allowances, key=counts)
    most, borrowing, copies = counts(best)
    limited_by, bottleneck = best.limited_by, best.bottleneck
    if best.most != most:
        stranded_by = row.stranded_by if copies < free else {}
        limited_by, bottleneck = "cluster", max(stranded_by, key=stranded_by.__getitem__, default=None)
    borrowable = None if best.borrowing is None else borrowing - most
    return _Obtained(most, borrowable, limited_by, bottleneck, placements[best.placement].requests.only((CPU, MEMORY)))


def _as_stored_without_placements(use: NamespaceRequests, quota_left: Resources, row: GpuRow, free: int) -> _Obtained:
    """An earlier release's snapshot keeps the figure that it had, which goes by the count of GPUs alone."""
    name = dra.quota_resource(row) or row.resource
    covering = [each for each in use.queues if each.resource == row.resource]
    flavors = [each for each in covering if row.key in each.gpus]
    left = Resources({name: sum(int(each.left) for each in flavors)} if covering else {})
    headroom, limiters = headroom_of(Resources({name: free}), quota_left, left)
    borrowing = headroom_of(Resources({name: free}), quota_left, left + queue_borrowable(flavors))[0]
    return _Obtained(headroom[name], borrowing[name] - headroom[name] if covering else None, limiters[name])
