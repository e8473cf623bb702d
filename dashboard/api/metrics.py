"""`/metrics`, for Prometheus. It is read from stored rows, so every web process gives the same answer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any, get_args

from django.db.models import Count
from django.http import HttpResponse
from django.utils import timezone
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.utils import floatToGoString
from rest_framework.request import Request
from rest_framework.views import APIView

from capacity.accelerators.offers import GpuKind
from capacity.cluster.health import Severity
from capacity.gc_pause import paused_gc
from capacity.report.workloads import WorkloadState
from capacity.resources.names import Number
from capacity.wording.verdicts import VERDICTS
from dashboard.access.visibility import visible_scopes
from dashboard.history.models import Cluster, PendingVersion
from dashboard.queries.cache import cached
from dashboard.queries.faults import fault_rows
from dashboard.queries.listings import NAMESPACES
from dashboard.queries.scope import Scope
from dashboard.queries.view import ClusterView
from dashboard.queries.workloads import waiting_lines, workload_counts

MetricLabels = Mapping[str, str]
MetricSample = tuple[str, MetricLabels, Number | None]

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

GAUGES = {
    "snapshot_age_seconds": "Time since the last good snapshot.",
    "snapshot_duration_seconds": "How long the last good snapshot took.",
    "snapshot_stale": "1 if the last good snapshot is old or missing, or a later attempt failed.",
    "snapshot_failing": "1 if the latest attempt failed.",
    "cluster_allocatable": "What nodes offer, in cores, bytes or units.",
    "cluster_requested": "What bound pods request.",
    "cluster_pending": "What pending pods request.",
    "cluster_free": "What is unrequested on open nodes.",
    "gpus_capacity": "GPUs of one kind.",
    "gpus_requested": "GPUs that bound pods hold.",
    "gpus_free": "Unrequested GPUs on open nodes.",
    "gpus_unavailable": "Unrequested GPUs on closed nodes.",
    "gpus_unhealthy": "GPUs that their node does not offer.",
    "gpus_faulty": "Free GPUs that a fatal fault covers.",
    "gpus_failed": "GPUs that a fatal fault covers, free or not.",
    "gpus_unmonitored": "GPUs whose health is unknown.",
    "gpus_stranded": "Free GPUs whose node lacks the CPU or memory to serve them.",
    "gpus_largest": "The most GPUs that are free on one open node.",
    "gpus_pending": "GPUs that pending pods wait for, if no other kind would do.",
    "gpus_idle": "GPUs that are held, but measured idle.",
    "gpus_queued": "GPUs that queued work waits for, if no other kind would do.",
    "gpus_used": "The sum of the measured GPUs' utilization, in GPUs.",
    "faults": "GPU faults, by severity.",
    "workloads": "Workloads, by state.",
    "flagged_workloads": "Workloads that can never start as they are.",
    "namespace_waiting_workloads": "A namespace's workloads that wait and could start, by their queue.",
    "namespace_longest_wait_seconds": "How long the oldest of a namespace's waiting workloads has waited.",
    "queue_nominal": "A queue's own quota.",
    "queue_reserved": "What a queue has admitted.",
    "namespace_gpus_idle": "GPUs that a namespace holds, but that are measured idle.",
    "namespace_requested": "What a namespace's bound pods request.",
    "namespace_pending": "What a namespace's pending pods request.",
    "namespace_quota": "A namespace's tightest unscoped quota.",
    "namespace_headroom": "What a namespace can still get.",
    "namespace_gpus_requested": "GPUs of one kind that a namespace holds.",
    "namespace_gpus_obtainable": "GPUs of one kind that a namespace can still get.",
    "pending_pods": "Pending pods, by verdict.",
    "flagged_pods": "Pending pods that can never fit, and need somebody to act.",
    "namespace_pending_pods": "A namespace's pending pods, for the verdicts that it has.",
}


class Metrics(APIView):
    schema = None

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """Prometheus asks for many formats, and always takes this one."""
        return super().perform_content_negotiation(request, force=True)

    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(b"".join(_exposition(visible_scopes(request))), CONTENT_TYPE_PLAIN_0_0_4)


def _exposition(clusters: Mapping[Cluster, Scope]) -> Iterator[bytes]:
    """Written here, since prometheus_client takes several times as long over thousands of namespaces."""
    parts = []
    for cluster, scope in clusters.items():
        parts.append(_lines(cluster, _status(cluster)))
        if cluster.latest:
            parts.append(_lines_of_snapshot(ClusterView.of(cluster, scope)))
    for name, about in GAUGES.items():
        if lines := [part[name] for part in parts if name in part]:
            yield f"# HELP headroom_{name} {about}\n# TYPE headroom_{name} gauge\n".encode()
            yield from lines


def _lines(cluster: Cluster, samples: Iterable[MetricSample]) -> dict[str, bytes]:
    """By gauge. What is unknown is absent."""
    lines, label, number = defaultdict(list), cache(_label), cache(floatToGoString)
    for name, labels, value in samples:
        if value is not None:
            pairs = ",".join(map(label, sorted([("cluster", cluster.name), *labels.items()])))
            lines[name].append(f"headroom_{name}{{{pairs}}} {number(value)}\n")
    return {name: "".join(some).encode() for name, some in lines.items()}


def _label(pair: tuple[str, str]) -> str:
    return f'{pair[0]}="{pair[1].translate(_ESCAPES)}"'


def _status(cluster: Cluster) -> Iterator[MetricSample]:
    yield "snapshot_stale", {}, int(cluster.stale)
    yield "snapshot_failing", {}, int(bool(cluster.error))
    if snapshot := cluster.latest:
        yield "snapshot_age_seconds", {}, round((timezone.now() - snapshot.taken_at).total_seconds(), 3)
        yield "snapshot_duration_seconds", {}, round(snapshot.seconds, 3)


@cached
@paused_gc()
def _lines_of_snapshot(view: ClusterView) -> dict[str, bytes]:
    return _lines(view.cluster, _samples(view))


def _samples(view: ClusterView) -> Iterator[MetricSample]:
    yield from _resources("cluster", view.totals, {})
    for row in view.gpus:
        for figure in ("capacity", "requested", "free", "unavailable", "unhealthy", "stranded", "largest", "pending"):
            yield f"gpus_{figure}", _kind(row), getattr(row, figure)
        for figure in ("faulty", "failed", "unmonitored") if view.totals.faults is not None else ():
            yield f"gpus_{figure}", _kind(row), getattr(row, figure)
        yield "gpus_idle", _kind(row), row.use.idle if row.use else None
        yield "gpus_used", _kind(row), row.use.used if row.use else None
        yield "gpus_queued", _kind(row), row.queued
    yield from _namespaces(view)
    yield from _verdicts(view)
    yield from _faults(view)
    yield from _workloads(view)


def _namespaces(view: ClusterView) -> Iterator[MetricSample]:
    queues: dict[tuple[str, str, str], Any] = {}  # Several namespaces may share one.
    for row in NAMESPACES.where(view):
        queues |= {(each.cluster_queue, each.flavor, each.resource): each for each in row.queues}
        own = {"namespace": row.name}
        yield from _resources("namespace", row, own)
        for gpus in row.gpus:
            yield "namespace_gpus_requested", own | _kind(gpus), gpus.requested
            yield "namespace_gpus_obtainable", own | _kind(gpus), gpus.obtainable
            if gpus.use:
                yield "namespace_gpus_idle", own | _kind(gpus), gpus.use.idle
    for (name, flavor, resource), queue in queues.items():
        labels = {"queue": name, "flavor": flavor, "resource": resource}
        yield "queue_nominal", labels, queue.nominal
        yield "queue_reserved", labels, queue.reserved


def _faults(view: ClusterView) -> Iterator[MetricSample]:
    if view.totals.faults is None:
        return
    counts = Counter(each.severity for each in fault_rows(view))
    if counts or any(row.unmonitored < row.capacity for row in view.gpus):
        yield from (("faults", {"severity": severity}, counts[severity]) for severity in get_args(Severity))


def _workloads(view: ClusterView) -> Iterator[MetricSample]:
    if (counts := workload_counts(view)) is None:
        return
    yield "flagged_workloads", {}, counts.flagged
    yield from (("workloads", {"state": state}, counts.states.get(state, 0)) for state in get_args(WorkloadState))
    for line in waiting_lines(view):
        labels = {"namespace": line.namespace, "queue": line.queue}
        yield "namespace_waiting_workloads", labels, line.workloads
        yield "namespace_longest_wait_seconds", labels, line.longest_seconds


def _verdicts(view: ClusterView) -> Iterator[MetricSample]:
    yield "flagged_pods", {}, view.totals.flagged
    for verdict in VERDICTS:
        yield "pending_pods", {"verdict": verdict}, view.totals.verdicts.get(verdict, 0)
    for group in view.versions(PendingVersion).values("namespace", "verdict").annotate(pods=Count("pk")):
        yield "namespace_pending_pods", {name: group[name] for name in ("namespace", "verdict")}, group["pods"]


def _resources(level: str, row: object, labels: MetricLabels) -> Iterator[MetricSample]:
    for figure in ("allocatable", "requested", "pending", "free", "quota", "headroom"):
        if f"{level}_{figure}" in GAUGES and (resources := getattr(row, figure)) is not None:
            for resource, amount in resources.numbers().items():
                yield f"{level}_{figure}", {**labels, "resource": resource}, amount


def _kind(kind: GpuKind) -> dict[str, str]:
    return {"resource": kind.resource, "model": kind.model, "unit": kind.unit, "profile": kind.profile or ""}
