"""Kubernetes quantities, read without rounding error."""

import re
from fractions import Fraction
from functools import lru_cache

from capacity.errors import InputError, quoted

Quantity = str | int | float

DECIMAL_SUFFIXES = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
BINARY_SUFFIXES = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
LARGEST = 2**63 - 1

_GRAMMAR = re.compile(
    r"(?P<sign>[+-]?)(?P<number>\d{1,64}(?:\.\d{0,64})?|\.\d{1,64})"
    r"(?:[eE](?P<exponent>[+-]?\d{1,9})|(?P<suffix>[KMGTPE]i|[numkMGTPE]|))",
    re.ASCII,
)
NANO = 10**9
# With at most 64 digits on each side of the point, any exponent past this gives the cap or one nano-unit.
_DECISIVE_EXPONENT = 100


class QuantityError(InputError, ValueError):
    """Text that Kubernetes would not accept as a quantity."""


def parse_quantity(quantity: Quantity) -> Fraction:
    """The exact value of `500m`, `1.5Gi`, `3e6` or a number.

    As in Kubernetes, the magnitude is rounded up to a billionth and capped at 2^63 − 1.
    """
    return Fraction(in_billionths(quantity), NANO)


def in_billionths(quantity: Quantity) -> int:
    if type(quantity) is str:
        return _parse(quantity)
    if isinstance(quantity, bool) or not isinstance(quantity, str | int | float):
        raise QuantityError(f"{quoted(quantity)} is not a quantity")
    return _parse(str(quantity))


@lru_cache(maxsize=65_536)
def _parse(text: str) -> int:
    parts = _GRAMMAR.fullmatch(text.strip())
    if parts is None:
        raise QuantityError(f"{quoted(text)} is not a quantity; {_advice(text)}")
    if parts["suffix"] in BINARY_SUFFIXES:
        numerator, denominator = 2 ** BINARY_SUFFIXES[parts["suffix"]], 1
    else:
        exponent = int(parts["exponent"]) if parts["exponent"] else DECIMAL_SUFFIXES[parts["suffix"]]
        power = 10 ** min(abs(exponent), _DECISIVE_EXPONENT)
        numerator, denominator = (power, 1) if exponent >= 0 else (1, power)
    whole, _, decimals = parts["number"].partition(".")
    nanos: int = -(-int(whole + decimals) * numerator * NANO // (denominator * 10 ** len(decimals)))
    return min(nanos, LARGEST * NANO) * (-1 if parts["sign"] == "-" else 1)


def _advice(text: str) -> str:
    if near := re.fullmatch(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*([kmgtpe])(i?)b?\s*", text, re.IGNORECASE | re.ASCII):
        number, prefix, binary = near.groups()
        if binary or prefix != "m":
            return f"did you mean {number}{prefix.upper()}i?"
    return "write a number with an optional suffix, such as 2, 500m or 16Gi"


def format_quantity(value: Fraction | int, *, binary: bool = False) -> str:
    """The shortest common spelling of a whole number of thousandths, which `parse_quantity` reads back exactly."""
    if value.denominator != 1:
        return f"{value * 1000}m"
    whole = int(value)
    if binary and whole:
        units = [(suffix, 2**power) for suffix, power in BINARY_SUFFIXES.items()]
        units += [(suffix, 10**power) for suffix, power in DECIMAL_SUFFIXES.items() if power > 0]
        for suffix, unit in sorted(units, key=lambda pair: -pair[1]):
            if whole % unit == 0:
                return f"{whole // unit}{suffix}"
    return str(whole)
