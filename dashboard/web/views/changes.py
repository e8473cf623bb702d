from django.http import HttpRequest
from django.urls import reverse

from capacity.report.diff import ChangeRow
from capacity.resources.names import CPU, MEMORY
from capacity.times import iso, parse_time
from capacity.wording.changes import TITLES, changes_headline, gpu_moves, signed
from dashboard.history.models import NamespaceVersion, NodeVersion
from dashboard.queries.changes import changes_since
from dashboard.queries.tables import CHANGES
from dashboard.queries.view import ClusterView
from dashboard.web.views.base import Context, cluster_page, filtered_table

SPANS = ("1h", "24h", "7d", "30d")
MOVERS = {"namespace": "Namespaces", "workload": "Workloads"}


@cluster_page("changes", "changes")
def changes(request: HttpRequest, view: ClusterView) -> Context:
    given, now = request.GET.dict(), view.snapshot.taken_at
    span = given.get("since") or "24h"
    wanted = parse_time("since", span, now)  # An age counts back from the snapshot on show.
    found = changes_since(view, wanted)
    route = reverse("api:changes", args=[view.cluster.name])
    events = [change for change in found.changes if change.kind not in MOVERS]
    table = filtered_table(events, CHANGES, given, route, since=iso(found.since), at=iso(now))

    def movers(kind: str) -> list[tuple[ChangeRow, list[str], str, str]]:
        own = (each for each in found.changes if each.kind == kind)
        return [(each, gpu_moves(each), signed(each.cpu, CPU), signed(each.memory, MEMORY)) for each in own]

    namespaces = view.versions(NamespaceVersion).filter(
        key__in={each.namespace for each in found.changes if each.kind in MOVERS}
    )
    return {
        "headline": changes_headline(found.changes)
        if found.since < now
        else "There is no earlier snapshot to compare with",
        "since": found.since,
        "is_cut_short": wanted < found.since.replace(microsecond=0),
        "span": span,
        "spans": SPANS,
        "table": table,
        "lines": [(change, TITLES[change.kind]) for change in table.rows],
        "movers": [(title, lines) for kind, title in MOVERS.items() if (lines := movers(kind))],
        # Only what still exists has a page to link to.
        "namespaces": set(namespaces.values_list("key", flat=True)),
        "nodes": set(view.with_keys(NodeVersion, [each.name for each in table.rows])),
    }
