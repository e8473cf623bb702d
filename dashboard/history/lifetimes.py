"""Finding the versions of a past snapshot without reading all that have ended since.

One that lasted at most an hour must have ended within an hour of that snapshot. So an index sorts them by how long
they lasted, and only a short stretch of each class is read.
"""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, Func, IntegerField, Q
from django.db.models.lookups import Exact

_LONGEST_HOURS = (1, 12, 96)  # Of each class but the last. A change needs a migration that makes the indexes anew.
_ROUNDING = timedelta(seconds=1)


class LifetimeClass(Func):
    """Without parameters, since a database uses the index only for the very same text."""

    output_field = IntegerField()

    def __init__(self) -> None:
        super().__init__(F("since"), F("until"))

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self._case(compiler, "(julianday({until}) - julianday({since})) * 24 <= {hours}")

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self._case(compiler, "{until} - {since} <= INTERVAL '{hours} hours'")

    def _case(self, compiler: Any, test: str) -> tuple[str, tuple[()]]:
        since, until = (compiler.compile(each)[0] for each in self.source_expressions)
        tests = (test.format(since=since, until=until, hours=hours) for hours in _LONGEST_HOURS)
        cases = " ".join(f"WHEN {each} THEN {number}" for number, each in enumerate(tests))
        return f"CASE {cases} ELSE {len(_LONGEST_HOURS)} END", ()


def valid_in_the_past(cluster: int, time: datetime) -> Q:
    """The rows with `since <= time < until`. With the cluster outside the ORs, SQLite would read all."""
    # Postgres would also move a bound that all classes share outside, and then expect far too many rows.
    ends = (time + timedelta(hours=hours) + _ROUNDING for hours in _LONGEST_HOURS)
    stretches = [*(Q(until__range=(time + timedelta.resolution, end)) for end in ends), Q(until__gt=time)]
    classes = (Q(Exact(LifetimeClass(), number), each, cluster=cluster) for number, each in enumerate(stretches))
    return Q(*classes, _connector=Q.OR) & Q(since__lte=time)
