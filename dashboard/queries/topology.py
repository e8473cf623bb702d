"""Blocks and racks. There are few enough to read them all, and to filter them here."""

from operator import attrgetter
from typing import get_args

from capacity.accelerators.offers import Unit
from capacity.report.job_room import JobRoom, job_room
from capacity.report.topology import TopologyRow, in_tree_order, natural_order
from capacity.serialization import from_plain
from dashboard.history.models import NodeVersion, TopologyVersion
from dashboard.queries.cache import cached
from dashboard.queries.parameters import WholeNumber
from dashboard.queries.tables import ComputedTable
from dashboard.queries.view import ClusterView, NotMeasuredError

_KIND = {"model": (), "resource": (), "gpu_kind": ()}

TOPOLOGY = ComputedTable(
    _KIND | {"unit": get_args(Unit), "level": (), "level_name": ()},
    searched=("path", "model"),
    sorted_by=("capacity", "requested", "free", "usable", "nodes", "free_nodes", "node_pods"),
    derived_keys={"gpu_kind": attrgetter("key"), "domain": lambda row: [*map(natural_order, row.domain)]},
)
JOB_ROOM = ComputedTable(
    _KIND | {"within": ()}, ("model",), sorted_by=("gpus", "jobs"), derived_keys={"gpu_kind": attrgetter("key")}
)
JOB_SIZE = {
    "gpus": WholeNumber(1_000_000, help_text="The GPUs of one job. Default: one node's, doubled up to 6 times.")
}


@cached
def stored_topology(view: ClusterView) -> list[TopologyRow]:
    stored = view.versions(TopologyVersion).values_list("data", flat=True)
    return in_tree_order(from_plain(list(stored), list[TopologyRow]), view.gpus)


def topology_of(view: ClusterView) -> list[TopologyRow]:
    """Raises if an empty list would mean "unknown"."""
    rows = stored_topology(view)
    nodes = [] if rows or not view.may_lack_rows else view.versions(NodeVersion).values_list("data", flat=True)[:1]
    if any("domains" not in node for node in nodes):
        raise NotMeasuredError("this snapshot was stored by a release that read no racks")
    return rows


def job_room_of(view: ClusterView, gpus: int | None) -> list[JobRoom]:
    return list(job_room(view.gpus, topology_of(view), [gpus] if gpus else None))
