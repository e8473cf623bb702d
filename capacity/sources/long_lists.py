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

    The cuts are guessed without parsing. One inside an item leaves brackets open, so that the parser refuses the piece.
    """
    parts = [file.read(BLOCK_BYTES)]
    if not (opening := _OPENING.match(parts[0])):
        file.seek(0)
        yield file.read()
        return
    while block := file.read(BLOCK_BYTES):
        if cut := _NEXT_ITEM.search(block):
            piece, parts = b"".join([*parts, block[: cut.start()], b"]}"]), [opening[0], block[cut.start() + 1 :]]
            yield piece
        else:
            parts.append(block)
    piece, parts = b"".join(parts), []
    yield piece
