"""For each kind of blocker: what removing it costs on each node, and the edit that does it.

Costs only rank the candidates. Mending a typing error is cheapest, and giving up something that the pod's owner
asked for is dearest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from capacity.cluster.pods import HostPort, Pod, UnitTypo
from capacity.cluster.selectors import NodeTerm, Requirement
from capacity.cluster.taints import CONTROL_PLANE_KEYS, Taint, Toleration
from capacity.resources import Resources
from capacity.resources.names import is_bytes, must_equal_limit, smallest_useful, to_quantity
from capacity.scheduling.causes import Cause
from capacity.scheduling.filters.plugin import Blocker
from capacity.scheduling.fixes.selectors import DROPPED, Costs, SelectorSuggester
from capacity.scheduling.fixes.steps import FixStep
from capacity.scheduling.snapshot import SchedulerSnapshot

DEVICE_TAINT, UNCORDON, OTHER_TAINT, DROPPED_RULE = 0.5, 1.0, 2.5, 7.0
LOWERED, PER_SHARE_CUT = 1.0, 4.0
# The field of the pod's spec, and of its shape.
_RELAXABLE: dict[Cause, tuple[str, str]] = {
    "affinity": ("podAffinity", "affinity"),
    "anti-affinity": ("podAntiAffinity", "anti_affinity"),
    "spread": ("topologySpreadConstraints", "spread"),
    "spread-label": ("topologySpreadConstraints", "spread"),
}


@dataclass
class Draft:
    """A pod and its snapshot, with the changes made so far."""

    pod: Pod
    snapshot: SchedulerSnapshot
    changes: list[FixStep] = field(default_factory=list)

    def edit(self, *changes: FixStep, **shape: Any) -> None:
        self.changes += [change for change in changes if change not in self.changes]
        self.pod = replace(self.pod, shape=replace(self.pod.shape, **shape))

    def request(self, change: FixStep, amount: int) -> None:
        shape, asked = self.pod.shape, Resources({change.resource: amount})
        limits = shape.limits.merge(asked) if must_equal_limit(change.resource) else shape.limits
        self.edit(change, requests=shape.requests.merge(asked), limits=limits)

    def correct(self, typo: UnitTypo) -> None:
        self.request(FixStep("correct-unit", resource=typo.resource, old=typo.written, new=typo.meant), typo.amount)


class Remedy(NamedTuple):
    cost: Costs | float
    apply: Callable[[Draft, int], None]  # For the node at this position.


def remedy_for(blocker: Blocker, pod: Pod, snapshot: SchedulerSnapshot) -> Remedy | None:
    match blocker.cause, blocker.culprit:
        case "shortage", _:
            return _lower(blocker, pod, snapshot)
        case "taint", tuple(taints):
            return _tolerate(taints, pod, snapshot)
        case "cordon", _:
            return _uncordon(snapshot)
        case "node-selector", Requirement() as need:
            return _fix_selector(need, snapshot)
        case "node-affinity", _:
            return _fix_affinity(pod.shape.node_terms or (), snapshot)
        case "host-port", HostPort() as port:
            return _drop_port(port)
    if blocker.cause not in _RELAXABLE:
        return None
    place, shape_field = _RELAXABLE[blocker.cause]
    return Remedy(DROPPED_RULE, lambda draft, _: draft.edit(FixStep("relax-rule", place), **{shape_field: ()}))


def _lower(blocker: Blocker, pod: Pod, snapshot: SchedulerSnapshot) -> Remedy:
    assert blocker.asked is not None and blocker.available is not None
    resource, asked, available = blocker.subject, blocker.asked, blocker.available
    if is_bytes(resource):
        step = _page_size(resource)
        available = available // step * step
    overhead = pod.shape.overhead.amount(resource)
    useful = available >= overhead + max([smallest_useful(resource), *_minimums(resource, pod, snapshot)])

    def apply(draft: Draft, node: int) -> None:
        amount = int(available[node])
        old, new = to_quantity(resource, asked), to_quantity(resource, amount)
        fixed = to_quantity(resource, overhead) if overhead else ""
        draft.request(FixStep("lower-request", resource=resource, old=old, new=new, overhead=fixed), amount)

    return Remedy(np.where(useful, LOWERED + PER_SHARE_CUT * (1 - available / float(asked)), np.inf), apply)


def _minimums(resource: str, pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[float]:
    """Below these the namespace's LimitRanges would refuse the pod."""
    ranges = snapshot.cluster.limit_ranges_in.get(pod.namespace, ())
    for bounds in (bounds for each in ranges for bounds in each.bounds):
        yield bounds.least.amount(resource)
        if bounds.ratios.get(resource) and not must_equal_limit(resource):
            yield pod.shape.limits.amount(resource) / bounds.ratios[resource]


