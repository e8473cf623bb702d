"""One pass from a Cluster to all of its figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from capacity.accelerators.stock import Holding, stock_of
from capacity.analysis.devices import DeviceRow, known_cards
from capacity.analysis.findings import findings
from capacity.analysis.gpus import GpuRow, gpu_rows
from capacity.analysis.namespaces import NamespaceUse, namespace_uses
from capacity.analysis.nodes import NodeRow, node_row
from capacity.analysis.pending import Docket, judge_pending, waiting_requests
from capacity.analysis.pods import is_negligible
from capacity.analysis.use import Measured, UseSummary, measured_use
from capacity.cluster.notices import Notice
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
    negligible_pods: int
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
    devices: list[DeviceRow]
    measured: Measured | None
    notices: list[Notice]

    @property
    def use(self) -> UseSummary:
        return self.measured.summary if self.measured else UseSummary()


def analyse(cluster: Cluster) -> Analysis:
    with paused_gc():
        stocks = [stock_of(node, cluster) for node in cluster.nodes]
        nodes = [node_row(stock, cluster) for stock in stocks]
        holdings = [holding for stock in stocks for holding in stock.holdings]
        cards, samples = known_cards(cluster, stocks), cluster.gpu_samples
        docket = judge_pending(Scene.of(cluster), nodes)
        return Analysis(
            cluster=cluster,
            totals=_totals(cluster, nodes, docket),
            gpus=gpu_rows(cluster, nodes, holdings, docket),
            namespaces=namespace_uses(cluster, nodes, holdings, docket),
            nodes=nodes,
            holdings=holdings,
            docket=docket,
            devices=[card.row for card in cards],
            measured=measured_use(cards, holdings, samples.window_seconds) if samples else None,
            notices=[*cluster.notices, *findings(cluster, stocks, cards, docket)],
        )


def _totals(cluster: Cluster, nodes: Sequence[NodeRow], docket: Docket) -> Totals:
    real = [node for node in nodes if not node.virtual]
    allocatable = Resources.total(node.allocatable for node in real)
    return Totals(
        nodes=len(nodes),
        open_nodes=sum(node.open for node in nodes),
        pods=len(cluster.pods),
        pending_pods=len(docket.pods),
        negligible_pods=sum(map(is_negligible, cluster.pods)),
        flagged=sum(pod.flagged for pod in docket.pods),
        verdicts=dict(sorted(Counter(pod.verdict for pod in docket.pods).items())),
        gpu_cards=sum(node.gpu_cards for node in nodes),
        allocatable=allocatable,
        requested=Resources.total(node.requested for node in real),
        pending=Resources.total(pod.requests for pod in docket.pods).with_zeros(allocatable),
        waiting=waiting_requests(docket.pods).with_zeros(allocatable),
        free=Resources.total(node.free for node in real),
    )
