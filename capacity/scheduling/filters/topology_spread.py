from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from capacity.cluster.pods import Pod, TopologySpreadConstraint
from capacity.cluster.selectors import describe, equal_to
from capacity.cluster.taints import CORDON, is_tolerated
from capacity.scheduling.filters import node_affinity, taint_toleration
from capacity.scheduling.filters.plugin import Blocker
from capacity.scheduling.node_table import UNLIMITED, Counts, Domains, Mask
from capacity.scheduling.pod_queries import PodsMatching
from capacity.scheduling.snapshot import SchedulerSnapshot


class _DomainCounts(NamedTuple):
    domains: Domains
    counted: Mask  # Nodes whose pods count.
    eligible: Mask  # By domain: those with such a node.
    pods: Counts  # By domain.
    too_few_domains: bool


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
    for constraint in () if snapshot.ignores_neighbours else pod.shape.spread:
        query = _query(constraint, pod)
        domains, counted, eligible, pods, too_few_domains = _tally(constraint, query, pod, snapshot)
        # When it tries an eviction, the scheduler also subtracts terminating pods, which it had never counted.
        here = pods[domains.codes] + snapshot.local_count(query) * counted
        fewest = 0 if too_few_domains else np.minimum(_fewest_elsewhere(pods, eligible)[domains.codes], here)
        skewed = here + query.matches(pod) - fewest > constraint.max_skew
        yield Blocker("spread-label", ~domains.present, topology=constraint.topology_key)
        yield Blocker("spread", skewed & domains.present, describe(query.selector), topology=constraint.topology_key)


def coupling_topology_keys(pod: Pod, snapshot: SchedulerSnapshot) -> list[str]:
    return [constraint.topology_key for constraint in _counting_itself(pod)]


def most_copies(pod: Pod, snapshot: SchedulerSnapshot, room: Counts) -> int:
    """For a pod with one constraint that counts its own copies, given the room that all else leaves on each node.

    The emptiest domain can rise no higher than its pods plus its room, and no domain may pass that by over maxSkew.
    """
    (constraint,) = _counting_itself(pod)
    domains, _, eligible, pods, too_few_domains = _tally(constraint, _query(constraint, pod), pod, snapshot)
    space = domains.totals(room)
    lowest = 0 if too_few_domains else (pods + space)[eligible].min()
    return int(np.clip(lowest + constraint.max_skew - pods, 0, space).sum())


def _counting_itself(pod: Pod) -> list[TopologySpreadConstraint]:
    return [
        constraint
        for constraint in pod.shape.spread
        if (query := _query(constraint, pod)).selector and query.matches(pod)
    ]


def _query(constraint: TopologySpreadConstraint, pod: Pod) -> PodsMatching:
    selector = constraint.selector
    if selector is not None and constraint.match_label_keys:
        selector += equal_to({key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels})
    return PodsMatching(selector and tuple(dict.fromkeys(selector)), frozenset([pod.namespace]))


def _tally(
    constraint: TopologySpreadConstraint, query: PodsMatching, pod: Pod, snapshot: SchedulerSnapshot
) -> _DomainCounts:
    nodes = snapshot.nodes
    counted = nodes.every()
    for each in pod.shape.spread:
        counted &= nodes.domains(each.topology_key).present
    if constraint.honors_affinity:
        for blocker in node_affinity.blockers(pod, snapshot):
            counted &= ~blocker.rejects
    if constraint.honors_taints:
        for blocker in taint_toleration.blockers(pod, snapshot):
            counted &= ~blocker.rejects
        if not is_tolerated(CORDON, pod.shape.tolerations):
            counted &= ~(snapshot.cordoned & nodes.at(nodes.tainted.get(CORDON, ())))
    domains = nodes.domains(constraint.topology_key)
    eligible = np.zeros(len(domains.code_of), dtype=np.bool_)
    eligible[domains.codes[counted]] = True
    # An empty selector counts no pods here, unlike everywhere else.
    live = snapshot.count(PodsMatching(query.selector or None, query.namespaces, with_terminating=False))
    too_few = int(np.count_nonzero(eligible)) < max(constraint.min_domains, 1)
    return _DomainCounts(domains, counted, eligible, domains.totals(live * counted), too_few)


def _fewest_elsewhere(pods: Counts, eligible: Mask) -> Counts:
    """For each domain, the fewest pods in any other eligible one."""
    candidates = np.where(eligible, pods, UNLIMITED)
    emptiest = candidates.argmin()
    fewest = np.empty_like(candidates)
    fewest[:] = candidates[emptiest]
    candidates[emptiest] = UNLIMITED
    fewest[emptiest] = candidates[candidates.argmin()]
    return fewest
