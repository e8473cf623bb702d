"""python -m benchmarks.first_requests DUMP.json: each page's first request after a change, against the demo's.

DATABASE_URL must name a database for it alone. Postgres must run on this machine, so that its CPU time can be
counted, and the user must be a superuser. A second run only times the pages again. Exits 1 if the target is missed.
"""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.history import INTERVAL, churning
from capacity.sources.source import Dumps, read_cluster
from capacity.times import iso
from capacity.timeseries.time_range import DEFAULT_DAYS, midnight
from dashboard.startup import prepare

MOST_TIMES_THE_DEMO = 5
NAME = "benchmark"
DAY = timedelta(days=1)

# Addresses under a cluster's pages, or under its API if they start with `api/`.
PLAIN = """
    ./ gpus/ gpus/cards/ gpus/stranded/ gpus/racks/ faults/ faults/history/ namespaces/ namespaces/{namespace}/ nodes/
    nodes/{node}/ pools/ workloads/ workloads/{workload}/ pending/ pending/{pending}/ queued/ pods/ search/?q={node}
    forecast/ usage/ changes/ snapshots/ api/ api/gpus/ api/devices/ api/stranded/ api/topology/ api/job-room/
    api/faults/ api/namespaces/ api/nodes/ api/nodes/{node}/ api/pools/ api/workloads/ api/pending/ api/queued/
    api/pods/ api/pods/{pending}/ api/snapshots/ api/gpu-map/ api/forecast/ api/usage/ api/changes/
    api/trends/?from=7d api/trends/?from=365d api/trends/?from=365d&namespace={namespace} /metrics
    what-if/?gpu=1 what-if/?gpu=8&replicas=8
"""
FILTERED = """
    pods/?namespace={namespace} pods/?node={node} pods/?model={model} pods/?search={node} pods/?ordering=name
    pods/?ordering=-requests.cpu nodes/?model={model} nodes/?ordering=-free.cpu workloads/?namespace={namespace}
    workloads/?waiting=true workloads/?ordering=since pending/?flagged=true pending/?namespace={namespace} search/?q=7
    changes/?since=7d usage/?by=workload usage/?by=owner api/pods/?namespace={namespace}
    api/pods/?page=2&page_size=20&at={now} api/why/?name={pod}
    search/?q=nothing usage/?by=workload&show=cpu
"""
OF_A_VIEWER = """
    ./ namespaces/{namespace}/ nodes/ workloads/ pending/ pods/ usage/ changes/ api/pods/ /metrics
"""
IN_THE_PAST = """
    ./ gpus/racks/ namespaces/{namespace}/ nodes/ nodes/{node}/ workloads/ pending/ pods/ changes/ api/pods/
"""


def fill(dump: str, span: timedelta) -> None:
    from django.db import connection
    from django.utils import timezone

    from benchmarks.past import add_a_year_of_series, add_history, add_run_times
    from dashboard.history.clusters import real_cluster
    from dashboard.history.demo import ensure_demo
    from dashboard.history.ingest import take_snapshot

    if not (cluster := real_cluster(NAME)).latest:
        ensure_demo()
        last = midnight(timezone.now().date()) - INTERVAL  # Usage costs most at the end of a day.
        for state in islice(churning(read_cluster(Dumps((dump,))), last - 2 * INTERVAL), 3):
            take_snapshot(cluster, lambda _, state=state: state, state.taken_at)  # type: ignore[misc]
        add_a_year_of_series(cluster, INTERVAL)
        add_history(cluster, INTERVAL, span, whole_at=[DAY, 7 * DAY, span / 2, span / 2 + DAY])
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE" if connection.vendor == "postgresql" else "SELECT 1")
    add_run_times(cluster, INTERVAL)


def add_up_usage(span: timedelta) -> None:
    """As the hourly clean-up would have. The rest of it would delete the oldest of the rows that were filled in."""
    from django.db import connection
    from django.utils import timezone

    from dashboard.history.models import Cluster, UsageDay
    from dashboard.history.usage_days import add_up_days

    for cluster in Cluster.objects.all():
        add_up_days(cluster, (timezone.now() - max(span, DEFAULT_DAYS * DAY) - DAY).date())
    with connection.cursor() as cursor:
        cursor.execute(f"VACUUM ANALYZE {UsageDay._meta.db_table}" if connection.vendor == "postgresql" else "SELECT 1")


def cpu_clock() -> Callable[[], float]:
    """Of this process, and of the one in which Postgres serves it."""
    from django.db import connection

    if connection.vendor != "postgresql":
        return time.process_time
    with connection.cursor() as cursor:
        cursor.execute("SET max_parallel_workers_per_gather = 0")  # Their time would go uncounted.
        cursor.execute("SELECT pg_backend_pid()")
        counters = Path(f"/proc/{cursor.fetchone()[0]}/schedstat")
    return lambda: time.process_time() + int(counters.read_text().split()[0]) / 1e9


