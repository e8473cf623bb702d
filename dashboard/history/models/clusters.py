from datetime import datetime, timedelta
from typing import Any, Self
from uuid import UUID, uuid4

from django.conf import settings
from django.db import models
from django.utils import timezone

from capacity.serialization import from_plain
from capacity.sources.source import Source
from dashboard.history.unstored import NOT_STORED, is_unstored

FOLLOWER_MISSED_AFTER = timedelta(seconds=45)  # Enough for a lease to run out, and another worker to list.


class ClusterQuerySet(models.QuerySet["Cluster"]):
    def in_use(self) -> "ClusterQuerySet":
        """Real clusters that have a source, are declared or have data, rather than only a failed attempt."""
        return self.filter(demo=False).exclude(stored_source__isnull=True, latest__isnull=True, declared=False)


class Cluster(models.Model):
    name = models.CharField(max_length=63, unique=True)
    stored_source = models.JSONField(null=True, db_column="source")  # Never holds credentials.
    own_interval = models.DurationField(null=True)
    declared = models.BooleanField(default=False, db_default=False)  # By HEADROOM_CLUSTERS.
    demo = models.BooleanField(default=False)
    latest = models.ForeignKey("Snapshot", models.SET_NULL, null=True, related_name="+")  # The last good one.
    error = models.TextField(default="")  # Of the last attempt, if it failed.
    followed_at = models.DateTimeField(null=True)  # When a worker last found its watches in order.

    objects = ClusterQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    def keep_snapshot(self, taken_at: datetime) -> None:
        """Because a message links to it."""
        self.snapshots.filter(taken_at=taken_at, interim=True, linked=False).update(linked=True)

    @classmethod
    def from_db(cls, *row: Any, **more: Any) -> Self:
        """With the one error that a full database cannot hold, so that every reader of `error` gets it."""
        cluster = super().from_db(*row, **more)
        if is_unstored(cluster.name):
            cluster.error = NOT_STORED
        return cluster

    @property
    def source(self) -> Source | None:
        """None for a cluster that only gets dumps."""
        source: Source | None = from_plain(self.stored_source, Source | None)  # type: ignore[arg-type]
        return source

    @property
    def interval(self) -> timedelta:
        """Between its snapshots, or between the dumps that are expected of it."""
        interval: timedelta = self.own_interval or settings.INTERVAL
        return interval

    @property
    def is_regular(self) -> bool:
        """Whether a snapshot that does not come is missed. With no interval declared, a dump holds until the next."""
        return not self.demo and bool(self.source or self.own_interval)

    @property
    def stale_after(self) -> timedelta:
        """How long a snapshot may go without a successor before data counts as missing."""
        last_duration = timedelta(seconds=self.latest.seconds if self.latest else 0)
        return 2 * (self.interval + last_duration) + timedelta(seconds=30)

    @property
    def is_followed(self) -> bool:
        """Whether the latest snapshot came from a watch, so that a change should soon bring another."""
        return bool(self.source and self.latest and self.followed_at and self.followed_at >= self.latest.taken_at)

    @property
    def stale(self) -> bool:
        if self.error or self.latest is None:
            return True
        if self.followed_at and self.is_followed:
            return timezone.now() - self.followed_at > FOLLOWER_MISSED_AFTER + timedelta(seconds=self.latest.seconds)
        return timezone.now() - self.latest.taken_at > self.stale_after

    @property
    def recorded(self) -> "Snapshot | None":
        """The last snapshot that the charts and the ledger know of."""
        return self.latest and self.latest.recorded


class Snapshot(models.Model):
    """One attempt, good or failed."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="snapshots", db_index=False)
    uuid = models.UUIDField(default=uuid4, editable=False)  # Those stored before this column all share one.
    taken_at = models.DateTimeField()
    ok = models.BooleanField()
    error = models.TextField(default="")
    seconds = models.FloatField(default=0)
    totals = models.JSONField(null=True)
    notices = models.JSONField(default=list)
    # Taken between two intervals to show a change. It adds nothing to history, and is soon deleted unless `linked`.
    interim = models.BooleanField(default=False, db_default=False)
    linked = models.BooleanField(default=False, db_default=False)  # From a message.
    # Whether CurrentPod was brought up to it. A worker of an earlier release may still run during an upgrade.
    has_current_pods = models.BooleanField(default=False, db_default=False)

    class Meta:
        indexes = [models.Index(fields=["cluster", "taken_at"])]

    def __str__(self) -> str:
        return f"{self.cluster} at {self.taken_at}"

    @property
    def key(self) -> tuple[int, UUID]:
        """The number alone would not do, since a restored database uses numbers again."""
        return self.pk, self.uuid

    @property
    def recorded(self) -> "Snapshot | None":
        """The last one up to this that added to history."""
        if not self.interim:
            return self
        earlier = Snapshot.objects.filter(cluster=self.cluster_id, ok=True, interim=False, taken_at__lt=self.taken_at)
        return earlier.order_by("taken_at").last()


class StateCache(models.Model):
    """The latest snapshot's whole Cluster, for the what-if. Deleting it loses nothing but that."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True)
    taken_at = models.DateTimeField()
    data = models.BinaryField()

    def __str__(self) -> str:
        return f"{self.cluster} at {self.taken_at}"


class LatestGpuMap(models.Model):
    """The latest snapshot's CardMap for readers of the whole cluster, as compressed JSON."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True)
    taken_at = models.DateTimeField()
    data = models.BinaryField()

    def __str__(self) -> str:
        return f"{self.cluster} at {self.taken_at}"


class LatestUtilization(models.Model):
    """GPU use at the latest snapshot. It changes every time, so of its past only sums are kept."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True)
    taken_at = models.DateTimeField()
    summary = models.JSONField()
    workloads = models.JSONField()
    cards = models.JSONField()
    recorded_workloads = models.JSONField(null=True)  # At an interim snapshot, the `workloads` that the ledger awaits.

    def __str__(self) -> str:
        return f"{self.cluster} at {self.taken_at}"


class LatestStarts(models.Model):
    """Start times at the latest snapshot. They move with the clock, and would change the rows every time."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True)
    taken_at = models.DateTimeField()
    estimated_at = models.DateTimeField(null=True)  # Earlier, if interim snapshots have kept them.
    of_queued = models.JSONField()
    of_workload = models.JSONField()
    track_record = models.JSONField()

    def __str__(self) -> str:
        return f"{self.cluster} at {self.taken_at}"
