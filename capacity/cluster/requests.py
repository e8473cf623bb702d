"""A pod's effective request, as kube-scheduler computes it."""

from collections.abc import Sequence
from fractions import Fraction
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
    return Resources.parse(quantities, finer={name: 1000 for name in quantities if name != CPU})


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
            running += container.amounts
    replaced = pod_level.only(name for name in pod_level if name in (CPU, MEMORY) or name.startswith("hugepages-"))
    total = running.max(starting).merge(replaced) + overhead
    return total.scale({name: Fraction(1, 1000) for name in total if name != CPU}, round_up=True)


def held_while_resizing(spec: Resources, actual: Resources, allocated: Resources, *, infeasible: bool) -> Resources:
    """Until a resize is through, a container holds the most that any side says. An impossible one is ignored."""
    held = actual.max(allocated)
    return held if infeasible else held.max(spec)
