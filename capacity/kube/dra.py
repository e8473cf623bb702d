"""The kinds of resource.k8s.io. Their beta versions nest some fields differently, and are read too."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from sys import intern
from typing import TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from capacity.cluster.dra import (
    AllocatedDevice,
    Attribute,
    Constraint,
    CounterUse,
    Device,
    DeviceClass,
    DeviceRequest,
    DeviceTaint,
    RequestPolicy,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimTemplate,
    ResourceSlice,
)
from capacity.cluster.taints import Toleration
from capacity.errors import InputError, quoted
from capacity.kube.meta import Int32, Metadata, NodeSelector, Quantities, Time, Wire, amounts
from capacity.resources import QuantityError, Resources
from capacity.resources.names import is_extended
from capacity.resources.quantity import Quantity

T = TypeVar("T")
_encode = msgspec.json.Encoder().encode


class ValidRange(Wire, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class WirePolicy(Wire, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange = ValidRange()


class Capacity(Wire, frozen=True):
    value: Quantity = 0
    request_policy: WirePolicy | None = None


class CounterSet(Wire, frozen=True):
    """A slice defines one by its `name`, and a device draws on one as its `counter_set`."""

    name: str = ""
    counter_set: str = ""
    counters: dict[str, Capacity] = {}


class WireTaint(Wire, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: Time | None = None


class Traits(Wire, frozen=True):
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    taints: tuple[WireTaint, ...] = ()
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[CounterSet, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None


class WireDevice(Traits, frozen=True):
    name: str = ""
    basic: Traits | None = None


class ResourcePool(Wire, frozen=True):
    name: str = ""
    generation: int = 0


class SliceSpec(Wire, frozen=True):
    driver: str = ""
    pool: ResourcePool = ResourcePool()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    devices: tuple[WireDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class WireSlice(Wire, frozen=True):
    metadata: Metadata
    spec: SliceSpec = SliceSpec()


def device_slice(wire: WireSlice) -> ResourceSlice:
    spec, reader = wire.spec, _SliceReader(wire.spec)
    limits = {use.counter: use.amount for use in reader.counters(spec.shared_counters)}
    return ResourceSlice(
        spec.driver, spec.pool.name, spec.pool.generation, (*map(reader.device, spec.devices),), limits
    )


class _SliceReader:
    """A card that is cut on demand lists dozens of partitions, which share what they have in common."""

    def __init__(self, spec: SliceSpec) -> None:
        self._spec = spec
        self._attributes: dict[bytes, dict[str, Attribute]] = {}
        self._capacities: dict[bytes, tuple[dict[str, int], dict[str, RequestPolicy]]] = {}
        self._uses: dict[tuple[str, str, Quantity], CounterUse] = {}

    def device(self, wire: WireDevice) -> Device:
        traits, spec = wire.basic or wire, self._spec
        if (attributes := self._attributes.get(key := _encode(traits.attributes))) is None:
            attributes = self._attributes[key] = _qualified(traits.attributes, spec.driver)
        if (capacities := self._capacities.get(key := _encode(traits.capacity))) is None:
            sizes = _qualified(traits.capacity, spec.driver)
            capacities = self._capacities[key] = (
                _thousandths(wire.name, {name: each.value for name, each in sizes.items()}),
                {name: _policy(name, each.request_policy) for name, each in sizes.items() if each.request_policy},
            )
        reach = traits.node_selector or spec.node_selector
        return Device(
            id=(spec.driver, spec.pool.name, wire.name),
            attributes=attributes,
            capacity=capacities[0],
            node=traits.node_name or spec.node_name,
            node_terms=reach.node_selector_terms if reach else None,
            taints=tuple(map(_taint, traits.taints)),
            shareable=traits.allow_multiple_allocations,
            policies=capacities[1],
            counters=self.counters(traits.consumes_counters),
        )

    def counters(self, sets: Iterable[CounterSet]) -> tuple[CounterUse, ...]:
        """Without their limits, which another slice may hold."""
        found = {}
        for each in sets:
            for name, counter in each.counters.items():
                if (use := self._uses.get(key := (each.counter_set or each.name, name, counter.value))) is None:
                    full = intern(f"{self._spec.driver}/{self._spec.pool.name}/{key[0]}/{name}")
                    use = self._uses[key] = CounterUse(full, _thousandths("counters", {full: counter.value})[full], 0)
                found[use.counter] = use
        return tuple(found.values())


def _taint(wire: WireTaint) -> DeviceTaint:
    return DeviceTaint(wire.key, wire.value, wire.effect, wire.time_added)


def _qualified(values: Mapping[str, T], driver: str) -> dict[str, T]:
    return dict(zip(_qualified_names(tuple(values), driver), values.values(), strict=True))


@lru_cache(maxsize=256)  # A driver's devices have the same few sets of names.
def _qualified_names(names: tuple[str, ...], driver: str) -> tuple[str, ...]:
    return tuple(name if "/" in name else intern(f"{driver}/{name}") for name in names)


def _thousandths(place: str, quantities: Quantities) -> dict[str, int]:
    try:
        return {name: _in_thousandths(quantity) for name, quantity in quantities.items()}
    except QuantityError:  # Again, for a message that names it.
        return dict(amounts(place, quantities, lambda q: Resources.parse(q, finer=dict.fromkeys(q, 1000))))


@lru_cache(maxsize=1024, typed=True)
def _in_thousandths(quantity: Quantity) -> int:
    return Resources.parse({"": quantity}, finer={"": 1000})[""]


def _policy(name: str, wire: WirePolicy) -> RequestPolicy:
    def amount(quantity: Quantity) -> int:
        return _thousandths("requestPolicy", {name: quantity})[name]

    valid = wire.valid_range
    default, most = (None if each is None else amount(each) for each in (wire.default, valid.max))
    values = tuple(sorted(map(amount, wire.valid_values)))
    return RequestPolicy(default, values, amount(valid.min), most, amount(valid.step))


def current_devices(slices: Iterable[ResourceSlice]) -> Iterator[Device]:
    """Only a pool's highest generation counts. A counter that it does not define has nothing to give."""
    pools: dict[tuple[str, str], dict[int, list[ResourceSlice]]] = {}
    for each in slices:
        pools.setdefault((each.driver, each.pool), {}).setdefault(each.generation, []).append(each)
    for generations in pools.values():
        current = generations[max(generations)]
        limits = {name: limit for each in current for name, limit in each.counters.items()}
        devices = {device.id: device for each in current for device in each.devices}.values()
        uses = {*chain(*[device.counters for device in devices])}  # A card's partitions have most in common.
        limited = {use: CounterUse(use.counter, use.amount, limits.get(use.counter, 0)) for use in uses}
        for device in devices:
            counters = tuple(map(limited.__getitem__, device.counters))
            yield replace(device, counters=counters) if counters else device


