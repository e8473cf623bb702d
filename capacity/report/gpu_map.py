"""A picture of every GPU: for each kind its nodes by rack, and for each node a cell per card."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from capacity.report.devices import DeviceRow
from capacity.report.nodes import GpuCounts, NodeRow
from capacity.report.pods import HeldGpus, PodRow
from capacity.report.topology import GpuLevel, TopologyRow, levels_of, rack_level

MAX_CELLS_PER_NODE = 128

CellState = Literal["requested", "idle", "partly", "free", "unavailable", "unhealthy", "faulty"]


class GpuHolder(Struct, frozen=True, gc=False):
    """The part of a PodRow that the map needs, which is much quicker to read than the whole."""

    namespace: str
    name: str
    node: str | None
    workload: str | None
    gpus: list[HeldGpus]
    top_level: str | None = None


class GpuHost(Struct, frozen=True, gc=False):
    """The same of a NodeRow."""

    name: str
    open: bool
    gpus: list[GpuCounts]
    domains: dict[str, str] = {}


class MapCell(Struct, frozen=True, gc=False, omit_defaults=True):
    state: CellState
    namespace: str | None = None
    pod: str | None = None
    workload: int | None = None  # Its place in the map's `workloads`.


class MappedWorkload(Struct, frozen=True):
    namespace: str
    ref: str  # `Kind/name`.
    owner: str | None


class MappedDomain(Struct, frozen=True):
    domain: tuple[str, ...]
    free: int
    free_nodes: int


class MappedNode(Struct, frozen=True, omit_defaults=True):
    name: str
    cells: list[MapCell]
    domain: int | None = None  # Its place in its kind's `domains`.


class KindMap(Struct, frozen=True):
    """Nodes with the most free come first. For `counted` of them Kubernetes gives only counts: a cell is then one unit
    of the resource, and its place on the node means nothing. `domains` are those of its racks' `level`.
    """

    key: str
    counted: int
    nodes: list[MappedNode]
    level: str | None = None
    level_name: str | None = None
    domains: list[MappedDomain] = []


class CardMap(Struct, frozen=True):
    kinds: list[KindMap]
    workloads: list[MappedWorkload]


_DrawnNode = tuple[NodeRow | GpuHost, GpuCounts, list[MapCell]]
_Holding = tuple[str, str, int]  # A pod's namespace and name, and how many it holds.
_WorkloadPlaces = Mapping[tuple[str | None, str | None], int]  # By pod.


def card_map(
    nodes: Iterable[NodeRow | GpuHost],
    pods: Iterable[PodRow | GpuHolder],
    devices: Iterable[DeviceRow],
    domains: Sequence[TopologyRow],
    owners: Mapping[tuple[str, str], str],
) -> CardMap:
    """`owners` are the people, by namespace and top-level owner."""
    holders, cards = defaultdict(list), defaultdict(list)
    workloads: dict[tuple[str, str], int] = {}
    workload_of: dict[tuple[str | None, str | None], int] = {}
    for pod in pods:
        ref = pod.top_level or pod.workload or f"Pod/{pod.name}"
        workload_of[pod.namespace, pod.name] = workloads.setdefault((pod.namespace, ref), len(workloads))
        for held in pod.gpus:
            holders[pod.node, held.key].append((pod.namespace, pod.name, held.count))
    for device in devices:
        cards[device.node, device.key].append(device)
    kinds: dict[str, list[_DrawnNode]] = defaultdict(list)
    counted: Counter[str] = Counter()
    for node in nodes:
        for gpus in node.gpus:
            known = cards.get((node.name, key := gpus.key), [])
            if _tells_all(known, gpus):
                cells = [_card_cell(device, node.open, workload_of) for device in known]
            else:
                cells = _counted_cells(gpus, holders.get((node.name, key), ()), known, workload_of)
                counted[key] += 1
            kinds[key].append((node, gpus, cells[:MAX_CELLS_PER_NODE]))
    return CardMap(
        [_kind_map(key, counted[key], own, rack_level(levels_of(own[0][1], domains))) for key, own in kinds.items()],
        [MappedWorkload(*each, owners.get(each)) for each in workloads],
    )


def _kind_map(key: str, counted: int, drawn: Iterable[_DrawnNode], level: GpuLevel | None) -> KindMap:
    label, name, rows = level or (None, None, [])
    places = {row.path: place for place, row in enumerate(rows)}
    nodes = [
        MappedNode(node.name, cells, places.get(node.domains.get(label or "", "")))
        for node, _, cells in sorted(drawn, key=lambda each: (-each[1].usable, each[0].name))
    ]
    return KindMap(
        key, counted, nodes, label, name, [MappedDomain(row.domain, row.usable, row.free_nodes) for row in rows]
    )


def _tells_all(known: Sequence[DeviceRow], gpus: GpuCounts) -> bool:
    """The exporter may miss a card or lag behind a new pod, and does not say which card was withdrawn."""
    if not known or any(device.holders is None for device in known):
        return False
    if known[0].source == "dra":  # Instances that a driver could make are not among them.
        return len(known) == gpus.capacity
    seen = len(known), sum(bool(device.holders) for device in known), 0
    return known[0].source != "dcgm" or seen == (gpus.capacity, gpus.requested, gpus.unhealthy)


def _card_cell(device: DeviceRow, node_is_open: bool, workload_of: _WorkloadPlaces) -> MapCell:
    holder = max(device.holders or (), key=lambda each: each.memory or 0, default=None)
    is_open = node_is_open and not device.closed_by
    state: CellState
    if device.healthy is False:
        if device.source == "hami":
            return MapCell("unhealthy")
        state = "faulty"
    elif holder is None:
        state = "free" if is_open else "unavailable"
    elif device.use and device.use.idle:
        state = "idle"
    else:
        state = "partly" if device.source != "dcgm" and device.memory_free and is_open else "requested"
    if holder is None:
        return MapCell(state)
    pod = holder.namespace or None, holder.name
    return MapCell(state, *pod, workload_of.get(pod))


def _counted_cells(
    gpus: GpuCounts, pods: Sequence[_Holding], known: Sequence[DeviceRow], workload_of: _WorkloadPlaces
) -> list[MapCell]:
    """Cells that none of these `pods` accounts for are held by pods that the reader may not see."""
    idle = [(each.namespace, each.name) for d in known if d.use and d.use.idle for each in d.holders or ()]
    faulty = [(each.namespace, each.name) for d in known if d.healthy is False for each in d.holders or ()]
    cells: list[MapCell] = []
    unheld, all_failed = gpus.requested, gpus.failed >= gpus.capacity > 0
    for namespace, name, count in sorted(pods):
        pod, unheld = (namespace, name), unheld - count
        workload, broken, unused = workload_of[pod], count if all_failed else faulty.count(pod), idle.count(pod)
        for place in range(min(count, MAX_CELLS_PER_NODE)):
            state: CellState = "faulty" if place < broken else "idle" if place < unused else "requested"
            cells.append(MapCell(state, namespace, name, workload))
    rest: dict[CellState, int] = {
        "requested": unheld,
        "free": gpus.usable,
        "faulty": gpus.faulty,
        "unavailable": gpus.unavailable,
        "unhealthy": gpus.unhealthy - gpus.overcommitted,
    }
    for state, count in rest.items():
        if count > 0:
            cells += [MapCell(state)] * min(count, MAX_CELLS_PER_NODE)
    return cells
