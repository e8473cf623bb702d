from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar

from rest_framework.permissions import SAFE_METHODS
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from capacity.checkpoints import with_checkpoints
from capacity.errors import FieldError, choices
from capacity.serialization import to_plain
from capacity.times import iso
from dashboard.api.paging import Pages
from dashboard.api.renderers import CsvRenderer, JsonRenderer, encoded_csv
from dashboard.queries.large_reads import large_read, reading_place
from dashboard.queries.listings import StoredRows
from dashboard.queries.parameters import MAX_PAGE_SIZE, QueryFields
from dashboard.queries.view import ClusterView


def refuse_unknown(request: Request, known: Collection[str]) -> None:
    """A misspelt filter that is ignored gives a wrong answer, so it is an error."""
    for name in request.query_params:
        if name != "format" and name not in known:
            raise FieldError(name[:60], f"unknown parameter; {choices(name, ['format', *known])}")


class ApiView(APIView):
    renderer_classes: Sequence[type[BaseRenderer]] = (JsonRenderer, CsvRenderer)
    row_type: ClassVar[Any]
    query: ClassVar[QueryFields] = {}  # The parameters of a GET. The schema is made from them too.
    write_query: ClassVar[QueryFields] = {}  # Those of the other methods.

    def columns(self) -> Sequence[str]:
        """The heading of an empty CSV."""
        names: Sequence[str] = self.row_type.__struct_encode_fields__
        return names

    def query_of(self, method: str | None) -> QueryFields:
        return self.query if method in SAFE_METHODS else self.write_query

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        formats = [renderer.format for renderer in self.get_renderers()]
        if (wanted := request.query_params.get("format")) and wanted not in formats:
            raise FieldError("format", choices(wanted, formats))
        super().initial(request, *args, **kwargs)
        refuse_unknown(request, self.query_of(request.method))

    def listed(
        self, rows: Any, view: ClusterView | None = None, convert: Callable[[Any], Sequence[Any]] = list
    ) -> Response:
        """One page of the rows. Its links stay with the `view`, so that paging sees one snapshot."""
        if self.request.accepted_renderer.format == "csv" and "page" not in self.request.query_params:
            return Response({"results": self._whole_csv(rows, convert)})
        pages = Pages()
        response = pages.get_paginated_response(convert(pages.paginate_queryset(rows, self.request)))
        for link in ("next", "previous"):
            if view and response.data[link]:
                response.data[link] = replace_query_param(response.data[link], "at", iso(view.snapshot.taken_at))
        return response

    def _whole_csv(self, rows: Any, convert: Callable[[Any], Sequence[Any]]) -> bytes:
        def encoded() -> bytes:
            return encoded_csv(map(to_plain, with_checkpoints(convert(rows))), self)

        is_long = len(rows) > MAX_PAGE_SIZE
        if is_long and isinstance(rows, StoredRows):
            return large_read((self.request.path, rows.key), encoded)
        with reading_place(is_needed=is_long):
            return encoded()
