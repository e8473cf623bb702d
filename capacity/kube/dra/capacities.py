"""How slices and claims name a device's attributes and capacities, and write amounts of them."""

from collections.abc import Mapping
from functools import lru_cache
from sys import intern
from typing import TypeVar

from capacity.kube.meta import Quantities, amounts
from capacity.resources import QuantityError, Resources
from capacity.resources.quantity import Quantity

T = TypeVar("T")


def qualified(values: Mapping[str, T], driver: str) -> dict[str, T]:
    return dict(zip(_qualified_names(tuple(values), driver), values.values(), strict=True))


@lru_cache(maxsize=256)  # A driver's devices have the same few sets of names.
def _qualified_names(names: tuple[str, ...], driver: str) -> tuple[str, ...]:
    return tuple(name if "/" in name else intern(f"{driver}/{name}") for name in names)


def one_in_thousandths(place: str, name: str, quantity: Quantity) -> int:
    try:
        return _in_thousandths(quantity)
    except QuantityError:
        return thousandths(place, {name: quantity})[name]


def thousandths(place: str, quantities: Quantities) -> dict[str, int]:
    try:
        return {name: _in_thousandths(quantity) for name, quantity in quantities.items()}
    except QuantityError:  # Again, for a message that names it.
        return dict(amounts(place, quantities, lambda q: Resources.parse(q, finer=dict.fromkeys(q, 1000))))


@lru_cache(maxsize=1024, typed=True)
def _in_thousandths(quantity: Quantity) -> int:
    return Resources.parse({"": quantity}, finer={"": 1000})[""]
