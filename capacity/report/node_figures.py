"""All that follows from one node and what is on it."""

from collections.abc import Sequence
from typing import NamedTuple

from capacity.accelerators import InventoryReader, inventory_reader
from capacity.accelerators.card_samples import samples_by_node
from capacity.accelerators.health import Fault, node_health
from capacity.accelerators.inventory import NodeGpus, node_gpus
from capacity.accelerators.offers import AdvertisedGpus
from capacity.cluster.measurements import CardSample
from capacity.cluster.nodes import Node
from capacity.cluster.state import ClusterState
from capacity.memo import Memo
from capacity.report.devices import Card, has_run_throughout, known_cards
from capacity.report.nodes import NodeRow, node_row
from capacity.report.topology import domains_of_nodes
from capacity.scheduling.snapshot import SchedulerSnapshot


class NodeFigures(NamedTuple):
    row: NodeRow
    gpus: NodeGpus
    advertised: list[AdvertisedGpus]
    cards: list[Card]
    faults: list[Fault]


class _Node(NamedTuple):
    node: Node
    pool: str | None
    is_autoscaled: bool
    domains: dict[str, str]
    samples: Sequence[CardSample]


def node_figures(snapshot: SchedulerSnapshot, memo: Memo) -> list[NodeFigures]:
    cluster, samples = snapshot.cluster, samples_by_node(snapshot.cluster)
    pools = {node.name: pool for pool in snapshot.index.pools for node in pool.nodes}
    nodes = {}
    for node, domains in zip(cluster.nodes, domains_of_nodes(snapshot), strict=True):
        pool, own = pools.get(node.name), samples.get(node.name, ())
        nodes[node.name] = _Node(node, pool.name if pool else None, bool(pool and pool.autoscaler), domains, own)
    read = inventory_reader()
    return memo.map("nodes", lambda _, each: _figures(each, cluster, read), nodes, also=lambda each: _on(each, cluster))


def _figures(each: _Node, cluster: ClusterState, read: InventoryReader) -> NodeFigures:
    gpus = node_gpus(each.node, cluster, read)
    health = node_health(gpus, each.samples, cluster)
    row = node_row(gpus, cluster, each.pool, each.domains, health, is_autoscaled=each.is_autoscaled)
    return NodeFigures(row, gpus, gpus.advertised, known_cards(gpus, each.samples, health, cluster), health.faults)


def _on(each: _Node, cluster: ClusterState) -> object:
    """All that `_figures` reads of the rest of the cluster."""
    node, pods = each.node, cluster.pods_on(each.node.name)
    claims = [cluster.claims_holding.get(device.id, ()) for device in node.devices]
    users = [cluster.claim_users.get((claim.namespace, claim.name), ()) for held in claims for claim, _ in held]
    ages = [has_run_throughout(pod, cluster) for some in (pods, *users) for pod in some] if each.samples else ()
    # Resource maps are equal although one names a zero that the other lacks.
    return pods, claims, users, ages, [*node.capacity], [*node.allocatable]
