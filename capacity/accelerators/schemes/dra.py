"""GPUs that a DRA driver lists one by one. A row's `resource` is the extended one that they serve, or the driver."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from sys import intern

from msgspec.structs import replace

from capacity import site
from capacity.accelerators.offers import UNKNOWN_MODEL, AdvertisedGpus, GpuInventory, GpuKind
from capacity.admission.flavors import ANY_TAINT
from capacity.cluster.device_use import WHOLE_DEVICE, DeviceUse, smallest_first
from capacity.cluster.dra import CLASS_QUOTA_SUFFIX, Device
from capacity.cluster.nodes import Node

_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com", "gpu.intel.com", "gaudi.intel.com", "tpu.google.com")
_WHATEVER_TAINTS = replace(WHOLE_DEVICE, tolerations=ANY_TAINT)
_AMD_PARTITION = "amdgpu-partition"


def kind_of(device: Device) -> GpuKind | None:
    if (driver := device.id[0]) not in _DRIVERS and driver not in site.settings.gpu_resources:
        return None
    product, model, own_type, parent, profile, partition = map(device.attributes.get, _telling_attributes(driver))
    named = (product and product.string) or (model and model.string) or UNKNOWN_MODEL
    resource, type_name = device.resources[0] if device.resources else driver, own_type and own_type.string
    if type_name == "mig" or (parent and parent.string):
        return _kind(resource, named, "mig", (profile and profile.string) or None)
    if type_name == _AMD_PARTITION:
        return _kind(resource, named, "mig", (partition and partition.string) or None)
    return _kind(resource, named)


def kinds_of(devices: Iterable[Device]) -> Iterator[GpuKind | None]:
    """A card's like partitions follow each other, and share their attributes."""
    last, kind = None, None
    for device in devices:
        if last is None or device.attributes is not last.attributes or device.resources != last.resources:
            last, kind = device, kind_of(device)
        yield kind


@lru_cache(maxsize=64)
def _telling_attributes(driver: str) -> list[str]:
    names = "productName", "model", "type", "parentUUID", "profile", "partitionProfile"
    return [intern(f"{driver}/{name}") for name in names]


_kind = lru_cache(maxsize=1024)(
    GpuKind
)  # A node that cuts its cards on demand lists hundreds of devices, of few kinds.


def _unlike(devices: Iterable[Device]) -> Iterable[Device]:
    """One of those that share their attributes."""
    return {id(device.attributes): device for device in devices}.values()


def _count_cards(devices: Sequence[Device]) -> int:
    names = {id(device.attributes): _card_of(device) for device in _unlike(devices)}
    return len({names[id(device.attributes)] or device.id for device in devices})


def _card_of(device: Device) -> str:
    parent = device.text("pciAddr") if device.text("type") == _AMD_PARTITION else device.text("parentUUID")
    return parent or device.text("uuid")


def id_of(device: Device) -> str:
    return device.text("uuid") or "/".join(device.id[1:])


def gpus_of(node: Node) -> list[tuple[Device, GpuKind]]:
    """A card that is also listed for passing through to a virtual machine is one GPU, not two."""
    own = node.devices
    if any(device.text("type") == "vfio" for device in _unlike(own)):
        uuids = {device.text("uuid") for device in own if device.text("type") != "vfio"}
        own = tuple(each for each in own if each.text("type") != "vfio" or each.text("uuid") not in uuids)
    return [(device, kind) for device, kind in zip(own, kinds_of(own), strict=True) if kind]


def has_gpus(node: Node) -> bool:
    return any(kind_of(each) and each.text("type") != "vfio" for each in node.devices) or bool(gpus_of(node))


def is_only_possible(device: Device, kind: GpuKind) -> bool:
    """A driver that cuts cards on demand lists every instance that it could make."""
    return bool(device.counters) and kind.unit == "mig"


def overlapping_kinds(node: Node, inventory: GpuInventory) -> list[GpuKind]:
    """Those that draw on counters, if there are several."""
    has_all = len(inventory.dra_gpus) == len(node.devices)
    listed = inventory.dra_gpus if has_all else [(device, kind_of(device)) for device in node.devices]
    kinds = dict.fromkeys(kind for device, kind in listed if device.counters and kind)
    return [*kinds] if len(kinds) > 1 else []


def quota_resource(kind: GpuKind) -> str | None:
    """The quota key of the device class that the driver installs for a kind; None if the kind is not DRA's."""
    if "/" in kind.resource:
        return None
    is_nvidia_mig = (kind.resource, kind.unit) == ("gpu.nvidia.com", "mig")
    return ("mig.nvidia.com" if is_nvidia_mig else kind.resource) + CLASS_QUOTA_SUFFIX


def memory_in(capacities: Mapping[str, int], device: Device) -> int | None:
    thousandths = capacities.get(f"{device.driver}/memory")
    return None if thousandths is None else thousandths // 1000


def memory_left(device: Device, use: DeviceUse) -> int | None:
    return memory_in({name: use.left(device, name) for name in device.capacity}, device)


def read(node: Node) -> GpuInventory:
    if not node.devices:
        return GpuInventory()
    gpus = gpus_of(node)
    by_kind = defaultdict(list)
    for device, kind in gpus:
        by_kind[kind].append(device)
    offers = []
    for kind, listed in by_kind.items():
        devices = smallest_first(listed)
        count = (
            DeviceUse().most_at_once(devices, _WHATEVER_TAINTS) if any(x.counters for x in devices) else len(devices)
        )
        offers.append(AdvertisedGpus(kind, count, count, claimed=True, devices=tuple(devices)))
    return GpuInventory(offers, _count_cards([device for device, _ in gpus]), dra_gpus=gpus)
