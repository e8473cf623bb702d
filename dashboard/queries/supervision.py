"""Stopping heavy work when its budget ends or its client leaves, also in the middle of a database query."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from django.db import OperationalError, connection

from capacity.checkpoints import supervisor
from dashboard.queries.askers import Asker

_CHECK_SECONDS = 0.05
_SQLITE_STEPS = 1_000_000  # Some hundredths of a second. Each look has to wait for the interpreter's lock.


class OutOfTimeError(Exception):
    """No InputError, which the core would take for a fault of the field that it is reading."""


@contextmanager
def supervised(seconds: float, asker: Asker | None) -> Iterator[None]:
    """Raises OutOfTimeError, or ClientGoneError, at a `checkpoint()` or a query."""
    watch = _Watch(seconds, asker)
    before = supervisor.set(watch.check)
    queries = watch.sqlite if connection.vendor == "sqlite" else watch.postgres
    try:
        connection.ensure_connection()
        with queries(connection.connection), connection.execute_wrapper(watch.execute):
            yield
    except (OutOfTimeError, OperationalError) as error:
        if not watch.is_stopped:
            raise
        if asker:
            asker.require_present()
        raise OutOfTimeError from error
    finally:
        supervisor.reset(before)


class _Watch:
    """Counts the thread's CPU time, so that a crowded machine refuses no more than an idle one, and Postgres's time."""

    def __init__(self, seconds: float, asker: Asker | None) -> None:
        self._asker, self._ends, self._cpu = asker, time.thread_time() + seconds, time.thread_time()
        self._in_postgres, self._next_look = 0.0, -math.inf
        self.is_stopped = False

    def check(self) -> None:
        if self._is_due():
            raise OutOfTimeError

    def execute(self, run: Callable[..., Any], sql: str, *rest: Any) -> Any:
        if sql.startswith("SELECT"):  # Stopped work must still be able to roll back.
            self.check()
        return run(sql, *rest)

    def _is_due(self) -> bool:
        if (now := time.monotonic()) >= self._next_look:
            self._next_look, self._cpu = now + _CHECK_SECONDS, time.thread_time()
            self._look()
        return self.is_stopped

    def _look(self) -> None:
        if self._cpu + self._in_postgres >= self._ends or (self._asker and self._asker.has_gone()):
            self.is_stopped = True

    @contextmanager
    def sqlite(self, database: Any) -> Iterator[None]:
        """It works in this thread."""
        database.set_progress_handler(self._is_due, _SQLITE_STEPS)
        try:
            yield
        finally:
            database.set_progress_handler(None, 0)

    @contextmanager
    def postgres(self, database: Any) -> Iterator[None]:
        """Another thread looks whether a query is under way, which also catches the fetches of a cursor."""
        ended = threading.Event()

        def follow() -> None:
            while not ended.wait(_CHECK_SECONDS):
                if database.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                    self._in_postgres += _CHECK_SECONDS
                    self._look()
                    if self.is_stopped:
                        with suppress(psycopg.Error):  # It is tried again.
                            database.cancel_safe(timeout=5)

        follower = threading.Thread(target=follow, name="query-watch", daemon=True)
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()  # Or its cancel might hit the connection's next query.
