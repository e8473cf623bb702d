"""Taking a snapshot. It is stored whole or not at all, and a failure is a recorded gap, never a zero."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from django.db import Error, OperationalError, transaction
from django.utils import timezone

from capacity.cluster.codec import pack
from capacity.cluster.state import ClusterState
from capacity.errors import InputError
from capacity.gc_pause import paused_gc
from capacity.memo import NO_MEMO
from capacity.report.analyse import Analysis, analyse
from capacity.sources.dcgm import with_gpu_use
from capacity.times import iso
from dashboard.config.prometheus import prometheus_for
from dashboard.history import demand, ledger, series
from dashboard.history.current_pods import update_current_pods
from dashboard.history.faults import FaultDiff
from dashboard.history.gpu_map import gpu_map_to_store
from dashboard.history.models import VERSIONED, Cluster, LatestUtilization, Snapshot, StateCache
from dashboard.history.node_templates import with_known_templates
from dashboard.history.runs import RunDiff
from dashboard.history.starts import past_runs, save_starts, starts_kept_until
from dashboard.history.unstored import NOT_STORED, set_unstored
from dashboard.history.versions import VersionDiff, WrittenRows, storable
from dashboard.history.workload_ledger import SpanDiff, accrue_use, recorded_use

KEEP_FIXES_ABOVE = 7500  # Pods. A smaller cluster can afford to search again at every change.


class OutOfOrderSnapshotError(InputError):
    """A snapshot that is at least as new is stored already."""


def take_snapshot(
    cluster: Cluster,
    read: Callable[[datetime], ClusterState],
    at: datetime | None = None,
    waiting: Callable[[], AbstractContextManager[None]] = nullcontext,
    *,
    handed_in: bool = False,
    with_starts: bool = True,
    measure: Callable[[ClusterState], ClusterState] | None = None,
    interim: bool = False,
    written: WrittenRows | None = None,
) -> Snapshot:
    """Read (inside `waiting`), analyse and store. An error is recorded as a failed attempt, and then raised.

    What was `handed_in` is no look at the cluster, so its failure leaves no gap. If it is at fault, it leaves nothing.
    """
    started, taken_at = time.monotonic(), at or timezone.now()
    _latest_before(cluster, taken_at)
    try:
        with paused_gc():
            prometheus = None if cluster.demo else prometheus_for(cluster.name)
            measure = measure or partial(with_gpu_use, prometheus=prometheus)
            with waiting():
                state = measure(read(taken_at))
            kept_until = starts_kept_until(cluster, state) if interim else None
            past = partial(past_runs, cluster, state.taken_at) if with_starts and not kept_until else None
            memo, keeps_fixes = written.memo if written else NO_MEMO, interim and len(state.pods) > KEEP_FIXES_ABOVE
            analysis = analyse(with_known_templates(state, cluster), past, memo, keeps_fixes=keeps_fixes)
            snapshot = store(
                cluster, analysis, started, interim=interim, written=written, keeps_starts=bool(kept_until)
            )
            if written:
                written.starts_kept_until = kept_until
            analysis.cluster.forget_lookups()
            del state, analysis, past  # So the first collection frees them. Once they are old, it could be hours.
    except Exception as error:
        if not isinstance(error, InputError if handed_in else OutOfOrderSnapshotError):
            try:
                _record_failure(cluster, taken_at, _shown(error), time.monotonic() - started, is_gap=not handed_in)
                set_unstored(cluster.name, failing=False)
            except Error:  # The database may be what failed, and the first error says why.
                report_unstored(cluster)
        raise
    set_unstored(cluster.name, failing=False)
    return snapshot


def report_unstored(cluster: Cluster) -> None:
    """Show that an attempt failed, although the database has no room for a record of it."""
    set_unstored(cluster.name, failing=True)
    with suppress(Error):  # A row that exists may still be changed.
        Cluster.objects.filter(pk=cluster.pk).update(error=NOT_STORED)


def record_refusal(name: str, taken_at: datetime, error: InputError) -> None:
    """A bad upload says nothing about the cluster, but its sender may be a script that nobody watches."""
    if not isinstance(error, OutOfOrderSnapshotError):
        with suppress(Error, Cluster.DoesNotExist):
            attempts = Cluster.objects.get(name=name).snapshots
            attempts.create(taken_at=taken_at, ok=False, error=storable(f"the upload was refused: {error}"))


def _shown(error: Exception) -> str:
    """Other exceptions' texts may quote anything, so they go to the log and not to the pages."""
    if isinstance(error, OperationalError):
        return NOT_STORED
    return str(error) if isinstance(error, InputError) else f"internal error ({type(error).__name__}); see the log"


