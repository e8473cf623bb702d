"""Long lists as columns of numbers, so that a question about some rows need not look at the others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from capacity.identity import Identities

T = TypeVar("T")
V = TypeVar("V")
Numbers = NDArray[np.integer[Any]]

BLOCK = 128  # Rows.
_MOST_REMEMBERED = 2000  # Rows. Reading more would take as long as decoding all of a column's values.


@dataclass(frozen=True, eq=False)
class Key(Generic[V]):
    """What a column holds: a value of this `type`, read from each row, or from its value of the key `of`."""

    name: str
    read: Callable[[Any], V]
    type: Any
    of: "Key[Any] | None" = None
    by_identity: bool = False  # For values that have no hash.

    def column_of(self, found: Iterable[V]) -> "Column[V]":
        return Column.by_identity(found) if self.by_identity else Column.of(found)


@dataclass(frozen=True, eq=False)
class Column(Generic[V]):
    """Each row's value, as its place among the distinct ones."""

    codes: Numbers
    values: Sequence[V]

    @classmethod
    def of(cls, found: Iterable[V]) -> "Column[V]":
        code_of: dict[V, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(code_of.__getitem__, found), np.int64)
        return cls(codes.astype(np.min_scalar_type(len(code_of))), list(code_of))

    @classmethod
    def by_identity(cls, found: Iterable[V]) -> "Column[V]":
        ids = [*map(id, kept := [*found])]
        return cls(Column.of(ids).codes, [*dict(zip(ids, kept, strict=True)).values()])

    def renumbered(self) -> "Column[V]":
        """As `of` would make it: with only the values in use, in order of first appearance."""
        used = self.codes[np.sort(np.unique(self.codes, return_index=True)[1])]
        numbers = np.zeros(len(self.values), np.min_scalar_type(len(used)))
        numbers[used] = np.arange(len(used))
        return Column(numbers[self.codes], [*map(self.values.__getitem__, used.tolist())])

    def mapped(self, read: Callable[[V], T]) -> "Column[T]":
        distinct = Column.of(map(read, self.values))
        return Column(distinct.codes[self.codes], distinct.values)

    def at(self, rows: Numbers) -> "Column[V]":
        return Column(self.codes[rows], self.values)

    def in_use(self) -> list[V]:
        return [self.values[code] for code in np.flatnonzero(np.bincount(self.codes)).tolist()]

    def counts(self) -> dict[V, int]:
        return dict(zip(self.values, np.bincount(self.codes, minlength=len(self.values)).tolist(), strict=True))

    def numbers(self, read: Callable[[V], int] = int) -> NDArray[np.int64]:  # type: ignore[assignment]
        return np.fromiter(map(read, self.values), np.int64)[self.codes]


class RowsByValue(Generic[V]):
    def __init__(self, column: Column[V]) -> None:
        self._values, self._code_of = column.values, dict[V, int]()
        self._rows = np.argsort(column.codes, kind="stable")
        self._starts = np.concatenate([[0], np.bincount(column.codes, minlength=len(column.values)).cumsum()])

    @property
    def code_of(self) -> Mapping[V, int]:
        """Made on first use, since it decodes all values of a stored column."""
        if not self._code_of:
            self._code_of = dict(zip(self._values, count()))
        return self._code_of

    def with_code(self, code: int) -> Numbers:
        return self._rows[self._starts[code] : self._starts[code + 1]]

    def __call__(self, value: V) -> Numbers:
        code = self.code_of.get(value)
        return self._rows[:0] if code is None else self.with_code(code)


