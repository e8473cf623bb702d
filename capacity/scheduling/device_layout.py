"""A node's DRA devices without their names, so that nodes with the same hardware can share an allocation."""

from collections.abc import Container, Hashable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Self

from capacity.cluster.device_use import DeviceUse
from capacity.cluster.dra import Device, DeviceId
from capacity.serialization import to_json


class DeviceLayout(NamedTuple):
    design: object  # The same for nodes whose devices differ only in names and attributes.
    span: slice  # Of all the cluster's devices.
    place: Mapping[DeviceId, int]
    held: Sequence[Device]  # By claims.
    drawn_on: Sequence[Hashable]  # The keys that its devices can have in `DeviceUse.drawn`.

    @classmethod
    def of(
        cls, devices: Sequence[Device], first: int, held: Container[DeviceId], designs: dict[Hashable, object]
    ) -> Self:
        uses = dict.fromkeys(chain(*[each.counters for each in devices]))
        numbers = {name: number for number, name in enumerate(dict.fromkeys(use.counter for use in uses))}
        unnamed = {use: (numbers[use.counter], use.amount, use.limit) for use in uses}.__getitem__
        parts = [
            (each.id[0], each.taints, each.capacity, each.policies, each.shareable, [*map(unnamed, each.counters)])
            for each in devices
        ]
        shares = [(each.id, name) for each in devices if each.shareable for name in each.capacity]
        return cls(
            designs.setdefault(to_json(parts), object()),
            slice(first, first + len(devices)),
            {each.id: place for place, each in enumerate(devices)},
            [each for each in devices if each.id in held],
            [*numbers, *shares],
        )

    def key(self, use: DeviceUse) -> Hashable:
        """With the devices that match, all that an allocation depends on, unless its claims constrain attributes."""
        whole, shared = frozenset(map(self.place.get, use.whole)), frozenset(map(self.place.get, use.shared))
        return self.design, tuple(map(use.drawn.get, self.drawn_on)) if use.drawn else (), whole, shared
