"""Keeping CurrentPod in step with the versions of pods. The database copies them."""

from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import F, FloatField, Max, TextField, Value
from django.db.models.functions import Cast, Concat, Upper

from capacity.resources.names import CPU, MEMORY
from dashboard.history.expressions import AsAscii, TextInside, stored_name
from dashboard.history.models import FOREVER, Cluster, CurrentPod, PodVersion, Snapshot

_COLUMNS: dict[str, Any] = {
    **{name: F(name) for name in ("id", "cluster_id", "gpus", "key", "node", "namespace")},
    **{name: Cast(TextInside.data("requests", name), FloatField()) for name in (CPU, MEMORY)},
    "words": Upper(AsAscii(Concat("key", Value(" "), "node", Value(" "), "workload", output_field=TextField()))),
    "name": TextInside.data("name"),
    "created": stored_name("created"),
}


def update_current_pods(cluster: Cluster, previous: Snapshot | None, taken_at: datetime) -> None:
    """Once the versions of the snapshot at that time are saved."""
    copies, versions = CurrentPod.objects.filter(cluster=cluster), PodVersion.objects.filter(cluster=cluster)
    if previous and previous.has_current_pods:
        CurrentPod.objects.filter(pk__in=versions.filter(until=taken_at).values("pk")).delete()
    else:
        copies.delete()
    new = versions.filter(until=FOREVER, pk__gt=copies.aggregate(last=Max("pk", default=0))["last"])
    select, parameters = new.values_list(*_COLUMNS.values()).query.sql_with_params()
    columns = ", ".join(map(connection.ops.quote_name, _COLUMNS))
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {CurrentPod._meta.db_table} ({columns}) {select}", parameters)
