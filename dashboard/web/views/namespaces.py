from datetime import timedelta

from django.http import Http404, HttpRequest, QueryDict

from capacity.analysis.series import unit_hours
from capacity.resources.names import CPU, MEMORY
from capacity.wording.headlines import namespace_headline
from capacity.wording.units import other_resources
from dashboard.history.ledger import gpu_days
from dashboard.history.listings import NAMESPACES, PODS
from dashboard.history.moments import Moment
from dashboard.web.views.base import Charts, Context, cluster_page, parameters_of, table_of
from dashboard.web.views.pending import grouped_table

PENDING_SHOWN, PODS_SHOWN, WORKLOADS_SHOWN, MODELS_IN_TABLE, MODELS_CHARTED = 5, 15, 10, 7, 4
LEDGER_SPAN = timedelta(days=30)


def busiest_first(moment: Moment) -> str:
    return ",".join(f"-requested.{name}" for name in (*(row.resource for row in moment.gpus[:1]), CPU))


@cluster_page("namespaces", "namespaces")
def namespaces(request: HttpRequest, moment: Moment) -> Context:
    table = table_of(NAMESPACES, "namespaces", moment, parameters_of(request, busiest_first(moment)))
    return {"table": table, "models": moment.gpus[:MODELS_IN_TABLE]}


@cluster_page("namespace", "namespaces")
def namespace(request: HttpRequest, moment: Moment, name: str) -> Context:
    if (row := NAMESPACES.find(moment, name)) is None:
        raise Http404(f"{moment.cluster} has no namespace named {name!r}")
    charts, today = Charts(request, moment, name), moment.snapshot.taken_at.date()
    days = gpu_days(moment.cluster, name, today - LEDGER_SPAN, today)
    its_own = QueryDict(mutable=True)
    its_own.update({"namespace": name, "ordering": "urgency"})
    pods = parameters_of(request, "-gpus,-requests.cpu", namespace=name)
    held = [gpus for gpus in row.gpus if gpus.requested or gpus.pending]
    return {
        "row": row,
        "headline": namespace_headline(row),
        "gpus": [
            (each, *(round(unit_hours(days.get(each.key, ()), what, each.resource)) for what in ("requested", "idle")))
            for each in sorted(row.gpus, key=lambda each: not each.requested)
        ],
        "workloads": [each for each in moment.workload_use or () if each.namespace == name][:WORKLOADS_SHOWN],
        "resources": [each for each in other_resources(row.requested) if moment.totals.allocatable.amount(each)],
        "pending": grouped_table(moment, its_own, PENDING_SHOWN),
        "table": table_of(PODS, "pods", moment, pods, size=PODS_SHOWN),
        "charts": charts,
        "shown": [*map(charts.of_gpus, held[:MODELS_CHARTED]), *map(charts.of_resource, (CPU, MEMORY))],
    }
