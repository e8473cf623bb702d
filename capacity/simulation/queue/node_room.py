"""What placement checks, reduced to sums over the nodes that the scheduler's filters allow.

A set of nodes is an integer with a bit for each. Amounts of all resources are one integer too, with a field for each.
A field of what is free has a high bit set, which a subtraction clears if that resource is short: so one subtraction
and one comparison test a pod against a node.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from capacity.scheduling.node_table import UNLIMITED, Mask
from capacity.scheduling.snapshot import SchedulerSnapshot

NodeSet = int
Taken = dict[int, int]  # Packed amounts, by node.

EVERY_NODE: NodeSet = -1
_FIELD_BITS = 72
_ENOUGH = 1 << (_FIELD_BITS - 2)


class Packed(NamedTuple):
    amounts: int
    enough: int  # The high bits of the resources that it asks for.


class LikePods(NamedTuple):
    nodes: NodeSet
    requests: Packed
    screens: tuple[Packed, ...]  # Its requests, each rounded down. Nodes that lack one are remembered, and skipped.
    pods: int
    per_node: int
    slice_size: int = 1
    slice_domains: tuple[NodeSet, ...] = ()


class DomainNeed(NamedTuple):
    """All the `members` go to one of the `domains`."""

    members: tuple[LikePods, ...]
    domains: tuple[NodeSet, ...]


@dataclass(frozen=True, eq=False, slots=True)
class NodeNeed:
    """`looser` asks only for each pod's main resource, and so is shared by many workloads."""

    parts: tuple[DomainNeed, ...]
    looser: "NodeNeed | None" = None

    def fits_wherever(self, other: "NodeNeed") -> bool:
        """Whether, going by the main resource, any room for `other` is room for this too. False if unsure."""
        if not (self.looser and other.looser and other.looser.parts and len(self.parts) == 1):
            return False
        ((own, *more), domains), (theirs, their_domains) = self.looser.parts[0], other.looser.parts[0]
        if more or own.slice_domains or own.per_node < own.pods or domains not in ((EVERY_NODE,), their_domains):
            return False
        return any(
            own.requests.enough == each.requests.enough
            and own.requests.amounts <= each.requests.amounts
            and own.pods <= each.pods
            and not each.nodes & ~own.nodes
            for each in theirs
        )


def node_set(mask: Mask) -> NodeSet:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class Packer:
    def __init__(self, snapshot: SchedulerSnapshot) -> None:
        names = sorted({name for node in snapshot.nodes.nodes for name in node.allocatable})
        self._shifts = {name: number * _FIELD_BITS for number, name in enumerate(names)}
        self._unoffered = len(names) * _FIELD_BITS  # One more field, which is empty on every node.

    def pack(self, amounts: Mapping[str, int]) -> Packed:
        packed = enough = 0
        for name, amount in amounts.items():
            if amount:
                shift = self._shifts.get(name, self._unoffered)
                packed += min(amount, 2 * UNLIMITED) << shift
                enough |= _ENOUGH << shift
        return Packed(packed, enough)

    def free_in(self, snapshot: SchedulerSnapshot) -> list[int]:
        free = [_ENOUGH << self._unoffered] * snapshot.nodes.size
        for name, shift in self._shifts.items():
            column = snapshot.free(name).tolist()
            free = [packed + ((_ENOUGH + amount) << shift) for packed, amount in zip(free, column, strict=True)]
        return free


class NodeRoom:
    """Pods go to the first nodes that hold them. `steps` counts the nodes that were looked at."""

    def __init__(self, free: Sequence[int]) -> None:
        self._free = list(free)
        self._every: NodeSet = (1 << len(free)) - 1  # Python is slow to mask with a negative number.
        self._passing: dict[int, NodeSet] = {}  # By screen, the nodes that are not known to lack it.
        self._failed: dict[int, tuple[int, ...]] = {}  # By node, the screens that it lacks.
        self.steps = 0

    def clone(self) -> Self:
        other = copy(self)
        other._free, other._passing, other.steps = self._free.copy(), self._passing.copy(), 0
        other._failed = self._failed.copy()
        return other

    def take(self, taken: Taken) -> None:
        for node, amounts in taken.items():
            self._free[node] -= amounts

    def release(self, taken: Taken) -> NodeSet:
        freed = 0
        for node, amounts in taken.items():
            self._free[node] += amounts
            freed |= (bit := 1 << node)
            for screen in self._failed.pop(node, ()):
                self._passing[screen] |= bit
        return freed

    def has_use_for(self, need: NodeNeed, nodes: NodeSet) -> bool:
        """Whether any of its pods could go to one of these. If not, room that came free on them changes nothing."""
        for members, _ in need.parts:
            for pods in members:
                if not (allowed := pods.nodes & nodes):  # The usual case, which is spared a call.
                    self.steps += 1
                elif self._fill(pods, allowed, 1, {}):
                    return True
        return False

    def find(self, need: NodeNeed) -> Taken | None:
        """All or nothing."""
        taken: Taken = {}
        for members, domains in need.parts:
            for domain in domains:
                trial = taken.copy()
                for pods in members:
                    if not self._put(pods, pods.nodes & domain, trial):
                        break
                else:
                    taken = trial
                    break
            else:
                return None
        return taken

    def _put(self, pods: LikePods, nodes: NodeSet, taken: Taken) -> bool:
        if not pods.slice_domains:
            return self._fill(pods, nodes, pods.pods, taken)
        missing = pods.pods
        for domain in pods.slice_domains:
            while missing and self._fill(pods, nodes & domain, min(pods.slice_size, missing), trial := taken.copy()):
                missing -= min(pods.slice_size, missing)
                taken.update(trial)
        return not missing

    def _fill(self, pods: LikePods, nodes: NodeSet, missing: int, taken: Taken) -> bool:
        (amounts, enough), passing, steps = pods.requests, self._passing, 1
        for screen, _ in pods.screens:
            if not (nodes := nodes & passing.get(screen, self._every)):
                break
        if pods.per_node < missing and nodes.bit_count() * pods.per_node < missing:
            nodes = 0
        while nodes and missing:
            bit = nodes ^ (nodes := nodes & (nodes - 1))
            node, steps = bit.bit_length() - 1, steps + 1
            free, copies = self._free[node] - taken.get(node, 0), 0
            most = missing if missing < pods.per_node else pods.per_node
            while copies < most and (free := free - amounts) & enough == enough:
                copies += 1
            if copies:
                taken[node] = taken.get(node, 0) + amounts * copies
                missing -= copies
                continue
            for screen, screen_enough in pods.screens:
                if not (self._free[node] - screen) & screen_enough:
                    passing[screen] = passing.get(screen, self._every) ^ bit
                    self._failed[node] = (*self._failed.get(node, ()), screen)
                    break
        self.steps += steps
        return not missing
