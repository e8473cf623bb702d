import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from capacity.progress import listener
from dashboard.cli import printable

_ERASE_LINE = "\r\x1b[K"


@contextmanager
def progress() -> Iterator[None]:
    """At a terminal, one line that says what is going on, and is gone afterwards."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return

    def show(step: str) -> None:
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(f"{_ERASE_LINE}{printable(step)[: width - 2]}…", end="", file=sys.stderr, flush=True)

    before = listener.set(show)
    try:
        yield
    finally:
        listener.reset(before)
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
