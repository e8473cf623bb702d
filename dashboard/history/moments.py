"""One cluster at one snapshot. Whatever a page or a reply shows comes from a single one of these."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import QuerySet

from capacity.analysis.analyse import Totals
from capacity.analysis.devices import CardUse, DeviceRow
from capacity.analysis.gpus import GpuRow, gpu_order, gpus_with_use
from capacity.analysis.namespaces import NamespaceRow, NamespaceUse, namespace_row
from capacity.analysis.pending import Judgement, PendingPod
from capacity.analysis.report import PendingRow, WarningRow, pending_row, warning_row
from capacity.analysis.use import UseSummary, WorkloadUse, device_with_use
from capacity.cluster.notices import Notice
from capacity.errors import FieldError, InputError
from capacity.serial import from_plain
from capacity.times import iso
from dashboard.history.models import Cluster, GpuVersion, JudgementVersion, Measurement, Snapshot, Version
from dashboard.history.versions import batches


class NoSnapshotError(InputError):
    def __init__(self, cluster: Cluster) -> None:
        why = f"; the last attempt failed: {cluster.error}" if cluster.error else "; the first is on its way"
        super().__init__(f"{cluster} has no snapshot yet{why}")
        self.cluster = cluster


class NotMeasuredError(InputError):
    """An empty list would say that nothing is in use."""


@dataclass(frozen=True)
class Moment:
    cluster: Cluster
    snapshot: Snapshot

    @classmethod
    def of(cls, cluster: Cluster, at: datetime | None = None) -> "Moment":
        if cluster.latest is None:
            raise NoSnapshotError(cluster)
        if at is None:
            return cls(cluster, cluster.latest)
        good = cluster.snapshots.filter(ok=True).order_by("taken_at")
        if snapshot := good.filter(taken_at__lte=at).last():
            return cls(cluster, snapshot)
        raise FieldError("at", f"{iso(at)} is before the oldest snapshot kept, {iso(good[0].taken_at)}")

    @property
    def is_latest(self) -> bool:
        return self.snapshot.pk == self.cluster.latest_id

    @property
    def stale(self) -> bool:
        return self.is_latest and self.cluster.stale

    @cached_property
    def totals(self) -> Totals:
        return from_plain(self.snapshot.totals, Totals)

    @cached_property
    def warnings(self) -> list[WarningRow]:
        return [warning_row(notice) for notice in from_plain(self.snapshot.notices, list[Notice])]

    def versions(self, model: type[Version]) -> QuerySet[Any]:
        time = self.snapshot.taken_at
        return model.in_view(self.cluster).filter(until__gt=time, since__lte=time)

    @cached_property
    def gpus(self) -> list[GpuRow]:
        rows = from_plain(list(self.versions(GpuVersion).values_list("data", flat=True)), list[GpuRow])
        return gpus_with_use(sorted(rows, key=gpu_order), self.use)

    def _measured(self, part: str) -> Any:
        taken = Measurement.objects.filter(cluster=self.cluster, taken_at=self.snapshot.taken_at)
        return taken.values_list(part, flat=True).first()

    @cached_property
    def use(self) -> UseSummary:
        return from_plain(self._measured("summary") or {}, UseSummary)

    @cached_property
    def workload_use(self) -> list[WorkloadUse] | None:
        """None if use was not measured."""
        stored = self._measured("workloads")
        return None if stored is None else from_plain(stored, list[WorkloadUse])

    def gpu_rows(self, stored: Iterable[object]) -> list[GpuRow]:
        return gpus_with_use(from_plain(list(stored), list[GpuRow]), self.use)

    def device_rows(self, stored: Iterable[object]) -> list[DeviceRow]:
        cards = from_plain(self._measured("cards") or {}, dict[str, CardUse])
        return [device_with_use(row, cards) for row in from_plain(list(stored), list[DeviceRow])]

    def namespace_rows(self, stored: Iterable[object]) -> list[NamespaceRow]:
        uses = from_plain(list(stored), list[NamespaceUse])
        return [namespace_row(each, self.totals.free, self.gpus, self.use) for each in uses]

    def pending_rows(self, stored: Iterable[object]) -> list[PendingRow]:
        pods = from_plain(list(stored), list[PendingPod])
        judgements = {}
        for keys in batches(list({pod.judgement for pod in pods})):
            for key, data in self.versions(JudgementVersion).filter(key__in=keys).values_list("key", "data"):
                judgements[key] = from_plain(data, Judgement)
        return [pending_row(pod, judgements[pod.judgement]) for pod in pods]
