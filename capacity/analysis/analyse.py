"""One pass from a Cluster to all of its figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from capacity.analysis.gpus import GpuRow, gpu_rows
from capacity.analysis.namespaces import NamespaceUse, namespace_uses
from capacity.analysis.nodes import NodeRow, node_rows
from capacity.analysis.pending import Docket, judge_pending, waiting_requests
from capacity.analysis.pods import Holding, gpu_holdings
from capacity.cluster.notices import EXAMPLES, Notice
from capacity.cluster.snapshot import Cluster
from capacity.garbage import paused_gc
from capacity.placement.scene import Scene
from capacity.resources import Resources


class Totals(Struct, frozen=True):
    """The resource maps leave out virtual nodes and pods on missing nodes; `free` is over open nodes only.

    `waiting` is `pending` without the pods that can never fit. `flagged` counts the pending pods that can
    never fit and need somebody to act.
    """

    nodes: int
    open_nodes: int
    pods: int
    pending_pods: int
    flagged: int
    verdicts: dict[str, int]
    gpu_cards: int
    allocatable: Resources
    requested: Resources
    pending: Resources
    waiting: Resources
    free: Resources


@dataclass(frozen=True)
class Analysis:
    """Data without sentences, in the form in which it is stored."""

    cluster: Cluster
    totals: Totals
    gpus: list[GpuRow]
    namespaces: list[NamespaceUse]
    nodes: list[NodeRow]
    holdings: list[Holding]
    docket: Docket
    notices: list[Notice]


def analyse(cluster: Cluster) -> Analysis:
    with paused_gc():
        nodes = node_rows(cluster)
        holdings = gpu_holdings(cluster, nodes)
        docket = judge_pending(Scene.of(cluster), nodes)
        return Analysis(
            cluster=cluster,
            totals=_totals(cluster, nodes, docket),
            gpus=gpu_rows(cluster, nodes, holdings, docket),
            namespaces=namespace_uses(cluster, nodes, holdings, docket),
            nodes=nodes,
            holdings=holdings,
            docket=docket,
            notices=[*cluster.notices, *_orphans(cluster)],
        )


def _totals(cluster: Cluster, nodes: Sequence[NodeRow], docket: Docket) -> Totals:
    real = [node for node in nodes if not node.virtual]
    allocatable = Resources.total(node.allocatable for node in real)
    return Totals(
        nodes=len(nodes),
        open_nodes=sum(node.open for node in nodes),
        pods=len(cluster.pods),
        pending_pods=len(docket.pods),
        flagged=sum(pod.flagged for pod in docket.pods),
        verdicts=dict(sorted(Counter(pod.verdict for pod in docket.pods).items())),
        gpu_cards=sum(node.gpu_cards for node in nodes),
        allocatable=allocatable,
        requested=Resources.total(node.requested for node in real),
        pending=Resources.total(pod.requests for pod in docket.pods).with_zeros(allocatable),
        waiting=waiting_requests(docket.pods).with_zeros(allocatable),
        free=Resources.total(node.free for node in real),
    )


def _orphans(cluster: Cluster) -> Iterator[Notice]:
    if pods := cluster.orphans:
        gone = tuple(dict.fromkeys(pod.node or "" for pod in pods))
        yield Notice("orphan-pod", count=len(pods), nodes=gone[:EXAMPLES], pods=tuple(p.key for p in pods[:EXAMPLES]))
