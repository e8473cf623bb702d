"""Inserting and grouping many rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from django.db import connection, transaction

_MOST_VALUES = 999  # In one statement, in every version of SQLite.


def as_text(time: datetime | None) -> str | None:
    """As Django writes a time to SQLite. Postgres reads it as UTC, which is the connection's zone."""
    return str(time.astimezone(UTC).replace(tzinfo=None)) if time else None


def insert(table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """JSON and times must be text already. Making a model of each row would take ten times as long."""
    into = f"{table} ({', '.join(map(connection.ops.quote_name, columns))})"
    with connection.cursor() as cursor:
        if connection.vendor != "postgresql":
            # Many rows to a statement. SQLite gives up the GIL after each one, and while another thread computes, it
            # takes milliseconds to get it back: a first snapshot would hold the database's only lock for a minute.
            marks, rest = f"({', '.join(['%s'] * len(columns))})", iter(rows)
            while some := list(islice(rest, _MOST_VALUES // len(columns))):
                cursor.execute(f"INSERT INTO {into} VALUES {', '.join([marks] * len(some))}", [*chain(*some)])
            return
        with connection.wrap_database_errors, cursor.copy(f"COPY {into} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


@contextmanager
def room_to_group() -> Iterator[None]:
    """Postgres expects a group for every few rows, and would sort them on disk rather than hash them."""
    if connection.vendor != "postgresql":
        yield
        return
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL work_mem = '64MB'; SET LOCAL enable_sort = off")
        cursor.execute("SET LOCAL cursor_tuple_fraction = 1")  # Or it reads all of them, in the order of an index.
        yield
