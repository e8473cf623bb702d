from django.db import models

from dashboard.history.models.clusters import Cluster


class Budget(models.Model):
    """A namespace's soft share of a cluster: one fraction, or a map from resource to fraction."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="budgets", db_index=False)
    namespace = models.CharField(max_length=63)
    share = models.JSONField()

    class Meta:
        ordering = ["cluster__name", "namespace"]
        constraints = [models.UniqueConstraint(fields=["cluster", "namespace"], name="one_budget_a_namespace")]

    def __str__(self) -> str:
        return f"{self.namespace} in {self.cluster}"
