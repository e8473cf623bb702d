"""Whether an autoscaled pool could add a node for a pod."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from capacity.cluster.autoscalers import NodeTemplate
from capacity.cluster.nodes import HOSTNAME, Node
from capacity.cluster.pods import ANY_CARD, Pod, PodShape
from capacity.cluster.pools import INSTANCE_TYPE, RENTAL_LABELS, ZONE, Pool
from capacity.cluster.selectors import Labels, Requirement
from capacity.cluster.taints import Taint, is_tolerated
from capacity.resources.names import HAMI_RESOURCES
from capacity.scheduling import karpenter
from capacity.scheduling.framework import run_filters
from capacity.scheduling.snapshot import SchedulerSnapshot

ScaleUpStatus = Literal["arriving", "adds", "unmatched", "failing", "at-limit", "no-size"]  # Best first.

_ANY_VALUE = "0"

Needs = Mapping[str, Sequence[Requirement]]


class ScaleUp(Struct, frozen=True):
    """The pool that is nearest to giving a pod a node, and how near."""

    pool: str
    outlook: ScaleUpStatus


class ExpansionOption(NamedTuple):
    pool: Pool
    size: NodeTemplate | None  # None if the pool allows the pod, and no size known from it has room.


def best_option(pod: Pod, found: Iterable[ExpansionOption]) -> ScaleUp | None:
    best: dict[ScaleUpStatus, str] = {}
    for option in found:
        best.setdefault(_status(pod.shape, *option), option.pool.name)
    return next((ScaleUp(best[each], each) for each in get_args(ScaleUpStatus) if each in best), None)


def _status(shape: PodShape, pool: Pool, size: NodeTemplate | None) -> ScaleUpStatus:
    if size is None:
        return "unmatched" if pool.guesses else "no-size"
    if any(_has_room(shape, each) for each in pool.arriving):
        return "arriving"
    return "at-limit" if pool.more_of(size) == 0 else "failing" if pool.is_failing else "adds"


def expansion_options(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ExpansionOption]:
    pools = [pool for pool in snapshot.index.pools if pool.autoscaler and is_considered(pod.shape, pool)]
    alternatives = list(_alternatives(pod.shape)) if pools else []
    for pool in pools:
        ways = [needs for needs in alternatives if karpenter.knows_labels(pool, needs)]
        sizes = (size for size in pool.sizes or pool.guesses if _has_room(pod.shape, size))
        holding = (size for size in sizes if any(_fits_new_node(pod, snapshot, pool, size, needs) for needs in ways))
        if pool.guesses:
            yield from (ExpansionOption(pool, None) for _ in islice(holding, 1))
        elif options := [ExpansionOption(pool, size) for size in holding]:
            yield from options
        elif any(_allows(pod.shape, pool, needs) for needs in ways) and may_have_room(pod.shape, pool):
            yield ExpansionOption(pool, None)


def is_considered(shape: PodShape, pool: Pool) -> bool:
    """Whether its autoscaler plans nodes for what the pod asks for."""
    return pool.autoscaler != "karpenter" or karpenter.plans_for(shape, pool)


def may_have_room(shape: PodShape, pool: Pool) -> bool:
    """False only if every size that the pool could make for the pod is known, and is too small."""
    if pool.guesses:
        return any(copies_on(shape, size) for size in pool.guesses)
    if pool.autoscaler != "karpenter":
        return True
    own = [need for need in pool.requirements if need.key == INSTANCE_TYPE]
    for both in ([*own, *needs.get(INSTANCE_TYPE, ())] for needs in _alternatives(shape)):
        if not any(need.operator == "In" for need in both):
            return True
        for name in _values(both):
            known = [size for size in pool.sizes if size.node.labels.get(INSTANCE_TYPE) == name]
            if not known or any(copies_on(shape, size) for size in known):
                return True
    return False


def copies_on(shape: PodShape, size: NodeTemplate) -> int:
    room = size.node.allocatable.minus_floored(size.daemons)
    asked = {name: amount for name, amount in shape.requests.items() if amount}
    counted = (name for name in asked if not (name in HAMI_RESOURCES and size.node.hami_register))
    return min(room.amount(name) // asked[name] for name in counted)


def _has_room(shape: PodShape, size: NodeTemplate) -> bool:
    return copies_on(shape, size) > 0 and _tolerates(shape, size.node.taints)


def _tolerates(shape: PodShape, taints: Sequence[Taint]) -> bool:
    return all(is_tolerated(taint, shape.tolerations) for taint in taints if taint.blocks_scheduling)


def _alternatives(shape: PodShape) -> Iterator[Needs]:
    """The ways in which a node's labels could do. A pod that names its node is for no new one."""
    terms = shape.node_terms
    named = () if terms is None else [t for t in terms if all(each.operator == "NotIn" for each in t.match_fields)]
    for term in (
        [()] if terms is None else [t.match_expressions for t in named if t.match_expressions or t.match_fields]
    ):
        needs = _by_key((*shape.node_selector, *term))
        if not shape.node_name and all(need.accepts("a new node") for need in needs.pop(HOSTNAME, ())):
            yield needs


