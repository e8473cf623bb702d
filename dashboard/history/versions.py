"""Writing only the rows that changed."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from capacity.analysis.analyse import Analysis
from capacity.serial import digest, to_json
from dashboard.history.models import FOREVER, Cluster, Version

T = TypeVar("T")
BATCH = 2000


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def storable(value: object) -> Any:
    """Plain data without NUL characters, which Postgres stores neither in text nor in JSON."""
    if isinstance(value, str):
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    return msgspec.json.decode(to_json(value).replace(b"\\u0000", b"\\ufffd"))


class Difference:
    """Between one table's current versions and a new analysis."""

    def __init__(self, model: type[Version], cluster: Cluster, analysis: Analysis) -> None:
        self._model, self._cluster, self._time = model, cluster, analysis.cluster.taken_at
        current = model.objects.filter(cluster=cluster, until=FOREVER).values_list("digest", "pk")
        # A row names itself, so its digest alone tells whether it is stored already.
        unmatched = dict(current.iterator(BATCH))
        rows = ((key, digest(row), row) for key, row in model.rows_in(analysis))
        self._new = [(key, content, row) for key, content, row in rows if unmatched.pop(content, None) is None]
        self._ended = list(unmatched.values())

    def save(self) -> None:
        for keys in batches(self._ended):
            self._model.objects.filter(pk__in=keys).update(until=self._time)
        for rows in batches(self._new):
            self._model.objects.bulk_create([self._version(*row) for row in rows])

    def _version(self, key: str, content: str, row: object) -> Version:
        data = storable(row)
        columns = self._model.columns_of(data)
        return self._model(
            cluster_id=self._cluster.pk, key=storable(key), digest=content, since=self._time, data=data, **columns
        )
