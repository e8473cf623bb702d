"""Writing only the rows that changed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from capacity.identity import Identities
from capacity.memo import Memo
from capacity.report.analyse import Analysis
from capacity.serialization import digest_of, to_json
from dashboard.history.bulk import as_text, insert
from dashboard.history.models import FOREVER, Cluster, Version

T = TypeVar("T")
BATCH = 2000
_NUL = re.compile(rb"((?<!\\)(?:\\\\)*)\\u0000")  # Not a backslash that is itself escaped.


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def storable(value: object) -> Any:
    """Plain data without NUL characters, which Postgres stores neither in text nor in JSON."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd").encode(errors="backslashreplace").decode()
    return msgspec.json.decode(_without_nuls(to_json(value)))


def _without_nuls(text: bytes) -> bytes:
    return _NUL.sub(rb"\1\\ufffd", text) if b"\\u0000" in text else text


@dataclass
class Written:
    """A table's current versions. A row that is the same object as one of these has not changed."""

    digests: dict[str, str]  # By key.
    rows: Identities[object] = field(default_factory=Identities)  # If this process wrote them.
    keys: dict[int, str] = field(default_factory=dict)  # By id.


@dataclass
class WrittenRows:
    """The current versions of each table at a snapshot, and what their analysis left for the next."""

    snapshot: object = None  # Its key.
    tables: dict[type[Version], Written] = field(default_factory=dict)
    memo: Memo = field(default_factory=Memo)
    starts_kept_until: datetime | None = None  # If it has an earlier snapshot's start times.


class VersionDiff:
    """Between one table's current versions and a new analysis."""

    def __init__(
        self, model: type[Version], cluster: Cluster, analysis: Analysis, known: Written | None = None
    ) -> None:
        self._model, self._cluster, self._time = model, cluster, analysis.cluster.taken_at
        self._current = model.objects.filter(cluster=cluster, until=FOREVER)
        self._known = known = known or Written(dict(self._current.values_list("key", "digest")))
        rows, key_of = model.rows_in(analysis)
        self._rows = Identities[object]([*rows])
        unseen = self._rows.not_in(known.rows)
        self._keys = {id(row): storable(key_of(row)) for row in unseen}
        self._gone = {*map(id, known.rows.not_in(self._rows))}
        self._new: list[tuple[str, str, bytes]] = []
        for row in unseen:
            if (content := digest_of(text := to_json(row))) != known.digests.get(key := self._keys[id(row)]):
                self._new.append((key, content, text))
        outdated = {known.keys[at] for at in self._gone} if known.keys else known.digests.keys()
        self._ended = [*(outdated - {*self._keys.values()}), *(key for key, _, _ in self._new if key in known.digests)]

    def note_saved(self) -> Written:
        """Brings what was known up to date, once the transaction has committed."""
        known = self._known
        for at in self._gone:
            del known.keys[at]
        for key in self._ended:
            del known.digests[key]
        known.digests |= {key: content for key, content, _ in self._new}
        known.keys |= self._keys
        known.rows = self._rows
        return known

    def save(self) -> None:
        for keys in batches(self._ended):
            self._current.filter(key__in=keys).update(until=self._time)
        if self._new:
            names = "cluster_id", "since", "until", "key", "digest", "data", *self._own_columns(self._new[0][2])
            insert(self._model._meta.db_table, names, self._values())

    def _own_columns(self, text: bytes) -> dict[str, object]:
        return self._model.columns_of(msgspec.json.decode(text))

    def _values(self) -> Iterator[tuple[object, ...]]:
        same = self._cluster.pk, as_text(self._time), as_text(FOREVER)
        for key, content, text in self._new:
            clean = _without_nuls(text)
            yield *same, key, content, clean.decode(), *self._own_columns(clean).values()
