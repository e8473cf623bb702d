"""Device selectors, which are CEL expressions, with the functions that Kubernetes adds to the language."""

import re
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

from capacity.cluster.dra import Attribute, Device
from capacity.resources import QuantityError, parse_quantity

MAX_LENGTH = 10 * 1024  # The API server's limit.
# The API server also bounds an expression's cost. Nested loops are the only way to a high one.
MAX_LOOPS = 3

_LOOP = re.compile(r"\.\s*(all|exists|exists_one|map|filter)\s*\(")
_DOMAIN = re.compile(r"""\[\s*\??\s*['"]([^'"]+)['"]\s*\]""")
_SEMVER = re.compile(r"(\d{1,18})\.(\d{1,18})\.(\d{1,18})(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?", re.ASCII)
_DEVICE = re.compile(r"\bdevice\b")
_ONE_FIELD = re.compile(
    r"""\bdevice\.(?:driver\b|allowMultipleAllocations\b|(attributes|capacity)\[(['"])([\w.-]+)\2\]\.(\w+)\b(?!\s*[(/]))"""
)
_INT64 = 2**63 - 1
_library = threading.Lock()


class SelectorError(Exception):
    """An expression that cannot be compiled, or that gives neither true nor false."""


def selected(expression: str, devices: Sequence[Device]) -> list[bool]:
    """Whether each is. Devices that agree in all that the expression reads share one evaluation."""
    reads = _ONE_FIELD.findall(expression)
    if len(reads) != len(_DEVICE.findall(expression)):  # It takes a whole map, and may read any part of that.
        return [is_selected(expression, device) for device in devices]
    attributes, capacities = (
        [f"{domain}/{name}" for part, _, domain, name in reads if part == wanted]
        for wanted in ("attributes", "capacity")
    )
    known: dict[Hashable, bool] = {}

    def passes(device: Device) -> bool:
        values = *map(device.attributes.get, attributes), *map(device.capacity.get, capacities)
        if (found := known.get(key := (device.id[0], device.shareable, values))) is None:
            found = known[key] = is_selected(expression, device)
        return found

    results, last = [], None
    for device in devices:  # A card's like partitions follow each other, and share their maps.
        if (alike := (id(device.attributes), id(device.capacity), device.id[0], device.shareable)) != last:
            last, result = alike, passes(device)
        results.append(result)
    return results


def is_selected(expression: str, device: Device) -> bool:
    from cel_expr_python import cel

    view: dict[str, Any] = {"driver": device.driver, "allowMultipleAllocations": device.shareable}
    parts: dict[str, dict[str, object]] = {
        "attributes": {name: _plain(value) for name, value in device.attributes.items()},
        "capacity": {name: {"quantity": min(amount, _INT64)} for name, amount in device.capacity.items()},
    }
    for part, values in parts.items():
        view[part] = {domain: {} for domain in _DOMAIN.findall(expression)}  # An unknown domain is an empty map.
        for qualified, value in values.items():
            domain, _, name = qualified.partition("/")
            view[part].setdefault(domain, {})[name] = value
    with _library:
        result = _compiled(expression).eval(data={"device": view})
        if result.type() != cel.Type.BOOL:  # An error comes back as a value, and a truthy one.
            raise SelectorError(expression)
        return bool(result.value())


def _plain(attribute: Attribute) -> object:
    if attribute.version is not None:
        return {"semver": attribute.version}
    return next((v for v in (attribute.string, attribute.integer, attribute.boolean) if v is not None), None)


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> Any:
    if len(expression) > MAX_LENGTH or len(_LOOP.findall(expression)) > MAX_LOOPS:
        raise SelectorError(expression)
    try:
        return _environment().compile(expression)
    except (RuntimeError, ValueError, TypeError):
        raise SelectorError(expression) from None


# Quantities and versions are maps of one key: `==` then works, and `memory > 5` is an error, as in Kubernetes.


def _quantity(text: str) -> dict[str, int]:
    return {"quantity": max(min(int(parse_quantity(text) * 1000), _INT64), -_INT64)}


def _is_quantity(text: str) -> bool:
    try:
        parse_quantity(text)
    except QuantityError:
        return False
    return True


def _version(value: dict[str, str]) -> tuple[Any, ...]:
    if not (parts := _SEMVER.fullmatch(value["semver"])):
        raise ValueError("not a semantic version")
    tags = [(0, int(tag), "") if tag.isdigit() else (1, 0, tag) for tag in (parts[4] or "").split(".")]
    return int(parts[1]), int(parts[2]), int(parts[3]), parts[4] is None, tags


def _compare(left: dict[str, Any], right: dict[str, Any]) -> int:
    a, b = (left["quantity"], right["quantity"]) if "quantity" in left else (_version(left), _version(right))
    return int(a > b) - int(a < b)


def _thousandths(value: dict[str, int] | int) -> int:
    return value * 1000 if isinstance(value, int) else value["quantity"]


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_math, ext_optional, ext_strings

    kinds = cel.Type
    text, anything, truth, whole = kinds.STRING, kinds.DYN, kinds.BOOL, kinds.INT
    boxed = kinds.Map(text, anything)
    # Name, result, parameters (the first of which is the receiver, unless it is text), and the code.
    functions: list[tuple[str, Any, list[Any], Callable[..., object]]] = [
        ("quantity", boxed, [text], _quantity),
        ("isQuantity", truth, [text], _is_quantity),
        ("semver", boxed, [text], lambda given: {"semver": given}),
        ("isSemver", truth, [text], lambda given: bool(_SEMVER.fullmatch(given))),
        ("compareTo", whole, [boxed, boxed], _compare),
        ("isGreaterThan", truth, [boxed, boxed], lambda a, b: _compare(a, b) > 0),
        ("isLessThan", truth, [boxed, boxed], lambda a, b: _compare(a, b) < 0),
        ("add", boxed, [boxed, anything], lambda a, b: {"quantity": a["quantity"] + _thousandths(b)}),
        ("sub", boxed, [boxed, anything], lambda a, b: {"quantity": a["quantity"] - _thousandths(b)}),
        ("isInteger", truth, [boxed], lambda a: a["quantity"] % 1000 == 0),
        ("asInteger", whole, [boxed], lambda a: a["quantity"] // 1000),
        ("asApproximateFloat", kinds.DOUBLE, [boxed], lambda a: a["quantity"] / 1000),
        ("major", whole, [boxed], lambda a: _version(a)[0]),
        ("minor", whole, [boxed], lambda a: _version(a)[1]),
        ("patch", whole, [boxed], lambda a: _version(a)[2]),
    ]
    declared = [
        cel.FunctionDecl(name, [cel.Overload(f"k8s_{name}", result, takes, is_member=takes[0] is boxed, impl=code)])
        for name, result, takes, code in functions
    ]
    extensions = [
        ext_bindings.ExtBindings(), ext_math.ExtMath(), ext_optional.ExtOptional(),
        ext_strings.ExtStrings(), cel.CelExtension("kubernetes", declared),
    ]  # fmt: skip
    return cel.NewEnv(variables={"device": boxed}, extensions=extensions)
