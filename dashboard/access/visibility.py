"""The one queryset behind every page and API route."""

from datetime import datetime

from django.conf import settings
from django.db.models import QuerySet
from django.http import Http404
from django.utils import timezone

from capacity.errors import choices
from capacity.times import parse_time
from dashboard.history.models import Cluster
from dashboard.history.moments import Moment


def visible_clusters() -> QuerySet[Cluster]:
    """The demo or real clusters, never both."""
    clusters = Cluster.objects.select_related("latest").order_by("name")
    if settings.ONLY_DEMO or (not clusters.in_use().exists() and clusters.filter(demo=True).exists()):
        return clusters.filter(demo=True)
    return clusters.filter(demo=False)


def visible_cluster(name: str) -> Cluster:
    clusters = visible_clusters()
    if (cluster := clusters.filter(name=name).first()) is None:
        raise Http404(f"No cluster is named {name[:63]!r}; {choices(name, (each.name for each in clusters))}")
    return cluster


def moment_of(cluster: Cluster, at: str | None) -> Moment:
    """The cluster at its latest snapshot, or at the last one up to the time that `?at=` gives."""
    time: datetime | None = parse_time("at", at, timezone.now()) if at else None
    return Moment.of(cluster, time)
