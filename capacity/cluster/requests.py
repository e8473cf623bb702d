"""A pod's effective request, as kube-scheduler computes it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from capacity.resources import Resources
from capacity.resources.amounts import NOTHING
from capacity.resources.names import CPU, MEMORY
from capacity.resources.quantity import Quantity


class Container(NamedTuple):
    """One container's amounts, from `in_thousandths`."""

    amounts: Resources
    is_init: bool = False
    is_sidecar: bool = False


def in_thousandths(quantities: dict[str, Quantity]) -> Resources:
    """The API server keeps thousandths of everything; only a pod's total is rounded up to bytes and units."""
    if not quantities:
        return NOTHING
    return Resources.parse(quantities, finer=_thousandths_of(*quantities))


@lru_cache(maxsize=64)
def _thousandths_of(*names: str) -> dict[str, int]:
    return {name: 1000 for name in names if name != CPU}


def pod_total(
    containers: Sequence[Container], pod_level: Resources = NOTHING, overhead: Resources = NOTHING
) -> Resources:
    """Add up a pod from its containers in start order. Takes thousandths, and gives ordinary amounts.

    With a 1-core sidecar, a 4-core init container, a 2-core sidecar and a 1-core main container, in that order:
    starting needs 1 + 4 = 5, running needs 1 + 2 + 1 = 4, and the pod holds 5.
    """
    running = starting = NOTHING
    for container in containers:
        if container.is_init and not container.is_sidecar:
            starting = starting.max(running + container.amounts)
        else:
            running = container.amounts if running is NOTHING else running + container.amounts
    total = running if starting is NOTHING else running.max(starting)
    if pod_level is not NOTHING:
        total = total.merge(pod_level.only(n for n in pod_level if n in (CPU, MEMORY) or n.startswith("hugepages-")))
    if overhead is not NOTHING:
        total += overhead
    return Resources({name: amount if name == CPU else -(-amount // 1000) for name, amount in total.items()})


def held_while_resizing(spec: Resources, actual: Resources, allocated: Resources, *, infeasible: bool) -> Resources:
    """Until a resize is through, a container holds the most that any side says. An impossible one is ignored."""
    held = actual.max(allocated)
    return held if infeasible else held.max(spec)
