"""Blockers as a funnel: how many nodes are left after each."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from capacity.resources.names import Number, to_number
from capacity.scheduling.causes import Cause, ReasonDetail
from capacity.scheduling.filters.plugin import Blocker
from capacity.scheduling.framework import FilterResult
from capacity.scheduling.node_table import Mask, NodeTable, has_any

# Nodes with no GPU at all go first, or a GPU pod's funnel would dwell on the taints of CPU nodes.
_ABSENT: set[Cause] = {"not-offered", "claims-only", "no-device"}


class Reason(Struct, frozen=True, omit_defaults=True):
    """One blocker. `nodes` is how many nodes it rules out, and `remaining` how many pass it and all before it.

    `lasting` says that it holds even when the nodes are empty. For a shortage, `most` is the most that any node
    still in the running has, and `closest` is that node. `namespace` is that of the pods in the way.
    Where there is a `detail`, `subject` is that in words.
    """

    rule: str
    cause: Cause
    nodes: int
    remaining: int
    lasting: bool = False
    subject: str = ""
    topology: str = ""
    namespace: str = ""
    asked: Number | None = None
    most: Number | None = None
    closest: str | None = None
    detail: ReasonDetail | None = None
    text: str = ""


def reasons_for(now: FilterResult, empty: FilterResult, nodes: NodeTable) -> list[Reason]:
    """For a pod that can never fit, what lasts comes first, since mending the rest would not help."""
    if has_any(empty.fits):
        return list(_funnel(now.blockers, nodes.every(), nodes, lasting=False))
    known = {blocker.identity for blocker in empty.blockers}
    transient = [blocker for blocker in now.blockers if blocker.identity not in known]
    return [
        *_funnel(empty.blockers, nodes.every(), nodes, lasting=True),
        *_funnel(transient, ~nodes.every(), nodes, lasting=False),
    ]


def redact_reasons(reasons: Iterable[Reason], shows: Callable[[str], bool]) -> list[Reason]:
    """For a reader who may see only some namespaces."""
    return [each if not each.namespace or shows(each.namespace) else replace(each, namespace="") for each in reasons]


def _funnel(blockers: list[Blocker], left: Mask, nodes: NodeTable, *, lasting: bool) -> Iterator[Reason]:
    for blocker in sorted(blockers, key=lambda blocker: blocker.cause not in _ABSENT):
        asked = most = closest = None
        if blocker.asked is not None and blocker.available is not None:
            asked = to_number(blocker.subject, blocker.asked)
            if has_any(left):
                best = int((at := left.nonzero()[0])[blocker.available[at].argmax()])
                most, closest = to_number(blocker.subject, max(int(blocker.available[best]), 0)), nodes.nodes[best].name
        left = left & ~blocker.rejects
        yield Reason(
            rule=blocker.rule,
            cause=blocker.cause,
            nodes=int(np.count_nonzero(blocker.rejects)),
            remaining=int(np.count_nonzero(left)),
            lasting=lasting,
            subject=blocker.subject,
            topology=blocker.topology,
            namespace=blocker.namespace,
            asked=asked,
            most=most,
            closest=closest,
            detail=blocker.detail,
        )
