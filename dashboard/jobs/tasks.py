"""What the jobs do. Each is a plain function, and safe to repeat."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from capacity.sources.source import InCluster, Kubeconfig, read_cluster
from dashboard.history.ingest import take_snapshot
from dashboard.history.models import Cluster
from dashboard.history.retention import apply_retention
from dashboard.jobs.concurrency import ConcurrencyLimit
from dashboard.jobs.following import follow, log_snapshot
from dashboard.jobs.models import Job
from dashboard.jobs.replays import make_ordered_replays
from dashboard.notify.tasks import process_notifications

# SQLite has one lock for all writers. Several snapshots that queue for it would keep leases from being renewed.
_SNAPSHOTS_AT_ONCE = 1 if "sqlite" in settings.DATABASES["default"]["ENGINE"] else 4


class Task(NamedTuple):
    work: Callable[[Cluster], None]
    every: Callable[[Cluster], timedelta]
    concurrency: ConcurrencyLimit  # Its own, so that no kind starves another.


def _snapshot(cluster: Cluster) -> None:
    source, concurrency = cluster.source, TASKS["snapshot"].concurrency
    if isinstance(source, Kubeconfig | InCluster):
        follow(cluster, source, concurrency)
    elif source:
        log_snapshot(take_snapshot(cluster, partial(read_cluster, source), waiting=concurrency.released))


def _retention(cluster: Cluster) -> None:
    apply_retention(cluster, timezone.now())


TASKS = {
    "snapshot": Task(_snapshot, lambda cluster: cluster.interval, ConcurrencyLimit(_SNAPSHOTS_AT_ONCE)),
    "retention": Task(_retention, lambda _: timedelta(hours=1), ConcurrencyLimit(1)),
    "notify": Task(process_notifications, lambda _: timedelta(seconds=5), ConcurrencyLimit(4)),
    "replay": Task(make_ordered_replays, lambda _: timedelta(days=1), ConcurrencyLimit(1)),  # An order makes it due.
}


def schedule_snapshots(cluster: Cluster) -> None:
    """Take snapshots of a cluster starting now, or stop if it has no source."""
    if cluster.source:
        Job.objects.update_or_create(kind="snapshot", cluster=cluster, defaults={"due_at": timezone.now()})
    else:
        Job.objects.filter(kind="snapshot", cluster=cluster).delete()
    schedule_maintenance(cluster)


def schedule_maintenance(cluster: Cluster) -> None:
    """Keep a cluster's history in bounds and send its emails and alerts, even if it has no source."""
    for kind in ("retention", "notify"):
        first_run = timezone.now() + TASKS[kind].every(cluster)
        Job.objects.get_or_create(kind=kind, cluster=cluster, defaults={"due_at": first_run})


def follow_interval() -> None:
    """A HEADROOM_INTERVAL that was shortened counts now, and not once the old one has passed."""
    now = timezone.now()
    late = Job.objects.filter(kind="snapshot", cluster__own_interval=None, due_at__gt=now + settings.INTERVAL)
    late.update(due_at=now)


def pause_demo() -> None:
    Job.objects.filter(cluster__demo=True).delete()
