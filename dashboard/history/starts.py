"""What the server adds to the estimates of start times: its record of runs, and the last estimates."""

from datetime import datetime, timedelta

from django.db.models import F, QuerySet, TextField
from django.db.models.functions import Cast

from capacity.cluster.runs import Run
from capacity.cluster.state import ClusterState
from capacity.report.starts import Starts
from capacity.serialization import from_json, from_plain
from capacity.simulation.starts.estimate import TrackRecord
from capacity.simulation.starts.estimator import LOOK_BACK, MOST_RUNS, PastRuns
from dashboard.history.models import Cluster, LatestStarts, RunRecord
from dashboard.history.versions import storable

TRACK_RECORD_LASTS = timedelta(hours=1)
PODS_PER_SECOND = 200  # Estimates cost as much as the rest of a snapshot, so a larger cluster keeps them for longer.


def past_runs(cluster: Cluster, now: datetime) -> PastRuns:
    rows = RunRecord.objects.filter(cluster=cluster, finished__range=(now - LOOK_BACK, now)).order_by(
        "-finished", "key"
    )
    runs = from_json(rows.values_list(Cast("data", TextField()), flat=True)[:MOST_RUNS], Run)
    stored = LatestStarts.objects.filter(cluster=cluster).values_list("track_record", flat=True).first()
    record = from_plain(stored, TrackRecord) if stored else None
    return PastRuns(runs, record if record and now - record.as_of < TRACK_RECORD_LASTS else None)


def starts_kept_until(cluster: Cluster, state: ClusterState) -> datetime | None:
    """If the latest snapshot's estimates will do for an interim snapshot of this state, the time when they will not."""
    made = _of_latest(cluster).values_list("estimated_at", flat=True).first()
    until = made and made + timedelta(seconds=len(state.pods) / PODS_PER_SECOND)
    return until if until and state.taken_at < until else None


def save_starts(cluster: Cluster, taken_at: datetime, starts: Starts | None) -> None:
    """With None, those of the latest snapshot are kept for the next."""
    if starts is None:
        _of_latest(cluster).update(taken_at=taken_at)
    elif starts.track_record:
        LatestStarts(cluster=cluster, taken_at=taken_at, estimated_at=taken_at, **storable(starts)).save()


def _of_latest(cluster: Cluster) -> QuerySet[LatestStarts]:
    return LatestStarts.objects.filter(cluster=cluster, taken_at=F("cluster__latest__taken_at"))