def _by_key(needs: Sequence[Requirement]) -> dict[str, list[Requirement]]:
    by_key = defaultdict(list)
    for need in needs:
        by_key[need.key].append(need)
    return dict(by_key)


def _values(needs: Sequence[Requirement]) -> list[str]:
    """Some values that meet all of these, if there are any."""
    bounds = (int(need.values[0]) for need in needs if need.operator in ("Gt", "Lt") and need.is_well_formed)
    tried = [value for need in needs if need.operator == "In" for value in need.values]
    tried += [str(bound + step) for bound in bounds for step in (1, -1)]
    return [value for value in dict.fromkeys((*tried, _ANY_VALUE)) if all(need.accepts(value) for need in needs)]


def _allows(shape: PodShape, pool: Pool, needs: Needs) -> bool:
    """Whether a node of some size, known or not, could have the labels and taints for it."""
    own = _by_key(pool.requirements)

    def can_meet(key: str) -> bool:
        both = [*own.get(key, ()), *needs[key]]
        if all(need.accepts(None) for need in (needs[key] if pool.any_labels else both)):
            return True
        if (
            key in own
            or pool.any_labels
            or (pool.autoscaler == "karpenter" and key.startswith(karpenter.PROVIDER_LABELS))
        ):
            return bool(_values(both))
        return any(all(need.accepts(size.node.labels.get(key)) for need in both) for size in pool.sizes)

    taint_sets = [size.node.taints for size in pool.sizes] if pool.taints is None else [pool.taints]
    return any(_tolerates(shape, taints) for taints in taint_sets) and all(map(can_meet, needs))


def _fits_new_node(pod: Pod, snapshot: SchedulerSnapshot, pool: Pool, size: NodeTemplate, needs: Needs) -> bool:
    if not _tolerates(pod.shape, pool.taints or ()):
        return False
    return any(
        is_plain(pod.shape) or run_filters(pod, _with_node(snapshot, size, labels, pool.taints)).fits[-1]
        for labels in _possible_labels(pool, size, needs, snapshot)
    )


def is_plain(shape: PodShape) -> bool:
    """Whether a node's labels, taints and size are all that matters to it."""
    ties = shape.claims or shape.device_claims or shape.affinity or shape.anti_affinity or shape.spread
    shares_cards = shape.gpu_containers or shape.gpu_share or shape.card_selector != ANY_CARD
    return not (ties or shape.host_ports or shape.node_features or shares_cards)


def _possible_labels(pool: Pool, size: NodeTemplate, needs: Needs, snapshot: SchedulerSnapshot) -> Iterator[Labels]:
    """The labels that a new node of this size could have for the pod, zone by zone."""
    labels, own = dict(size.node.labels), _by_key(pool.requirements)
    zones: list[str | None] = [labels.get(ZONE)]
    for key in {*needs, *own, ZONE} if pool.autoscaler == "karpenter" else ():
        both = [*own.get(key, ()), *needs.get(key, ())]
        if key == ZONE:
            zones += [*_values(both), *snapshot.nodes.domains(ZONE).code_of]
        elif not all(need.accepts(labels.get(key)) for need in both):
            is_providers = key.startswith(karpenter.PROVIDER_LABELS)
            is_free = key in RENTAL_LABELS or (key in own and not (is_providers and key in labels))
            if not (values := _values(both) if is_free else []):
                return
            labels[key] = values[0]
    wanted = [*own.get(ZONE, ()), *(need for each in needs.values() for need in each)]
    for zone in dict.fromkeys(zones):
        # Storage drivers repeat the zone under keys of their own.
        moved = labels | {key: zone for key, value in labels.items() if zone and value == labels.get(ZONE)}
        moved |= {ZONE: zone} if zone else {}
        if (zone == zones[0] or zone) and all(need.accepts(moved.get(need.key)) for need in wanted):
            yield moved


def _with_node(
    snapshot: SchedulerSnapshot, size: NodeTemplate, labels: Labels, taints: tuple[Taint, ...] | None
) -> SchedulerSnapshot:
    node: Node = replace(size.node, labels={**labels, HOSTNAME: size.node.name})
    node = node if taints is None else replace(node, taints=taints)
    if node.name not in snapshot.cluster.node_named:  # So no DaemonSet pod or device is there to be copied.
        node = replace(node, allocatable=node.allocatable.minus_floored(size.daemons), devices=(), dra_resources=())
    grown = snapshot.clone()
    grown.add_nodes([node])
    return grown
