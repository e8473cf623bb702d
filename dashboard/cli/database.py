from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import DatabaseError

from capacity.errors import InputError
from dashboard.startup import NEWER_SCHEMA, first_line, prepare, schema_is_newer


@contextmanager
def database(*, even_if_newer: bool = False) -> Iterator[None]:
    """Have the database ready, and turn its failures into one line."""
    try:
        prepare()
        if not even_if_newer and schema_is_newer():
            raise InputError(NEWER_SCHEMA)
        yield
    except DatabaseError as error:
        config = settings.DATABASES["default"]
        place = str(config["NAME"]) if "sqlite" in str(config["ENGINE"]) else "DATABASE_URL"
        raise InputError(f"{place}: {first_line(error)}") from None
