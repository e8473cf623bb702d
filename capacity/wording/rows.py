"""The rows that readers get: stored data, joined and put into words."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import astuple, replace

from capacity.cluster.warnings import ClusterWarning, WarningCode
from capacity.report.analyse import Analysis, Totals
from capacity.report.devices import DeviceRow
from capacity.report.gpus import GpuRow, gpus_with_use
from capacity.report.namespaces import NamespaceRow, namespace_row
from capacity.report.nodes import NodeRow
from capacity.report.pending import PendingFacts, PendingPod, SharedDiagnosis
from capacity.report.pools import PoolRow
from capacity.report.queued import QueuedDiagnosis, positions, queued_key
from capacity.report.topology import TopologyRow, in_tree_order
from capacity.report.utilization import WorkloadUse, device_with_use
from capacity.report.workloads import WorkloadFacts
from capacity.scheduling.fixes.steps import Fix
from capacity.scheduling.reasons import Reason
from capacity.simulation.starts.estimate import StartEstimate, TrackRecord
from capacity.wording.faults import FaultRow, fault_row
from capacity.wording.fixes import worded_fix
from capacity.wording.queued import queued_summary
from capacity.wording.reasons import worded_reasons
from capacity.wording.starts import worded_estimate
from capacity.wording.stranded import StrandedRow, stranded_row
from capacity.wording.verdicts import summary_of
from capacity.wording.warnings import message_of
from capacity.wording.workloads import workload_summary

LONG_LISTS = ("nodes", "devices", "workloads")  # Of a report, which a server leaves out if asked to.


class WarningRow(Struct, frozen=True):
    code: WarningCode
    message: str


class PendingRow(PendingFacts, frozen=True, kw_only=True):
    """A pod that waits for a node. A workload's identical pods share a `group`.

    `never_fits` also holds for a gated pod that could never fit. Such a pod is `flagged` unless it has an `excuse`.
    It is `stuck` if its pool is at its limit, or has given it no node in 15 minutes.
    `fitting_nodes` pass every rule now, and `possible_nodes` would if they were empty.
    """

    summary: str
    reasons: list[Reason]
    fix: Fix | None
    fitting_nodes: int
    possible_nodes: int
    fits_now: list[str] | UnsetType = UNSET
    fits_by_preemption: list[str] | UnsetType = UNSET
    fits_when_empty: list[str] | UnsetType = UNSET


class QueuedRow(QueuedDiagnosis, frozen=True, kw_only=True):
    """Work that waits in a queue, or a gang that waits for room. It is `flagged` if it can never start as it is."""

    position: int | None
    summary: str
    starts: StartEstimate | None
    awaits_estimate: bool = False


class WorkloadRow(WorkloadFacts, frozen=True, kw_only=True):
    """What a person submitted: a pod's top-level owner. Its `verdict` is null while it runs whole."""

    position: int | None
    summary: str
    fix: Fix | None
    starts: StartEstimate | None
    awaits_estimate: bool = False


class Report(Struct, frozen=True):
    cluster: str
    taken_at: datetime
    totals: Totals
    gpus: list[GpuRow]
    namespaces: list[NamespaceRow]
    nodes: list[NodeRow]
    devices: list[DeviceRow]
    gpu_use: list[WorkloadUse] | None
    pools: list[PoolRow]
    pending: list[PendingRow]
    queued: list[QueuedRow]
    workloads: list[WorkloadRow]
    topology: list[TopologyRow]
    faults: list[FaultRow]
    stranded: list[StrandedRow]
    warnings: list[WarningRow]
    track_record: TrackRecord | None


def warning_row(warning: ClusterWarning) -> WarningRow:
    return WarningRow(warning.code, message_of(warning))


def pending_row(pod: PendingPod, shared: SharedDiagnosis, like: PendingRow | None = None) -> PendingRow:
    """`like` is the row of a pod with the same diagnosis, which is worded already."""
    return PendingRow(
        **{name: getattr(pod, name) for name in PendingFacts.__struct_fields__},
        summary=like.summary if like and like.stuck == pod.stuck else summary_of(pod, shared),
        reasons=like.reasons if like else worded_reasons(shared.reasons),
        fix=like.fix if like else worded_fix(shared.fix),
        fitting_nodes=shared.fitting_nodes,
        possible_nodes=shared.possible_nodes,
    )