def _page_size(resource: str) -> int:
    return 2**30 if resource == "hugepages-1Gi" else 2**21 if resource.startswith("hugepages-") else 2**20


def _tolerate(taints: tuple[Taint, ...], pod: Pod, snapshot: SchedulerSnapshot) -> Remedy | None:
    if taints[0].is_transient or taints[0].key in CONTROL_PLANE_KEYS:
        return None

    def apply(draft: Draft, node: int) -> None:
        for taint in snapshot.nodes.nodes[node].taints:
            if taint in taints:
                added = Toleration(taint.key, "Equal" if taint.value else "Exists", taint.value, taint.effect)
                change = FixStep("tolerate", "tolerations", new=str(taint), toleration=added)
                draft.edit(change, tolerations=(*draft.pod.shape.tolerations, added))

    return Remedy(DEVICE_TAINT if pod.shape.requests.amount(taints[0].key) else OTHER_TAINT, apply)


def _uncordon(snapshot: SchedulerSnapshot) -> Remedy:
    def apply(draft: Draft, node: int) -> None:
        draft.snapshot = draft.snapshot.with_cordons(draft.snapshot.cordoned & ~snapshot.nodes.at([node]))
        draft.edit(FixStep("uncordon", node=snapshot.nodes.nodes[node].name))

    return Remedy(UNCORDON, apply)


def _suggester(snapshot: SchedulerSnapshot) -> SelectorSuggester:
    return snapshot.index.memoize("mender", lambda: SelectorSuggester(snapshot.nodes))


def _selector_change(place: str, old: object, new: object | None) -> FixStep:
    return FixStep("change-selector" if new else "drop-selector", place, old=str(old), new=str(new or ""))


def _fix_selector(need: Requirement, snapshot: SchedulerSnapshot) -> Remedy:
    def apply(draft: Draft, node: int) -> None:
        new = _suggester(snapshot).suggestion(need, snapshot.nodes.nodes[node])
        kept = tuple(each for each in draft.pod.shape.node_selector if each != need)
        draft.edit(_selector_change("nodeSelector", need, new), node_selector=(*kept, new) if new else kept)

    return Remedy(_suggester(snapshot).costs(need), apply)


def _fix_affinity(terms: tuple[NodeTerm, ...], snapshot: SchedulerSnapshot) -> Remedy:
    suggester = _suggester(snapshot)
    costs = np.array([*map(suggester.term_costs, terms), np.full(snapshot.nodes.size, DROPPED + 0.5)])

    def apply(draft: Draft, node: int) -> None:
        if (cheapest := int(costs[:, node].argmin())) < len(terms):
            term = terms[cheapest]
            failing = (need for need in term.match_expressions if not snapshot.nodes.matching_requirement(need)[node])
            suggested = {need: suggester.suggestion(need, snapshot.nodes.nodes[node]) for need in failing}
            needs = tuple(filter(None, (suggested.get(need, need) for need in term.match_expressions)))
            if needs or term.match_fields:
                changes = (_selector_change("nodeAffinity", old, new) for old, new in suggested.items())
                edited = (*terms[:cheapest], NodeTerm(needs, term.match_fields), *terms[cheapest + 1 :])
                draft.edit(*changes, node_terms=edited)
                return
        draft.edit(FixStep("drop-selector", "nodeAffinity"), node_terms=None)

    return Remedy(costs.min(axis=0), apply)


def _drop_port(port: HostPort) -> Remedy:
    def apply(draft: Draft, node: int) -> None:
        kept = tuple(each for each in draft.pod.shape.host_ports if each != port)
        draft.edit(FixStep("drop-port", "hostPort", old=str(port)), host_ports=kept)

    return Remedy(DROPPED_RULE, apply)
