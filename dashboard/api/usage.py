from collections.abc import Mapping

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from capacity.timeseries.chargeback.rows import UsageRow
from capacity.timeseries.time_range import DEFAULT_DAYS, Coverage, parse_period
from dashboard.access.visibility import scope_for, visible_cluster, visible_scopes
from dashboard.api.base import ApiView
from dashboard.api.schema import page_schema, ref, replies
from dashboard.history.models import Cluster
from dashboard.history.usage_days import SUBJECTS
from dashboard.queries.packed_usage import selected
from dashboard.queries.parameters import PAGING, Parameter, Time
from dashboard.queries.scope import Scope
from dashboard.queries.tables import GROUPING, USAGE, grouping_of
from dashboard.queries.usage import usage_of, usage_rows
from dashboard.queries.view import ClusterView

_RANGE = {
    "from": Time(f"Default: the start of the {DEFAULT_DAYS} UTC days up to `to`."),
    "to": Time("Not included, so a date means up to its start. Default: the latest snapshot."),
    "at": Time("The same as `to`. Beside `to` or `month`, it leaves out what came later."),
    "month": Parameter("Instead of `from` and `to`: a calendar month in UTC, such as `2026-01`."),
}
_ONLY_GPUS_HAVE = ("gpu_kind", "model", "unit", "profile")
_REPLIES = replies(page_schema(UsageRow, coverage={"type": "array", "items": ref(Coverage)}), csv=True)


class _Usage(ApiView):
    row_type = UsageRow
    query = {**GROUPING, **_RANGE, **USAGE.query, **PAGING}

    def added_up(self, clusters: Mapping[Cluster, Scope]) -> Response:
        given, now = self.request.query_params.dict(), timezone.now()
        latest = max((each.latest.taken_at for each in clusters if each.latest), default=now)
        by, usage = grouping_of(given), usage_of(clusters, parse_period(given, now, latest))
        of_gpus = any(given.get(name, "").strip() for name in _ONLY_GPUS_HAVE)
        response = self.listed(selected(usage_rows(clusters, usage, by, ["gpus"] if of_gpus else SUBJECTS), given))
        response.data["coverage"] = usage.coverage
        return response


class ClusterUsage(_Usage):
    @extend_schema("list_usage", responses=_REPLIES, summary="GPU-hours and core-hours", tags=["usage"])
    def get(self, request: Request, cluster: str) -> Response:
        stored = visible_cluster(request, cluster)
        view = ClusterView.of(stored, scope_for(request, stored))
        return self.added_up({view.cluster: view.scope})


class FleetUsage(_Usage):
    @extend_schema("list_fleet_usage", responses=_REPLIES, summary="The same, of all clusters", tags=["usage"])
    def get(self, request: Request) -> Response:
        return self.added_up(visible_scopes(request))
