"""A long kubectl List as several short ones, so that a dump of hundreds of megabytes is never in memory whole."""

import re
from collections.abc import Iterator
from typing import BinaryIO

BLOCK_BYTES = 2**17  # Small enough to stay in the processor's cache while it is parsed.

_OPENING = re.compile(rb'\s*\{\s*(?:"apiVersion"\s*:\s*"v1"\s*,\s*|"kind"\s*:\s*"List"\s*,\s*)+"items"\s*:\s*\[')
# Before any kind but a claim, since a StatefulSet holds a list of those.
_NEXT_ITEM = re.compile(rb',\s*\{\s*"apiVersion": ?"[\w./-]+",\s*"kind": ?"(?!PersistentVolumeClaim)\w+",\s*"metadata"')


def short_lists(file: BinaryIO) -> Iterator[bytes]:
    """Any other file comes whole.

    The cuts are guessed without parsing. All pieces but the last are bare arrays, so a cut inside an item or past the
    end of `items` leaves brackets unmatched, and the parser refuses the piece.
    """
    block = file.read(BLOCK_BYTES)
    if not (opening := _OPENING.match(block)):
        file.seek(0)
        yield file.read()
        return
    parts: list[bytes | memoryview] = [block[opening.end() :]]
    while block := file.read(BLOCK_BYTES):
        if cut := _NEXT_ITEM.search(block):
            view = memoryview(block)
            piece, parts = b"".join([b"[", *parts, view[: cut.start()], b"]"]), [view[cut.start() + 1 :]]
            yield piece
        else:
            parts.append(block)
    piece, parts = b"".join([opening[0], *parts]), []
    yield piece
