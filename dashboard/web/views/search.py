from collections.abc import Mapping, Sequence
from typing import Any

from django.db.models import Case, When
from django.db.models.functions import Length
from django.db.models.lookups import IContains, IEndsWith, IExact
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from capacity.report.workloads import WorkloadFacts
from dashboard.history.expressions import in_any_case
from dashboard.queries.cache import cached_query
from dashboard.queries.filters import CurrentPodFilters, Rows
from dashboard.queries.large_reads import reading_place
from dashboard.queries.listings import NAMESPACES, NODES, PENDING, PODS, POOLS, QUEUED, Listing
from dashboard.queries.view import ClusterView
from dashboard.queries.workloads import WORKLOADS, finished_named, older_runs_end, people_named
from dashboard.web.templatetags import link
from dashboard.web.views.base import Context, cluster_page

SHOWN = 10
_SEARCHED = {
    "workloads": WORKLOADS,
    "namespaces": NAMESPACES,
    "nodes": NODES,
    "pools": POOLS,
    "pending": PENDING,
    "queued": QUEUED,
    "pods": PODS,
}
_PAGES = {"namespaces": "namespace", "nodes": "node", "pending": "pending-pod", "workloads": "workload"}
_PATHS = {"pending-pod": ("namespace", "name"), "workload": ("namespace", "kind", "name")}


@cluster_page("search", "search")
def search(request: HttpRequest, view: ClusterView) -> Context | HttpResponse:
    """A name that only one page answers to leads straight there."""
    words = request.GET.get("q", "").split()[:10]
    text, context = " ".join(words), {"request": request, "cluster": view.cluster}
    found = {section: _nearest(listing, view, words) for section, listing in _SEARCHED.items() if words}
    people, exact = people_named(view, words, SHOWN + 1) if words else [], _named(found, text)
    is_a_person = any(person.name == text for person in people)
    if is_a_person and not exact:
        return redirect(link(context, "workloads", owner=text))
    if len(exact) == 1 and not is_a_person and (route := _PAGES.get(exact[0][0])):
        names = (getattr(exact[0][1], part) for part in _PATHS.get(route, ("name",)))
        if (page := link(context, route, *names)) != "#":
            return redirect(page)
    jobs = {(row.namespace, row.ref) for row in found.get("workloads", ())}
    found["queued"] = [row for row in found.get("queued", ()) if (row.namespace, row.top_level) not in jobs]
    return {
        **(_finished(view, words, of_any_age="older" in request.GET) if words and not jobs else {}),
        "text": text,
        "people": people[:SHOWN],
        "more_people": len(people) > SHOWN,
        "found": {section: rows[:SHOWN] for section, rows in found.items() if rows},
        "more": [section for section, rows in found.items() if len(rows) > SHOWN],
    }


def _finished(view: ClusterView, words: Sequence[str], *, of_any_age: bool) -> Context:
    since = None if of_any_age else older_runs_end(view)
    with reading_place(is_needed=of_any_age):
        finished = finished_named(view, words, SHOWN, since)
    return {"finished": finished, "searched_since": since if len(finished) < SHOWN else None}


def _nearest(listing: Listing, view: ClusterView, words: Sequence[str]) -> Sequence[Any]:
    """The very name first, and then the shortest. One more than is shown tells that there are more."""
    is_named = in_any_case("key", IExact, words[0]) | in_any_case("key", IEndsWith, f"/{words[0]}")

    def first_ids(rows: Rows) -> Rows:
        rows = rows.filter(*(in_any_case("key", IContains, word) for word in words))
        rows = rows.exclude(node="") if listing is PODS else rows
        rows = rows.exclude(kind="Pod") if listing is WORKLOADS else rows  # Those are found as pods.
        rows = rows.order_by(Case(When(is_named, then=0), default=1), Length("key"), "key")
        return rows.values_list("pk", flat=True)[: SHOWN + 1]

    current = None
    if listing is PODS and view.current_pods is not None:
        current = first_ids(CurrentPodFilters({"search": " ".join(words)}, view.current_pods).rows())
    return listing.with_ids(view, cached_query(view, first_ids(view.versions(listing.model)), current=current))


def _named(found: Mapping[str, Sequence[Any]], text: str) -> list[tuple[str, Any]]:
    """The rows with this very name. A pod or a Kueue Workload that is named like its job is on the job's page."""
    exact = [(section, row) for section, rows in found.items() for row in rows if text in _names(row)]
    jobs = {(row.namespace, row.ref) for section, row in exact if section == "workloads"}
    return [
        each for each in exact if not hasattr(row := each[1], "top_level") or (row.namespace, row.top_level) not in jobs
    ]


def _names(row: Any) -> list[str]:
    names = [row.name, f"{row.namespace}/{row.name}"] if hasattr(row, "namespace") else [row.name]
    return [*names, row.ref, row.key] if isinstance(row, WorkloadFacts) else names
