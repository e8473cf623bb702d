"""The rules that only a query can add: a GPU model, a number of free ports, and `where`."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

import numpy as np

from capacity.accelerators import offers_of
from capacity.accelerators.model_names import is_model, models_named
from capacity.accelerators.offers import AdvertisedGpus, GpuKind
from capacity.cluster.pods import Pod
from capacity.cluster.selectors import equal_to
from capacity.scheduling.causes import FreePorts
from capacity.scheduling.filters import DEFAULT_FILTERS
from capacity.scheduling.filters.plugin import Blocker, FilterPlugin, ReplicaLimit
from capacity.scheduling.gang import MAX_PER_NODE
from capacity.scheduling.gang_growth import NewNodeTest
from capacity.scheduling.node_table import Counts, Mask
from capacity.scheduling.pod_queries import PodsMatching
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.whatif.candidate import REPLICA_LABEL, Candidate
from capacity.simulation.whatif.query import WhatIfQuery, Where
from capacity.simulation.whatif.single_slice import SINGLE_SLICE, new_node_refuses

_Namespaces = frozenset[str] | None

_UNITS = {"card": "whole cards", "mig": "MIG instances", "shared": "shared GPUs"}
_COMPARISONS = {"<": operator.lt, "=": operator.eq, ">": operator.gt}


def filters_for(query: WhatIfQuery, candidate: Candidate, known: Collection[GpuKind]) -> Sequence[FilterPlugin]:
    rules = []
    if model := candidate.gpu_model:
        models = models_named(model, {kind.model for kind in known})
        rules.append(_kind_rule(model, {kind.key for kind in known if kind.model in models}))
    if kinds := candidate.gpu_kinds:
        rules.append(_kind_rule(_UNITS[kinds[0].unit], {kind.key for kind in kinds}))
    if query.drain:
        rules.append(FilterPlugin("Drain", lambda _, snapshot: [Blocker("drained", snapshot.nodes.named(query.drain))]))
    if query.where:
        rules.append(_where_rule(query.where, candidate.in_view))
    rules += DEFAULT_FILTERS
    if any(kind.unit != "card" for kind in known):
        rules.append(SINGLE_SLICE)
    if isinstance(query.ports, int) and query.ports:
        rules.append(_ports_rule(query.ports, *query.port_range))
    return rules if len(rules) > len(DEFAULT_FILTERS) else DEFAULT_FILTERS  # Gangs have a fast path for these alone.


def new_node_test(query: WhatIfQuery, candidate: Candidate, snapshot: SchedulerSnapshot) -> NewNodeTest:
    """An autoscaler sees only what is in a pod's spec, which `where` and `max_nodes` are not."""
    if query.where or query.max_nodes:
        return lambda pod, node: False
    model = candidate.gpu_model
    return lambda pod, node: (
        (not model or any(is_model(model, offer.kind.model) for offer in offers_of(node)))
        and not new_node_refuses(pod, node, snapshot)
    )


def _kinds(offers: Sequence[AdvertisedGpus]) -> str:
    return "\0".join(offer.kind.key for offer in offers)


def _kind_rule(subject: str, wanted: set[str]) -> FilterPlugin:
    def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
        others = snapshot.nodes.by_offers(_kinds).where(lambda keys: wanted.isdisjoint((keys or "").split("\0")))
        yield Blocker("gpu-model", others, subject)

    return FilterPlugin("GpuModel", blockers)


def _ports_rule(count: int, first: int, last: int) -> FilterPlugin:
    def free(pod: Pod, snapshot: SchedulerSnapshot) -> Counts:
        def taken(node: int) -> int:
            held = (each.port for other in snapshot.pods_on(node) for each in other.shape.host_ports)
            return len({port for port in held if first <= port <= last})

        in_use = snapshot.per_node(("ports", first, last), snapshot.nodes.every(), taken, local=True)
        replicas = snapshot.count(PodsMatching(equal_to(REPLICA_LABEL)))
        return last - first + 1 - in_use - count * replicas

    return FilterPlugin(
        "FreePorts",
        lambda pod, snapshot: [
            Blocker("free-ports", free(pod, snapshot) < count, detail=FreePorts(count, first, last))
        ],
        lambda pod, snapshot: [ReplicaLimit("host ports", free(pod, snapshot) // count)],
    )


def _where_rule(tree: Where, among: _Namespaces) -> FilterPlugin:
    def room(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
        """Replicas carry labels too, so a node may stop passing as they arrive."""
        copies, count = snapshot.nodes.zeros() + MAX_PER_NODE, cache(snapshot.count_on_node)
        for added in _turning_points(tree, among, pod, snapshot):
            copies = np.where((added < copies) & ~_holds(tree, among, pod, snapshot, count, added), added, copies)
        yield ReplicaLimit("where", copies)

    def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
        yield Blocker("where", ~_holds(tree, among, pod, snapshot, snapshot.count_on_node, 0))

    return FilterPlugin("Where", blockers, room)


def _turning_points(tree: Where, among: _Namespaces, pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Counts]:
    """The numbers of added replicas at which some leaf can change its answer."""
    for child in tree.all or tree.any or ():
        yield from _turning_points(child, among, pod, snapshot)
    if tree.pod_label is not None and (query := PodsMatching(equal_to(tree.pod_label), among)).matches(pod):
        equal_at = tree.count - snapshot.count_on_node(query)
        yield from (np.maximum(equal_at, 0), np.maximum(equal_at + 1, 0))


def _holds(
    tree: Where,
    among: _Namespaces,
    pod: Pod,
    snapshot: SchedulerSnapshot,
    count: Callable[[PodsMatching], Counts],
    added: Counts | int,
) -> Mask:
    holds: Mask
    if tree.node_label is not None:
        holds = _COMPARISONS[tree.comparison](snapshot.nodes.selected(equal_to(tree.node_label)) * 1, tree.count)
    elif tree.pod_label is not None:
        query = PodsMatching(equal_to(tree.pod_label), among)
        holds = _COMPARISONS[tree.comparison](count(query) + added * query.matches(pod), tree.count)
    else:
        join = np.logical_or if tree.all is None else np.logical_and
        holds = np.full(snapshot.nodes.size, tree.all is not None)
        for child in tree.all or tree.any or ():
            holds = join(holds, _holds(child, among, pod, snapshot, count, added))
    return holds
