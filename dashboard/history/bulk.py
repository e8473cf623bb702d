"""Inserting many rows. Making a model of each would take ten times as long as the database does."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import chain, islice
from typing import Any

from django.db import connection

_MOST_VALUES = 999  # In one statement, in every version of SQLite.


def as_text(time: datetime | None) -> str | None:
    """As Django writes a time to SQLite. Postgres reads it as UTC, which is the connection's zone."""
    return str(time.astimezone(UTC).replace(tzinfo=None)) if time else None


def insert(table: str, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """JSON and times must be text already."""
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
