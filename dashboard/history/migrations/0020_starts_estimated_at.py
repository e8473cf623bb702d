from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("history", "0019_workloads_needing_action")]

    operations = [migrations.AddField("lateststarts", "estimated_at", models.DateTimeField(null=True))]
