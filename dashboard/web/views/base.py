"""What all pages of a cluster share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from django.core.paginator import Page
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.urls import reverse

from capacity.errors import InputError
from dashboard.access.visibility import scope_for, view_for, visible_cluster, visible_clusters
from dashboard.history.models import Cluster
from dashboard.queries.listings import Listing
from dashboard.queries.parameters import AT, QueryFields, page_of
from dashboard.queries.places import BusyError
from dashboard.queries.simulations import OverBudgetError
from dashboard.queries.tables import ComputedTable
from dashboard.queries.view import ClusterView, NoSnapshotError
from dashboard.status_codes import status_of
from dashboard.web.glossary import TERMS
from dashboard.web.navigation import PAGES, TABS, tab_of

Context = dict[str, Any]

PAGE_SIZE = 50
_REFUSALS = {BusyError: "This cannot be answered just now", OverBudgetError: "This takes too long"}


def frame(request: HttpRequest, cluster: Cluster, section: str) -> Context:
    others, scope = visible_clusters(request).values_list("name", flat=True), scope_for(request, cluster)
    route = request.resolver_match.url_name if request.resolver_match else None
    current = route if route in PAGES else section
    return {
        "cluster": cluster,
        "reader_scope": scope,
        "failure": scope.failure(cluster),
        "clusters": list(others),
        "section": section,
        "sections": PAGES,
        "tabs": TABS,
        "current_tab": tab_of(current),
        "current_page": current,
        "home_route": current if current in PAGES else "overview",  # Where the switcher leads.
        "terms": TERMS,
    }


def cluster_page(template: str, section: str) -> Callable[[Callable[..., Context | HttpResponse]], Any]:
    """Turns a function from a ClusterView to a template's context into a view."""

    def decorate(build: Callable[..., Context | HttpResponse]) -> Any:
        @wraps(build)
        def page(request: HttpRequest, cluster: str, **names: str) -> HttpResponse:
            found = visible_cluster(request, cluster)
            state = f"{found.latest_id}-{found.stale}"
            if request.headers.get("Headroom-Shown") == state:  # An open page asks whether there is news.
                return HttpResponse(status=HTTPStatus.NO_CONTENT)
            context = frame(request, found, section) | {"page_state": state}
            try:
                context["view"] = view_for(request, found)
                built = build(request, context["view"], **names)
            except NoSnapshotError:
                return render(request, "pages/no_snapshot.html", context)
            except InputError as error:
                context |= {"problem": error, "refusal": _REFUSALS.get(type(error))}
                context["is_busy"] = isinstance(error, BusyError)
                return render(request, "pages/problem.html", context, status=status_of(error))
            if isinstance(built, HttpResponse):
                return built
            return render(request, f"pages/{template}.html", context | built, status=built.get("status", 200))

        return page

    return decorate


@dataclass
class Table:
    page: Page[Any]
    rows: Sequence[Any]
    ordering: str
    csv: str
    filters: dict[str, str] = field(default_factory=dict)  # Those in force.

    @property
    def is_filtered(self) -> bool:
        return bool(self.filters)

    @property
    def left_out(self) -> int:
        """How many rows come after these."""
        return self.page.paginator.count - self.page.end_index()

    @classmethod
    def of(
        cls, rows: Any, query: QueryFields, given: Mapping[str, Any], url: str, size: int, /, **fixed: str
    ) -> "Table":
        """One page of the rows. `url` is the API's address for all of them, which the `fixed` parameters pin down."""
        page, used = page_of(rows, given, size), {name: given[name] for name in query if given.get(name)}
        csv = f"{url}?{urlencode(used | fixed | {'format': 'csv'})}"
        filters = {name: value for name, value in used.items() if name not in ("at", "ordering")}
        return cls(page, list(page), given.get("ordering", ""), csv, filters)


def parameters_of(request: HttpRequest, ordering: str, **fixed: str) -> QueryDict:
    parameters = request.GET.copy()
    parameters["ordering"] = parameters.get("ordering") or ordering
    for name, value in fixed.items():
        parameters[name] = value
    return parameters


def table_of(listing: Listing, route: str, view: ClusterView, parameters: QueryDict, size: int = PAGE_SIZE) -> Table:
    url = reverse(f"api:{route}", args=[view.cluster.name])
    return Table.of(listing.select(view, parameters), {**AT, **listing.filters.query()}, parameters, url, size)


def filtered_table(
    rows: Sequence[Any],
    table: ComputedTable,
    given: Mapping[str, str],
    url: str,
    size: int = PAGE_SIZE,
    /,
    **fixed: str,
) -> Table:
    return Table.of(table.filter(rows, given), table.query, given, url, size, **fixed)


def query_of(**given: str) -> QueryDict:
    return QueryDict(urlencode(given))
