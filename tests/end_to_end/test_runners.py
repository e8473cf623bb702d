"""`serve` and `worker` as processes, with things going wrong around them."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler

import psycopg
import pytest

from tests.support.control_plane import kubeconfig, serving
from tests.support.objects import node
from tests.support.servers import eventually, redis_server

DEAD_CLUSTERS = 6
BY_WORKLOAD = "/api/v1/usage/?by=workload"


@pytest.fixture
def redis():
    with redis_server() as server:
        yield server


@pytest.fixture
def silent_server():
    """Takes a request for nodes, and never answers it."""
    over, waiting = threading.Event(), []

    class Silent(BaseHTTPRequestHandler):
        def do_GET(self):
            if "nodes" not in self.path:
                return self.send_error(404)
            waiting.append(self.path)
            return over.wait()

    with serving(Silent) as url:
        yield url, waiting
        over.set()


def good_snapshots(product):
    return product.sql("SELECT count(*) FROM history_snapshot WHERE ok")[0][0]


def see_another_snapshot(product, why):
    before = good_snapshots(product)
    eventually(lambda: good_snapshots(product) > before, f"a snapshot {why}")


@pytest.mark.parametrize("runner", ["serve", "worker"])
def test_dead_clusters_delay_no_other_job_and_no_shutdown(runner, plane, product, silent_server, request):
    url, waiting = silent_server
    plane.create(node("a"))
    (product.folder / "dead").write_text(json.dumps(kubeconfig({"server": url}, {"token": "t"})))
    clusters = {f"dead-{n}": {"kubeconfig": "dead"} for n in range(DEAD_CLUSTERS)}
    clusters["well"] = {"kubeconfig": plane.kubeconfig, "interval": 1}
    product.env["HEADROOM_CLUSTERS"] = json.dumps(clusters)
    if runner == "worker":
        product.env["REDIS_URL"] = request.getfixturevalue("redis").url
    worker = product.start("worker", "--concurrency", "1") if runner == "worker" else None
    product.serve("--workers", "1")

    eventually(lambda: len(waiting) == DEAD_CLUSTERS, "every dead cluster to be called")
    product.sql("UPDATE jobs_job SET due_at = '2020-01-01' WHERE kind != 'snapshot'")
    see_another_snapshot(product, "of the live cluster")
    eventually(lambda: not product.sql("SELECT 1 FROM jobs_job WHERE due_at < '2021'"), "the other kinds of job")
    assert len(waiting) == DEAD_CLUSTERS and not product.sql("SELECT 1 FROM history_snapshot WHERE NOT ok")

    (stopping := worker or product.server).terminate()
    assert stopping.wait(30) == 0
    assert not product.sql("SELECT 1 FROM jobs_job WHERE lease IS NOT NULL")
    assert "well: 1 node and 0 pods" in (log := product.log.read_text()) and "Traceback" not in log


def test_workers_get_over_a_kill_restarts_and_a_newer_schema(postgres, redis, product):
    def nodes():
        return [row["name"] for row in product.api("clusters/default/nodes/").get("results", ())]

    def logged(text):
        eventually(lambda: text in product.log.read_text(), f"{text!r} in the log")

    heartbeat = product.folder / "heartbeat"
    product.env |= {"DATABASE_URL": postgres.new_database(), "REDIS_URL": redis.url, "HEADROOM_INTERVAL": "1"}
    product.env["HEADROOM_HEARTBEAT_FILE"] = str(heartbeat)
    doomed = product.start("worker")
    product.serve("--workers", "1", "--from", product.file(node("a")))
    eventually(lambda: nodes() == ["a"] and heartbeat.exists(), "the first snapshot")

    see_another_snapshot(product, "so that there is some usage")

    # A read whose client hangs up is cancelled, even while it waits in the database.
    with psycopg.connect(product.env["DATABASE_URL"]) as blocker:
        blocker.execute("LOCK history_workloadwait")
        stuck = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%SUM(%workloadwait%'"
        with closing(HTTPConnection(product.url.removeprefix("http://"))) as reader:
            reader.request("GET", BY_WORKLOAD)
            eventually(lambda: product.sql(stuck), "the read to begin")
        eventually(lambda: not product.sql(stuck), "the read to be cancelled")
    assert product.get(BY_WORKLOAD).status == 200

    # The blob is written after the rows, so its lock stops a snapshot halfway through its transaction.
    with psycopg.connect(product.env["DATABASE_URL"]) as blocker:
        blocker.execute("LOCK history_statecache IN EXCLUSIVE MODE")
        stuck = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%history_statecache%'"
        eventually(lambda: product.sql(stuck), "the worker to be halfway")
        doomed.kill()
        doomed.wait()
    assert product.sql(
        "SELECT count(*) FROM history_point WHERE time > (SELECT max(taken_at) FROM history_snapshot)"
    ) == [(0,)]
    assert nodes() == ["a"]
    product.file(node("b"))
    product.sql("UPDATE jobs_job SET leased_until = leased_until - interval '30 s', offered_at = NULL")  # Time passes.
    worker = product.start("worker")
    eventually(lambda: nodes() == ["b"], "another worker to take over")

    with redis.stopped():
        logged("Jobs are paused: REDIS_URL")
        assert nodes() == ["b"]
    see_another_snapshot(product, "once Redis is back")

    with postgres.stopped():
        assert (product.get("/healthz").status, product.get("/readyz").status) == (200, 503)
        logged("Jobs are paused: connection")
    see_another_snapshot(product, "once Postgres is back")
    assert nodes() == ["b"]

    product.sql("INSERT INTO django_migrations (app, name, applied) VALUES ('history', '9999_future', now())")
    logged("has migrated the database")
    eventually(lambda: not product.sql("SELECT 1 FROM jobs_job WHERE kind = 'snapshot' AND lease IS NOT NULL"), "rest")
    before, refused = good_snapshots(product), product.run("snapshot")
    assert refused.returncode == 2 and "upgrade this one too" in refused.stderr and good_snapshots(product) == before
    product.sql("DELETE FROM django_migrations WHERE name = '9999_future'")
    see_another_snapshot(product, "on its own schema again")

    assert worker.poll() is None and "Traceback" not in product.log.read_text()
    assert not product.sql("SELECT 1 FROM history_snapshot WHERE ok GROUP BY taken_at HAVING count(*) > 1")
    assert product.sql("SELECT DISTINCT totals ->> 'nodes' FROM history_snapshot WHERE ok") == [("1",)]

    with redis.stopped():
        eventually(lambda: product.log.read_text().count("Jobs are paused: REDIS_URL") > 1, "Redis to be missed")
        worker.terminate()
        assert worker.wait(30) == 0
