from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import DatabaseError

from capacity.errors import InputError
from dashboard.startup import prepare


@contextmanager
def database() -> Iterator[None]:
    """Have the database ready, and turn its failures into one line."""
    try:
        prepare()
        yield
    except DatabaseError as error:
        config = settings.DATABASES["default"]
        place = str(config["NAME"]) if "sqlite" in str(config["ENGINE"]) else "DATABASE_URL"
        raise InputError(f"{place}: {str(error).partition(chr(10))[0]}") from None
