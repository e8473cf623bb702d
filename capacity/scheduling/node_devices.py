"""The DRA devices that a node can reach, and what is taken of them in a snapshot."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from capacity.cluster.cel import SelectorError
from capacity.cluster.device_use import DeviceUse, smallest_first
from capacity.cluster.dra import Device, DeviceRequest, ResourceClaim, ResourceClaimSpec
from capacity.cluster.nodes import Node
from capacity.cluster.pods import PodShape
from capacity.cluster.state import ClusterState
from capacity.scheduling.device_layout import DeviceLayout
from capacity.scheduling.dra_allocator import SearchLimitError, allocate
from capacity.scheduling.node_table import Counts, Mask
from capacity.scheduling.snapshot import SchedulerSnapshot


def extended_requests(shape: PodShape, cluster: ClusterState) -> tuple[DeviceRequest, ...]:
    """What the scheduler would claim for the pod on a node where DRA serves its plain requests."""
    return tuple(
        DeviceRequest(name, device_class, count=count, resource=name, models=shape.card_selector.models)
        for name, device_class in cluster.dra_resources.items()
        if (count := shape.requests.amount(name))
    )


def serving(resource: str, snapshot: SchedulerSnapshot) -> Mask:
    """The nodes where DRA serves an extended resource, and no device plugin."""
    nodes = snapshot.nodes
    return snapshot.index.memoize(
        ("served", resource),
        lambda: nodes.at(n for n, node in enumerate(nodes.nodes) if resource in node.dra_resources),
    )


def matching_devices(request: DeviceRequest, snapshot: SchedulerSnapshot) -> Counts:
    def on_node(node: int) -> int:
        if layout := _layout_of(snapshot, node):
            return places(layout).count(1)
        return sum([device.id in matching for device in _devices_on(snapshot, node)])

    matching, places = snapshot.index.devices.matching(request), snapshot.index.devices.matching_places(request)
    return snapshot.per_node(("matching", replace(request, name="", count=1)), _hosts(snapshot), on_node)


def free_devices(request: DeviceRequest, snapshot: SchedulerSnapshot) -> Counts:
    """How many different ones it could have at once."""
    if not snapshot.index.devices.has_counters:  # Then requests that differ only in count share the answer.
        request = replace(request, count=1)
    on_node = partial(_free_on, request, snapshot)
    if snapshot.index.devices.has_counters:
        hosts = matching_devices(request, snapshot) > 0
        return snapshot.per_node(("free", request), hosts, _once_for_alike(on_node, [request], snapshot))
    return snapshot.per_node(("free", request), _hosts(snapshot), on_node)


def copies(
    first: tuple[ResourceClaimSpec, ...],
    each: tuple[ResourceClaimSpec, ...],
    extended: tuple[DeviceRequest, ...],
    most: int,
    snapshot: SchedulerSnapshot,
) -> Counts:
    """Of a pod with these claims, where only the `first` copy has some. Zero on a node with no devices."""

    def on_node(node: int) -> int:
        devices, use = _devices_on(snapshot, node), _use_on(snapshot, node)
        own = each + _claims_on(snapshot.nodes.nodes[node], extended)
        for count in range(most if first or own else 0):
            if (
                taken := allocate(own if count else first + own, devices, use, snapshot.index.devices.matching)
            ) is None:
                return count
            use = taken
        return most

    question = "copies", first, each, extended, most
    if any(needs.constraints for needs in first + each):
        return snapshot.per_node(question, _hosts(snapshot), on_node)
    requests = [request for needs in first + each for options in needs.requests for request in options]
    hosts = _hosts(snapshot) & (not requests or sum(matching_devices(each, snapshot) for each in requests) > 0)
    return snapshot.per_node(question, hosts, _once_for_alike(on_node, [*requests, *extended], snapshot))


def _once_for_alike(
    on_node: Callable[[int], int], requests: Sequence[DeviceRequest], snapshot: SchedulerSnapshot
) -> Callable[[int], int]:
    """Nodes with the same devices, of which the same are taken, have the same answer."""
    matchers = [*map(snapshot.index.devices.matching_places, requests)]
    known: dict[Hashable, int] = {}

    def answer(node: int) -> int:
        if (layout := _layout_of(snapshot, node)) is None:
            return on_node(node)
        if (state := (states := _by_node("device states", snapshot, node)).get(node)) is None:
            own = snapshot.nodes.nodes[node]
            state = states[node] = (
                layout.key(_use_on(snapshot, node)),
                own.dra_resources,
                own.name in snapshot.index.copied_from,
            )
        key = state, *[places(layout) for places in matchers]
        if (found := known.get(key)) is None:
            found = known[key] = on_node(node)
        return found

    return answer


def _layout_of(snapshot: SchedulerSnapshot, node: int) -> DeviceLayout | None:
    """None unless it tells of all the devices that the node can reach."""
    return None if snapshot.cluster.multi_node_devices else snapshot.index.devices.layout(snapshot.nodes.nodes[node])


def _claims_on(node: Node, extended: Sequence[DeviceRequest]) -> tuple[ResourceClaimSpec, ...]:
    return tuple(ResourceClaimSpec(((each,),)) for each in extended if each.resource in node.dra_resources)


def _has_devices(node: Node) -> bool:
    return bool(node.devices)


def _hosts(snapshot: SchedulerSnapshot) -> Mask:
    return snapshot.nodes.every() if snapshot.cluster.multi_node_devices else snapshot.nodes.flag(_has_devices)


def _free_on(request: DeviceRequest, snapshot: SchedulerSnapshot, node: int) -> int:
    matches, use, wanted = snapshot.index.devices.matching, _use_on(snapshot, node), request.count or 0
    matching = matches(request)
    free = [each for each in _devices_on(snapshot, node) if each.id in matching and use.allows(each, request)]
    if not any(each.counters for each in free):
        return len(free)
    if (together := use.most_at_once(smallest_first(free), request)) < wanted <= len(free):
        with suppress(SearchLimitError):  # Only partitions that overlap in part need the search.
            return wanted if allocate([ResourceClaimSpec(((request,),))], free, use, matches) else together
    return together


def _devices_on(snapshot: SchedulerSnapshot, node: int) -> Sequence[Device]:
    """A taint tells of a device's present condition, so a node that is new or empty has none."""
    multi_node, own = snapshot.cluster.multi_node_devices, snapshot.nodes.nodes[node]
    if not (multi_node or snapshot.index.devices.has_taints or own.name in snapshot.index.copied_from):
        return own.devices
    reachable = (
        each for each in multi_node if each.node_terms is None or snapshot.nodes.matching(each.node_terms)[node]
    )
    devices = (*own.devices, *reachable)
    if snapshot.emptied or own.name in snapshot.index.copied_from:
        return [
            replace(each, taints=()) if each.taints and (each.node or snapshot.emptied) else each for each in devices
        ]
    return devices


