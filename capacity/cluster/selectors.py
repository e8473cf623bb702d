"""Label selectors, for nodes and for pods."""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

Labels = Mapping[str, str]

NODE_NAME_FIELD = "metadata.name"
_INTEGER = re.compile(r"[+-]?\d{1,19}", re.ASCII)


class Requirement(Struct, frozen=True, cache_hash=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    @property
    def is_well_formed(self) -> bool:
        match self.operator:
            case "In" | "NotIn":
                return bool(self.values)
            case "Exists" | "DoesNotExist":
                return not self.values
            case "Gt" | "Lt":
                return len(self.values) == 1 and _int64(self.values[0]) is not None
        return False

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value passes; None stands for a missing label. A malformed requirement accepts nothing."""
        if not self.is_well_formed:
            return False
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        number, bound = _int64(value), int(self.values[0])
        return number is not None and (number > bound if self.operator == "Gt" else number < bound)

    def __str__(self) -> str:
        """As kubectl's --selector writes it."""
        match self.operator, self.values:
            case "Exists", _:
                return self.key
            case "DoesNotExist", _:
                return f"!{self.key}"
            case (("In" | "NotIn" | "Gt" | "Lt") as operator, (value,)):
                return self.key + {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}[operator] + value
        return f"{self.key} {self.operator.lower()} ({', '.join(self.values)})"


# Every requirement must hold, so the empty selector matches everything.
Selector = tuple[Requirement, ...]


def equal_to(labels: Labels) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def selects(selector: Selector | None, labels: Labels) -> bool:
    """As in Kubernetes, a null selector matches nothing."""
    return selector is not None and all(need.accepts(labels.get(need.key)) for need in selector)


@lru_cache(maxsize=256)
def describe(selector: Selector | None) -> str:
    return "no selector" if selector is None else ", ".join(map(str, selector)) or "any labels"


class NodeTerm(Struct, frozen=True, rename="camel", cache_hash=True):
    """One alternative of a node affinity: all of it must hold. An empty term matches no node."""

    match_expressions: Selector = ()
    match_fields: Selector = ()

    def __str__(self) -> str:
        return ", ".join(map(str, self.match_expressions + self.match_fields)) or "an empty term"


def _int64(text: str | None) -> int | None:
    if text is None or not _INTEGER.fullmatch(text):
        return None
    return int(text) if -(2**63) <= int(text) < 2**63 else None
