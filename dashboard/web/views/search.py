from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from dashboard.history.listings import NAMESPACES, NODES, PENDING, PODS, POOLS, QUEUED
from dashboard.history.memory import RememberedRows
from dashboard.history.moments import Moment
from dashboard.web.filters import link
from dashboard.web.views.base import Context, cluster_page

SHOWN = 10
_SEARCHED = {
    "namespaces": NAMESPACES,
    "nodes": NODES,
    "pools": POOLS,
    "pending": PENDING,
    "queued": QUEUED,
    "pods": PODS,
}


@cluster_page("search", "search")
def search(request: HttpRequest, moment: Moment) -> Context | HttpResponse:
    """A name that only one page answers to leads straight there."""
    words, found = request.GET.get("q", "").split()[:10], {}
    for section, listing in _SEARCHED.items() if words else ():
        rows = moment.versions(listing.model)
        rows = rows.exclude(node="") if listing is PODS else rows
        for word in words:
            rows = rows.filter(key__icontains=word)
        # Unordered, so that the database stops at the first few.
        stored = RememberedRows(moment, rows.values_list("data", flat=True))[: SHOWN + 1]
        found[section] = sorted(listing.rows(moment, stored), key=lambda row: (len(row.name), row.name))
    text, context = " ".join(words), {"request": request, "cluster": moment.cluster}
    exact = [
        link(context, route, *((row.namespace, row.name) if section == "pending" else (row.name,)))
        for section, route in {"namespaces": "namespace", "nodes": "node", "pending": "pending-pod"}.items()
        for row in found.get(section, ())
        if text == row.name or (section == "pending" and text == f"{row.namespace}/{row.name}")
    ]
    if len(exact) == 1 and exact != ["#"]:
        return redirect(exact[0])
    return {
        "text": text,
        "found": {section: rows[:SHOWN] for section, rows in found.items() if rows},
        "more": [section for section, rows in found.items() if len(rows) > SHOWN],
    }
