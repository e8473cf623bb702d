"""What differs between two moments. What came and went in between is not seen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from msgspec import Struct

from capacity.accelerators import is_gpu
from capacity.accelerators.offers import GpuKind
from capacity.cluster.nodes import NodeState
from capacity.report.namespaces import NamespaceRequests
from capacity.resources import Resources
from capacity.resources.amounts import NOTHING
from capacity.resources.names import CPU, MEMORY, Number, to_number

# In the order in which people need them.
ChangeKind = Literal[
    "never-fit-new",
    "node-lost",
    "gpus-lost",
    "gpus-unhealthy",
    "node-cordoned",
    "node-closed",
    "node-resized",
    "pending",
    "queued",
    "never-fit-resolved",
    "gpus-recovered",
    "node-opened",
    "node-added",
    "gpus-added",
    "pool-scaled",
    "namespace",
    "workload",
]
KINDS = get_args(ChangeKind)
MOVERS = 10
PODS_NAMED = 20

_PASSING = ("booting", "leaving")
_MEMORY_DRIFT = 0.01  # A node reports slightly more or less memory after a reboot.


class ChangeRow(Struct, frozen=True, kw_only=True):
    """`name` is the node's, pool's, namespace's or workload's. Amounts are after minus before, and `gpus` by model.

    A pool has so many nodes `added` and `removed`. Never-fit work names some of its `pods`. Pending and queued work
    has no model yet, so its `gpus` are by resource.
    """

    kind: ChangeKind
    name: str
    text: str = ""
    namespace: str | None = None
    pool: str | None = None
    state: NodeState | None = None
    added: int = 0
    removed: int = 0
    gpus: dict[str, int] = {}
    cpu: Number = 0
    memory: Number = 0
    pods: list[str] = []


class GpuFacts(GpuKind, frozen=True, kw_only=True):
    """The part of a node's GpuCounts that pods do not change."""

    capacity: int
    unhealthy: int
    failed: int = 0
    unmonitored: int = 0


class NodeFacts(Struct, frozen=True):
    """The part of a node's row that is news when it changes."""

    name: str
    pool: str | None
    state: NodeState
    allocatable: Resources
    gpus: list[GpuFacts]
    autoscaled: bool = False


class NeverFit(NamedTuple):
    namespace: str
    workload: str
    name: str


class Request(NamedTuple):
    """Of each of so many pending pods or queued workloads."""

    namespace: str
    requests: Resources
    times: int


class Holding(NamedTuple):
    """What a workload, or one of its pods, has on nodes."""

    namespace: str
    workload: str
    requests: Resources
    gpus: Sequence[tuple[GpuKind, int]]


def in_order(changes: Iterable[ChangeRow]) -> list[ChangeRow]:
    return sorted(changes, key=lambda change: KINDS.index(change.kind))


def node_changes(before: Mapping[str, NodeFacts], after: Mapping[str, NodeFacts]) -> Iterator[ChangeRow]:
    """Only nodes that differ need be given."""
    scaling = {node.pool for node in (*before.values(), *after.values()) if node.autoscaled and node.pool}
    churn: dict[str, tuple[list[NodeFacts], list[NodeFacts]]] = defaultdict(lambda: ([], []))
    for name in sorted({*before, *after}):
        old, new = before.get(name), after.get(name)
        if old == new:
            continue
        node = new or before[name]
        gone, came = churn[node.pool] if node.pool in scaling and node.pool else ([], [])
        if old and new:
            if old.state != new.state and not (node.pool in scaling and _is_routine(old.state, new.state)):
                yield _of_node(_entering(new.state), new)
            if not (node.pool in scaling and {old.state, new.state} & {*_PASSING}):
                yield from _resized(old, new)
        else:
            (came if new else gone).append(node)
            if node.pool not in scaling:
                yield _of_node("node-added" if new else "node-lost", node, **_grown(gone, came))
        if new:
            yield from _health(old, new)
    for pool, (gone, came) in sorted(churn.items()):
        if gone or came:
            counts = {"added": len(came), "removed": len(gone)}
            yield ChangeRow(kind="pool-scaled", name=pool, pool=pool, **counts | _grown(gone, came))


def _is_routine(old: NodeState, new: NodeState) -> bool:
    return new in _PASSING or (old in _PASSING and new == "open")


def _entering(state: NodeState) -> ChangeKind:
    return "node-opened" if state == "open" else "node-cordoned" if state == "cordoned" else "node-closed"


def _of_node(kind: ChangeKind, node: NodeFacts, **amounts: Any) -> ChangeRow:
    return ChangeRow(kind=kind, name=node.name, pool=node.pool, state=node.state, **amounts)


def _grown(gone: Sequence[NodeFacts], came: Sequence[NodeFacts]) -> dict[str, Any]:
    old, new = (((each, each.capacity) for node in nodes for each in node.gpus) for nodes in (gone, came))
    had, has = (Resources.total(node.allocatable for node in nodes) for nodes in (gone, came))
    return {"gpus": _gpus(old, new), **_amounts(had, has)}


def _resized(old: NodeFacts, new: NodeFacts) -> Iterator[ChangeRow]:
    """GPUs that go as others come were partitioned, swapped or relabelled, which is no loss."""
    moved = _grown([old], [new])
    if abs(moved[MEMORY]) < _MEMORY_DRIFT * to_number(MEMORY, old.allocatable.amount(MEMORY)):
        moved[MEMORY] = 0
    if len(grew := {count > 0 for count in moved["gpus"].values()}) == 1:
        yield _of_node("gpus-added" if any(grew) else "gpus-lost", new, **moved)
    elif any(moved.values()):
        yield _of_node("node-resized", new, **moved)


