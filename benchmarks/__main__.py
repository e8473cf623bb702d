"""python -m benchmarks DUMP.json: measure headroom on a large kubectl List, in CPU time."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable

from benchmarks.affinity import with_pod_rules
from benchmarks.processes import HEADROOM, cost_of, costs_of
from capacity.cluster.state import ClusterState
from capacity.gc_pause import paused_gc
from capacity.report.analyse import analyse
from capacity.report.pending import diagnose_pending, nodes_by_kind
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.whatif.query import parse_query
from capacity.simulation.whatif.run import simulate
from capacity.sources.source import Dumps, read_cluster
from capacity.wording.answers import worded_answer
from capacity.wording.rows import pending_row

LOAD = "import json, sys; json.load(open(sys.argv[1]))"
FROM_FOLDER = "import sys; sys.path.insert(0, sys.argv.pop(1)); from dashboard.cli import main; sys.exit(main())"


def median_seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times)


def judging(cluster: ClusterState, runs: int) -> float:
    """From a parsed cluster to worded verdicts, reasons and fixes, with the indexes built afresh."""
    nodes = analyse(cluster).nodes

    def work() -> object:
        with paused_gc():
            pending_analysis = diagnose_pending(SchedulerSnapshot.of(cluster), nodes_by_kind(nodes))
            return [pending_row(pod, pending_analysis.judgements[pod.judgement]) for pod in pending_analysis.pods]

    return median_seconds(work, runs)


def what_ifs(cluster: ClusterState) -> dict[str, dict[str, object]]:
    busiest = max(cluster.nodes, key=lambda node: len(cluster.pods_on(node.name))).name
    labels = {"app": "what-if"}
    rule = {"labelSelector": {"matchLabels": labels}}

    def deployment(**spec: object) -> dict[str, object]:
        template = {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"resources": {"requests": {"cpu": 4}}}]} | spec,
        }
        return {"manifest": {"kind": "Deployment", "spec": {"replicas": 16, "template": template}}}

    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [rule | {"topologyKey": "kubernetes.io/hostname"}]}
    by_zone, by_node = (
        rule | {"topologyKey": key} for key in ("topology.kubernetes.io/zone", "kubernetes.io/hostname")
    )
    return {
        "16 replicas of one GPU": {"requests": {"gpu": 1}, "replicas": 16},
        "4 replicas of 8 GPUs, with a fix": {"requests": {"gpu": 8, "cpu": 90}, "replicas": 4},
        "16 replicas with anti-affinity": deployment(affinity={"podAntiAffinity": apart}),
        "16 replicas spread by zone": deployment(topologySpreadConstraints=[by_zone]),
        "16 replicas spread by zone and node": deployment(topologySpreadConstraints=[by_zone, by_node]),
        "drain the busiest node": {"drain": [busiest]},
        "add 4 nodes": {"add_nodes": [{"like": busiest, "count": 4}]},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump")
    parser.add_argument("--tenth", metavar="DUMP", help="a cluster a tenth the size, to see how the time grows")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--against", metavar="FOLDER", help="another checkout, whose report is timed too")
    parser.add_argument("--only-report", action="store_true", help="leave out judging and what-ifs")
    given = parser.parse_args()

    command = [HEADROOM, "report", "-o", "json", "--from", given.dump]
    commands = [[sys.executable, "-c", LOAD, given.dump], command]
    if given.against:
        commands.append([sys.executable, "-c", FROM_FOLDER, given.against, *command[1:]])
    (floor, floor_memory), (seconds, memory), *others = costs_of(commands, given.runs)

    def show(name: str, seconds: float) -> None:
        print(f"{name:<58}{seconds:8.3f} s {seconds / floor:8.4f} × json.load", flush=True)

    show("json.load", floor)
    show("headroom report", seconds)
    print(f"{'  its peak memory':<68} {memory / floor_memory:8.4f} × json.load")
    if given.tenth:
        tenth, _ = cost_of([*command[:-1], given.tenth], given.runs)
        print(f"{'  its time':<68} {seconds / tenth:8.4f} × a tenth's")
    for other in others:
        print(f"{'  its time':<68} {seconds / other.seconds:8.4f} × that of {given.against}")
        print(f"{'  its peak memory':<68} {memory / other.megabytes:8.4f} × that of {given.against}")
    if given.only_report:
        return

    plain = read_cluster(Dumps((given.dump,)))
    for title, cluster in (("as it is", plain), ("with pod rules on a tenth of the pods", with_pod_rules(plain, 10))):
        print(f"The cluster {title}: {json.dumps(analyse(cluster).totals.verdicts)}")
        show(f"  judge {len(cluster.pending):,} pending pods", judging(cluster, given.runs))
        snapshot = SchedulerSnapshot.of(cluster)
        for name, fields in what_ifs(cluster).items():
            query = parse_query(fields)
            simulate(snapshot, query)  # A server answers many queries from one loaded snapshot.
            seconds = median_seconds(lambda: worded_answer(simulate(snapshot, query), query), given.runs)  # noqa: B023
            show(f"  what if: {name}", seconds)
    for share in (20, 5):
        show(f"Judging with pod rules on one pod in {share}", judging(with_pod_rules(plain, share), given.runs))


if __name__ == "__main__":
    main()
