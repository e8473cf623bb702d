"""Getting Django and its database ready, for every command that needs them."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from dashboard import __version__

NEWER_SCHEMA = f"a headroom newer than {__version__} has migrated the database; upgrade this one too"
_MIGRATION_LOCK = 0x68656164  # Any number that nothing else in the database uses.

log = logging.getLogger(__name__)


def set_up_django() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
    django.setup()


def prepare() -> None:
    """Create or migrate the database, and the admin if a password is set."""
    set_up_django()
    from dashboard.access.logins import ensure_admin

    with _one_process_at_a_time():
        executor = MigrationExecutor(connection)
        if executor.loader.applied_migrations and schema_is_newer():
            return
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            if executor.loader.applied_migrations:
                log.info("Migrating the database to headroom %s", __version__)
            call_command("migrate", verbosity=0, skip_checks=True)
        ensure_admin()


def schema_is_newer() -> bool:
    """Then this code may misread what is stored, and must not write."""
    ours = {app.label for app in apps.get_app_configs() if app.name.startswith("dashboard.")}
    with connection.cursor() as cursor:  # It is asked every second, and the ORM would take most of the time.
        cursor.execute("SELECT app, name FROM django_migrations")
        return any(app in ours for app, _ in {*cursor.fetchall()} - _known_migrations())


def first_line(error: Exception) -> str:
    """A database's further lines may quote the data."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


@cache
def _known_migrations() -> frozenset[tuple[str, str]]:
    return frozenset(MigrationLoader(None).disk_migrations)


@contextmanager
def _one_process_at_a_time() -> Iterator[None]:
    if connection.vendor == "sqlite":
        with (settings.DATA_DIR / "migration.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
    try:
        yield
    finally:
        connection.close()  # Which releases the lock.
