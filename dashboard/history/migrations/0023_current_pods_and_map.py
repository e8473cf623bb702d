from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("history", "0022_usage_days"),
    ]

    operations = [
        migrations.CreateModel(
            "LatestGpuMap",
            [
                ("cluster", models.OneToOneField("history.cluster", models.CASCADE, primary_key=True, serialize=False)),
                ("taken_at", models.DateTimeField()),
                ("data", models.BinaryField()),
            ],
        ),
        migrations.AddField("snapshot", "has_current_pods", models.BooleanField(db_default=False, default=False)),
        migrations.CreateModel(
            "CurrentPod",
            [
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("cpu", models.FloatField(null=True)),
                ("memory", models.FloatField(null=True)),
                ("gpus", models.BigIntegerField()),
                ("key", models.TextField()),
                ("node", models.TextField()),
                ("words", models.TextField()),
                ("namespace", models.TextField()),
                ("name", models.TextField()),
                ("created", models.TextField(null=True)),
                ("cluster", models.ForeignKey("history.cluster", models.CASCADE, related_name="+")),
            ],
        ),
    ]
