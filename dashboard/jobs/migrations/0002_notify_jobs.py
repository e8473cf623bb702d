from typing import Any

from django.db import migrations
from django.db.models import Q
from django.utils import timezone


def add_notify_jobs(apps: Any, _: object) -> None:
    """Each cluster that was stored before there were emails. A paused demo stays without jobs."""
    clusters, jobs = apps.get_model("history", "Cluster").objects, apps.get_model("jobs", "Job").objects
    for cluster in clusters.filter(Q(demo=False) | Q(jobs__isnull=False)).distinct():
        jobs.get_or_create(kind="notify", cluster=cluster, defaults={"due_at": timezone.now()})


class Migration(migrations.Migration):
    dependencies = [("jobs", "0001_initial")]
    operations = [migrations.RunPython(add_notify_jobs, migrations.RunPython.noop)]
