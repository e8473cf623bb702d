from django.db import models

from dashboard.history.models.clusters import Cluster


class CurrentPod(models.Model):
    """What the latest snapshot's pods are searched and sorted by. Their versions are wide, and lie among ended ones."""

    id = models.BigIntegerField(primary_key=True)  # That of its PodVersion.
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    cpu = models.FloatField(null=True)
    memory = models.FloatField(null=True)
    gpus = models.BigIntegerField()
    key = models.TextField()
    node = models.TextField()
    words = models.TextField()  # Its key, node and workload, with ASCII letters in upper case.
    namespace = models.TextField()
    name = models.TextField()
    created = models.TextField(null=True)  # noqa: DJ001 - It is sorted as in the version's `data`.

    def __str__(self) -> str:
        return self.key
