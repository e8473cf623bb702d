"""Telling which rows of a long list are the same objects as those of another, without reading them."""

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Places = NDArray[np.int64]


class Identities(Generic[T]):
    """It holds the rows, so that nothing else can get their ids."""

    def __init__(self, rows: Sequence[T] = ()) -> None:
        self.rows, ids = rows, _ids(rows)
        self._order = np.argsort(ids)
        self._sorted = ids[self._order]

    def places_in(self, other: "Identities[T]") -> Places:
        """For each row, its place among the other's, or -1."""
        places = np.empty_like(self._order)
        places[self._order] = other._places(self._sorted)
        return places

    def places_of(self, rows: Iterable[T]) -> Places:
        return self._places(_ids(rows))

    def not_in(self, other: "Identities[T]") -> list[T]:
        return [*map(self.rows.__getitem__, np.flatnonzero(self.places_in(other) < 0).tolist())]

    def _places(self, ids: Places) -> Places:
        if not self.rows:
            return np.full_like(ids, -1)
        nearest = np.searchsorted(self._sorted, ids).clip(max=len(self.rows) - 1)
        return np.where(self._sorted[nearest] == ids, self._order[nearest], -1)


def _ids(rows: Iterable[object]) -> Places:
    return np.fromiter(map(id, rows), np.int64)
