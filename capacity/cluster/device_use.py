"""What claims have taken of some DRA devices: whole ones, shares of their capacity, and counters that they draw on."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from capacity.cluster.dra import CounterUse, Device, DeviceId, DeviceRequest, ResourceClaim, Share

MOST_SHARES = 256  # Of a device that any number of claims could have.
WHOLE_DEVICE = DeviceRequest("", "", whole=True)
ANY_SHARE = DeviceRequest("", "")


class DeviceUse(NamedTuple):
    whole: frozenset[DeviceId] = frozenset()
    shared: frozenset[DeviceId] = frozenset()
    drawn: Mapping[Hashable, int] = {}  # By counter, or by device and capacity.

    @classmethod
    def of(cls, devices: Iterable[Device], holding: Mapping[DeviceId, Iterable[tuple[ResourceClaim, Share]]]) -> Self:
        use = cls()
        for device in devices:
            for _, share in holding.get(device.id, ()):
                use = use.taking(device, share)
        return use

    def allows(self, device: Device, request: DeviceRequest) -> bool:
        """For a device that the request matches."""
        if device.taints and device.is_closed_to(request.tolerations):
            return False
        return request.admin or self.has_room(device, share_of(device, request) if device.shareable else None)

    def has_room(self, device: Device, share: Share) -> bool:
        whole, shared, drawn = self
        for key, amount, most in self._draws(device, share) if share or shared else device.counters:
            if drawn.get(key, 0) + amount > most:
                return False
        return not ((whole and device.id in whole) or (share is None and shared and device.id in shared))

    def taking(self, device: Device, share: Share) -> Self:
        drawn = self.drawn
        if share or device.counters:
            drawn = {**drawn, **{key: drawn.get(key, 0) + amount for key, amount, _ in self._draws(device, share)}}
        if share is None:
            return type(self)(self.whole | {device.id}, self.shared, drawn)
        return type(self)(self.whole, self.shared | {device.id}, drawn)

    def left(self, device: Device, capacity: str) -> int:
        """Zero if it is taken whole, or if other devices have the counters that it needs."""
        return max(device.capacity[capacity] - self.drawn.get((device.id, capacity), 0), 0) * self.has_room(device, {})

    def most_at_once(self, devices: Iterable[Device], request: DeviceRequest, *, per_device: int = 1) -> int:
        """How many more allocations these devices could give together.

        They must come `smallest_first`, which is exact where partitions are nested or apart, as those of MIG are.
        """
        drawn = dict(self.drawn)
        use, count = self._replace(drawn=drawn), 0
        for device in devices:
            if not (device.shareable or device.taints or use.shared or request.admin):  # Nearly all, by a shorter way.
                count += device.id not in use.whole and _draw(device.counters, drawn)
                continue
            share = share_of(device, request) if device.shareable else None
            for _ in range(1 if share is None else per_device):
                if not use.allows(device, request):
                    break
                count += 1
                for key, amount, _ in use._draws(device, share):
                    drawn[key] = drawn.get(key, 0) + amount
                if share is not None:
                    use = use._replace(shared=use.shared | {device.id})
        return count

    def _draws(self, device: Device, share: Share) -> Sequence[tuple[Hashable, int, int]]:
        """Each key, amount and limit. A device draws on its counters once, however many share it."""
        counters = () if self.shared and device.id in self.shared else device.counters
        if not share:
            return counters
        return [*counters, *(((device.id, name), n, device.capacity.get(name, 0)) for name, n in share.items())]


def share_of(device: Device, request: DeviceRequest) -> Share:
    """A capacity that is not asked for costs its default, or else all of it."""
    if not device.shareable or request.whole:
        return None
    asked = _asked(device, request)
    return {
        name: policy.consumed(asked.get(name), amount)
        if (policy := device.policies.get(name))
        else asked.get(name, amount)
        for name, amount in device.capacity.items()
    }


def has_capacity_for(device: Device, request: DeviceRequest) -> bool:
    """When idle. Of a device that cannot be shared, a request for capacity only says how large it must be."""
    asked = _asked(device, request)
    if not asked.keys() <= device.capacity.keys():
        return False
    return all(
        amount <= device.capacity[name] and (name not in device.policies or device.policies[name].accepts(amount))
        for name, amount in (share_of(device, request) or asked).items()
    )


def _asked(device: Device, request: DeviceRequest) -> dict[str, int]:
    return {name if "/" in name else f"{device.driver}/{name}": amount for name, amount in request.capacity}


def _draw(counters: Sequence[CounterUse], drawn: dict[Hashable, int]) -> bool:
    """On all of them, or else on none."""
    for key, amount, most in counters:
        if drawn.get(key, 0) + amount > most:
            return False
    for key, amount, _ in counters:
        drawn[key] = drawn.get(key, 0) + amount
    return True


def smallest_first(devices: Sequence[Device]) -> Sequence[Device]:
    """Of equal ones, that which stands in the way of the fewest others."""
    if not (counters := [counter for device in devices for counter, _, _ in device.counters]):
        return devices
    users = Counter(counters)

    def rank(device: Device) -> tuple[float, int]:
        size, rivals = 0.0, 0
        for counter, amount, most in device.counters:
            size, rivals = size + (amount / most if most else 0), rivals + users[counter]
        return size, rivals

    return sorted(devices, key=rank)