class StoredRows(Sequence[T]):
    """A tuple whose rows are made a block at a time, on first use. A row is always the same object."""

    def __init__(
        self, size: int, make: Callable[[int], Sequence[T]], columns: Mapping[Key[Any], Callable[[], Column[Any]]]
    ) -> None:
        self._range, self._make, self.columns = range(size), make, columns
        self._blocks: dict[int, Sequence[T]] = {}

    def _block(self, number: int) -> Sequence[T]:
        return self._blocks.get(number) or self._blocks.setdefault(number, self._make(number))  # One thread's wins.

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, at: Any) -> Any:
        rows = self._range[at]
        if isinstance(rows, int):
            return self._block(rows // BLOCK)[rows % BLOCK]
        return tuple(map(self.__getitem__, rows))

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(map(self._block, range(-(-len(self) // BLOCK))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | StoredRows) and tuple(self) == tuple(other)

    __hash__ = None  # type: ignore[assignment]


class Table(Generic[T]):
    """Looks rows up. A column that was stored with them is read as it is, and any other is worked out from them."""

    def __init__(self, rows: Sequence[T]) -> None:
        self._rows = rows
        self._stored = rows.columns if isinstance(rows, StoredRows) else {}
        self._columns: dict[Key[Any], Column[Any]] = {}
        self._groups: dict[Key[Any], dict[Any, Sequence[T]]] = defaultdict(dict)  # Those made so far.
        self.first_asked: list[int] = []  # The places of the first rows that were asked for in groups.
        self._came_or_went: list[T] | None = None  # Since an earlier table, if it has one.

    def take_columns_of(self, earlier: "Table[T]") -> None:
        """And its groups. Only the rows that are not the same object as one of its rows are read."""
        if not earlier._rows:
            return
        was = self._identities.places_in(earlier._identities)
        new = np.flatnonzero(was < 0)
        self._came_or_went = self.at(new) + earlier._identities.not_in(self._identities)
        for key, old in earlier._columns.items():
            if not key.of:
                both = key.column_of(chain(old.values, map(key.read, self.at(new))))
                codes = both.codes[old.codes[was]]
                codes[new] = both.codes[len(old.values) :]
                self._columns[key] = Column(codes, both.values).renumbered()
        for key, groups in earlier._groups.items():
            self._groups[key] = kept = groups.copy()
            for value in self.changed(key):
                kept.pop(value, None)

    def changed(self, key: Key[V]) -> Iterable[V]:
        """The values of the rows that have come or gone since the earlier table; without one, all values."""
        return self.column(key).values if self._came_or_went is None else map(key.read, self._came_or_went)

    @cached_property
    def _identities(self) -> Identities[T]:
        return Identities(self._rows)

    def column(self, key: Key[V]) -> Column[V]:
        if key not in self._columns:
            self._columns[key] = self._stored[key]() if key in self._stored else self._worked_out(key)
        return self._columns[key]

    def _worked_out(self, key: Key[V]) -> Column[V]:
        return self.column(key.of).mapped(key.read) if key.of else key.column_of(map(key.read, self._rows))

    def at(self, rows: Numbers) -> list[T]:
        return list(map(self._rows.__getitem__, rows.tolist()))

    def where(self, key: Key[bool]) -> list[T]:
        return self.at(np.flatnonzero(self.column(key).numbers()))

    def grouped(self, key: Key[V]) -> Mapping[V, Sequence[T]]:
        """In order of first appearance."""
        column = self.column(key)
        if key in self._stored or self._came_or_went is not None:
            return _Groups(self, key, self._groups[key])
        groups: list[list[T]] = [[] for _ in column.values]
        for row, code in zip(self._rows, column.codes.tolist(), strict=True):
            groups[code].append(row)
        return dict(zip(column.values, groups, strict=True))


class _Groups(Mapping[V, Sequence[T]]):
    """Makes only the rows of the groups that are asked for."""

    def __init__(self, table: Table[T], key: Key[V], made: dict[V, Sequence[T]]) -> None:
        self._table, self._key, self._rows_with, self._made = table, key, RowsByValue(table.column(key)), made
        self._codes: dict[V, int] = {}  # Of the first `_read` of the rows that were asked for.
        self._read = 0

    def __getitem__(self, value: V) -> Sequence[T]:
        if value not in self._made:
            rows = self._rows_with.with_code(self._code_of(value))
            if len(self._table.first_asked) + len(rows) <= _MOST_REMEMBERED:
                self._table.first_asked += rows.tolist()
            self._made[value] = self._table.at(rows)
        return self._made[value]

    def get(self, value: V, default: Any = None) -> Any:
        return self._made.get(value) or super().get(value, default)

    def _code_of(self, value: V) -> int:
        """A group is mostly wanted for a row of another, as for a node's pod, and then that row has the code."""
        if unread := self._table.first_asked[(read := self._read) :]:
            places = np.array(unread)
            values, codes = map(self._key.read, self._table.at(places)), self._table.column(self._key).codes[places]
            self._codes.update(zip(values, codes.tolist(), strict=True))
            self._read = read + len(unread)
        return self._codes[value] if value in self._codes else self._rows_with.code_of[value]

    def __contains__(self, value: object) -> bool:
        return value in self._rows_with.code_of

    def __iter__(self) -> Iterator[V]:
        return iter(self._rows_with.code_of)

    def __len__(self) -> int:
        return len(self._rows_with.code_of)
