"""Results that one pass over a cluster leaves for the next, so that only what has changed is worked out again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from capacity.identity import Identities

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
T = TypeVar("T")


class Memo:
    """For one thread. It holds only what the last pass used, so it does not grow with time.

    After a pass that failed halfway, start with a new one.
    """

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

    def group(
        self, name: str, rows: Sequence[T], key_of: Callable[[T], K]
    ) -> tuple[Mapping[K, Sequence[T]], Collection[K]]:
        """The groups, and the keys of those that have gained or lost a row. Rows that stay must keep their order.

        A row that is the same object as in the last pass is not looked at.
        """
        now, (before, groups) = Identities(rows), self._kept.pop(name, (Identities(), {}))
        came = _grouped(now.not_in(before), key_of)
        changed = _grouped(before.not_in(now), key_of) | came
        for key in changed:
            own = came.get(key, [])
            if key in groups:
                places = now.places_of(groups.pop(key) + own).tolist()
                own = [rows[place] for place in sorted(places) if place >= 0]
            if own:
                groups[key] = own
        self._kept[name] = now, groups
        return groups, changed.keys()

    def update(
        self,
        name: str,
        compute: Callable[[K, V], T],
        item_of: Callable[[K], V | None],
        changed: Iterable[K],
        unsure: Collection[K],
    ) -> Mapping[K, T]:
        """Like `map`, in no order, but it looks only at the keys that have `changed`, or are or were `unsure`.

        A key without an item has no result. `compute` may read only the item.
        """
        items, results, was_unsure = self._kept.pop(name, ({}, {}, ()))
        for key in dict.fromkeys([*changed, *unsure, *was_unsure]):
            if (item := item_of(key)) is None:
                items.pop(key, None)
                results.pop(key, None)
            elif items.get(key) != item:
                items[key], results[key] = item, compute(key, item)
        self._kept[name] = items, results, unsure
        found: Mapping[K, T] = results
        return found


def _grouped(rows: Iterable[T], key_of: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key_of(row)].append(row)
    return dict(groups)


class _NoMemo(Memo):
    def swap(self, name: str, value: T) -> None:
        return None

    def map(self, name: str, compute: Callable[[K, V], T], items: Mapping[K, V], **_: object) -> list[T]:
        return [compute(key, item) for key, item in items.items()]

    def group(
        self, name: str, rows: Sequence[T], key_of: Callable[[T], K]
    ) -> tuple[Mapping[K, Sequence[T]], Collection[K]]:
        return (groups := _grouped(rows, key_of)), groups

    def update(
        self,
        name: str,
        compute: Callable[[K, V], T],
        item_of: Callable[[K], V | None],
        changed: Iterable[K],
        unsure: Collection[K],
    ) -> Mapping[K, T]:
        keys = dict.fromkeys([*changed, *unsure])
        return {key: compute(key, item) for key in keys if (item := item_of(key)) is not None}


NO_MEMO: Memo = _NoMemo()  # For a single pass.
