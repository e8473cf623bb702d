"""What all Kubernetes objects share. The structs in this package declare only the fields that we read."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from capacity.cluster.selectors import NodeTerm, Selector, equal_to
from capacity.errors import InputError
from capacity.resources import QuantityError, Resources
from capacity.resources.quantity import Quantity

T = TypeVar("T")
Quantities = dict[str, Quantity]
Time = Annotated[datetime, msgspec.Meta(tz=True)]
Name = Annotated[str, msgspec.Meta(max_length=253)]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class _Empty(dict[str, Any]):
    """A default that all structs share, so it must not be changed. msgspec would copy a plain dict for each."""


EMPTY = _Empty()


class Wire(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Metadata(Wire, frozen=True):
    name: Name = ""
    namespace: Name = "default"
    labels: dict[str, str] = {}
    deletion_timestamp: Time | None = None


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: Selector = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


def selector_of(wire: LabelSelector | None) -> Selector | None:
    return None if wire is None else equal_to(wire.match_labels) + wire.match_expressions


def amounts(
    place: str, quantities: Quantities, parse: Callable[[Quantities], Resources] = Resources.parse
) -> Resources:
    try:
        return parse(quantities)
    except QuantityError as error:
        raise QuantityError(f"{place}: {error}") from None


class Decoder(Generic[T]):
    """Decodes JSON into a struct, taking a null field as an absent one, as Go does."""

    def __init__(self, struct: type[T]) -> None:
        # Not strict, because YAML reaches us with every scalar as a string.
        self._decode = msgspec.json.Decoder(struct, strict=False).decode

    def __call__(self, raw: bytes | msgspec.Raw) -> T:
        try:
            return self._decode(raw)
        except msgspec.ValidationError:
            cleaned = msgspec.json.encode(_without_nulls(msgspec.json.decode(raw)))
        try:
            return self._decode(cleaned)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).replace("`", "").partition(" - at $")
            raise InputError(f"{path.lstrip('.')}: {problem}" if path else problem) from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value
