"""What `headroom report` makes from a source, put together from stored rows."""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from capacity.errors import FieldError, choices
from capacity.report.analyse import analyse
from capacity.report.devices import device_key
from capacity.serialization import to_json
from capacity.wording.namespace_report import in_namespace, require_namespace
from capacity.wording.rows import LONG_LISTS, Report, node_lists
from dashboard.history.models import NamespaceVersion
from dashboard.queries.faults import fault_rows, require_faults
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.listings import DEVICES, NAMESPACES, NODES, PENDING, QUEUED, Listing
from dashboard.queries.parameters import OneOf, Parameter
from dashboard.queries.simulations import WorkBudget, simulated
from dashboard.queries.stranded import stranded_rows
from dashboard.queries.topology import topology_of
from dashboard.queries.view import ClusterView
from dashboard.queries.workloads import WORKLOADS, require_workloads

_NodeLists = Mapping[tuple[str, str], Mapping[str, Any]]
_NODE_LISTS = WorkBudget("Listing the nodes of each pending pod", 4, "Ask without `explain`.")

REPORT_QUERY = {
    "namespace": Parameter("Only this namespace's work. Nodes, GPUs and amounts stay the cluster's."),
    "without": Parameter("Lists to leave empty, with commas between: `nodes`, `devices` or `workloads`."),
    "explain": OneOf(("true", "false"), help_text="Add the nodes that each pending pod fits."),
}


def report_json(view: ClusterView, namespace: str | None, without: frozenset[str], *, explain: bool) -> Raw:
    if unknown := sorted(without.difference(LONG_LISTS)):
        raise FieldError("without", choices(unknown[0], LONG_LISTS))
    require_workloads(view)
    require_faults(view)
    if namespace:
        require_namespace(namespace, list(view.versions(NamespaceVersion).values_list("key", flat=True)))
    lists = _node_lists(view) if explain and view.totals.pending_pods else {}
    key = _report, view.key_with_budgets, namespace, without, explain
    return Raw(large_read(key, lambda: to_json(_report(view, namespace, without, lists)), needs_place=is_large(view)))


def _report(view: ClusterView, namespace: str | None, without: frozenset[str], lists: _NodeLists) -> Report:
    def rows(listing: Listing, order: Callable[[Any], Any]) -> list[Any]:
        """Sorted here, as a database's order depends on its locale."""
        column = listing.model.namespace_column
        return sorted(listing.where(view, **{column: namespace} if column and namespace else {}), key=order)

    pending = rows(PENDING, attrgetter("namespace", "name"))
    report = Report(
        cluster=view.cluster.name,
        taken_at=view.snapshot.taken_at,
        totals=view.totals,
        gpus=view.gpus,
        namespaces=rows(NAMESPACES, attrgetter("name")),
        nodes=[] if "nodes" in without else rows(NODES, attrgetter("name")),
        devices=[] if "devices" in without else rows(DEVICES, device_key),
        gpu_use=view.workload_use,
        pools=sorted(view.pools, key=attrgetter("name")),
        pending=[replace(row, **lists.get((row.namespace, row.name), {})) for row in pending],
        queued=rows(QUEUED, attrgetter("namespace", "name", "kind")),
        workloads=[] if "workloads" in without else rows(WORKLOADS, attrgetter("namespace", "ref")),
        topology=topology_of(view),
        faults=fault_rows(view),
        stranded=stranded_rows(view),
        warnings=view.warnings,
        track_record=view.track_record,
    )
    return in_namespace(report, namespace) if namespace else report


def _node_lists(view: ClusterView) -> _NodeLists:
    """They are not stored. A pod lacks them only if a newer snapshot has arrived meanwhile, and it waits no more."""
    return simulated(view, None, lambda snapshot: node_lists(analyse(snapshot.cluster, None)), _NODE_LISTS)
