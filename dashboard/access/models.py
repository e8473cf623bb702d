from django.conf import settings
from django.db import models


class Grant(models.Model):
    """One role of one user. A viewer with a blank `cluster` or `namespace` sees them all; an admin always does."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="grants")
    admin = models.BooleanField(default=False)
    cluster = models.CharField(max_length=63, blank=True, default="")
    namespace = models.CharField(max_length=63, blank=True, default="")

    def __str__(self) -> str:
        return "admin" if self.admin else f"viewer of {self.cluster or '*'}/{self.namespace or '*'}"
