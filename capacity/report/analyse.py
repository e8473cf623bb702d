"""One pass from a Cluster to all of its figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from capacity.accelerators.health import Fault
from capacity.accelerators.inventory import GpuAllocation
from capacity.accelerators.usual_requests import UsualRequests
from capacity.cluster.autoscalers import NodeTemplate
from capacity.cluster.state import ClusterState
from capacity.cluster.warnings import ClusterWarning
from capacity.gc_pause import paused_gc
from capacity.memo import NO_MEMO, Memo
from capacity.report.devices import DeviceRow, device_key
from capacity.report.faults import fault_order
from capacity.report.gpus import GpuRow, gpu_rows
from capacity.report.kept_fixes import KeptFixes
from capacity.report.namespaces import NamespaceRequests, namespace_uses
from capacity.report.node_figures import node_figures
from capacity.report.nodes import NodeRow
from capacity.report.pending import PendingAnalysis, diagnose_pending, nodes_by_kind, waiting_requests
from capacity.report.pods import PodRow, count_negligible, pod_rows
from capacity.report.pools import PoolRow, pool_row
from capacity.report.queued import Backlog, diagnose_queued, queued_requests
from capacity.report.starts import Starts, estimate_starts
from capacity.report.stranded import StrandedGpus, stranded_gpus
from capacity.report.topology import TopologyRow, node_pods_by_kind, topology_rows
from capacity.report.utilization import Measured, UseSummary, measured_use
from capacity.report.warnings import cluster_warnings
from capacity.report.workloads import WorkloadFacts, workload_facts
from capacity.resources import Resources
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.obtainable import GpuPlacement, ObtainableGpus
from capacity.simulation.starts.estimator import PastReader, PastRuns


class Totals(Struct, frozen=True):
    """The resource maps leave out virtual nodes and pods on missing nodes; `free` is over open nodes only.

    `waiting` is `pending` without the pods that can never fit. `flagged` counts the pending pods that can
    never fit and need somebody to act, and `stuck` those that an autoscaler is not helping. `queued` is what work
    without pods asks for, and `queued_never` the same for the work that can never start.
    """

    nodes: int
    open_nodes: int
    pods: int
    pending_pods: int
    negligible_pods: int
    flagged: int
    verdicts: dict[str, int]
    gpu_cards: int
    allocatable: Resources
    requested: Resources
    pending: Resources
    waiting: Resources
    free: Resources
    stuck: int = 0
    queued_work: int | None = None
    queued_flagged: int | None = None
    queued: Resources | None = None
    queued_never: Resources | None = None
    faults: int | None = None

    @property
    def needing_action(self) -> int:
        return self.flagged + self.stuck + (self.queued_flagged or 0)


@dataclass(frozen=True)
class Analysis:
    """Data without sentences, in the form in which it is stored."""

    cluster: ClusterState
    totals: Totals
    gpus: list[GpuRow]
    topology: list[TopologyRow]
    namespaces: list[NamespaceRequests]
    placements: dict[str, GpuPlacement]
    nodes: list[NodeRow]
    holdings: list[GpuAllocation]
    pending_analysis: PendingAnalysis
    backlog: Backlog
    workloads: list[WorkloadFacts]
    starts: Starts
    pools: list[PoolRow]
    sizes: list[NodeTemplate]
    devices: list[DeviceRow]
    faults: list[Fault]
    stranded: list[StrandedGpus]
    measured: Measured | None
    notices: list[ClusterWarning]
    memo: Memo

    @cached_property
    def pods(self) -> list[PodRow]:
        """In no order. They are made on demand, since a report lists none."""
        return [*pod_rows(self.cluster, self.holdings, self.pending_analysis.claimed, self.memo)]

    @property
    def use(self) -> UseSummary:
        return self.measured.summary if self.measured else UseSummary()


def analyse(
    cluster: ClusterState, past: PastReader | None = PastRuns, memo: Memo = NO_MEMO, *, keeps_fixes: bool = False
) -> Analysis:
    """`past` is called only if something waits. With None, no starts are estimated.

    With the `memo` of an earlier pass, the rows of nodes and workloads that have not changed are the same objects.
    Whatever waits is always judged again, since one freed node can change any verdict. With `keeps_fixes`, a fix
    that should still work is not searched for again, although there may now be a smaller one.
    """
    with paused_gc():
        if earlier := memo.swap("pods", cluster.pod_table):
            cluster.pod_table.take_columns_of(earlier)
        snapshot = SchedulerSnapshot.of(cluster, memo)
        figures = node_figures(snapshot, memo)
        snapshot.nodes.offers = [each.advertised for each in figures]  # Or every node would be read again.
        nodes, stocks = [each.row for each in figures], [each.gpus for each in figures]
        faults = sorted((fault for each in figures for fault in each.faults), key=fault_order)
        node_pods = node_pods_by_kind(snapshot, nodes)
        holdings = [holding for stock in stocks for holding in stock.holdings]
        cards = sorted((card for each in figures for card in each.cards), key=lambda card: device_key(card.row))
        samples = cluster.gpu_samples
        kinds, named = nodes_by_kind(nodes), {node.name: node for node in nodes}
        as_scheduled = snapshot.ignoring_faults()
        backlog = diagnose_queued(as_scheduled, kinds)
        fixes = KeptFixes(cluster, memo, may_keep=keeps_fixes)
        pending_analysis = diagnose_pending(as_scheduled, kinds, backlog.pod_holds, fixes)
        obtainable = ObtainableGpus(snapshot, kinds, usual := UsualRequests(holdings))
        stranded = stranded_gpus(nodes, stocks, usual, cluster, memo)
        workloads = workload_facts(snapshot, holdings, pending_analysis, backlog, memo)
        return Analysis(
            cluster=cluster,
            totals=replace(_totals(cluster, nodes, pending_analysis, backlog), faults=len(faults)),
            gpus=gpu_rows(cluster, nodes, holdings, pending_analysis, backlog, stranded, node_pods),
            topology=list(topology_rows(snapshot, nodes, node_pods)),
            namespaces=namespace_uses(snapshot, nodes, holdings, pending_analysis, backlog, obtainable, workloads),
            placements=obtainable.placements,
            nodes=nodes,
            holdings=holdings,
            pending_analysis=pending_analysis,
            backlog=backlog,
            workloads=workloads,
            starts=estimate_starts(snapshot, backlog, pending_analysis, past) if past else Starts(),
            pools=[pool_row(pool, named) for pool in snapshot.index.pools],
            sizes=[size for pool in snapshot.index.pools for size in pool.seen],
            devices=[card.row for card in cards],
            faults=faults,
            stranded=stranded,
            measured=measured_use(cards, holdings, samples.window_seconds) if samples else None,
            notices=[*cluster.notices, *cluster_warnings(cluster, stocks, cards, pending_analysis)],
            memo=memo,
        )


def _totals(
    cluster: ClusterState, nodes: Sequence[NodeRow], pending_analysis: PendingAnalysis, backlog: Backlog
) -> Totals:
    real = [node for node in nodes if not node.virtual]
    allocatable = Resources.total(node.allocatable for node in real)
    return Totals(
        nodes=len(nodes),
        open_nodes=sum(node.open for node in nodes),
        pods=len(cluster.pods),
        negligible_pods=count_negligible(cluster),
        gpu_cards=sum(node.gpu_cards for node in nodes),
        allocatable=allocatable,
        requested=Resources.total(node.requested for node in real),
        pending=Resources.total(pod.requests for pod in pending_analysis.pods).with_zeros(allocatable),
        waiting=waiting_requests(pending_analysis.pods).with_zeros(allocatable),
        free=Resources.total(node.free for node in real),
        **pending_counts([(pod.verdict, pod.flagged, pod.stuck) for pod in pending_analysis.pods]),
        queued_work=len(backlog.work),
        queued_flagged=sum(work.flagged for work in backlog.work),
        queued=queued_requests(backlog.work).with_zeros(allocatable),
        queued_never=queued_requests(backlog.work, never_fits=True),
    )


def pending_counts(pods: Sequence[tuple[str, bool, bool]]) -> dict[str, Any]:
    """Those fields of Totals that count pending pods, from each one's verdict, `flagged` and `stuck`."""
    return {
        "pending_pods": len(pods),
        "verdicts": dict(sorted(Counter(verdict for verdict, _, _ in pods).items())),
        "flagged": sum(flagged for _, flagged, _ in pods),
        "stuck": sum(stuck for _, _, stuck in pods),
    }
