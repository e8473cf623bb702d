from datetime import datetime

from drf_spectacular.utils import extend_schema
from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response

from capacity.report.analyse import Totals
from capacity.wording.rows import WarningRow
from dashboard.access.visibility import scope_for, view_for, visible_cluster, visible_clusters
from dashboard.api.base import ApiView
from dashboard.api.schema import page_schema, ref, replies
from dashboard.history.models import Cluster
from dashboard.queries.filters import ClusterFilters
from dashboard.queries.parameters import AT, PAGING


class ClusterRow(Struct):
    """The last good snapshot, or nulls before the first. It is `stale` if it is old or a later attempt failed."""

    name: str
    demo: bool
    taken_at: datetime | None
    stale: bool
    error: str | None
    totals: Totals | None
    warnings: list[WarningRow]


def cluster_row(request: Request, cluster: Cluster) -> ClusterRow:
    error = scope_for(request, cluster).failure(cluster) or None
    if cluster.latest is None:
        return ClusterRow(cluster.name, cluster.demo, None, True, error, None, [])
    view = view_for(request, cluster)
    error = error if view.is_latest else None
    return ClusterRow(cluster.name, cluster.demo, view.snapshot.taken_at, view.stale, error, view.totals, view.warnings)


class ClusterList(ApiView):
    row_type = ClusterRow
    query = {**AT, **ClusterFilters.query(), **PAGING}

    @extend_schema(
        "list_clusters",
        responses=replies(page_schema(ClusterRow), csv=True),
        summary="Clusters and their totals",
    )
    def get(self, request: Request) -> Response:
        clusters = ClusterFilters(request.query_params, visible_clusters(request)).rows()
        return self.listed(clusters, convert=lambda page: [cluster_row(request, cluster) for cluster in page])


class ClusterDetail(ApiView):
    row_type = ClusterRow
    query = AT

    @extend_schema("get_cluster", responses=replies(ref(ClusterRow), csv=True), summary="One cluster")
    def get(self, request: Request, cluster: str) -> Response:
        return Response(cluster_row(request, visible_cluster(request, cluster)))
