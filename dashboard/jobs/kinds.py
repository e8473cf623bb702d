"""What the jobs do. Each is a plain function, and safe to repeat."""

import logging
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from capacity.sources.source import read_cluster
from dashboard.history.models import Cluster
from dashboard.history.retention import apply_retention
from dashboard.history.snapshots import take_snapshot
from dashboard.jobs.models import Job
from dashboard.notify.work import attend_to

log = logging.getLogger(__name__)


class Kind(NamedTuple):
    work: Callable[[Cluster], None]
    every: Callable[[], timedelta]


def _snapshot(cluster: Cluster) -> None:
    if source := cluster.watched:
        snapshot = take_snapshot(cluster, partial(read_cluster, source))
        totals = snapshot.totals or {}
        log.info("%s: %s nodes and %s pods, in %.1f s", cluster, totals["nodes"], totals["pods"], snapshot.seconds)


KINDS = {
    "snapshot": Kind(_snapshot, lambda: settings.INTERVAL),
    "retention": Kind(lambda cluster: apply_retention(cluster, timezone.now()), lambda: timedelta(hours=1)),
    "notify": Kind(attend_to, lambda: timedelta(seconds=5)),
}


def watch(cluster: Cluster) -> None:
    """Take snapshots of a cluster with a source, starting now."""
    Job.objects.update_or_create(kind="snapshot", cluster=cluster, defaults={"due_at": timezone.now()})
    look_after(cluster)


def look_after(cluster: Cluster) -> None:
    """Keep a cluster's history in bounds and send its news, whether or not it is watched."""
    for kind in ("retention", "notify"):
        first_run = timezone.now() + KINDS[kind].every()
        Job.objects.get_or_create(kind=kind, cluster=cluster, defaults={"due_at": first_run})


def pause_demo() -> None:
    Job.objects.filter(cluster__demo=True).delete()
