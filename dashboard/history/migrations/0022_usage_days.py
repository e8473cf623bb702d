import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("history", "0021_current_pods"),
    ]

    operations = [
        migrations.CreateModel(
            name="UsageDay",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("part", models.TextField()),
                ("namespace", models.TextField()),
                ("workload", models.TextField()),
                ("owner", models.TextField()),
                ("what", models.TextField()),
                ("requested", models.FloatField(null=True)),
                ("waiting", models.FloatField(null=True)),
                ("queued", models.FloatField(null=True)),
                ("never", models.FloatField(null=True)),
                ("measured", models.FloatField(null=True)),
                ("used", models.FloatField(null=True)),
                ("idle", models.FloatField(null=True)),
                ("waits", models.TextField()),
                (
                    "cluster",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="history.cluster",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["cluster", "day"], name="history_usa_cluster_d6b09b_idx"),
                    models.Index(fields=["cluster", "part", "day"], name="history_usa_cluster_a8e965_idx"),
                ],
            },
        ),
    ]
