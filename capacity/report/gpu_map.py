"""A picture of every GPU: for each kind its nodes by rack, and for each node a cell per card."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from capacity.report.analyse import Analysis
from capacity.report.devices import DeviceRow
from capacity.report.nodes import GpuCounts, NodeRow
from capacity.report.pods import HeldGpus, PodRow
from capacity.report.topology import GpuLevel, TopologyRow, in_tree_order, levels_of, rack_level
from capacity.report.utilization import device_with_use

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


class MappedWorkload(Struct, frozen=True, gc=False):
    namespace: str
    ref: str  # `Kind/name`.
    owner: str | None


class MappedDomain(Struct, frozen=True):
    domain: tuple[str, ...]
    free: int
    free_nodes: int


class MappedNode(Struct, frozen=True, gc=False, omit_defaults=True):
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
_WorkloadPlaces = Mapping[tuple[str | None, str | None], int]  # By pod.


def whole_card_map(analysis: Analysis) -> CardMap:
    use = analysis.measured.cards if analysis.measured else {}
    return card_map(
        sorted(analysis.nodes, key=attrgetter("name")),
        sorted((pod for pod in analysis.pods if pod.gpus), key=attrgetter("namespace", "name")),
        (device_with_use(each, use) for each in analysis.devices),
        in_tree_order(analysis.topology, analysis.gpus),
        {(each.namespace, each.ref): each.owner for each in analysis.workloads if each.owner},
    )


def card_map(
    nodes: Iterable[NodeRow | GpuHost],
    pods: Iterable[PodRow | GpuHolder],
    devices: Iterable[DeviceRow],
    domains: Sequence[TopologyRow],
    owners: Mapping[tuple[str, str], str],
) -> CardMap:
    """Cells are in the order of the `pods`. `owners` are the people, by namespace and top-level owner."""
    cards = defaultdict(list)
    for device in devices:
        cards[device.node, device.key].append(device)
    workloads: dict[tuple[str, str], int] = {}
    held: dict[tuple[str | None, str], list[MapCell]] = defaultdict(list)
    workload_of: dict[tuple[str | None, str | None], int] = {}
    for pod in pods:
        namespace, name = pod.namespace, pod.name
        workload = workloads.setdefault((namespace, pod.top_level or pod.workload or f"Pod/{name}"), len(workloads))
        if cards:
            workload_of[namespace, name] = workload
        for each in pod.gpus:
            cell = MapCell("requested", namespace, name, workload)
            held[pod.node, each.key] += [cell] * min(each.count, MAX_CELLS_PER_NODE)
    kinds: dict[str, list[_DrawnNode]] = defaultdict(list)
    counted: Counter[str] = Counter()
    other_cells = cache(_other_cells)  # Most nodes are like many others.
    for node in nodes:
        for gpus in node.gpus:
            known = cards.get((node.name, key := gpus.key), ())
            if known and _tells_all(known, gpus):
                cells = [_card_cell(device, node.open, workload_of) for device in known]
            else:
                cells = held.get((node.name, key), [])
                if known or gpus.failed:
                    cells = [*_with_states(cells, gpus, known)]
                cells = cells + other_cells(gpus, len(cells))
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
    if any(device.holders is None for device in known):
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


def _with_states(held: Sequence[MapCell], gpus: GpuCounts, known: Sequence[DeviceRow]) -> Iterator[MapCell]:
    """The first of each pod's cells stand for those of its cards that are faulty or idle."""
    idle = [(each.namespace, each.name) for d in known if d.use and d.use.idle for each in d.holders or ()]
    faulty = [(each.namespace, each.name) for d in known if d.healthy is False for each in d.holders or ()]
    for pod, own in groupby(held, attrgetter("namespace", "pod")):
        broken, unused = len(held) if gpus.failed >= gpus.capacity > 0 else faulty.count(pod), idle.count(pod)
        for place, cell in enumerate(own):
            yield replace(cell, state="faulty" if place < broken else "idle" if place < unused else "requested")


def _other_cells(gpus: GpuCounts, held: int) -> list[MapCell]:
    """Requested ones beyond those `held` belong to pods that the reader may not see."""
    counts: dict[CellState, int] = {
        "requested": gpus.requested - held,
        "free": gpus.usable,
        "faulty": gpus.faulty,
        "unavailable": gpus.unavailable,
        "unhealthy": gpus.unhealthy - gpus.overcommitted,
    }
    return [MapCell(state) for state, count in counts.items() for _ in range(min(count, MAX_CELLS_PER_NODE))]
