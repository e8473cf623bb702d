"""Asking the database what is due, and handing it to a runner."""

import ctypes
import logging
import platform
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings
from django.db import Error

from dashboard.jobs.concurrency import drop_connection
from dashboard.jobs.execution import due_jobs, report_unclaimed
from dashboard.jobs.tasks import follow_interval
from dashboard.startup import NEWER_SCHEMA, first_line, schema_is_newer

TICK_SECONDS = 1.0
MOST_FILES = 65_536
_M_ARENA_MAX = -8  # In glibc's malloc.h.

log = logging.getLogger(__name__)


def run_scheduler(hand_over: Callable[[int], None], keep_going: Callable[[], bool] = lambda: True) -> None:
    _allow_many_connections()
    _share_freed_memory()
    trouble, once_at_start = "", cache(follow_interval)
    while keep_going():
        before, trouble = trouble, ""
        try:
            if schema_is_newer():
                trouble = NEWER_SCHEMA
            else:
                once_at_start()
                for pk in due_jobs().order_by("due_at").values_list("pk", flat=True):
                    hand_over(pk)
        except Exception as error:  # The database or Redis is away, and will be back.
            trouble = first_line(error)
            if isinstance(error, Error):
                report_unclaimed(due_jobs())
            drop_connection()
        if trouble and trouble != before:
            log.warning("Jobs are paused: %s", trouble)
        elif before and not trouble:
            log.info("Looking for jobs again")
        _touch_heartbeat_file()
        time.sleep(TICK_SECONDS)


def _allow_many_connections() -> None:
    """Each watched kind of each cluster has one, and a process often starts with a limit of 1,024 files."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        if 0 <= allowed < MOST_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most if 0 <= most < MOST_FILES else MOST_FILES, most))


def _share_freed_memory() -> None:
    """glibc gives threads heaps of their own, and each would keep the room that a list's pages once took."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _touch_heartbeat_file() -> None:
    """A worker has no port, so its health check looks at the age of a file."""
    if settings.HEARTBEAT_FILE:
        with suppress(OSError):
            Path(settings.HEARTBEAT_FILE).touch()
