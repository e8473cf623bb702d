"""python -m benchmarks.fleet DUMP.json: searches of 16, 17 and 50 copies of a cluster. Exits 1 on a miss. Linux."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from benchmarks.server import CLUSTERS, Server, requested_mib

SIZES = (16, 17, 50)
MOST_TIMES = 4
REPEATS, NEW_QUESTIONS = 20, 4


def search(server: Server, gpus: int, replicas: int = 1) -> float:
    """The CPU time until every cluster has answered."""
    before = server.cpu_seconds()
    while True:
        reply = server.http.request("GET", f"/api/v1/fleet/?gpu={gpus}&replicas={replicas}")
        if reply.status not in (200, 503):
            raise SystemExit(f"A search gave {reply.status}.")
        if reply.status == 200 and not any("Search again" in row["why"] for row in reply.json()["results"]):
            return server.cpu_seconds() - before


def fill_caches(server: Server, threads: ThreadPoolExecutor) -> None:
    """With more than each of two processes has room for: pages of pods, and clusters of which much is decoded."""
    nodes = [row["name"] for row in server.http.request("GET", f"{CLUSTERS}c0/nodes/").json()["results"]]

    def ask(path: str, body: object = None) -> None:
        while (status := server.http.request("POST" if body else "GET", CLUSTERS + path, json=body).status) == 503:
            time.sleep(1)
        if status != 200:
            raise SystemExit(f"{path} gave {status}.")

    pages = product(("name", "-name", "node", "-node"), range(1, 31))
    list(threads.map(lambda each: ask("c0/pods/?page_size=1000&ordering={}&page={}".format(*each)), pages))
    list(threads.map(lambda n: ask(f"c{n % SIZES[-1]}/fit/", {"drain": nodes[n % 7 :: 7]}), range(2 * SIZES[-1])))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump")
    dump = parser.parse_args().dump
    requested = requested_mib("web")
    repeated = {}
    with Server() as server:
        server.store(dump, "c0")
        for stored, size in zip((1, *SIZES), SIZES, strict=False):
            for number in range(stored, size):
                server.copy("c0", f"c{number}")
            with server.running("--workers", "1"):  # So that each search meets the same cache.
                first = search(server, 1)
                repeated[size] = sum(search(server, 1) for _ in range(REPEATS)) / REPEATS
                new = sum(search(server, 1, 2 + number) for number in range(NEW_QUESTIONS)) / NEW_QUESTIONS
                times = f"first {first:.2f} s, again {repeated[size]:.3f} s, a new question {new:.2f} s"
                print(f"{size} clusters: {times}; {server.peak_mib():.0f} MiB", flush=True)
        with server.running(), ThreadPoolExecutor(4) as threads:
            fill_caches(server, threads)
            list(threads.map(lambda replicas: search(server, 1, replicas), range(1, 9)))
            peak = server.peak_mib()
    times_as_much = repeated[SIZES[-1]] / repeated[SIZES[0]]
    print(f"A repeated search of {SIZES[-1]} costs {times_as_much:.1f} times that of {SIZES[0]}")
    print(f"Four searches at once, with full caches: {peak:.0f} MiB of the {requested:.0f} requested")
    return times_as_much > MOST_TIMES or peak > requested


if __name__ == "__main__":
    sys.exit(main())
