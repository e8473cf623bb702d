"""The warnings that only a look at the whole cluster can give."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from capacity.accelerators.schemes import hami
from capacity.accelerators.stock import Stock
from capacity.analysis.devices import Card
from capacity.analysis.pending import Docket
from capacity.cluster.notices import EXAMPLES, Notice
from capacity.cluster.snapshot import Cluster


def findings(cluster: Cluster, stocks: Sequence[Stock], cards: Sequence[Card], docket: Docket) -> Iterator[Notice]:
    if pods := cluster.orphans:
        gone = tuple(dict.fromkeys(pod.node or "" for pod in pods))
        yield Notice("orphan-pod", count=len(pods), nodes=gone[:EXAMPLES], pods=tuple(p.key for p in pods[:EXAMPLES]))

    doubted = defaultdict(list)
    for stock in stocks:
        for doubt in dict.fromkeys(stock.reading.doubts):
            doubted[doubt].append(stock.node.name)
    for (code, subject), nodes in sorted(doubted.items()):
        yield Notice(code, subject, len(nodes), nodes=tuple(nodes[:EXAMPLES]))

    sharing = (each.pod for stock in stocks if stock.node.hami_register for each in stock.holdings if each.pod)
    unreadable = [pod.key for pod in sharing if hami.shares_of(pod) is None]
    for code, keys in (("gpu-share-unknown", unreadable), ("device-selector", docket.bad_selectors)):
        if keys:
            yield Notice(code, count=len(keys), pods=tuple(keys[:EXAMPLES]))

    dra_kinds = ("ResourceSlice", "ResourceClaim")
    if (unsaved := [kind for kind in dra_kinds if kind in cluster.absent]) and any(
        pod.node and pod.shape.device_claims for pod in cluster.pods
    ):
        yield Notice("no-claims", unsaved[0])
    if cluster.gpu_samples and any(stock.reading.cards for stock in stocks) and not any(card.use for card in cards):
        yield Notice("prometheus", "it has no DCGM metrics for these nodes")
