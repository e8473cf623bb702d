"""python -m benchmarks.history DUMP.json: storage for each snapshot, and for a year.

DATABASE_URL must name an empty Postgres database.
"""

import argparse
import random
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.sources.source import Dumps, read_cluster
from dashboard.startup import prepare

INTERVAL = timedelta(minutes=5)


def churning(state: ClusterState, start: datetime) -> Iterator[ClusterState]:
    """At each step a hundredth of the pods end, and as many start where others ended the step before."""
    dice, pods = random.Random(0), list(state.pods)
    ended: list[Pod] = []
    for step in range(sys.maxsize):
        now = start + step * INTERVAL
        started = [replace(pod, name=f"{pod.name.partition('.')[0]}.{step}", created=now, started=now) for pod in ended]
        dice.shuffle(pods)
        cut = len(state.pods) // 100
        ended, pods = pods[:cut], pods[cut:] + started
        yield replace(state, taken_at=now, pods=tuple(sorted(pods, key=lambda pod: (pod.namespace, pod.name))))


def table_bytes() -> Counter[str]:
    """With their indexes, after the vacuum that Postgres would run by itself."""
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
        cursor.execute("SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables")
        return Counter(dict(cursor.fetchall()))


def storage(dump: Path, snapshots: int) -> None:
    from django.conf import settings
    from django.utils import timezone

    from benchmarks.past import add_a_year_of_series
    from dashboard.history.clusters import real_cluster
    from dashboard.history.ingest import take_snapshot
    from dashboard.history.models import DemandSample, LedgerDay, Point

    cluster, warm_up = real_cluster("benchmark"), 3  # Until the blob reuses the room of those that it replaced.
    states = churning(read_cluster(Dumps((str(dump),))), timezone.now() - (snapshots + warm_up) * INTERVAL)
    lasting = [model._meta.db_table for model in (Point, LedgerDay, DemandSample)]
    sizes = []
    for _, state in zip(range(warm_up + snapshots), states, strict=False):
        take_snapshot(cluster, lambda _, state=state: state, state.taken_at)  # type: ignore[misc]
        sizes.append(table_bytes())
    added = sizes[-1] - sizes[warm_up - 1]
    each, of_series = added.total() / snapshots, sum(added[table] for table in lasting) / snapshots
    print(f"Each snapshot adds {each / 1e3:,.0f} kB: {each / dump.stat().st_size:.2%} of the dump")
    for table, size in added.most_common():
        print(f"{size / snapshots / 1e3:8,.0f} kB  {table}", flush=True)

    add_a_year_of_series(cluster, INTERVAL)
    series = sum(size for table, size in table_bytes().items() if table in lasting)
    versions = (each - of_series) * (settings.KEEP_SNAPSHOTS / INTERVAL)
    print(f"A year reaches {(sizes[0].total() + series + versions) / 1e9:.1f} GB; the series are {series / 1e9:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump", type=Path)
    parser.add_argument("--snapshots", type=int, default=10)
    given = parser.parse_args()
    prepare()
    storage(given.dump, given.snapshots)


if __name__ == "__main__":
    main()
