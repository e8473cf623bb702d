"""The limits on nesting and on the number of objects, for JSON that comes from somebody else."""

from collections.abc import Iterator
from typing import Any

import msgspec

from capacity.errors import InputError

MAX_DEPTH = 100
MAX_OBJECTS = 1_000_000
MAX_OBJECT_BYTES = 8 * 2**20  # etcd stores 1.5 MiB, which indenting makes several times as long.
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"holds more than the limit of {MAX_OBJECTS:,} objects or list entries"
BYTES_PER_ENTRY = 32  # A real dump has over a hundred. Decoded, even `{}` takes a hundred.
MAX_DENSE_ENTRIES = 250_000
TOO_DENSE = f"holds more than {MAX_DENSE_ENTRIES:,} objects in lists, with under {BYTES_PER_ENTRY} bytes for each"

_CHUNK = 2**20


def is_too_dense(objects_in_lists: int, bytes_read: int) -> bool:
    return objects_in_lists > max(MAX_DENSE_ENTRIES, bytes_read // BYTES_PER_ENTRY)


def check_structure(json: bytes | msgspec.Raw) -> None:
    """Of the first document, without parsing it. Whether it is valid JSON is for the parser to say.

    Entries are counted where a list spans a whole chunk, so the count is never too high, and a little low.
    """
    entries = 0
    for marks, depths in _marks_and_depths(json, b","):
        ends = (depths <= 0).nonzero()[0]
        if depths[: ends[0] + 1 if ends.size else None].max() > MAX_DEPTH:
            raise InputError(TOO_DEEP)
        if ends.size:
            return
        entries += int((marks[depths == depths.min()] == ord(",")).sum())
        if entries > MAX_OBJECTS:
            raise InputError(TOO_MANY)


def check_document_count(json: bytes) -> None:
    documents = 0
    for _, depths in _marks_and_depths(json, b"0123456789el"):  # Numbers, true, false and null are documents too.
        documents += int((depths <= 0).sum())
        if documents > MAX_OBJECTS:
            raise InputError(TOO_MANY)


def _marks_and_depths(json: bytes | msgspec.Raw, others: bytes) -> Iterator[tuple[Any, Any]]:
    """For each chunk, its brackets, closing quotes and `others` that are outside strings, and the depth after each."""
    import numpy as np  # Late, so that a live snapshot starts downloading sooner.

    step = np.zeros(256, np.int8)
    step[list(b"[{")], step[list(b"]}")] = 1, -1
    dropped = bytes(range(256)).translate(None, b'"[]{}' + others)
    view, depth, in_string, carried = memoryview(json), 0, False, b""
    in_lists = 0
    for start in range(0, len(view), _CHUNK):
        chunk = (carried + view[start : start + _CHUNK]).replace(b"\\\\", b"").replace(b'\\"', b"")
        carried = b"\\" if chunk.endswith(b"\\") else b""
        marks = np.frombuffer(chunk.translate(None, dropped), np.uint8)
        if not marks.size:
            continue
        quoted = np.logical_xor.accumulate(marks == ord('"')) ^ in_string
        marks, in_string = marks[~quoted], bool(quoted[-1])
        if marks.size:
            depths = depth + np.cumsum(step[marks], dtype=np.int32)
            depth = int(depths[-1])
            in_lists += int(((marks[1:] == ord("{")) & (marks[:-1] != ord('"'))).sum())  # Those that follow no key.
            if is_too_dense(in_lists, min(start + _CHUNK, len(view))):
                raise InputError(TOO_DENSE)
            yield marks, depths
