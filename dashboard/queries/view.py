"""One cluster at one snapshot. Whatever a page or a reply shows comes from a single one of these."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Any, Literal

from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.functions import Concat
from django.utils.functional import cached_property
from msgspec.structs import replace

from capacity.cluster.warnings import ClusterWarning
from capacity.errors import FieldError, InputError
from capacity.report.analyse import Totals, pending_counts
from capacity.report.budgets import Share
from capacity.report.devices import CardUse, DeviceRow
from capacity.report.gpus import GpuRow, gpu_order, gpus_with_use
from capacity.report.namespaces import NamespaceRequests, NamespaceRow, namespace_row
from capacity.report.pending import PendingPod, SharedDiagnosis
from capacity.report.pools import PoolRow
from capacity.report.queued import QueuedDiagnosis, positions, queued_key
from capacity.report.redact import redact_device, redact_warning
from capacity.report.utilization import UseSummary, WorkloadUse, device_with_use
from capacity.scheduling.reasons import redact_reasons
from capacity.serialization import from_plain
from capacity.simulation.obtainable import GpuPlacement
from capacity.simulation.starts.estimate import StartEstimate, TrackRecord, redact_estimate
from capacity.times import iso
from capacity.wording.rows import PendingRow, QueuedRow, WarningRow, pending_row, queued_row, warning_row
from dashboard.history.lifetimes import valid_in_the_past
from dashboard.history.models import (
    FOREVER,
    Cluster,
    CurrentPod,
    DiagnosisVersion,
    GpuVersion,
    LatestStarts,
    LatestUtilization,
    PendingVersion,
    PlacementVersion,
    PoolVersion,
    QueuedVersion,
    Snapshot,
    Version,
)
from dashboard.history.versions import batches
from dashboard.queries.scope import Scope


class NoSnapshotError(InputError):
    def __init__(self, cluster: Cluster, scope: Scope) -> None:
        why = f"; the last attempt failed: {scope.failure(cluster)}" if cluster.error else "; the first is on its way"
        super().__init__(f"{cluster} has no snapshot yet{why}")


class NotMeasuredError(InputError):
    """An empty list would say that nothing is in use."""


def last_up_to(snapshots: QuerySet[Snapshot], time: datetime) -> Snapshot | None:
    """Snapshots' times are shown to the second, so a time without a fraction stands for all of its second."""
    ordered = snapshots.order_by("taken_at")
    found = ordered.filter(taken_at__lte=time).last()
    if time.microsecond or (found and found.taken_at == time):
        return found
    return ordered.filter(taken_at__lt=time + timedelta(seconds=1)).last()


