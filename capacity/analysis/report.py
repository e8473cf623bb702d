"""The rows that readers get: stored data, joined and put into words."""

from collections.abc import Mapping
from datetime import datetime

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from capacity.analysis.analyse import Analysis, Totals
from capacity.analysis.devices import DeviceRow
from capacity.analysis.gpus import GpuRow, gpus_with_use
from capacity.analysis.namespaces import NamespaceRow, namespace_row
from capacity.analysis.nodes import NodeRow
from capacity.analysis.pending import Judgement, PendingFacts, PendingPod
from capacity.analysis.pools import PoolRow
from capacity.analysis.queued import QueuedWork, positions, queued_key
from capacity.analysis.use import WorkloadUse, device_with_use
from capacity.cluster.notices import Notice
from capacity.placement.fixes.changes import Fix
from capacity.placement.reasons import Reason
from capacity.wording.fixes import worded_fix
from capacity.wording.notices import message_of
from capacity.wording.reasons import worded_reasons
from capacity.wording.scaling import queued_summary
from capacity.wording.verdicts import summary_of


class WarningRow(Struct, frozen=True):
    code: str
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


class QueuedRow(QueuedWork, frozen=True, kw_only=True):
    """Work that waits before it has pods. It is `flagged` if it can never start as it is."""

    position: int | None
    summary: str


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
    warnings: list[WarningRow]


def warning_row(notice: Notice) -> WarningRow:
    return WarningRow(notice.code, message_of(notice))


def pending_row(pod: PendingPod, judgement: Judgement) -> PendingRow:
    return PendingRow(
        **{name: getattr(pod, name) for name in PendingFacts.__struct_fields__},
        summary=summary_of(pod, judgement),
        reasons=worded_reasons(judgement.reasons),
        fix=worded_fix(judgement.fix),
        fitting_nodes=judgement.fitting_nodes,
        possible_nodes=judgement.possible_nodes,
    )


def queued_row(work: QueuedWork, places: Mapping[str, int]) -> QueuedRow:
    fields = {name: getattr(work, name) for name in QueuedWork.__struct_fields__}
    position, reasons = places.get(queued_key(work)), worded_reasons(work.reasons)
    return QueuedRow(**fields | {"reasons": reasons}, position=position, summary=queued_summary(work, position))


def build_report(analysis: Analysis, name: str = "default", *, explain: bool = False) -> Report:
    """With `explain`, each pending pod also lists the nodes that it fits."""
    docket, measured = analysis.docket, analysis.measured
    pending = [pending_row(pod, docket.judgements[pod.judgement]) for pod in docket.pods]
    places = positions((queued_key(w), w.line, w.priority, w.since) for w in analysis.backlog.work)
    if explain:
        lists = {key: _node_lists(analysis, key) for key in docket.hearings}
        pending = [replace(row, **lists[pod.judgement]) for row, pod in zip(pending, docket.pods, strict=True)]
    return Report(
        cluster=name,
        taken_at=analysis.cluster.taken_at,
        totals=analysis.totals,
        gpus=gpus_with_use(analysis.gpus, analysis.use),
        namespaces=[namespace_row(use, analysis.totals, analysis.gpus, analysis.use) for use in analysis.namespaces],
        nodes=analysis.nodes,
        devices=[device_with_use(row, measured.cards if measured else {}) for row in analysis.devices],
        gpu_use=measured.workloads if measured else None,
        pools=analysis.pools,
        pending=pending,
        queued=[queued_row(work, places) for work in analysis.backlog.work],
        warnings=[warning_row(notice) for notice in analysis.notices],
    )


def _node_lists(analysis: Analysis, judgement: str) -> dict[str, list[str]]:
    hearing = analysis.docket.hearings[judgement]
    masks = {
        "fits_now": hearing.now.fits,
        "fits_by_preemption": hearing.by_preemption,
        "fits_when_empty": hearing.empty.fits,
    }
    return {field: [analysis.nodes[at].name for at in mask.nonzero()[0].tolist()] for field, mask in masks.items()}
