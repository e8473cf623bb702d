"""The routes that answer `headroom report` and `headroom why` at once, from one snapshot."""

from django.http import Http404
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from capacity.wording.explanations import Explanation, UnknownNameError, explain
from capacity.wording.rows import Report
from dashboard.access.visibility import requested_view
from dashboard.api.base import ApiView
from dashboard.api.renderers import JsonRenderer
from dashboard.api.schema import ref, replies
from dashboard.queries.explanations import StoredWorkRecords
from dashboard.queries.parameters import Parameter, parse
from dashboard.queries.whole_report import REPORT_QUERY, report_json


class ClusterReport(Report, frozen=True):
    """All of a snapshot's figures. `Report` in this schema is a scheduled one."""


class WholeReport(ApiView):
    renderer_classes = (JsonRenderer,)
    query = REPORT_QUERY
    throttle_scope = "fit"
    has_budget = True

    @extend_schema(
        "get_whole_report",
        responses=replies(ref(ClusterReport)),
        summary="All that `headroom report` prints",
        description="For the latest snapshot, and without pages.",
    )
    def get(self, request: Request, cluster: str) -> Response:
        view, given = requested_view(request, cluster), parse(self.query, request.query_params)
        without = frozenset(given["without"].split(",") if given["without"] else ())
        return Response(report_json(view, given["namespace"], without, explain=given["explain"] == "true"))


class Why(ApiView):
    renderer_classes = (JsonRenderer,)
    query = {
        "name": Parameter("Of a pod or a workload: `NAME`, `KIND/NAME` or `NAMESPACE/KIND/NAME`. Needed.", initial=""),
        "namespace": Parameter("Where to look. By default in all that the reader may see."),
    }

    @extend_schema(
        "get_explanation",
        responses=replies(ref(Explanation)),
        summary="Why a pod or a workload waits, the fix, and when it should start",
        tags=["workloads"],
    )
    def get(self, request: Request, cluster: str) -> Response:
        records = StoredWorkRecords(requested_view(request, cluster))
        try:
            return Response(explain(records, **parse(self.query, request.query_params)))
        except UnknownNameError as error:
            raise Http404(str(error)) from None
