from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("history", "0023_current_pods_and_map"),
    ]

    operations = [
        migrations.AddField("nodeversion", "facts", models.CharField(db_default="", max_length=24)),
        migrations.AddField("workloadversion", "held_kind", models.BigIntegerField(null=True)),
        migrations.AddField("workloadversion", "held_gpus", models.FloatField(db_default=0)),
        migrations.AddField("workloadversion", "held_millicores", models.FloatField(db_default=0)),
        migrations.AddField("workloadversion", "held_memory", models.FloatField(db_default=0)),
    ]
