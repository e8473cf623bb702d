"""Usage rows as the cache keeps them. As objects, those of a month's workloads would fill it."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

from msgspec import Raw, msgpack
from msgspec.structs import astuple, replace

from capacity.timeseries.chargeback.rows import Draft, Kind, UsageRow, row_of
from capacity.timeseries.time_range import TimeRange
from dashboard.queries.cache import ANSWERS
from dashboard.queries.tables import USAGE

T = TypeVar("T")

_split = msgpack.Decoder(tuple[list[tuple[list[Any], float]], list[Raw]]).decode
_decode = msgpack.Decoder(Draft).decode


def pack(kinds: Sequence[Kind], drafts: Sequence[Draft]) -> bytes:
    return msgpack.encode(([(astuple(blank), capacity) for blank, capacity in kinds], drafts))


class PackedRows(Sequence[UsageRow]):
    """The rows of some packs, or those at certain `places`. A row is worked out only when it is asked for."""

    def __init__(self, packs: Sequence[bytes], period: TimeRange, places: Sequence[int] | None = None) -> None:
        self.packs, self.period = packs, period
        self._parts = [(self._kinds(blanks), drafts) for blanks, drafts in map(_split, packs)]
        self._places = range(sum(len(drafts) for _, drafts in self._parts)) if places is None else places

    def _kinds(self, blanks: Sequence[tuple[list[Any], float]]) -> list[Kind]:
        """An interim snapshot moves the period's end, and changes no figure."""
        return [Kind(replace(UsageRow(*values), end=self.period.end), capacity) for values, capacity in blanks]

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[UsageRow]:
        return map(self._row_at, self._places)

    @overload
    def __getitem__(self, index: int) -> UsageRow: ...
    @overload
    def __getitem__(self, index: slice) -> list[UsageRow]: ...
    def __getitem__(self, index: int | slice) -> UsageRow | list[UsageRow]:
        found = self._places[index]
        return self._row_at(found) if isinstance(found, int) else [*map(self._row_at, found)]

    def _row_at(self, place: int) -> UsageRow:
        for kinds, drafts in self._parts:
            if place < len(drafts):
                return row_of(_decode(drafts[place]), kinds)
            place -= len(drafts)
        raise IndexError(place)


def derived(rows: Sequence[UsageRow], function: Callable[..., T], *arguments: Any) -> T:
    """`function(rows, *arguments)` of all that `usage_rows` gave. It is cached if they would have to be unpacked."""
    if not isinstance(rows, PackedRows):
        return function(rows, *arguments)
    # By their content, since packs that are dropped and made again may differ after a clean-up.
    key = function, *map(hash, rows.packs), *arguments
    return ANSWERS.get(key, lambda: function(list(rows), *arguments))


def selected(rows: Sequence[UsageRow], given: Mapping[str, str]) -> Sequence[UsageRow]:
    """Filtered and sorted as the request asks."""
    if not (asked := tuple((name, given[name]) for name in USAGE.query if given.get(name))):
        return rows
    if not isinstance(rows, PackedRows):
        return USAGE.filter(rows, given)
    return PackedRows(rows.packs, rows.period, array("I", derived(rows, _places, asked)))


def _places(rows: Sequence[UsageRow], asked: Sequence[tuple[str, str]]) -> bytes:
    places = {id(row): place for place, row in enumerate(rows)}
    return array("I", [places[id(row)] for row in USAGE.filter(rows, dict(asked))]).tobytes()
