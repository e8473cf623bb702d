from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("history", "0018_past_indexes"),
    ]

    operations = [
        migrations.AddIndex(
            "workloadversion",
            models.Index(
                fields=["cluster", "until"], condition=models.Q(urgency__lte=1), name="workloads_needing_action"
            ),
        ),
    ]
