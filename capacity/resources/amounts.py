import math
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from fractions import Fraction
from operator import itemgetter
from typing import Self

from capacity.errors import quoted
from capacity.resources.names import (
    CPU,
    MEMORY,
    Number,
    from_number,
    is_extended,
    smallest_useful,
    steps_per_unit,
    to_number,
    to_quantity,
)
from capacity.resources.quantity import NANO, Quantity, QuantityError, in_billionths

Factor = int | float | Fraction
_AMOUNT = itemgetter(1)


class Resources(Mapping[str, int]):
    """An immutable map from any resource name to an exact integer: millicores for CPU, else bytes or units.

    Arithmetic and comparisons treat an absent resource as zero, but a map keeps the zeros that it names.
    """

    __slots__ = ("_amounts", "_hash", "_numbers")
    _hash: int | None
    _numbers: dict[str, Number] | None

    def __init__(self, amounts: Mapping[str, int] | None = None) -> None:
        self._amounts = dict(amounts or {})
        self._hash = self._numbers = None
        for name, amount in self._amounts.items():
            if type(amount) is not int:
                raise TypeError(f"{name}: an amount is an integer, not {amount!r}; use Resources.parse for quantities")

    @classmethod
    def _adopt(cls, amounts: dict[str, int]) -> Self:
        made = cls.__new__(cls)
        made._amounts = amounts
        made._hash = made._numbers = None
        return made

    @classmethod
    def parse(cls, quantities: Mapping[str, Quantity], *, finer: Mapping[str, int] | None = None) -> Self:
        """Read `{"cpu": "500m", "memory": "1Gi"}`, rounding up as the scheduler does. Negatives are errors.

        `finer` multiplies named resources before they are rounded, for sums that must be rounded only once.
        """
        amounts = {}
        for name, quantity in quantities.items():
            try:
                value = in_billionths(quantity)
            except QuantityError as error:
                raise QuantityError(f"{name}: {error}") from None
            if value < 0:
                raise QuantityError(f"{name}: {quoted(quantity)} is negative")
            steps = steps_per_unit(name) * (finer.get(name, 1) if finer else 1)
            amounts[name] = -(-value * steps // NANO)
        return cls._adopt(amounts)

    @classmethod
    def from_numbers(cls, numbers: Mapping[str, Number]) -> Self:
        """The inverse of `numbers`."""
        return cls._adopt({name: from_number(name, number) for name, number in numbers.items()})

    @classmethod
    def total(cls, parts: Iterable["Resources"]) -> Self:
        amounts: dict[str, int] = {}
        for part in parts:
            for name, amount in part._amounts.items():
                amounts[name] = amounts.get(name, 0) + amount
        return cls._adopt(amounts)

    def __getitem__(self, name: str) -> int:
        return self._amounts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._amounts)

    def __len__(self) -> int:
        return len(self._amounts)

    def __contains__(self, name: object) -> bool:
        return name in self._amounts

    def items(self) -> ItemsView[str, int]:
        return self._amounts.items()

    def amounts(self) -> dict[str, int]:
        return self._amounts.copy()

    def amount(self, name: str) -> int:
        """The amount of one resource; zero if it is absent."""
        return self._amounts.get(name, 0)

    def _beside(self, other: "Resources") -> Iterator[tuple[str, int, int]]:
        mine, theirs = self._amounts, other._amounts
        return ((name, mine.get(name, 0), theirs.get(name, 0)) for name in mine | theirs)

    def __add__(self, other: "Resources") -> Self:
        return self.total((self, other))

    def __sub__(self, other: "Resources") -> Self:
        """The signed difference."""
        return self._adopt({name: mine - theirs for name, mine, theirs in self._beside(other)})

    def minus_checked(self, other: "Resources") -> Self:
        """The difference, or a ValueError that names what would go below zero."""
        if short := self.short_of(other):
            raise ValueError(f"cannot take {other} from {self}: short of {', '.join(short)}")
        return self - other

    def minus_floored(self, other: "Resources") -> Self:
        """The difference, with zero for whatever would go below it."""
        left = self._amounts.copy()
        for name, amount in other._amounts.items():
            left[name] = left.get(name, 0) - amount
        return self._adopt({name: amount if amount > 0 else 0 for name, amount in left.items()})

    def max(self, other: "Resources") -> Self:
        return self._adopt({name: max(mine, theirs) for name, mine, theirs in self._beside(other)})

    def capped_by(self, caps: "Resources") -> Self:
        """No more than `caps` of each resource that it names. As in a quota, the others have no cap."""
        return self._adopt({name: min(amount, caps._amounts.get(name, amount)) for name, amount in self.items()})

    def merge(self, other: "Resources") -> Self:
        """Both maps; `other` wins wherever it names a resource, even with zero."""
        return self._adopt(self._amounts | other._amounts)

    def scale(self, factor: Factor | Mapping[str, Factor], *, round_up: bool = False) -> Self:
        """Multiply by one factor, or by one per resource (1 where none is given). 0.1 means exactly a tenth."""
        if type(factor) is int:
            return self._adopt({name: amount * factor for name, amount in self._amounts.items()})
        factors = factor if isinstance(factor, Mapping) else dict.fromkeys(self, factor)
        rounded = math.ceil if round_up else math.floor
        return self._adopt({name: rounded(amount * _exact(factors.get(name, 1))) for name, amount in self.items()})

    def only(self, names: Iterable[str]) -> Self:
        """Exactly these resources, with zero for the absent ones."""
        return self._adopt({name: self._amounts.get(name, 0) for name in names})

    def with_zeros(self, names: Iterable[str]) -> Self:
        return self._adopt(dict.fromkeys(names, 0) | self._amounts)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Resources):
            return NotImplemented
        return self._amounts == other._amounts or all(mine == theirs for _, mine, theirs in self._beside(other))

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(filter(_AMOUNT, self._amounts.items())))
        return self._hash

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, int]]]:
        """Without the hash, which differs between processes."""
        return type(self), (self._amounts,)

    def fits_within(self, room: "Resources") -> bool:
        return not room.is_short_of(self)

    def dominates(self, other: "Resources") -> bool:
        """At least as much of everything, and more of something."""
        return other.fits_within(self) and self != other

    def is_less_in_every(self, other: "Resources") -> bool:
        """Strictly less of every resource that either map holds. Nothing is less than itself."""
        return self != other and all(mine < theirs for _, mine, theirs in self._beside(other) if mine or theirs)

    def short_of(self, need: "Resources") -> list[str]:
        """The resources of which this holds less than `need`."""
        return sorted(name for name, mine, theirs in self._beside(need) if mine < theirs)

    def is_short_of(self, need: "Resources") -> bool:
        mine, theirs = self._amounts, need._amounts
        for name in mine | theirs:  # noqa: SIM110 - A generator takes three times as long.
            if mine.get(name, 0) < theirs.get(name, 0):
                return True
        return False

    def is_valid(self) -> bool:
        return all(amount >= 0 for amount in self._amounts.values())

    def is_zero(self) -> bool:
        return not any(self._amounts.values())

    def is_negligible(self) -> bool:
        """Under 10m of CPU and 10Mi of memory, and no device."""
        for name, amount in self._amounts.items():
            if amount >= smallest_useful(name) and (name in (CPU, MEMORY) or is_extended(name)):
                return False
        return True

    def numbers(self) -> dict[str, Number]:
        """As reports give it: sorted, CPU in cores, whole numbers as integers."""
        if self._numbers is None:  # Thousands of pods may share one map.
            self._numbers = {name: to_number(name, amount) for name, amount in sorted(self._amounts.items())}
        return self._numbers.copy()

    def floats(self) -> dict[str, float]:
        return {name: float(number) for name, number in self.numbers().items()}

    def quantities(self) -> dict[str, str]:
        """As a manifest would give it."""
        return {name: to_quantity(name, amount) for name, amount in sorted(self._amounts.items())}

    def __str__(self) -> str:
        """`cpu=1500m,memory=2Gi`. Equal maps give equal strings, so zeros are left out."""
        return ",".join(f"{name}={text}" for name, text in self.quantities().items() if self._amounts[name]) or "none"

    def __repr__(self) -> str:
        return f"Resources({self._amounts!r})"


def _exact(factor: Factor) -> int | Fraction:
    return Fraction(str(factor)) if isinstance(factor, float) else factor


NOTHING = Resources()