def _health(old: NodeFacts | None, new: NodeFacts) -> Iterator[ChangeRow]:
    """A GPU has recovered only if the node has a healthy one more for it. It may as well have left the capacity."""
    before = {each.key: each for each in (old.gpus if old else ())}
    gone = before.keys() - {each.key for each in new.gpus}
    relabelled = {each.resource: each for key, each in before.items() if key in gone}
    failed, mended = [], []
    for each in new.gpus:
        was = before.get(each.key) or relabelled.get(each.resource)
        more, capacity = (_more_failed(was, each), was.capacity) if was else (max(each.failed, each.unhealthy), 0)
        failed.append((each, max(more, 0)))
        mended.append((each, max(-more - max(capacity - each.capacity, 0), 0)))
    if gpus := _gpus(failed, ()):
        yield _of_node("gpus-unhealthy", new, gpus=gpus)
    if gpus := _gpus((), mended):
        yield _of_node("gpus-recovered", new, gpus=gpus)


def _more_failed(was: GpuFacts, now: GpuFacts) -> int:
    """A fault that drops out of sight is no recovery. Older snapshots have only `unhealthy`."""
    more = max(now.failed, now.unhealthy) - max(was.failed, was.unhealthy)
    return now.unhealthy - was.unhealthy if more < 0 and now.unmonitored else more


def _gpus(before: Iterable[tuple[GpuKind, int]], after: Iterable[tuple[GpuKind, int]]) -> dict[str, int]:
    moved: Counter[str] = Counter()
    for sign, counts in ((-1, before), (1, after)):
        for kind, count in counts:
            moved[_label(kind.model, kind.unit, kind.profile)] += sign * count
    return {name: count for name, count in sorted(moved.items()) if count}


def _label(model: str, unit: str, profile: str | None) -> str:
    return model if unit == "card" else f"{model} ({profile or unit})"


def _amounts(before: Resources, after: Resources) -> dict[str, Number]:
    return {name: to_number(name, after.amount(name) - before.amount(name)) for name in (CPU, MEMORY)}


def namespace_changes(
    before: Mapping[str, NamespaceRequests], after: Mapping[str, NamespaceRequests]
) -> list[ChangeRow]:
    moves = []
    for name in sorted({*before, *after}):
        both = before.get(name), after.get(name)
        gpus = _gpus(*(((each, each.requested) for each in (use.gpus if use else ())) for use in both))
        amounts: dict[str, Any] = _amounts(*(use.requested if use else NOTHING for use in both))
        if gpus or any(amounts.values()):
            moves.append(ChangeRow(kind="namespace", name=name, namespace=name, gpus=gpus, **amounts))
    return _largest_first(moves)[:MOVERS]


def workload_changes(before: Iterable[Holding], after: Iterable[Holding]) -> list[ChangeRow]:
    """Only those that may have moved the most need be given."""
    groups: dict[tuple[str, str], tuple[list[Holding], list[Holding]]] = defaultdict(lambda: ([], []))
    for side, holdings in enumerate((before, after)):
        for each in holdings:
            groups[each.namespace, each.workload][side].append(each)
    moves = []
    for (namespace, name), both in sorted(groups.items()):
        gpus = _gpus(*((held for each in side for held in each.gpus) for side in both))
        amounts: dict[str, Any] = _amounts(*(Resources.total(each.requests for each in side) for side in both))
        if gpus or any(amounts.values()):
            moves.append(ChangeRow(kind="workload", name=name, namespace=namespace, gpus=gpus, **amounts))
    return _largest_first(moves)[:MOVERS]


def _largest_first(moves: Iterable[ChangeRow]) -> list[ChangeRow]:
    return sorted(moves, key=lambda move: (-sum(map(abs, move.gpus.values())), -abs(move.cpu), -abs(move.memory)))


def demand_changes(kind: ChangeKind, before: Iterable[Request], after: Iterable[Request]) -> list[ChangeRow]:
    """By namespace. Only requests that differ need be given."""
    groups: dict[str, tuple[list[Resources], list[Resources]]] = defaultdict(lambda: ([], []))
    for side, requests in enumerate((before, after)):
        for each in requests:
            groups[each.namespace][side].extend([each.requests] * each.times)
    moves = []
    for name, (old, new) in sorted(groups.items()):
        had, has, more = Resources.total(old), Resources.total(new), len(new) - len(old)
        gpus = {gpu: n for gpu in sorted(filter(is_gpu, {*had, *has})) if (n := has.amount(gpu) - had.amount(gpu))}
        moved: dict[str, Any] = {"added": max(more, 0), "removed": max(-more, 0), "gpus": gpus, **_amounts(had, has)}
        if any(moved.values()):
            moves.append(ChangeRow(kind=kind, name=name, namespace=name, **moved))
    return _largest_first(moves)


def never_fit_changes(before: Iterable[NeverFit], after: Iterable[NeverFit]) -> Iterator[ChangeRow]:
    """By workload, so that a pod that is replaced by one just as stuck is neither new nor resolved."""
    groups: dict[tuple[str, str], tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for side, pods in enumerate((before, after)):
        for pod in pods:
            groups[pod.namespace, pod.workload or f"Pod/{pod.name}"][side].add(pod.name)
    for (namespace, name), (old, new) in sorted(groups.items()):
        if more := len(new) - len(old):
            yield ChangeRow(
                kind="never-fit-new" if more > 0 else "never-fit-resolved",
                name=name,
                namespace=namespace,
                added=max(more, 0),
                removed=max(-more, 0),
                pods=sorted(new - old if more > 0 else old - new)[: min(abs(more), PODS_NAMED)],
            )
