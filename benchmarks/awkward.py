"""python -m benchmarks.awkward [CLUSTER…]: `report` and `plan` on awkward clusters. Exits 1 if a target is missed."""

import argparse
import multiprocessing
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.clusters import CLUSTERS
from benchmarks.processes import HEADROOM, Cost, cost_of

COMMANDS = ("report", "plan")
MOST_TIMES_PLAIN, MOST_TIMES_A_TENTH = 4, 12


def write_dump(name: str, nodes: int, path: Path) -> None:
    path.write_bytes(msgspec.json.encode({"kind": "List", "items": CLUSTERS[name](nodes)}))


def written(name: str, nodes: int, folder: str) -> Path:
    # In another process, since a child's peak memory starts from its parent's.
    writer = multiprocessing.Process(target=write_dump, args=(name, nodes, dump := Path(folder, "dump.json")))
    writer.start()
    writer.join()
    return dump


def cost_on(dump: Path, command: str, runs: int) -> Cost:
    return cost_of([HEADROOM, command, "-o", "json", "--from", str(dump)], runs)


def costs(name: str, nodes: int, runs: int) -> list[Cost]:
    with tempfile.TemporaryDirectory() as folder:
        dump = written(name, nodes, folder)
        return [cost_on(dump, command, runs) for command in COMMANDS]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clusters", nargs="*", metavar="CLUSTER", help=f"default: {', '.join(CLUSTERS)}")
    parser.add_argument("--nodes", type=int, default=1500)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    if unknown := [name for name in given.clusters if name not in CLUSTERS]:
        parser.error(f"no cluster is called {unknown[0]}; there are {', '.join(CLUSTERS)}")
    missed = False
    print(f"{'':<20}{'CPU s':>7}{'MB':>6}{'× plain report':>16}{'× a tenth':>11}")
    with tempfile.TemporaryDirectory() as folder:
        baseline = written("plain", given.nodes, folder)
        after = cost_on(baseline, "report", given.runs).seconds
        for name in given.clusters or CLUSTERS:
            large, small = costs(name, given.nodes, given.runs), costs(name, given.nodes // 10, given.runs)
            before, after = after, cost_on(baseline, "report", given.runs).seconds  # A shared machine's speed drifts.
            for command, cost, tenth in zip(COMMANDS, large, small, strict=True):
                ratio, growth = 2 * cost.seconds / (before + after), cost.seconds / tenth.seconds
                is_miss = ratio > MOST_TIMES_PLAIN or growth > MOST_TIMES_A_TENTH
                figures = f"{cost.seconds:7.2f}{cost.megabytes:6.0f}{ratio:16.1f}{growth:11.1f}"
                print(f"{name:<12}{command:<8}{figures}{'  missed' * is_miss}", flush=True)
                missed |= is_miss
    return missed


if __name__ == "__main__":
    sys.exit(main())
