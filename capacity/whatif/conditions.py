"""The rules that only a query can add: a GPU model, a number of free ports, and `where`."""

import operator
from collections.abc import Collection, Iterator

import numpy as np

from capacity.accelerators import offers_of
from capacity.accelerators.models import models_named
from capacity.accelerators.offers import GpuKind
from capacity.cluster.nodes import Node
from capacity.cluster.pods import HostPort, Pod
from capacity.cluster.selectors import equal_to
from capacity.placement.nodetable import Counts, Mask
from capacity.placement.queries import Labelled
from capacity.placement.replicas import MAX_PER_NODE
from capacity.placement.rules import RULES
from capacity.placement.rules.base import Blocker, Room, Rule
from capacity.placement.scene import Scene
from capacity.whatif.candidate import REPLICA_LABEL, Candidate
from capacity.whatif.query import Query, Where
from capacity.wording.units import counted

_Namespaces = frozenset[str] | None

_UNITS = {"card": "whole cards", "mig": "MIG instances", "shared": "shared GPUs"}
_COMPARISONS = {"<": operator.lt, "=": operator.eq, ">": operator.gt}


def rules_for(query: Query, candidate: Candidate, known: Collection[GpuKind]) -> list[Rule]:
    rules = []
    if model := candidate.gpu_model:
        models = models_named(model, {kind.model for kind in known})
        rules.append(_kind_rule(model, {kind.key for kind in known if kind.model in models}))
    if kinds := candidate.gpu_kinds:
        rules.append(_kind_rule(_UNITS[kinds[0].unit], {kind.key for kind in kinds}))
    if query.drain:
        rules.append(Rule("Drain", lambda _, scene: [Blocker("drained", scene.nodes.named(query.drain))]))
    if query.where:
        rules.append(_where_rule(query.where, candidate.in_view))
    rules += RULES
    if isinstance(query.ports, int) and query.ports:
        rules.append(_ports_rule(query.ports, *query.port_range))
    return rules


def _kinds(node: Node) -> str:
    return "\0".join(offer.kind.key for offer in offers_of(node))


def _kind_rule(subject: str, wanted: set[str]) -> Rule:
    def blockers(pod: Pod, scene: Scene) -> Iterator[Blocker]:
        codes, code_of = scene.nodes.grouped(_kinds)
        accepted = np.array([not wanted.isdisjoint((keys or "").split("\0")) for keys in code_of])
        yield Blocker("gpu-model", ~accepted[codes], subject)

    return Rule("GpuModel", blockers)


def _ports_rule(count: int, first: int, last: int) -> Rule:
    def free(pod: Pod, scene: Scene) -> Counts:
        taken: dict[tuple[int, int], int] = {}
        for layer in scene.placed + scene.local:
            for mark, node, weight in layer.uses(HostPort):
                if isinstance(mark, HostPort) and first <= mark.port <= last:
                    taken[node, mark.port] = taken.get((node, mark.port), 0) + weight
        nodes = [node for (node, _), users in taken.items() if users > 0]
        in_use = np.bincount(np.array(nodes, dtype=np.int64), minlength=scene.nodes.size)
        replicas = scene.count(Labelled(equal_to(REPLICA_LABEL)))
        return last - first + 1 - in_use - count * replicas

    subject = f"{counted(count, 'host port')} in {first}–{last}"
    return Rule(
        "FreePorts",
        lambda pod, scene: [Blocker("free-ports", free(pod, scene) < count, subject)],
        lambda pod, scene: [Room("host ports", free(pod, scene) // count)],
    )


def _where_rule(tree: Where, among: _Namespaces) -> Rule:
    def room(pod: Pod, scene: Scene) -> Iterator[Room]:
        """Replicas carry labels too, so a node may stop passing as they arrive."""
        copies = scene.nodes.zeros() + MAX_PER_NODE
        for added in _turning_points(tree, among, pod, scene):
            copies = np.where((added < copies) & ~_holds(tree, among, pod, scene, added), added, copies)
        yield Room("where", copies)

    return Rule("Where", lambda pod, scene: [Blocker("where", ~_holds(tree, among, pod, scene, 0))], room)


def _turning_points(tree: Where, among: _Namespaces, pod: Pod, scene: Scene) -> Iterator[Counts]:
    """The numbers of added replicas at which some leaf can change its answer."""
    for child in tree.all or tree.any or ():
        yield from _turning_points(child, among, pod, scene)
    if tree.pod_label is not None and (query := Labelled(equal_to(tree.pod_label), among)).matches(pod):
        equal_at = tree.count - scene.count_on_node(query)
        yield from (np.maximum(equal_at, 0), np.maximum(equal_at + 1, 0))


def _holds(tree: Where, among: _Namespaces, pod: Pod, scene: Scene, added: Counts | int) -> Mask:
    holds: Mask
    if tree.node_label is not None:
        holds = _COMPARISONS[tree.comparison](scene.nodes.selected(equal_to(tree.node_label)) * 1, tree.count)
    elif tree.pod_label is not None:
        query = Labelled(equal_to(tree.pod_label), among)
        present = scene.remember(query, lambda: scene.count_on_node(query))
        holds = _COMPARISONS[tree.comparison](present + added * query.matches(pod), tree.count)
    else:
        join = np.logical_or if tree.all is None else np.logical_and
        holds = np.full(scene.nodes.size, tree.all is not None)
        for child in tree.all or tree.any or ():
            holds = join(holds, _holds(child, among, pod, scene, added))
    return holds
