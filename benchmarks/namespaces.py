"""python -m benchmarks.namespaces: /metrics with 2,000 namespaces, and snapshots while namespaces come and go.

DATABASE_URL must name an empty database, as for benchmarks.first_requests. Exits 1 if snapshots get slower.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path

from benchmarks import clusters
from benchmarks.first_requests import client_for, cpu_clock, first_request, next_request
from benchmarks.history import INTERVAL
from capacity.sources.source import Dumps, read_cluster
from dashboard.startup import prepare

MOST_TIMES_THE_FIRST = 1.3
COMPARED = 20  # Snapshots at either end.
LIFE = 10  # Of a namespace, in snapshots.


def in_own_namespace(step: int, pod: clusters.Item, number: int, node: int) -> list[clusters.Item]:
    app = number // clusters.REPLICAS
    pod["metadata"]["namespace"] = f"job-{app}-{(step + app) // LIFE}"
    return []


def snapshot_seconds(name: str, dump: bytes, at: datetime, clock: Callable[[], float]) -> float:
    from dashboard.history.clusters import real_cluster
    from dashboard.history.ingest import take_snapshot

    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        Path(file.name).write_bytes(dump)
        started = clock()
        take_snapshot(real_cluster(name), partial(read_cluster, Dumps((file.name,))), at)
        return clock() - started


def dump_of(items: list[clusters.Item]) -> bytes:
    return json.dumps({"kind": "List", "items": items}).encode()


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--snapshots", type=int, default=200)
    given = parser.parse_args()
    if "DATABASE_URL" not in os.environ:
        parser.error("set DATABASE_URL to a database for this benchmark")
    prepare()
    from django.conf import settings
    from django.utils import timezone

    settings.ALLOWED_HOSTS, clock, now = ["*"], cpu_clock(), timezone.now()
    snapshot = snapshot_seconds("many", dump_of(clusters.namespaces(1500)), now, clock)
    client = client_for("admin", admin=True)
    first = min(first_request(client, "/metrics", clock) for _ in range(3))
    again, size = next_request(client, "/metrics", clock), len(client.get("/metrics").content)
    print(f"/metrics is {size / 1e6:.1f} MB. Against the {snapshot:.2f} s of storing its snapshot:")
    print(f"  the first scrape {first / snapshot:.3f} ({first:.3f} s), the next {again / snapshot:.3f} ({again:.3f} s)")

    seconds = [
        snapshot_seconds("brief", dump, now - (given.snapshots - step) * INTERVAL, clock)
        for step in range(given.snapshots)
        for dump in [dump_of(clusters.plain(150, partial(in_own_namespace, step)))]
    ]
    early, late = statistics.median(seconds[1 : COMPARED + 1]), statistics.median(seconds[-COMPARED:])
    print(f"The last {COMPARED} snapshots take {late / early:.2f} times the {early:.3f} s of the first")
    return late / early > MOST_TIMES_THE_FIRST


if __name__ == "__main__":
    sys.exit(main())
