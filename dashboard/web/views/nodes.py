from typing import get_args

from django.http import Http404, HttpRequest

from capacity.cluster.nodes import NodeState
from capacity.errors import InputError
from capacity.wording.headlines import node_headline
from capacity.wording.units import other_resources
from dashboard.history.models import NodeVersion
from dashboard.queries.faults import fault_rows
from dashboard.queries.listings import DEVICES, NODES, POD_LINES
from dashboard.queries.places import BusyError
from dashboard.queries.simulations import OverBudgetError
from dashboard.queries.view import ClusterView
from dashboard.queries.whatif import drain_answer, node_labels
from dashboard.web.views.base import Context, cluster_page, parameters_of, table_of
from dashboard.web.views.faults import grouped


@cluster_page("nodes", "nodes")
def nodes(request: HttpRequest, view: ClusterView) -> Context:
    pools = view.versions(NodeVersion).exclude(pool="").order_by("pool").values_list("pool", flat=True).distinct()
    return {
        "table": table_of(NODES, "nodes", view, parameters_of(request, "-free_gpus")),
        "pools": list(pools),
        "states": get_args(NodeState),
    }


@cluster_page("node", "nodes")
def node(request: HttpRequest, view: ClusterView, name: str) -> Context:
    if (row := NODES.find(view, name)) is None:
        raise Http404(f"{view.cluster} has no node named {name!r}")
    answer = labels = problem = None
    if view.is_latest:
        try:
            labels = node_labels(view, name)
            answer = drain_answer(view, name)
        except (BusyError, OverBudgetError) as error:
            problem = error
        except InputError:  # The page then says to wait for the next snapshot.
            pass
    return {
        "row": row,
        "headline": node_headline(row),
        "resources": [each for each in other_resources(row.allocatable) if row.allocatable[each]],
        "table": table_of(POD_LINES, "pods", view, parameters_of(request, "-gpus,-requests.cpu", node=name)),
        "answer": answer,
        "drain_problem": problem,
        "labels": labels,
        "domain": max(row.domains.items(), key=lambda each: each[1].count("/"), default=None),
        "faults": grouped([each for each in fault_rows(view) if each.node == name]),
        "cards": DEVICES.where(view, node=name),
    }