def client_for(username: str, **grant: object) -> Any:
    from django.contrib.auth.models import User
    from django.test import Client

    from dashboard.access.models import Grant

    client, user = Client(), User.objects.get_or_create(username=username)[0]
    Grant.objects.get_or_create(user=user, **grant)
    client.force_login(user)
    return client


def requests_of(name: str, ago: timedelta) -> dict[str, tuple[Any, str]]:
    """By label, a client and an address."""
    from django.conf import settings

    from dashboard.history.models import Cluster

    settings.ONLY_DEMO, settings.ALLOWED_HOSTS = name == "demo", ["*"]
    admin, api, latest = (
        client_for("admin", admin=True),
        f"/api/v1/clusters/{name}/",
        Cluster.objects.get(name=name).latest,
    )
    assert latest

    def first(path: str) -> dict[str, str]:
        row: dict[str, str] = admin.get(api + path).json()["results"][0]
        return row

    pending = first("pending/")
    names = {
        "namespace": pending["namespace"],
        "pod": pending["name"],
        "pending": "{namespace}/{name}".format_map(pending),
        "workload": "{namespace}/{kind}/{name}".format_map(first("workloads/?ordering=-gpus")),
        "node": first("nodes/?ordering=-pods")["name"],
        "model": first("gpus/")["model"],
        "now": iso(latest.taken_at),
    }
    viewer = client_for(f"viewer-of-{name}", cluster=name, namespace=names["namespace"])

    def address(path: str) -> str:
        root = "" if path.startswith("/") else api if path.startswith("api/") else f"/clusters/{name}/"
        return root + path.removeprefix("api/").removeprefix("./").format_map(names)

    return {
        **{f"plain {path}": (admin, address(path)) for path in PLAIN.split()},
        **{f"filtered {path}": (admin, address(path)) for path in FILTERED.split()},
        **{f"viewer {path}": (viewer, address(path)) for path in OF_A_VIEWER.split()},
        **{f"past {path}": (admin, f"{address(path)}?at={iso(latest.taken_at - ago)}") for path in IN_THE_PAST.split()},
    }


def first_request(client: Any, url: str, clock: Callable[[], float]) -> float:
    """It finds nothing that an earlier request left, which is the most that a new snapshot can cost it."""
    from dashboard.queries import cache

    cache.clear()
    cache.STATES.collect()  # Or the demo's turn would pay for freeing the large cluster.
    return next_request(client, url, clock)


def next_request(client: Any, url: str, clock: Callable[[], float]) -> float:
    started = clock()
    if (status := client.get(url).status_code) not in (200, 302):
        sys.exit(f"{url}: {status}")
    return clock() - started


def timed(name: str, client: Any, url: str, clock: Callable[[], float]) -> tuple[float, float]:
    from django.conf import settings

    settings.ONLY_DEMO = name == "demo"
    return first_request(client, url, clock), next_request(client, url, clock)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dump")
    parser.add_argument("--days", type=int, default=30, help="of ended rows behind the pages")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="the requests whose labels match")
    given = parser.parse_args()
    if "DATABASE_URL" not in os.environ:
        parser.error("set DATABASE_URL to a database for this benchmark")
    prepare()
    fill(given.dump, given.days * DAY)
    add_up_usage(given.days * DAY)
    clock, misses = cpu_clock(), 0
    requests = {"demo": requests_of("demo", DAY), NAME: requests_of(NAME, given.days * DAY / 2)}
    labels = [label for label in requests[NAME] if re.search(given.only, label)]
    print(f"{'CPU ms':<56}{'demo':>6}{'dump':>7}{'ratio':>7}{'again':>7}")
    for label in labels:
        # In turns, so that both meet the same machine. The demo's first run also loads code and templates.
        turns = ["demo", *[NAME, "demo"] * given.runs]
        times = [(name, timed(name, *requests[name][label], clock)) for name in turns][1:]
        (usual, usual_again), (first, again) = (
            map(min, zip(*(pair for whose, pair in times if whose == name), strict=True)) for name in requests
        )
        misses += first / usual > MOST_TIMES_THE_DEMO
        figures = f"{usual * 1e3:6.0f}{first * 1e3:7.0f}{first / usual:7.1f}{again / usual_again:7.1f}"
        print(f"{label:<56}{figures}", flush=True)
    print(f"{len(labels) - misses} of {len(labels)} take at most {MOST_TIMES_THE_DEMO} times the demo's")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
