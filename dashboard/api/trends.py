from drf_spectacular.utils import extend_schema
from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response

from capacity.timeseries.trend_points import TrendPoint
from dashboard.access.visibility import scope_for, visible_cluster
from dashboard.api.base import ApiView
from dashboard.api.schema import ref, replies
from dashboard.queries.parameters import Parameter, Time, parse
from dashboard.queries.trends import MAX_POINTS, TrendQuery, trend

_SUBJECT = {
    "resource": Parameter("Default: the model's own, or else `cpu`."),
    "namespace": Parameter("Its requests; `allocatable` and `free` are capped by its quota."),
    "workload": Parameter("One of the namespace's, such as `JobSet/train`. With a `model`, or else of CPU."),
    "pool": Parameter(),
    "model": Parameter("One kind of GPU."),
    "unit": Parameter("If the model comes in several; whole cards by default."),
    "profile": Parameter("If the model comes in several."),
}
_RANGE = {
    "from": Time("Default: the oldest point."),
    "to": Time("Default: the newest."),
    "at": Time("The same as `to`."),
}


class TrendReply(Struct):
    resource: str
    points: list[TrendPoint]


class Trends(ApiView):
    row_type = TrendPoint
    query = {**_SUBJECT, **_RANGE}

    @extend_schema(
        "get_trend",
        responses=replies(ref(TrendReply), csv=True),
        summary="One resource over time",
        description=f"A point for each snapshot, or the {MAX_POINTS:,} or fewer that keep peaks, gaps and the last.",
        tags=["trends"],
    )
    def get(self, request: Request, cluster: str) -> Response:
        given, times = request.query_params, parse(_RANGE, request.query_params)
        subject = {name: given.get(name, "") for name in _SUBJECT}
        query = TrendQuery(**subject, start=times["from"], end=times["to"] or times["at"])
        stored = visible_cluster(request, cluster)
        return Response(TrendReply(*trend(stored, scope_for(request, stored), query)))
