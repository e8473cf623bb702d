"""The ledger by workload. There are too many workloads to add to each one's day at every snapshot."""

from django.db import models

from dashboard.history.models.clusters import Cluster

OPEN = 1e15


class _WorkloadFigures(models.Model):
    namespace = models.TextField()
    workload = models.TextField()
    owner = models.TextField()
    what = models.TextField()
    requested = models.FloatField(null=True)
    waiting = models.FloatField(null=True)
    queued = models.FloatField(null=True)
    never = models.FloatField(null=True)
    measured = models.FloatField(null=True)
    used = models.FloatField(null=True)
    idle = models.FloatField(null=True)

    class Meta:
        abstract = True


class WorkloadSpan(_WorkloadFigures):
    """What a workload had of one thing from `start` to `end`, in GPUs or cores. One that has not ended is OPEN.

    Both are readings of the cluster's covered time, in seconds, which stands still during a gap. So a figure times
    the length of any part of a span is what is charged for that part. A span has stated figures, or else measured ones.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    since = models.DateTimeField()  # The time at `start`.
    start = models.FloatField()
    end = models.FloatField()
    downsampled = models.BooleanField(db_default=False)

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "end"]),
            models.Index(fields=["cluster", "namespace", "workload"]),
            models.Index(
                fields=["cluster", "since"], condition=models.Q(downsampled=False), name="spans_to_downsample"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.workload} since {self.since}"


class WorkloadWait(models.Model):
    """So many `pods` of a workload got a node on a UTC day, after the same rounded waits."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    day = models.DateField()
    namespace = models.TextField()
    gpu = models.TextField()
    workload = models.TextField()
    owner = models.TextField()
    seconds = models.BigIntegerField()
    total_seconds = models.BigIntegerField()
    pods = models.IntegerField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "day"])]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.workload} on {self.day}"


class UsageDay(_WorkloadFigures):
    """The spans and waits of a block of UTC days or hours that have ended, added up by workload and again by owner.

    Figures are multiplied by their seconds. Days without any row here are read from the spans and waits themselves.
    One row without a key marks each block. For a day's first hours, its `waits` is the id of the last wait counted.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    day = models.DateField()  # The block's first.
    part = models.TextField()  # Such as "gpus by owner" or "9 days cpu by owner", so a page reads only what it needs.
    waits = models.TextField()  # The two lists of a WaitDay in JSON, or empty if no pod started.

    class Meta:
        indexes = [models.Index(fields=["cluster", "day"]), models.Index(fields=["cluster", "part", "day"])]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.workload or self.owner} on {self.day}"
