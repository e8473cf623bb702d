"""A snapshot's DRA devices, and which of them each selector matches."""

from collections.abc import Callable, Hashable, Set
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from capacity.accelerators.offers import GpuKind
from capacity.accelerators.schemes.dra import kinds_of
from capacity.cluster.cel import SelectorError, selected
from capacity.cluster.device_use import has_capacity_for
from capacity.cluster.dra import Device, DeviceId, DeviceRequest
from capacity.cluster.nodes import Node
from capacity.cluster.state import ClusterState
from capacity.scheduling.device_layout import DeviceLayout
from capacity.scheduling.node_table import Counts, Mask

SELECTORS_CACHED = 256


class _Matches(NamedTuple):
    mask: Mask  # Over all devices.
    ids: Set[DeviceId]


class DeviceTable:
    def __init__(self, cluster: ClusterState) -> None:
        self._devices = [*chain(*(node.devices for node in cluster.nodes), cluster.multi_node_devices)]
        firsts = accumulate((len(node.devices) for node in cluster.nodes), initial=0)
        # A node's copies share its tuple.
        self._first_of = {id(node.devices): first for node, first in zip(cluster.nodes, firsts, strict=False)}
        self._cluster = cluster
        self._layouts: dict[int, DeviceLayout] = {}
        self._designs: dict[Hashable, object] = {}
        self.classes = {each.name: each for each in cluster.device_classes}
        cached = lru_cache(SELECTORS_CACHED)
        self._selected: Callable[[tuple[str, ...]], Mask | None] = cached(self._select)
        self._matches: Callable[[DeviceRequest], _Matches] = cached(self._match)
        self._hosts = cached(self._hosts_by_kind)
        self._like = lru_cache(4 * SELECTORS_CACHED)(lambda request: self._matches(_for_any_number(request)))
        self.has_counters = any(each.counters for each in self._devices)
        self.has_taints = any(each.is_closed_to() for each in self._devices if each.taints)

    def matching(self, request: DeviceRequest) -> Set[DeviceId]:
        """Raises a SelectorError if a selector fails on any device that it is tried on."""
        return self._like(request).ids

    def matching_places(self, request: DeviceRequest) -> Callable[[DeviceLayout], bytes]:
        """For each device of a layout, whether it matches."""
        matched = self._like(request).mask.tobytes()
        return lambda layout: matched[layout.span]

    def hosts_by_kind(self, request: DeviceRequest) -> dict[GpuKind, set[str]]:
        """The nodes that have matching GPUs of each kind."""
        return self._hosts(_for_any_number(request))

    def layout(self, node: Node) -> DeviceLayout | None:
        """None for devices that are not those of a node that was read."""
        if (found := self._layouts.get(key := id(node.devices))) is None and key in self._first_of:
            made = DeviceLayout.of(node.devices, self._first_of[key], self._cluster.claims_holding, self._designs)
            found = self._layouts[key] = made
        return found

    def _match(self, request: DeviceRequest) -> _Matches:
        mask: Mask | None = np.zeros(len(self._devices), dtype=np.bool_)
        if request.gpu_kinds:
            mask = self._of_kinds(lambda kind: kind is not None and kind.key in request.gpu_kinds)
        elif request.resource:
            mask = self._of_kinds(lambda kind: not (request.models and kind) or kind.model in request.models)
            mask = self._narrowed(mask, lambda own: [request.resource in each.resources for each in own])
        elif request.device_class in self.classes:
            mask = self._selected(self.classes[request.device_class].selectors + request.selectors)
            if mask is not None and request.capacity:
                mask = self._narrowed(mask, lambda own: [has_capacity_for(each, request) for each in own])
        if mask is None:
            raise SelectorError(request.name)
        return _Matches(mask, frozenset([each.id for each in self._among(mask)]))

    def _hosts_by_kind(self, request: DeviceRequest) -> dict[GpuKind, set[str]]:
        (codes, kinds), matched = self._kinds, self._like(request).mask
        hosts = {kind: {each.node for each in self._among(matched & (codes == n))} for n, kind in enumerate(kinds)}
        return {kind: names for kind, names in hosts.items() if kind and names}

    def _select(self, selectors: tuple[str, ...]) -> Mask | None:
        """Each selector sees only the devices that passed those before it."""
        if not selectors:
            return np.ones(len(self._devices), dtype=np.bool_)
        if (passed := self._selected(selectors[:-1])) is None:
            return None
        try:
            return self._narrowed(passed, partial(selected, selectors[-1]))
        except SelectorError:
            return None

    @cached_property
    def _kinds(self) -> tuple[Counts, list[GpuKind | None]]:
        """Each device's kind, as a place in a list."""
        code_of: dict[GpuKind | None, int] = {}
        codes = [code_of.setdefault(kind, len(code_of)) for kind in kinds_of(self._devices)]
        return np.array(codes, dtype=np.int64), [*code_of]

    def _of_kinds(self, accepts: Callable[[GpuKind | None], bool]) -> Mask:
        codes, kinds = self._kinds
        mask: Mask = np.array([*map(accepts, kinds)], dtype=np.bool_)[codes]
        return mask

    def _among(self, mask: Mask) -> list[Device]:
        return [*map(self._devices.__getitem__, mask.nonzero()[0].tolist())]

    def _narrowed(self, mask: Mask, passes: Callable[[list[Device]], list[bool]]) -> Mask:
        narrower = mask.copy()
        narrower[mask] = passes(self._among(mask))
        return narrower


def _for_any_number(request: DeviceRequest) -> DeviceRequest:
    return replace(request, name="", count=1)
