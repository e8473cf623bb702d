"""The warnings that only a look at the whole cluster can give."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from capacity.accelerators.inventory import NodeGpus
from capacity.cluster.keys import HAS_DEVICE_CLAIMS
from capacity.cluster.shared_cards import shares_of
from capacity.cluster.state import ClusterState
from capacity.cluster.warnings import EXAMPLES, ClusterWarning, WarningCode
from capacity.report.devices import Card
from capacity.report.pending import PendingAnalysis


def is_about_reading(code: WarningCode) -> bool:
    """Whether it says what could not be read, unlike the warnings below, which are about the cluster itself."""
    return not code.startswith("gpu-") and code not in (
        "orphan-pod",
        "device-selector",
        "autoscaler-starting",
        "no-claims",
    )


def cluster_warnings(
    cluster: ClusterState, node_gpus: Sequence[NodeGpus], cards: Sequence[Card], pending_analysis: PendingAnalysis
) -> Iterator[ClusterWarning]:
    if pods := cluster.orphans:
        gone = tuple(dict.fromkeys(pod.node or "" for pod in pods))
        yield ClusterWarning(
            "orphan-pod", count=len(pods), nodes=gone[:EXAMPLES], pods=tuple(p.key for p in pods[:EXAMPLES])
        )

    nodes_by_warning = defaultdict(list)
    for gpus in node_gpus:
        for warning in dict.fromkeys(gpus.inventory.warnings):
            nodes_by_warning[warning].append(gpus.node.name)
    for warning, nodes in sorted(nodes_by_warning.items(), key=lambda pair: (pair[0].code, pair[0].subject)):
        yield replace(warning, count=len(nodes), nodes=tuple(nodes[:EXAMPLES]))

    registered = (gpus for gpus in node_gpus if gpus.node.hami_register or gpus.node.volcano_register)
    sharing = (each.pod for gpus in registered for each in gpus.holdings if each.pod)
    if unreadable := [pod.key for pod in sharing if shares_of(pod) is None]:
        yield ClusterWarning("gpu-share-unknown", count=len(unreadable), pods=tuple(unreadable[:EXAMPLES]))
    if keys := pending_analysis.bad_selectors:
        yield ClusterWarning("device-selector", count=len(keys), pods=tuple(keys[:EXAMPLES]))

    if cluster.autoscaler_is_starting:
        yield ClusterWarning("autoscaler-starting")

    dra_kinds = ("ResourceSlice", "ResourceClaim")
    if (unsaved := [kind for kind in dra_kinds if kind in cluster.missing_kinds]) and any(
        pod.node for pod in cluster.pod_table.where(HAS_DEVICE_CLAIMS)
    ):
        yield ClusterWarning("no-claims", unsaved[0])
    if cluster.gpu_samples and any(gpus.inventory.cards for gpus in node_gpus) and not any(card.use for card in cards):
        yield ClusterWarning("prometheus", problem="no-metrics")