class Cel(Wire, frozen=True):
    expression: str = ""


class DeviceSelector(Wire, frozen=True):
    cel: Cel = Cel()


class Selecting(Wire, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()

    @property
    def expressions(self) -> tuple[str, ...]:
        return tuple(selector.cel.expression for selector in self.selectors)


class ClassSpec(Selecting, frozen=True):
    extended_resource_name: str = ""


class ClassMetadata(Metadata, frozen=True):
    creation_timestamp: Time | None = None


class WireDeviceClass(Wire, frozen=True):
    metadata: ClassMetadata
    spec: ClassSpec = ClassSpec()


def device_class(wire: WireDeviceClass) -> DeviceClass:
    resource = wire.spec.extended_resource_name
    if resource and not is_extended(resource):
        raise InputError(f"spec.extendedResourceName: {quoted(resource)} is not an extended resource")
    return DeviceClass(wire.metadata.name, wire.spec.expressions, resource, wire.metadata.creation_timestamp)


class CapacityRequirements(Wire, frozen=True):
    requests: Quantities = {}


class Exact(Selecting, frozen=True):
    name: str = ""
    device_class_name: str = ""
    allocation_mode: str = "ExactCount"
    count: Int32 = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()


class Request(Exact, frozen=True):
    exactly: Exact | None = None
    first_available: tuple[Exact, ...] = ()


class WireConstraint(Wire, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class Wanted(Wire, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[WireConstraint, ...] = ()


class DeviceClaimSpec(Wire, frozen=True):
    devices: Wanted = Wanted()


class Result(Wire, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = field(name="shareID", default="")
    consumed_capacity: Quantities = {}


class Results(Wire, frozen=True):
    results: tuple[Result, ...] = ()


class Allocation(Wire, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector | None = None


class DeviceClaimStatus(Wire, frozen=True):
    allocation: Allocation | None = None


class WireDeviceClaim(Wire, frozen=True):
    metadata: Metadata
    spec: DeviceClaimSpec = DeviceClaimSpec()
    status: DeviceClaimStatus = DeviceClaimStatus()


def device_claim(wire: WireDeviceClaim) -> ResourceClaim:
    allocation = wire.status.allocation or Allocation()
    return ResourceClaim(
        namespace=wire.metadata.namespace,
        name=wire.metadata.name,
        needs=_needs(wire.spec.devices),
        allocated=wire.status.allocation is not None,
        devices=tuple(_allocated(each) for each in allocation.devices.results if not each.admin_access),
        node_terms=allocation.node_selector.node_selector_terms if allocation.node_selector else None,
        deleting=wire.metadata.deletion_timestamp is not None,
    )


def _allocated(wire: Result) -> AllocatedDevice:
    share = _thousandths("consumedCapacity", _qualified(wire.consumed_capacity, wire.driver)) if wire.share_id else None
    return AllocatedDevice((wire.driver, wire.pool, wire.device), share)


class TemplateSpec(Wire, frozen=True):
    spec: DeviceClaimSpec = DeviceClaimSpec()


class WireClaimTemplate(Wire, frozen=True):
    metadata: Metadata
    spec: TemplateSpec = TemplateSpec()


def claim_template(wire: WireClaimTemplate) -> ResourceClaimTemplate:
    return ResourceClaimTemplate(wire.metadata.namespace, wire.metadata.name, _needs(wire.spec.spec.devices))


def _needs(wanted: Wanted) -> ResourceClaimSpec:
    def ask(name: str, exact: Exact) -> DeviceRequest:
        count = None if exact.allocation_mode == "All" else max(exact.count, 1)
        capacity = tuple(sorted(_thousandths("capacity.requests", exact.capacity.requests).items()))
        return DeviceRequest(
            name, exact.device_class_name, exact.expressions, count, exact.admin_access,
            tolerations=exact.tolerations, capacity=capacity,
        )  # fmt: skip

    requests = tuple(
        tuple(ask(f"{request.name}/{each.name}", each) for each in request.first_available)
        or (ask(request.name, request.exactly or request),)
        for request in wanted.requests
    )
    constraints = (
        Constraint(each.requests, attribute, distinct=not each.match_attribute)
        for each in wanted.constraints
        if (attribute := each.match_attribute or each.distinct_attribute)
    )
    return ResourceClaimSpec(requests, tuple(constraints))