def _by_node(name: str, snapshot: SchedulerSnapshot, node: int) -> dict[int, Any]:
    """Where to keep something about this node. All snapshots in which it is unchanged share one place."""
    if snapshot.memoize("unchanged", snapshot.unchanged_nodes)[node]:
        return snapshot.index.base.memoize((name, snapshot.emptied), dict)
    return snapshot.memoize(name, dict)


def _use_on(snapshot: SchedulerSnapshot, node: int) -> DeviceUse:
    known: dict[int, DeviceUse] = _by_node("device use", snapshot, node)
    if node not in known:
        known[node] = _find_use(snapshot, node)
    return known[node]


def _find_use(snapshot: SchedulerSnapshot, node: int) -> DeviceUse:
    """Allocated devices stay taken, pods or no pods, until the snapshot takes their last pod away."""
    cluster, own, devices = snapshot.cluster, snapshot.nodes.nodes[node], _devices_on(snapshot, node)
    bound, assumed = snapshot.occupants(node)
    kept = {(pod.namespace, ref.claim) for pod in bound for ref in pod.shape.device_claims}
    staying = {pod.key for pod in bound}

    def stays_allocated(claim: ResourceClaim) -> bool:
        users = cluster.claim_users.get((claim.namespace, claim.name), ())
        if snapshot.emptied:
            return any(pod.is_daemon_or_static for pod in users)
        return not users or any(pod.node != own.name or pod.key in staying for pod in users)

    faulty = snapshot.faulty_cards(node)
    use = DeviceUse(frozenset(each.id for each in own.devices if each.id in faulty)) if faulty else DeviceUse()
    holding, is_copy = cluster.claims_holding, own.name in snapshot.index.copied_from
    for device in layout.held if (layout := _layout_of(snapshot, node)) else devices:
        for claim, share in () if is_copy and device.node else holding.get(device.id, ()):
            if stays_allocated(claim):
                use = use.taking(device, share)
                kept.add((claim.namespace, claim.name))
    for pod in assumed:
        refs = (ref for ref in pod.shape.device_claims if not ref.extended)
        fresh = [ref for ref in refs if not ref.claim or (pod.namespace, ref.claim) not in kept]
        kept |= {(pod.namespace, ref.claim) for ref in fresh}
        claims = [needs for ref in fresh if (needs := cluster.needs_of(pod.namespace, ref))]
        claims += _claims_on(own, extended_requests(pod.shape, cluster))
        with suppress(SelectorError, SearchLimitError):
            use = allocate(claims, devices, use, snapshot.index.devices.matching) or use
    return use
