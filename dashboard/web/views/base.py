"""What all pages of a cluster share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.core.paginator import Page
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.urls import reverse

from capacity.accelerators.offers import GpuKind
from capacity.errors import FieldError, InputError, choices
from capacity.resources.names import is_bytes
from capacity.times import iso
from capacity.wording.units import gpu_name, resource_name
from dashboard.access.visibility import moment_of, visible_cluster, visible_clusters
from dashboard.api.errors import status_of
from dashboard.api.paging import page_of
from dashboard.history.listings import Listing
from dashboard.history.models import Cluster
from dashboard.history.moments import Moment, NoSnapshotError
from dashboard.web.glossary import TERMS

Context = dict[str, Any]

PAGE_SIZE = 50
RANGES = {"24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30), "1y": timedelta(days=365)}
SECTIONS = {
    "overview": "Overview",
    "gpus": "GPUs",
    "namespaces": "Namespaces",
    "nodes": "Nodes",
    "pending": "Pending",
    "pods": "Pods",
    "what-if": "What if",
}


def frame(request: HttpRequest, cluster: Cluster, section: str) -> Context:
    others = visible_clusters(request).values_list("name", flat=True)
    return {"cluster": cluster, "clusters": list(others), "section": section, "sections": SECTIONS, "terms": TERMS}


def cluster_page(template: str, section: str) -> Callable[[Callable[..., Context | HttpResponse]], Any]:
    """Turns a function from a Moment to a template's context into a view."""

    def decorate(build: Callable[..., Context | HttpResponse]) -> Any:
        @wraps(build)
        def view(request: HttpRequest, cluster: str, **names: str) -> HttpResponse:
            context = frame(request, visible_cluster(request, cluster), section)
            try:
                context["moment"] = moment_of(context["cluster"], request.GET.get("at"))
                built = build(request, context["moment"], **names)
            except NoSnapshotError:
                return render(request, "pages/no_snapshot.html", context)
            except InputError as error:
                return render(request, "pages/problem.html", context | {"problem": error}, status=status_of(error))
            if isinstance(built, HttpResponse):
                return built
            return render(request, f"pages/{template}.html", context | built, status=built.get("status", 200))

        return view

    return decorate


@dataclass
class Table:
    page: Page[Any]
    rows: Sequence[Any]
    ordering: str
    csv: str
    is_filtered: bool

    @classmethod
    def of(
        cls, listing: Listing, route: str, moment: Moment, parameters: QueryDict, page: Page[Any], rows: Sequence[Any]
    ) -> "Table":
        used = {name: parameters[name] for name in ("at", *listing.filters.base_filters) if parameters.get(name)}
        csv = f"{reverse(f'api:{route}', args=[moment.cluster.name])}?{urlencode(used | {'format': 'csv'})}"
        return cls(page, rows, str(parameters.get("ordering", "")), csv, bool(used.keys() - {"at", "ordering"}))


def parameters_of(request: HttpRequest, ordering: str, **fixed: str) -> QueryDict:
    parameters = request.GET.copy()
    parameters["ordering"] = parameters.get("ordering") or ordering
    for name, value in fixed.items():
        parameters[name] = value
    return parameters


def table_of(listing: Listing, route: str, moment: Moment, parameters: QueryDict, size: int = PAGE_SIZE) -> Table:
    page = page_of(listing.stored(moment, parameters).values_list("data", flat=True), parameters, size)
    return Table.of(listing, route, moment, parameters, page, listing.rows(moment, page))


class Chart(NamedTuple):
    title: str
    url: str
    unit: str


class Charts:
    """Charts over the range that the URL names, up to the moment on show."""

    def __init__(self, request: HttpRequest, moment: Moment, namespace: str = "") -> None:
        self.ranges, self.range = list(RANGES), request.GET.get("range") or "7d"
        if self.range not in RANGES:
            raise FieldError("range", choices(self.range, RANGES))
        self._moment, self._namespace = moment, namespace

    def of_resource(self, resource: str) -> Chart:
        name = resource_name(resource)
        return Chart(name[0].upper() + name[1:], self._url(resource=resource), "bytes" if is_bytes(resource) else "")

    def of_gpus(self, kind: GpuKind) -> Chart:
        url = self._url(resource=kind.resource, model=kind.model, unit=kind.unit, profile=kind.profile)
        return Chart(gpu_name(kind, self._moment.gpus), url, "")

    def _url(self, **subject: str | None) -> str:
        time = self._moment.snapshot.taken_at
        span = {"from": iso(time - RANGES[self.range]), "to": None if self._moment.is_latest else iso(time)}
        given = {name: value for name, value in (subject | span | {"namespace": self._namespace}).items() if value}
        return f"{reverse('api:trends', args=[self._moment.cluster.name])}?{urlencode(given)}"