def store(
    cluster: Cluster,
    analysis: Analysis,
    started: float,
    *,
    interim: bool = False,
    written: WrittenRows | None = None,
    keeps_starts: bool = False,
) -> Snapshot:
    """With `written`, rows are compared with those that this process stored last, and not with the database's."""
    taken_at, blob = analysis.cluster.taken_at, pack(analysis.cluster)  # Before any lock is held.
    while True:
        latest, previous = _latest_before(cluster, taken_at), cluster.recorded
        faults = FaultDiff(cluster, analysis)
        dated = replace(analysis, faults=faults.faults)
        gpu_map = gpu_map_to_store(cluster, dated)
        known = written.tables if written and latest and written.snapshot == latest.key else {}
        differences = {model: VersionDiff(model, cluster, dated, known.get(model)) for model in VERSIONED}
        record_history = None if interim else _history_writer(cluster, analysis, previous)
        with transaction.atomic():
            # The differences were worked out with no lock held, and are right only if nothing was stored meanwhile.
            locked = Cluster.objects.select_for_update().get(pk=cluster.pk)
            if locked.latest_id != cluster.latest_id:
                continue
            for difference in differences.values():
                difference.save()
            update_current_pods(cluster, latest, taken_at)
            faults.save()
            if record_history:
                record_history()
            StateCache(cluster=cluster, taken_at=taken_at, data=blob).save()
            if gpu_map:
                gpu_map.save()
            save_starts(cluster, taken_at, None if keeps_starts else analysis.starts)
            if analysis.measured:
                use = LatestUtilization(cluster=cluster, taken_at=taken_at, **storable(analysis.measured))
                use.recorded_workloads = recorded_use(cluster, previous.taken_at) if interim and previous else None
                use.save()
            cluster.error = ""
            cluster.latest = snapshot = Snapshot.objects.create(
                cluster=cluster,
                taken_at=taken_at,
                ok=True,
                interim=interim,
                has_current_pods=True,
                seconds=time.monotonic() - started,
                totals=storable(analysis.totals),
                notices=storable(analysis.notices),
            )
            cluster.save(update_fields=["latest", "error"])
        if written:
            written.tables = {model: each.note_saved() for model, each in differences.items()}
            written.snapshot = snapshot.key
        return snapshot


def _history_writer(cluster: Cluster, analysis: Analysis, previous: Snapshot | None) -> Callable[[], None]:
    """Works out what a snapshot adds to the charts, the ledger and the record of runs. The result writes it."""
    taken_at, before = analysis.cluster.taken_at, previous.taken_at if previous else None
    runs, spans = RunDiff(cluster, analysis.cluster, before), SpanDiff(cluster, analysis)

    def write() -> None:
        if previous:
            _account_for_time_since(previous, cluster, taken_at)
            ledger.record_waits(cluster, _open_since(previous, cluster, taken_at), analysis)
        runs.save()
        spans.save()
        ledger.record_teams(cluster, analysis)
        series.record(cluster, analysis)
        demand.record(cluster, before, taken_at)

    return write


def _latest_before(cluster: Cluster, taken_at: datetime) -> Snapshot | None:
    cluster.refresh_from_db()
    if cluster.latest and cluster.latest.taken_at >= taken_at:
        latest = iso(cluster.latest.taken_at)
        raise OutOfOrderSnapshotError(
            f"{cluster} has a snapshot at {latest}, so not at {iso(taken_at)}; load dumps oldest first"
        )
    return cluster.latest


def _open_since(previous: Snapshot, cluster: Cluster, now: datetime) -> datetime:
    """How far back a snapshot may add to the ledger. Earlier time was shown as a gap, and may have been billed so."""
    return max(previous.taken_at, now - cluster.stale_after) if cluster.is_regular else previous.taken_at


def _account_for_time_since(previous: Snapshot, cluster: Cluster, now: datetime) -> None:
    if series.has_gap(cluster, previous.taken_at, now):
        return  # A failure has left one. One for this very time is filled.
    if _open_since(previous, cluster, now) > previous.taken_at:
        series.record_gap(cluster, previous.taken_at + cluster.stale_after / 2)
    else:
        accrue_use(cluster, previous.taken_at, now)
        ledger.accrue(cluster, previous.taken_at, now)


@transaction.atomic
def _record_failure(cluster: Cluster, taken_at: datetime, message: str, seconds: float, *, is_gap: bool) -> None:
    message = storable(message)
    locked = Cluster.objects.select_for_update().get(pk=cluster.pk)
    Snapshot.objects.create(cluster=cluster, taken_at=taken_at, ok=False, error=message, seconds=seconds)
    if locked.latest is None or locked.latest.taken_at < taken_at:
        Cluster.objects.filter(pk=cluster.pk).update(error=message)
        if is_gap:
            series.record_gap(cluster, taken_at)
