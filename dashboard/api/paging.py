from collections.abc import Mapping
from typing import Any

from django.core.paginator import Page, Paginator
from rest_framework.pagination import PageNumberPagination
from rest_framework.request import Request

from capacity.errors import FieldError, quoted

DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 100, 1000


def whole_parameter(parameters: Mapping[str, Any], name: str, default: int, most: int) -> int:
    given = parameters.get(name) or str(default)
    if not (given.isascii() and given.isdigit() and len(given) < 10 and 1 <= int(given) <= most):
        raise FieldError(name, f"{quoted(given)} is not a whole number from 1 to {most:,}")
    return int(given)


def page_of(rows: Any, parameters: Mapping[str, Any], default_size: int = DEFAULT_PAGE_SIZE) -> Page[Any]:
    pages = Paginator(rows, whole_parameter(parameters, "page_size", default_size, MAX_PAGE_SIZE))
    return pages.page(whole_parameter(parameters, "page", 1, pages.num_pages))


class Pages(PageNumberPagination):
    """Unlike the stock class, it names a bad parameter rather than ignoring it."""

    page_size_query_param = "page_size"

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        self.request, self.page = request, page_of(queryset, request.query_params)
        return list(self.page)
