"""Usage rows as the cache keeps them. As objects, those of a month's workloads would fill it."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

from django.utils.functional import cached_property
from msgspec import Raw, msgpack
from msgspec.structs import astuple

from capacity.timeseries.chargeback.rows import UsageRow
from capacity.timeseries.time_range import TimeRange
from dashboard.queries.cache import ANSWERS
from dashboard.queries.tables import USAGE

T = TypeVar("T")

_END = UsageRow.__struct_fields__.index("end")
_split, _decode = msgpack.Decoder(list[Raw]).decode, msgpack.Decoder().decode


def pack(rows: Sequence[UsageRow]) -> bytes:
    return msgpack.encode([astuple(row) for row in rows])


class PackedRows(Sequence[UsageRow]):
    """The rows of some packs, or those at certain `places`. A row is unpacked only when it is asked for."""

    def __init__(self, packs: Sequence[bytes], period: TimeRange, places: Sequence[int] | None = None) -> None:
        self.packs, self.period, self._places = packs, period, places

    @cached_property
    def _packed(self) -> list[Raw]:
        rows = [row for each in self.packs for row in _split(each)]
        return rows if self._places is None else [rows[place] for place in self._places]

    def __len__(self) -> int:
        return len(self._packed)

    def __iter__(self) -> Iterator[UsageRow]:
        return map(self._unpack, self._packed)

    @overload
    def __getitem__(self, index: int) -> UsageRow: ...
    @overload
    def __getitem__(self, index: slice) -> list[UsageRow]: ...
    def __getitem__(self, index: int | slice) -> UsageRow | list[UsageRow]:
        found = self._packed[index]
        return [*map(self._unpack, found)] if isinstance(found, list) else self._unpack(found)

    def _unpack(self, packed: Raw) -> UsageRow:
        values = _decode(packed)
        values[_END] = self.period.end  # An interim snapshot moves it, and changes no figure.
        return UsageRow(*values)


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
