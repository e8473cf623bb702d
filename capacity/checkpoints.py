"""Points at which long work can be stopped by whoever started it."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

supervisor: ContextVar[Callable[[], None] | None] = ContextVar("supervisor", default=None)


def checkpoint() -> None:
    """Raises whatever the supervisor raises. So store a result that others share only once it is whole."""
    if (check := supervisor.get()) is not None:
        check()


def with_checkpoints(items: Iterable[T]) -> Iterator[T]:
    for number, item in enumerate(items):
        if not number % 256:
            checkpoint()
        yield item
