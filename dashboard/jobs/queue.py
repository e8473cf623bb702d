"""Celery as the runner. The queue carries only a job's number; the database says whether it is still due."""

from datetime import timedelta

from celery import Celery
from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from dashboard.jobs.leases import due_jobs, run_job

OFFER_AGAIN_AFTER = timedelta(seconds=20)

app = Celery("headroom", broker=settings.REDIS_URL)
app.conf.update(
    task_default_queue="headroom",
    task_ignore_result=True,
    task_publish_retry=False,
    worker_prefetch_multiplier=1,
    worker_hijack_root_logger=False,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={"socket_connect_timeout": 5, "socket_timeout": 30},
)
run_job_task = app.task(run_job, name="headroom.run_job")


def offer(pk: int) -> None:
    """One ticker offers a job. If the message is lost or waits too long, it expires and another is sent."""
    now = timezone.now()
    not_on_offer = Q(offered_at__isnull=True) | Q(offered_at__lt=now - OFFER_AGAIN_AFTER)
    if due_jobs().filter(not_on_offer, pk=pk).update(offered_at=now):
        run_job_task.apply_async([pk], expires=OFFER_AGAIN_AFTER.total_seconds())
