"""A ClusterState as one compressed blob. It is a cache: a blob from another version is simply not read.

The fields that are typed `Sequence` are stored in blocks, each of which is decoded when one of its rows is first used.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
from isal import isal_zlib as zlib  # It takes a third of the time of the standard one.
from msgspec.structs import astuple, fields, replace

from capacity.cluster import keys
from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.cluster.tables import BLOCK, Column, Key, StoredRows, Table
from capacity.gc_pause import paused_gc
from capacity.resources import Resources
from capacity.serialization import digest

_ROW_TYPES = {each.name: get_args(each.type)[0] for each in fields(ClusterState) if get_origin(each.type) is Sequence}
_KEYS: Mapping[str, Sequence[Key[Any]]] = {"pods": keys.OF_PODS, "runs": keys.OF_RUNS}

# A block of pods is a list for each field, with numbers in place of the shapes and labels, which many pods share.
_SHARED: Mapping[int, Key[Any]] = {
    Pod.__struct_fields__.index("shape"): keys.SHAPE,
    Pod.__struct_fields__.index("labels"): keys.LABELS,
}
_POD_BLOCK: Any = tuple[*(list[int if at in _SHARED else each.type] for at, each in enumerate(fields(Pod)))]  # type: ignore[misc]

_BYTES_PER_CHARACTER = 3.5  # What objects take, against their JSON.


class _Rows(msgspec.Struct, array_like=True):
    size: int
    blocks: list[bytes]
    columns: dict[str, tuple[bytes, "_Rows"]] = {}  # The codes, and the values.


@cache
def _layout() -> bytes:
    columns = [[key.name, repr(key.type)] for own in _KEYS.values() for key in own]
    return digest([repr(msgspec.inspect.type_info(ClusterState)), columns, BLOCK]).encode()


def pack(cluster: ClusterState) -> bytes:
    tables: dict[str, Table[Any]] = {"pods": cluster.pod_table, "runs": cluster.run_table}
    with paused_gc():
        parts = {name: _packed(getattr(cluster, name)) for name in _ROW_TYPES if name != "pods"}
        parts["pods"] = _packed(cluster.pods, partial(_pod_block, cluster.pod_table))
        for name, table in tables.items():
            parts[name].columns = {key.name: _packed_column(table.column(key)) for key in _KEYS[name]}
        rest = _compressed(replace(cluster, **dict.fromkeys(parts, ())))
        return _layout() + msgspec.msgpack.encode((rest, parts))


def _packed(rows: Sequence[Any], block_of: Callable[[Any, slice], object] = lambda rows, span: rows[span]) -> _Rows:
    spans = (slice(first, first + BLOCK) for first in range(0, len(rows), BLOCK))
    return _Rows(len(rows), [_compressed(block_of(rows, span)) for span in spans])


def _pod_block(table: Table[Pod], pods: Sequence[Pod], span: slice) -> object:
    by_field = list(zip(*map(astuple, pods[span]), strict=True))
    for at, key in _SHARED.items():
        by_field[at] = table.column(key).codes[span].tolist()
    return by_field


def _packed_column(column: Column[Any]) -> tuple[bytes, _Rows]:
    return zlib.compress(column.codes.astype(_code_type(len(column.values))).data, 1), _packed(column.values)


def _code_type(values: int) -> np.dtype[Any]:
    return np.min_scalar_type(values).newbyteorder("<")


def _compressed(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value, enc_hook=Resources.amounts), 1)


def unpack(blob: bytes, on_growth: Callable[[int], None] = lambda _: None) -> ClusterState | None:
    """`on_growth` hears about how many more bytes the state takes: now, and whenever more of it is decoded."""
    if not blob.startswith(_layout()):
        return None
    on_growth(len(blob))
    rest, parts = msgspec.msgpack.decode(memoryview(blob)[len(_layout()) :], type=tuple[bytes, dict[str, _Rows]])
    reader = _Reader(on_growth)
    found = {name: reader.rows(parts[name], kind, _KEYS.get(name, ())) for name, kind in _ROW_TYPES.items()}
    found["pods"] = reader.pods(parts["pods"])
    with paused_gc():
        cluster: ClusterState = replace(reader.decoded(rest, ClusterState), **found)
    return cluster


class _Reader:
    def __init__(self, on_growth: Callable[[int], None]) -> None:
        self._on_growth = on_growth

    def decoded(self, packed: bytes, kind: Any) -> Any:
        text = zlib.decompress(packed)
        self._on_growth(int(len(text) * _BYTES_PER_CHARACTER))
        return _decoder(kind).decode(text)

    def rows(self, packed: _Rows, kind: Any, own: Sequence[Key[Any]]) -> StoredRows[Any]:
        def block(number: int) -> Any:
            return self.decoded(packed.blocks[number], list[kind])

        return StoredRows(packed.size, block, self._columns(packed, own))

    def pods(self, packed: _Rows) -> StoredRows[Pod]:
        columns = self._columns(packed, keys.OF_PODS)

        def block(number: int) -> list[Pod]:
            by_field = list(self.decoded(packed.blocks[number], _POD_BLOCK))
            for at, key in _SHARED.items():
                by_field[at] = map(columns[key]().values.__getitem__, by_field[at])
            return list(map(Pod, *by_field))

        return StoredRows(packed.size, block, columns)

    def _columns(self, packed: _Rows, own: Sequence[Key[Any]]) -> dict[Key[Any], Callable[[], Column[Any]]]:
        def column(codes: bytes, values: StoredRows[Any]) -> Column[Any]:
            self._on_growth(len(raw := zlib.decompress(codes)))
            return Column(np.frombuffer(raw, _code_type(len(values))), values)

        stored = ((key, *packed.columns[key.name]) for key in own)
        return {key: cache(partial(column, codes, self.rows(values, key.type, ()))) for key, codes, values in stored}


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=lambda _, amounts: _resources(*amounts.items()))


@lru_cache(1024)
def _resources(*amounts: tuple[str, int]) -> Resources:
    """Most nodes and pods have the same as many others."""
    return Resources(dict(amounts))
