"""The process that asks the database what is due, and hands it to Celery or, without Redis, runs it."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings
from django.db import close_old_connections, connection

from dashboard.startup import set_up_django

TICK_SECONDS = 0.5
RETRY_SECONDS = 3
JOBS_AT_ONCE = 4

log = logging.getLogger("dashboard.jobs")


@contextmanager
def ticker_running() -> Iterator[None]:
    """Keep a ticker alive in a child process, so that a large snapshot slows no page."""
    owner, stopping = os.getpid(), threading.Event()

    def start() -> subprocess.Popen[bytes]:
        # Started in the folder that holds the packages, it runs this very code, whatever lies in the user's folder.
        command = [sys.executable, "-m", __name__, str(owner), str(Path.cwd())]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=Path(__file__).parents[2])

    def supervise() -> None:
        child = start()
        while not stopping.wait(TICK_SECONDS):
            if child.poll() is not None and not stopping.wait(RETRY_SECONDS):
                log.warning("The ticker stopped; starting another")
                child = start()
        child.terminate()
        child.wait()

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        if os.getpid() == owner:  # Forked web workers leave through here too.
            stopping.set()
            supervisor.join()


def _in_threads() -> Callable[[int], None]:
    from dashboard.jobs.leases import run_job

    running: dict[int, threading.Thread] = {}

    def run(pk: int) -> None:
        try:
            run_job(pk)
        finally:
            connection.close()

    def start(pk: int) -> None:
        busy = [job for job, thread in running.items() if thread.is_alive()]
        if pk not in busy and len(busy) < JOBS_AT_ONCE:
            running[pk] = threading.Thread(target=run, args=[pk], daemon=True)
            running[pk].start()

    return start


def tick_while_child_of(parent: int) -> None:
    from dashboard.jobs.leases import due_jobs

    if settings.REDIS_URL:
        from dashboard.jobs.queue import offer as hand_over
    else:
        hand_over = _in_threads()  # type: ignore[assignment]
    while os.getppid() == parent:
        try:
            for pk in due_jobs().order_by("due_at").values_list("pk", flat=True):
                hand_over(pk)
        except Exception as error:  # The database or Redis is away, and will be back.
            log.warning("Cannot hand out jobs: %s", " ".join(str(error).split()))
            close_old_connections()
            time.sleep(RETRY_SECONDS)
        time.sleep(TICK_SECONDS)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends this process.
    os.chdir(sys.argv[2])  # Settings may hold relative paths.
    set_up_django()
    tick_while_child_of(int(sys.argv[1]))
