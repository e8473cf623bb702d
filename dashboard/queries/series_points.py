"""The points of a series' chart. A year has thousands, so only those that will be drawn are read whole."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from django.db.models import Case, F, Func, OuterRef, QuerySet, Subquery, TextField, Value, When
from django.db.models.fields.json import KeyTransform
from django.db.models.functions import Cast, Coalesce, Concat
from django.db.models.lookups import IsNull

from capacity.timeseries.sample import EMPTY, Rollup, Sample
from capacity.timeseries.trend_points import DEMAND, NO_DEMAND, TrendPoint, places_kept, trend_point
from dashboard.history.models import Point

_IS_GAP = IsNull(F("values"), True)
_decode: Callable[[str], Sample | tuple[Rollup]] = msgspec.json.Decoder(Sample | tuple[Rollup]).decode


def trend_points(axis: QuerySet[Point], resource: str, series: Sequence[int]) -> list[TrendPoint]:
    """One for each of the `axis`. The `series` are those of `trend_point`, by number; one may lack any point."""
    distinct = list(dict.fromkeys(series))
    places, points = [*map(distinct.index, series)], []
    for time, is_gap, *texts in axis.values_list("time", _IS_GAP, *map(_sample_text, distinct)):
        samples = [*map(_sample_in, texts)]
        points.append(TrendPoint(time) if is_gap else trend_point(time, resource, *map(samples.__getitem__, places)))
    return points


def _sample_text(series: int) -> Subquery:
    """A point's `values`, or else its `folded` figures in brackets. One search finds either."""
    folded = Concat(Value("["), Cast("folded", TextField()), Value("]"), output_field=TextField())
    is_folded = When(time=OuterRef("time"), folded__isnull=False, then=folded)
    return Subquery(_until(series).values(text=Case(is_folded, default=Cast("values", TextField())))[:1])


def _sample_in(text: str | None) -> Sample:
    found = _decode(text) if text else EMPTY
    return found[0].tightest if isinstance(found, tuple) else found


def thinned(axis: QuerySet[Point], resource: str, series: int, limit: int) -> QuerySet[Point]:
    """The part of the `axis` that keeps the gaps, and the peaks of this series."""
    high = KeyTransform("high", "folded")
    is_folded = When(time=OuterRef("time"), folded__isnull=False, then=high)
    parts = _until(series).values(parts=_Demand(is_folded, resource))
    demand = Case(
        When(_IS_GAP, then=Value("null")),
        When(series=series, then=_Demand(When(folded__isnull=False, then=high), resource)),  # It needs no search.
        default=Coalesce(Subquery(parts[:1]), Value(str(NO_DEMAND)), output_field=TextField()),
        output_field=TextField(),
    )
    rows = list(axis.values_list("pk", demand))
    demands = msgspec.json.decode(f"[{','.join(text for _, text in rows)}]")
    return Point.objects.filter(pk__in=[rows[place][0] for place in places_kept(demands, limit)]).order_by("time")


def _until(series: int) -> QuerySet[Point]:
    """Newest first. A point's `folded` figures hold at its own time, and its `values` at the later ones."""
    return Point.objects.filter(series=series, time__lte=OuterRef("time")).order_by("-time")


class _Demand(Func):
    """The `DEMAND` for one resource in a point's `values`, or what is given `instead`, as the text of a JSON list."""

    output_field = TextField()

    def __init__(self, instead: When, resource: str) -> None:
        super().__init__(Case(instead, default=F("values"), output_field=TextField()))
        self._resource = resource

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> Any:
        sample, values = compiler.compile(self.source_expressions[0])
        name = self._resource.replace('"', "")  # A path cannot hold one, and Kubernetes allows none.
        paths = [f'$.{measure}."{name}"' for measure in DEMAND]
        return f"json_extract({sample}{', %s' * len(paths)})", (*values, *paths)

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        sample, values = compiler.compile(self.source_expressions[0])
        parts = " || ',' || ".join(f"COALESCE(sample -> '{measure}' ->> %s, '0')" for measure in DEMAND)
        # Without the OFFSET, Postgres would unpack the stored value again for each part.
        sql = f"(SELECT '[' || {parts} || ']' FROM (SELECT {sample} AS sample OFFSET 0) AS point)"
        return sql, (*[self._resource] * len(DEMAND), *values)
