from collections.abc import Iterable

from django.db.models import Q, Value
from django.db.models.functions import Upper
from django.db.models.lookups import Exact, IEndsWith

from capacity.cluster.runs import Run
from capacity.report.lookup import NamedObject
from capacity.serialization import from_plain
from capacity.wording.rows import PendingRow, QueuedRow, WorkloadRow
from dashboard.history.expressions import OwnName, in_any_case
from dashboard.history.models import PodVersion, QueuedVersion, RunRecord, WorkloadVersion
from dashboard.queries.cache import cached_query
from dashboard.queries.large_reads import is_large, reading_place
from dashboard.queries.listings import PENDING, PODS, QUEUED
from dashboard.queries.view import ClusterView
from dashboard.queries.workloads import TOP_LEVEL, WORKLOADS, require_workloads


class StoredWorkRecords:
    """The WorkRecords of a view."""

    def __init__(self, view: ClusterView) -> None:
        require_workloads(view)
        self._view, self.taken_at = view, view.snapshot.taken_at

    def objects(self, name: str) -> Iterable[NamedObject]:
        view, named = self._view, in_any_case("key", IEndsWith, f"/{name}")
        workloads = view.versions(WorkloadVersion).filter(named).values_list("key", "namespace")
        for key, namespace in cached_query(view, workloads):
            yield NamedObject(namespace, key.partition("/")[2], key.partition("/")[2])
        queued = view.versions(QueuedVersion).filter(named).values_list("key", "namespace", TOP_LEVEL)
        for key, namespace, top in cached_query(view, queued):
            yield NamedObject(namespace, key.partition("/")[2], top)
        named = Q(*(Exact(OwnName(column), Upper(Value(name))) for column in ("key", "workload")), _connector=Q.OR)
        pods, current = (
            versions(PodVersion).filter(named).values_list("key", "namespace", "workload", TOP_LEVEL)
            for versions in (view.versions, view.current_versions)
        )
        for key, namespace, owner, top in cached_query(view, pods, current=current):
            yield from (NamedObject(namespace, ref, top) for ref in (f"Pod/{key.partition('/')[2]}", owner) if ref)

    def finished_runs(self, name: str) -> Iterable[Run]:
        named = Q(top_level__iendswith=f"/{name}") | Q(key__iendswith=f"/{name}")
        runs = RunRecord.objects.filter(self._view.scope.condition(), named, cluster=self._view.cluster)
        with reading_place(is_needed=is_large(self._view)):
            return from_plain(list(runs.filter(finished__lte=self.taken_at).values_list("data", flat=True)), list[Run])

    def workload_names(self) -> Iterable[tuple[str, str]]:
        return self._view.versions(WorkloadVersion).values_list("namespace", "name")

    def workload(self, found: NamedObject) -> WorkloadRow:
        row: WorkloadRow = WORKLOADS.where(self._view, key="/".join(found.workload_key))[0]
        return row

    def pending(self, found: NamedObject) -> Iterable[PendingRow]:
        return PENDING.where(self._view, namespace=found.namespace, data__top_level=found.top_level)

    def queued(self, found: NamedObject) -> Iterable[QueuedRow]:
        return QUEUED.where(self._view, namespace=found.namespace, data__top_level=found.top_level)

    def node_of(self, found: NamedObject) -> str | None:
        pod = PODS.find(self._view, f"{found.namespace}/{found.ref.removeprefix('Pod/')}")
        return pod.node if pod else None
