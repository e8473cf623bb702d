import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from capacity.sources.source import Dumps
from dashboard.history.clusters import set_source
from dashboard.history.models import Snapshot
from dashboard.jobs import kinds, leases
from dashboard.jobs.leases import due_jobs, run_job
from dashboard.jobs.models import Job
from tests.support.objects import dump, node
from tests.support.servers import eventually


@pytest.fixture
def job(transactional_db, tmp_path):
    (tmp_path / "dump.json").write_bytes(dump(node("a")))
    kinds.watch(set_source("prod", Dumps((str(tmp_path / "dump.json"),))))
    return Job.objects.get(kind="snapshot")


def test_of_many_racing_workers_one_takes_the_snapshot(job):
    together = threading.Barrier(6)

    def work(_):
        together.wait()
        try:
            return run_job(job.pk)
        finally:
            connection.close()

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(work, range(6))) == [False] * 5 + [True]
    assert Snapshot.objects.get().ok


def test_a_dead_workers_job_is_taken_over_when_its_lease_ends(job):
    Job.objects.update(lease=uuid.uuid4(), leased_until=timezone.now() + timedelta(seconds=30))
    assert not run_job(job.pk)
    Job.objects.update(leased_until=timezone.now())
    assert run_job(job.pk)


def test_downtime_leaves_no_backlog(job):
    Job.objects.filter(pk=job.pk).update(due_at=timezone.now() - timedelta(days=7))
    assert run_job(job.pk) and not due_jobs().exists()
    assert Job.objects.get(pk=job.pk).due_at > timezone.now() + timedelta(minutes=4)


def test_a_failed_snapshot_is_recorded_and_tried_again_soon(job, tmp_path):
    (tmp_path / "dump.json").unlink()
    assert run_job(job.pk)
    job.refresh_from_db()
    assert "No such file" in Snapshot.objects.get(ok=False).error
    assert job.lease is None and timezone.now() < job.due_at <= timezone.now() + timedelta(minutes=1)


def test_a_slow_job_renews_its_lease(job, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_EVERY", timedelta(milliseconds=20))
    renewals = []

    def slow(cluster):
        first = Job.objects.get(pk=job.pk).leased_until
        renewals.append(eventually(lambda: Job.objects.get(pk=job.pk).leased_until > first, "a renewal", 10))

    monkeypatch.setitem(kinds.KINDS, "snapshot", kinds.KINDS["snapshot"]._replace(work=slow))
    assert run_job(job.pk) and renewals == [True]
