"""python -m benchmarks.worker KUBECONFIG: the memory of the process that runs the jobs of many live clusters. Linux.

They are all the same throwaway API server, in which 1% of the pods are replaced each minute. Exits 1 on a miss.
"""

import argparse
import json
import sys
from pathlib import Path

from benchmarks.following import Churn
from benchmarks.server import CLUSTERS, Server, requested_mib


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kubeconfig", type=Path)
    parser.add_argument("--clusters", type=int, default=50)
    parser.add_argument("--minutes", type=int, default=20)
    given = parser.parse_args()
    churn, requested = Churn(json.loads(given.kubeconfig.read_text())), requested_mib("worker")
    with Server() as server:
        for number in range(given.clusters):
            server.run("cluster", "add", f"c{number}", "--kubeconfig", str(given.kubeconfig))
        with server.running("--workers", "1"):
            for minute in range(1, given.minutes + 1):
                churn.run_for_a_minute()
                rows = server.http.request("GET", f"{CLUSTERS}?page_size=1000").json()["results"]
                stored = [row for row in rows if row["taken_at"]]
                listed = sum(any(each["code"] == "not-followed" for each in row["warnings"]) for row in stored)
                peak = server.peak_mib(only="embedded")
                print(
                    f"Minute {minute}: {len(stored) - listed} followed, {listed} listed, "
                    f"{sum(row['stale'] for row in stored)} of them stale; {peak:.0f} MiB of {requested:.0f} requested",
                    flush=True,
                )
    return peak > requested or len(stored) < given.clusters


if __name__ == "__main__":
    sys.exit(main())
