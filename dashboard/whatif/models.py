from django.core.validators import RegexValidator
from django.db import models


class Preset(models.Model):
    """A saved request, which a what-if can start from."""

    name = models.CharField(
        max_length=63,
        unique=True,
        validators=[RegexValidator(r"^\w[\w. -]*\Z", "Use letters, digits, spaces, dots, - and _.")],
    )
    requests = models.JSONField()
    gpu_model = models.CharField(max_length=253, blank=True, default="")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
