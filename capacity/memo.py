"""Results that one pass over a cluster leaves for the next, so that only what has changed is worked out again."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")


class Memo:
    """For one thread. It holds only what the last pass used, so it does not grow with time."""

    def __init__(self) -> None:
        self._tables: dict[str, tuple[object, dict[Any, tuple[Any, Any]]]] = {}
        self._kept: dict[str, Any] = {}

    def swap(self, name: str, value: T) -> T | None:
        """Keeps the value for the next pass, and gives that of the last."""
        before: T | None = self._kept.get(name)
        self._kept[name] = value
        return before

    def map(
        self,
        name: str,
        compute: Callable[[K, V], T],
        items: Mapping[K, V],
        *,
        also: Callable[[V], object] | None = None,
        shared: object = None,
    ) -> list[T]:
        """Each item's result, which is the same object as last time if all that it was made from is equal.

        Besides the item, `compute` may read only what `also` gives for it, and what is `shared` by all.
        """
        was_shared, before = self._tables.pop(name, (None, {}))
        before, now = before if was_shared == shared else {}, {}
        for key, item in items.items():
            inputs, known = (item, also(item)) if also else item, before.get(key)
            now[key] = known if known and known[0] == inputs else (inputs, compute(key, item))
        self._tables[name] = shared, now
        return [result for _, result in now.values()]


class _NoMemo(Memo):
    def swap(self, name: str, value: T) -> None:
        return None

    def map(self, name: str, compute: Callable[[K, V], T], items: Mapping[K, V], **_: object) -> list[T]:
        return [compute(key, item) for key, item in items.items()]


NO_MEMO: Memo = _NoMemo()  # For a single pass.
