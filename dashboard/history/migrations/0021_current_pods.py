from datetime import UTC, datetime

from django.db import migrations, models

from dashboard.history.expressions import OwnName


class Migration(migrations.Migration):
    dependencies = [
        ("history", "0020_starts_estimated_at"),
    ]

    operations = [
        migrations.RemoveIndex("podversion", "pods_by_gpus"),
        migrations.AddIndex(
            "podversion",
            models.Index(
                *("cluster", models.F("gpus").desc(), "key", OwnName("key"), OwnName("workload")),
                condition=models.Q(until=datetime(9999, 1, 1, tzinfo=UTC)),
                name="current_pods",
            ),
        ),
    ]
