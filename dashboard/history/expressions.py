"""Values of a version, such as those inside its `data`, for the database to filter and sort by."""

from collections.abc import Collection
from typing import Any, Self, cast

from django.db.models import BigIntegerField, Case, F, Func, Lookup, Q, When
from django.db.models.fields.json import KeyTextTransform, KeyTransform

from capacity.accelerators.offers import GpuKind


def stored_value(name: str) -> Case:
    """With JSON's null as SQL's. SQLite would sort it as the word."""
    return Case(When(**{f"data__{name}": None}, then=None), default=KeyTransform(name, "data"))


def stored_name(name: str) -> Case:
    """The same for a field that holds text."""
    return Case(When(**{f"data__{name}": None}, then=None), default=KeyTextTransform(name, "data"))


def stored_text(name: str, otherwise: str) -> Case:
    """The first field, or the second where that is null."""
    is_null = When(**{f"data__{name}": None}, then=KeyTextTransform(otherwise, "data"))
    return Case(is_null, default=KeyTextTransform(name, "data"))


class Inside(KeyTransform):
    """Postgres follows a path more quickly step by step than as the array that Django would give it."""

    last_step = "->"

    @classmethod
    def data(cls, *path: str) -> Self:
        found: Any = F("data")
        for step in path:
            found = cls(step, found)
        return cast(Self, found)

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        column, given, path = self.preprocess_lhs(compiler, connection)
        steps = [int(step) if step.isascii() and step.isdigit() else step for step in path]
        return f"({column}{' -> %s' * (len(path) - 1)} {self.last_step} %s)", (*given, *steps)


class TextInside(Inside, KeyTextTransform):
    last_step = "->>"


class AsAscii(Func):
    template = "%(expressions)s"

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self.as_sql(compiler, connection, template='((%(expressions)s)::text COLLATE "C")')


def in_any_case(field: str, lookup: "type[Lookup[Any]]", text: str) -> Q:
    """By the rules of a locale, Postgres would be much slower to change the case of a column."""
    if text.isascii() and "__" not in field:
        return Q(lookup(AsAscii(field), text))
    return Q((f"{field}__{lookup.lookup_name}", text))


class OwnName(Func):
    """What follows the namespace or kind, in upper case. Without parameters, so that an index of it is used."""

    template = "UPPER(SUBSTR(%(expressions)s, %(function)s(%(expressions)s, '/') + 1))"
    function = "INSTR"

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self.as_sql(compiler, connection, function="STRPOS")


class LargestOfGpus(Func):
    """The largest `figure` in a row's list of `gpus`, of these `models` or this `kind`. Null if it has none of them."""

    output_field = BigIntegerField()

    def __init__(self, figure: str, models: Collection[str] = (), kind: GpuKind | None = None) -> None:
        super().__init__(F("data"))
        self._figure = figure
        self._wanted = [("model", sorted(models))] if models else []
        if kind:
            self._wanted += [(name, [getattr(kind, name) or ""]) for name in GpuKind.__struct_fields__]

    def as_sqlite(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self._select(compiler, "json_each({}, '$.gpus')", "json_extract(entry.value, '$.{}')")

    def as_postgresql(self, compiler: Any, connection: Any, **_: Any) -> Any:
        return self._select(compiler, "jsonb_array_elements({} -> 'gpus')", "entry.value ->> '{}'")

    def _select(self, compiler: Any, entries: str, field: str) -> tuple[str, tuple[str, ...]]:
        column, _ = compiler.compile(self.source_expressions[0])
        tests = [f"COALESCE({field.format(name)}, '') IN ({', '.join(['%s'] * len(of))})" for name, of in self._wanted]
        number = f"CAST({field} AS NUMERIC)".format
        usable = f"{number('free')} - COALESCE({number('faulty')}, 0)"  # Older rows have no `faulty`.
        largest = f"MAX({usable if self._figure == 'usable' else number(self._figure)})"
        where = " AND ".join(tests) or "TRUE"
        values = tuple(value for _, of in self._wanted for value in of)
        return f"(SELECT {largest} FROM {entries.format(column)} AS entry WHERE {where})", values