def queued_row(
    work: QueuedDiagnosis, places: Mapping[str, int], starts: StartEstimate | None, *, awaits_estimate: bool = False
) -> QueuedRow:
    fields = {name: getattr(work, name) for name in QueuedDiagnosis.__struct_fields__}
    position, reasons = places.get(queued_key(work)), worded_reasons(work.reasons)
    summary = queued_summary(work, position)
    return QueuedRow(
        **fields | {"reasons": reasons},
        position=position,
        summary=summary,
        starts=worded_estimate(starts),
        awaits_estimate=awaits_estimate,
    )


def workload_row(
    facts: WorkloadFacts,
    pods: Mapping[str, PendingRow],
    queued: Mapping[str, QueuedRow],
    starts: StartEstimate | None,
    *,
    awaits_estimate: bool = False,
) -> WorkloadRow:
    """`pods` and `queued` are by key, and have at least the row that its verdict comes from."""
    pod = pods[f"{facts.namespace}/{facts.pending_pod}"] if facts.pending_pod else None
    work = queued[f"{facts.namespace}/{facts.queued_as}"] if facts.queued_as else None
    summary = workload_summary(facts, pod.summary if pod else work.summary if work else None)
    position, fix = work.position if work else None, pod.fix if pod and not facts.room else None
    starts = worded_estimate(starts) if facts.verdict and not facts.flagged else None
    return WorkloadRow(
        *astuple(facts), position=position, summary=summary, fix=fix, starts=starts, awaits_estimate=awaits_estimate
    )


def build_report(analysis: Analysis, name: str = "default", *, explain: bool = False) -> Report:
    """With `explain`, each pending pod also lists the nodes that it fits."""
    pending_analysis, measured = analysis.pending_analysis, analysis.measured
    pending, worded = [], dict[str, PendingRow]()
    for pod in pending_analysis.pods:
        key = pod.judgement
        worded[key] = pending_row(pod, pending_analysis.judgements[key], worded.get(key))
        pending.append(worded[key])
    places = positions((queued_key(w), w.line, w.priority, w.since) for w in analysis.backlog.work)
    if explain:
        lists = node_lists(analysis)
        pending = [replace(row, **lists[row.namespace, row.name]) for row in pending]
    starts = analysis.starts
    queued = [queued_row(work, places, starts.of_queued.get(queued_key(work))) for work in analysis.backlog.work]
    pod_named, work_named = {f"{row.namespace}/{row.name}": row for row in pending}, {queued_key(w): w for w in queued}
    return Report(
        cluster=name,
        taken_at=analysis.cluster.taken_at,
        totals=analysis.totals,
        gpus=gpus_with_use(analysis.gpus, analysis.use),
        namespaces=[
            namespace_row(use, analysis.totals, analysis.gpus, analysis.placements, analysis.use)
            for use in analysis.namespaces
        ],
        nodes=analysis.nodes,
        devices=[device_with_use(row, measured.cards if measured else {}) for row in analysis.devices],
        gpu_use=measured.workloads if measured else None,
        pools=analysis.pools,
        pending=pending,
        queued=queued,
        workloads=[
            workload_row(facts, pod_named, work_named, starts.of_workload.get(facts.key) if facts.verdict else None)
            for facts in analysis.workloads
        ],
        topology=in_tree_order(analysis.topology, analysis.gpus),
        faults=[fault_row(fault) for fault in analysis.faults],
        stranded=[stranded_row(each) for each in analysis.stranded],
        warnings=[warning_row(warning) for warning in analysis.notices],
        track_record=starts.track_record,
    )


def node_lists(analysis: Analysis) -> dict[tuple[str, str], dict[str, list[str]]]:
    """The fields that name the nodes that a pending pod fits, by its namespace and name."""
    lists = {key: _node_lists(analysis, key) for key in analysis.pending_analysis.nodes}
    return {(pod.namespace, pod.name): lists[pod.judgement] for pod in analysis.pending_analysis.pods}


def _node_lists(analysis: Analysis, shared: str) -> dict[str, list[str]]:
    fields, found = ("fits_now", "fits_by_preemption", "fits_when_empty"), analysis.pending_analysis.nodes[shared]
    return {
        name: [analysis.nodes[at].name for at in some] for name, some in zip(fields, found.positions(), strict=True)
    }
