from datetime import UTC, datetime

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("history", "0020_starts_estimated_at"),
    ]

    operations = [
        migrations.AddIndex(
            "podversion",
            models.Index(
                fields=["cluster", "-gpus", "key", "node", "workload", "id"],
                condition=models.Q(until=datetime(9999, 1, 1, tzinfo=UTC)),
                name="current_pods",
            ),
        ),
        migrations.RemoveIndex("podversion", "pods_by_gpus"),
    ]
