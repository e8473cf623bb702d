"""Claiming and running a job, so that any number of workers may try at once."""

import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from django.db import DatabaseError, connection
from django.db.models import Q, QuerySet
from django.utils import timezone

from capacity.errors import InputError
from dashboard.jobs.kinds import KINDS
from dashboard.jobs.models import Job

LEASE = timedelta(seconds=30)
RENEW_EVERY = timedelta(seconds=5)
RETRY_AFTER = timedelta(minutes=1)

log = logging.getLogger(__name__)


def due_jobs() -> QuerySet[Job]:
    now = timezone.now()
    unclaimed = Q(leased_until__isnull=True) | Q(leased_until__lt=now)
    return Job.objects.filter(unclaimed, due_at__lte=now, kind__in=KINDS)


def run_job(pk: int) -> bool:
    """Run a job if it is due and nobody else has it. Says whether this call did."""
    started, lease = timezone.now(), uuid.uuid4()
    if not due_jobs().filter(pk=pk).update(lease=lease, leased_until=started + LEASE):
        return False
    mine = Job.objects.filter(pk=pk, lease=lease)
    if (job := mine.select_related("cluster__latest").first()) is None or job.cluster is None:
        return False
    kind = KINDS[job.kind]
    pause = min(kind.every(), RETRY_AFTER)
    with _renewing(mine):
        try:
            kind.work(job.cluster)
            pause = kind.every()
        except InputError as error:
            log.warning("%s failed: %s", job, error)
        except Exception:
            log.exception("%s failed", job)
    # Counted from this run, so that downtime leaves no backlog.
    mine.update(due_at=started + pause, offered_at=None, lease=None, leased_until=None)
    return True


@contextmanager
def _renewing(mine: QuerySet[Job]) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(RENEW_EVERY.total_seconds()):
            with suppress(DatabaseError):  # At worst the lease runs out, and the job is done twice.
                mine.update(leased_until=timezone.now() + LEASE)
            connection.close()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
