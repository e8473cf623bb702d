from collections.abc import Iterable

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from dashboard.access.visibility import visible_clusters
from dashboard.api.base import PAGING, View
from dashboard.api.schema import page_schema, replies
from dashboard.whatif.fleet import PARAMETERS, FleetRow, fleet_rows, question_in


class Fleet(View):
    row_type = FleetRow
    throttle_scope = "fit"

    def parameters(self) -> Iterable[str]:
        return *PARAMETERS, *PAGING

    @extend_schema(
        "list_fleet",
        [*map(OpenApiParameter, PARAMETERS), *(OpenApiParameter(name, int) for name in PAGING)],
        responses=replies(page_schema(FleetRow), csv=True),
        summary="Every cluster's GPUs, and where there is room",
        description="`gpu`, `cpu` and `memory` are what each replica asks for, as in `?gpu=8&gpu_model=h100`.",
        tags=["what-if"],
    )
    def get(self, request: Request) -> Response:
        return self.listed(fleet_rows(visible_clusters(request), question_in(request.query_params)), list)
