from django.db.models import Count, Min
from django.http import Http404, HttpRequest, QueryDict

from capacity.placement.verdicts import Verdict
from capacity.wording.headlines import pending_headline
from capacity.wording.verdicts import VERDICTS
from dashboard.history.listings import PENDING
from dashboard.history.models import PendingVersion
from dashboard.history.moments import Moment
from dashboard.web.views.base import PAGE_SIZE, Context, Table, cluster_page, parameters_of, table_of

SIBLINGS_SHOWN = 20


def grouped_table(moment: Moment, parameters: QueryDict, size: int = PAGE_SIZE) -> Table:
    """One line for a workload's identical pods: its rows are pairs of the first pod and how many there are."""
    pods = PENDING.stored(moment, parameters)
    groups = pods.order_by().values("group")
    firsts = pods.filter(key__in=groups.annotate(first=Min("key")).values("first"))
    table = table_of(PENDING, "pending", moment, parameters, firsts, size)
    shown = groups.filter(group__in=[row.group for row in table.rows])
    sizes = dict(shown.annotate(pods=Count("pk")).values_list("group", "pods"))
    table.rows = [(row, sizes[row.group]) for row in table.rows]
    return table


def verdict_counts(moment: Moment) -> list[tuple[Verdict, int]]:
    return [(verdict, moment.totals.verdicts[verdict]) for verdict in VERDICTS if verdict in moment.totals.verdicts]


@cluster_page("pending", "pending")
def pending(request: HttpRequest, moment: Moment) -> Context:
    return {
        "headline": pending_headline(moment.totals),
        "verdicts": verdict_counts(moment),
        "table": grouped_table(moment, parameters_of(request, "urgency,since")),
    }


@cluster_page("pending_pod", "pending")
def pending_pod(request: HttpRequest, moment: Moment, namespace: str, name: str) -> Context:
    key = f"{namespace}/{name}"
    if (row := PENDING.find(moment, key)) is None:
        raise Http404(f"{key} is not pending in {moment.cluster}; it may have started, or been deleted")
    siblings = moment.versions(PendingVersion).filter(group=row.group).exclude(key=key).order_by("key")
    return {
        "row": row,
        "siblings": list(siblings.values_list("data__name", flat=True)[:SIBLINGS_SHOWN]),
        "sibling_count": siblings.count(),
    }
