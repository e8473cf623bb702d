"""The snapshot job of a live cluster. It goes on for as long as it holds its lease and the watches work."""

import gc
import logging
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial

from django.conf import settings
from django.utils import timezone
from msgspec.structs import replace

from capacity.cluster.state import ClusterState
from capacity.cluster.warnings import ClusterWarning
from capacity.errors import InputError
from capacity.progress import listener
from capacity.sources.apiserver.follower import Follower
from capacity.sources.source import InCluster, Kubeconfig, login_for
from capacity.wording.units import counted
from dashboard.history.ingest import OutOfOrderSnapshotError, take_snapshot
from dashboard.history.models import Cluster, Snapshot
from dashboard.history.versions import WrittenRows, storable
from dashboard.jobs.concurrency import ConcurrencyLimit, drop_connection, stopping
from dashboard.jobs.measurements import Measurements
from dashboard.jobs.models import Job
from dashboard.jobs.pace import Pace
from dashboard.jobs.pod_limits import PodLimits
from dashboard.startup import schema_is_newer

TICK_SECONDS = 0.5
CHECK_IN_SECONDS = 5.0

log = logging.getLogger(__name__)

_pace, _limits = Pace(), PodLimits()
_checking_in = ConcurrencyLimit(4)  # A hundred clusters must not open a hundred connections.


def follow(cluster: Cluster, source: Kubeconfig | InCluster, concurrency: ConcurrencyLimit) -> None:
    """Takes only one snapshot if the cluster cannot be followed. The caller has taken a place in `concurrency`."""
    with ExitStack() as stack:
        stack.callback(_limits.forget, cluster.pk)
        stack.callback(gc.collect)  # Other snapshots may keep the collector paused, and the next list needs the room.
        stack.callback(_pace.forget, cluster.pk)
        _FollowingJob(cluster, concurrency).run(source, stack)


def log_snapshot(snapshot: Snapshot) -> None:
    totals = snapshot.totals or {}
    nodes, pods = counted(totals["nodes"], "node"), counted(totals["pods"], "pod")
    log.info("%s: %s and %s, in %.1f s", snapshot.cluster, nodes, pods, snapshot.seconds)


def _pods_in(snapshot: Snapshot) -> int:
    return int((snapshot.totals or {})["pods"])


class _FollowingJob:
    _follower: Follower
    _is_followed = False

    def __init__(self, cluster: Cluster, concurrency: ConcurrencyLimit) -> None:
        self._cluster, self._concurrency, self._written = cluster, concurrency, WrittenRows()
        self._row = Cluster.objects.filter(pk=cluster.pk)
        # A takeover changes the lease, and a new source or interval changes the due time.
        self._job = Job.objects.filter(kind="snapshot", cluster=cluster).values_list("lease", "due_at")
        self._claimed = self._job.first()
        self._measurements = Measurements(cluster.name)
        self._recorded = self._shown = self._checked_in = time.monotonic()
        self._problem = ""  # As the pages show it.

    def run(self, source: Kubeconfig | InCluster, stack: ExitStack) -> None:
        cluster, read = self._cluster, partial(self._list_first, source, stack)
        measure, waiting = self._measurements.added_to, self._concurrency.released
        log_snapshot(snapshot := take_snapshot(cluster, read, waiting=waiting, measure=measure, written=self._written))
        if not self._is_followed:
            return
        _limits.note_stored(cluster.pk, _pods_in(snapshot))
        with self._concurrency.released():
            self._checked_in -= CHECK_IN_SECONDS
            try:
                while not stopping.is_set() and self._step():
                    stopping.wait(TICK_SECONDS)
            except InputError as error:
                self._show_problem(str(error))
                raise
        if self._job.first() == self._claimed:
            self._job.update(due_at=timezone.now())  # For whichever worker is to go on.

    def _list_first(self, source: Kubeconfig | InCluster, stack: ExitStack, _: datetime) -> ClusterState:
        cluster = self._cluster
        self._follower = follower = Follower(login_for(source))
        stack.callback(follower.close)
        stack.callback(listener.reset, listener.set(lambda _: _limits.note_progress(cluster.pk)))
        follower.start(partial(_limits.wait_to_list, cluster.pk, _pods_in(cluster.latest) if cluster.latest else None))
        self._measurements.ask(follower)
        self._measurements.take_answer()
        state = follower.cluster(timezone.now())  # It may have waited long for its turn.
        self._recorded = self._shown = time.monotonic()
        self._is_followed = not follower.no_watch and _limits.admit(cluster.pk, len(state.pods))
        if self._is_followed or follower.no_watch:
            return state
        no_room = ClusterWarning("not-followed", count=settings.MOST_FOLLOWED_PODS)
        return replace(state, notices=(*state.notices, no_room))

    def _step(self) -> bool:
        """False once the job is no longer this worker's to do."""
        follower, now = self._follower, time.monotonic()
        if now - self._recorded >= self._cluster.interval.total_seconds() and not self._measurements.is_asked:
            self._recorded = now
            self._measurements.ask(follower)
        is_due = self._measurements.is_answered
        follower.catch_up()
        if problem := follower.problem:
            if is_due:  # The job starts over with a list, which either mends it or is recorded as a failure.
                raise InputError(problem)
            self._show_problem(problem)
        may_show = now - self._shown >= _pace.seconds
        if may_show and not follower.has_changed:
            _pace.forget(self._cluster.pk)
        kept_until = self._written.starts_kept_until
        has_news = follower.has_changed or (kept_until and timezone.now() >= kept_until)
        if follower.is_in_step and (is_due or self._problem or (has_news and may_show)):
            if is_due:
                self._measurements.take_answer()
                follower.refresh()
            with self._concurrency.taken():
                if not self._is_ours():
                    return False
                self._take_snapshot(interim=not is_due)
                return self._check_in()
        if now - self._checked_in >= CHECK_IN_SECONDS:
            with _checking_in.taken():
                return self._check_in()
        return True

    def _take_snapshot(self, *, interim: bool) -> None:
        started, cluster, read = time.monotonic(), self._cluster, self._follower.cluster
        measure, waiting = self._measurements.added_to, self._concurrency.released
        self._shown, self._problem, cpu_before = started, "", time.thread_time()
        with suppress(OutOfOrderSnapshotError):  # `headroom snapshot` has just stored a newer one.
            snapshot = take_snapshot(
                cluster, read, waiting=waiting, measure=measure, interim=interim, written=self._written
            )
            if interim:
                _pace.note(cluster.pk, time.thread_time() - cpu_before)
            else:
                log_snapshot(snapshot)
                _limits.note_stored(cluster.pk, _pods_in(snapshot))
        Job.objects.filter(kind="notify", cluster=cluster).update(due_at=timezone.now())

    def _is_ours(self) -> bool:
        return self._job.first() == self._claimed and not schema_is_newer()

    def _check_in(self) -> bool:
        self._checked_in = time.monotonic()
        if (is_ours := self._is_ours()) and self._follower.is_in_step:
            self._row.update(followed_at=timezone.now())
        drop_connection()
        return is_ours

    def _show_problem(self, problem: str) -> None:
        """It is no gap in history, unless it lasts until a snapshot is due."""
        if problem != self._problem:
            with _checking_in.taken():
                if self._is_ours():
                    self._row.update(error=storable(problem))
                drop_connection()
            if not self._problem:
                log.warning("%s is stale: %s", self._cluster, problem)
            self._problem = problem