@dataclass(frozen=True)
class ClusterView:
    cluster: Cluster
    snapshot: Snapshot
    scope: Scope

    @classmethod
    def of(cls, cluster: Cluster, scope: Scope, at: datetime | None = None) -> "ClusterView":
        if cluster.latest is None:
            raise NoSnapshotError(cluster, scope)
        if at is None:
            return cls(cluster, cluster.latest, scope)
        good = cluster.snapshots.filter(ok=True).order_by("taken_at")
        if snapshot := last_up_to(good, at):
            return cls(cluster, snapshot, scope)
        raise FieldError("at", f"{iso(at)} is before the oldest snapshot kept, {iso(good[0].taken_at)}")

    @property
    def key(self) -> Hashable:
        """For the cache. Measured use is kept only for the latest snapshot, so that is part of it."""
        return self.snapshot.key, self.scope, self.is_latest

    @property
    def key_with_budgets(self) -> Hashable:
        """For answers with namespaces' rows. A budget may change between snapshots."""
        return self.key, repr(self.shares)

    @property
    def latest(self) -> "ClusterView":
        return self if self.is_latest else ClusterView.of(self.cluster, self.scope)

    @property
    def is_latest(self) -> bool:
        return self.snapshot.pk == self.cluster.latest_id

    @property
    def stale(self) -> bool:
        return self.is_latest and self.cluster.stale

    @property
    def may_lack_rows(self) -> bool:
        """Whether it is old enough to have no workloads or racks. Faults were counted after both."""
        return (self.snapshot.totals or {}).get("faults") is None

    def require_pools_and_queues(self) -> None:
        if self.totals.queued_work is None:
            raise NotMeasuredError("this snapshot was stored by a release that read no pools or queues")

    @cached_property
    def oldest(self) -> datetime:
        """How far back `?at=` can go."""
        return self.cluster.snapshots.filter(ok=True).order_by("taken_at").values_list("taken_at", flat=True)[0]

    @cached_property
    def totals(self) -> Totals:
        """Amounts are the cluster's. Counts of pending and queued work are of what the scope allows."""
        stored = from_plain(self.snapshot.totals, Totals)
        if self.scope.is_whole:
            return stored
        counts = pending_counts(list(self.versions(PendingVersion).values_list("verdict", "flagged", "stuck")))
        if stored.queued_work is not None:
            queued = list(self.versions(QueuedVersion).values_list("flagged", flat=True))
            counts |= {"queued_work": len(queued), "queued_flagged": sum(queued)}
        return replace(stored, **counts)

    @cached_property
    def stored_warnings(self) -> list[ClusterWarning]:
        stored = from_plain(self.snapshot.notices, list[ClusterWarning])
        return [redact_warning(each, self.scope.allows) for each in stored]

    @cached_property
    def warnings(self) -> list[WarningRow]:
        return [*map(warning_row, self.stored_warnings)]

    def versions(self, model: type[Version]) -> QuerySet[Any]:
        return model.objects.filter(self._is_valid, self.scope.of_versions(model))

    def with_keys(self, model: type[Version], keys: Collection[str]) -> dict[str, Any]:
        """The `data` of those that exist. Given the plain column, Postgres would walk its index once for each key."""
        rows = self.versions(model).alias(same_key=Concat("key", Value(""), output_field=TextField()))
        found = (rows.filter(same_key__in=some).values_list("key", "data") for some in batches(list(keys)))
        return dict(chain.from_iterable(found))

    @cached_property
    def _is_valid(self) -> Q:
        cluster, time = self.cluster.pk, self.snapshot.taken_at
        return (
            Q(cluster=cluster, until__gt=time, since__lte=time) if self.is_latest else valid_in_the_past(cluster, time)
        )

    def current_versions(self, model: type[Version]) -> QuerySet[Any]:
        """An index counts and orders these. They are its `versions` if it `is_still_latest` after they were read."""
        return model.objects.filter(self.scope.of_versions(model), cluster=self.cluster, until=FOREVER)

    @property
    def current_pods(self) -> QuerySet[Any] | None:
        """The same of pods, without `data` and quicker to go through. An index serves a reader of some namespaces."""
        is_known = self.snapshot.has_current_pods and self.scope.is_whole
        return CurrentPod.objects.filter(cluster=self.cluster) if is_known else None

    def is_still_latest(self) -> bool:
        return Cluster.objects.filter(pk=self.cluster.pk, latest=self.snapshot.pk).exists()

    @cached_property
    def gpus(self) -> list[GpuRow]:
        rows = from_plain(list(self.versions(GpuVersion).values_list("data", flat=True)), list[GpuRow])
        return gpus_with_use(sorted(rows, key=gpu_order), self.use)

    @cached_property
    def placements(self) -> dict[str, GpuPlacement]:
        return from_plain(dict(self.versions(PlacementVersion).values_list("key", "data")), dict[str, GpuPlacement])

    @cached_property
    def pools(self) -> list[PoolRow]:
        return from_plain(
            list(self.versions(PoolVersion).order_by("key").values_list("data", flat=True)), list[PoolRow]
        )

    @cached_property
    def shares(self) -> dict[str, Share]:
        """Each namespace's budget. They have no history, so the past is shown against today's."""
        return dict(self.cluster.budgets.filter(self.scope.condition()).values_list("namespace", "share"))

    def _measured(self, part: str) -> Any:
        taken = LatestUtilization.objects.filter(cluster=self.cluster, taken_at=self.snapshot.taken_at)
        return taken.values_list(part, flat=True).first()

    @cached_property
    def use(self) -> UseSummary:
        return from_plain(self._measured("summary") or {}, UseSummary)

    @cached_property
    def workload_use(self) -> list[WorkloadUse] | None:
        """None if use was not measured."""
        stored = self._measured("workloads")
        if stored is None:
            return None
        return [each for each in from_plain(stored, list[WorkloadUse]) if self.scope.allows(each.namespace)]

    def measured_workloads(self) -> list[WorkloadUse]:
        if self.workload_use is not None:
            return self.workload_use
        if not self.is_latest:
            raise NotMeasuredError("GPU use is kept only for the latest snapshot")
        raise NotMeasuredError(f"GPU use is not measured in {self.cluster}; see HEADROOM_PROMETHEUS_URL")

    def _estimated(self, part: str) -> Any:
        taken = LatestStarts.objects.filter(cluster=self.cluster, taken_at=self.snapshot.taken_at)
        return taken.values_list(part, flat=True).first() if self.is_latest else None

    @cached_property
    def track_record(self) -> TrackRecord | None:
        return from_plain(stored, TrackRecord) if (stored := self._estimated("track_record")) else None

    @cached_property
    def _estimated_at(self) -> datetime | None:
        made: datetime | None = self._estimated("estimated_at") if self.snapshot.interim else None
        return made if made and made < self.snapshot.taken_at else None

    def awaits_estimate(self, waiting_since: datetime | None) -> bool:
        """Whether the snapshot has kept start times from before that. Kubernetes' times have whole seconds."""
        return bool(waiting_since and self._estimated_at and waiting_since >= self._estimated_at.replace(microsecond=0))

    def starts(self, part: Literal["of_queued", "of_workload"], keys: Sequence[str]) -> dict[str, StartEstimate | None]:
        """For those of the keys that have one. They are kept only for the latest snapshot."""
        stored = (self._estimated(part) if keys else None) or {}
        found = from_plain({key: stored[key] for key in keys if key in stored}, dict[str, StartEstimate])
        return {key: redact_estimate(each, self.scope.allows) for key, each in found.items()}

    def gpu_rows(self, stored: Iterable[object]) -> list[GpuRow]:
        return gpus_with_use(from_plain(list(stored), list[GpuRow]), self.use)

    def device_rows(self, stored: Iterable[object]) -> list[DeviceRow]:
        cards = from_plain(self._measured("cards") or {}, dict[str, CardUse])
        rows = [device_with_use(row, cards) for row in from_plain(list(stored), list[DeviceRow])]
        return rows if self.scope.is_whole else [redact_device(row, self.scope.allows) for row in rows]

    def namespace_rows(self, stored: Iterable[object]) -> list[NamespaceRow]:
        uses = from_plain(list(stored), list[NamespaceRequests])
        return [
            namespace_row(each, self.totals, self.gpus, self.placements, self.use, self.shares.get(each.name))
            for each in uses
        ]

    def pending_rows(self, stored: Iterable[object]) -> list[PendingRow]:
        pods = from_plain(list(stored), list[PendingPod])
        judgements = {}
        for key, data in self.with_keys(DiagnosisVersion, {pod.judgement for pod in pods}).items():
            judgement = from_plain(data, SharedDiagnosis)
            judgements[key] = replace(judgement, reasons=redact_reasons(judgement.reasons, self.scope.allows))
        return [pending_row(pod, judgements[pod.judgement]) for pod in pods]

    def queued_rows(self, stored: Iterable[object]) -> list[QueuedRow]:
        work = from_plain(list(stored), list[QueuedDiagnosis])
        lines = {each.line for each in work if each.line}
        # A position counts other namespaces' work too, and names none of it.
        ahead = QueuedVersion.objects.filter(self._is_valid, line__in=lines)
        places = positions(ahead.values_list("key", "line", "priority", "waiting_since"))
        is_new = {queued_key(each): self.awaits_estimate(each.since) for each in work if not each.never_fits}
        starts = self.starts("of_queued", [key for key in is_new if not is_new[key]])
        return [
            queued_row(each, places, starts.get(key), awaits_estimate=is_new.get(key, False))
            for each, key in zip(work, map(queued_key, work), strict=True)
        ]
