"""ResourceSlices: the devices that drivers offer."""

from collections.abc import Iterable, Iterator
from itertools import chain
from sys import intern

import msgspec
from msgspec.structs import replace

from capacity.cluster.dra import (
    Attribute,
    CounterUse,
    Device,
    DeviceTaint,
    RequestPolicy,
    ResourceSlice,
)
from capacity.kube.dra.capacities import one_in_thousandths, qualified, thousandths
from capacity.kube.meta import Metadata, NodeSelector, Time, Wire
from capacity.resources.quantity import Quantity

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
            attributes = self._attributes[key] = qualified(traits.attributes, spec.driver)
        if (capacities := self._capacities.get(key := _encode(traits.capacity))) is None:
            sizes = qualified(traits.capacity, spec.driver)
            capacities = self._capacities[key] = (
                thousandths(wire.name, {name: each.value for name, each in sizes.items()}),
                {name: _policy(name, each.request_policy) for name, each in sizes.items() if each.request_policy},
            )
        reach = traits.node_selector or spec.node_selector
        return Device(
            id=(spec.driver, spec.pool.name, wire.name),
            attributes=attributes,
            capacity=capacities[0],
            node=traits.node_name or spec.node_name,
            node_terms=reach.node_selector_terms if reach else None,
            taints=tuple(map(_taint, traits.taints)) if traits.taints else (),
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
                    use = self._uses[key] = CounterUse(full, one_in_thousandths("counters", full, counter.value), 0)
                found[use.counter] = use
        return tuple(found.values())


def _taint(wire: WireTaint) -> DeviceTaint:
    return DeviceTaint(wire.key, wire.value, wire.effect, wire.time_added)


def _policy(name: str, wire: WirePolicy) -> RequestPolicy:
    def amount(quantity: Quantity) -> int:
        return one_in_thousandths("requestPolicy", name, quantity)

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
