import math
import random
from datetime import datetime

import numpy as np
import pytest

from capacity.cluster.tables import Column
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.queue.model import QueueModel
from capacity.simulation.starts import estimator, trials
from capacity.simulation.starts.chances import EVEN_CHANCES
from capacity.simulation.starts.durations import Durations, Remaining
from capacity.simulation.starts.estimate import TrackRecord
from capacity.simulation.starts.history import HistoryAsOf, RunHistory
from capacity.simulation.whatif.query import parse_query
from capacity.simulation.whatif.run import simulate
from capacity.wording.starts import track_record_sentences
from tests.support.add_ons import VOLCANO, cluster_queue, flavor, local_queue, node_pool, pod_group
from tests.support.objects import GPU, NOW, by_name, cluster_of, node, obj, pod, quota, report, what_if
from tests.support.runs import admitted_run, born, finished_run, hour, job, job_pod, one_queue, waiting_run


def hours(starts, field="expected"):
    return starts and (datetime.fromisoformat(starts[field]) - NOW).total_seconds() / 3600


def starts_of(*items, section="queued"):
    return {name: row["starts"] for name, row in by_name(report(*items)[section]).items()}


def test_time_limits_are_enough_on_the_first_day():
    items = *one_queue(), *admitted_run("train-7", -1, hours=4), waiting_run("a", -0.5, hours=2), waiting_run("b", -0.2)
    found = report(*items, waiting_run("huge", -2, gpus=9))
    queued, workloads = by_name(found["queued"]), by_name(found["workloads"])
    first = queued["a"]["starts"]
    assert hours(first, "earliest") < hours(first) == 3 < hours(first, "latest")
    assert first["summary"].startswith("Likely to start in about 3 h (") and first["summary"].endswith("train-7 ends.")
    assert "time limits" in first["basis"] and "not yet checked" in first["basis"]
    assert 3.5 < hours(queued["b"]["starts"]) <= 5
    assert workloads["a"]["starts"] == first
    assert queued["huge"]["starts"] is workloads["huge"]["starts"] is workloads["train-7"]["starts"] is None


def test_with_nothing_to_go_by_there_is_no_estimate():
    assert starts_of(*one_queue(), *admitted_run("old", -1), waiting_run("a", -1)) == {"a": None}
    # Nothing tells when `a` will end, and finished jobs tell nothing of a service.
    behind = starts_of(*one_queue(), *admitted_run("old", -1, hours=2), waiting_run("a", -1), waiting_run("b", 0))
    assert (hours(behind["a"]), behind["b"]) == (1, None)
    past = [finished_run(f"old-{at}", -9 - at, -8 - at, -7 - at) for at in range(9)]
    service = pod("web", "a", gpus=8, owner="Deployment/web", metadata=born(-1))
    assert starts_of(*one_queue(held=0), *past, service, waiting_run("a", -1)) == {"a": None}


def test_a_closed_queue_starts_nothing():
    closed = one_queue(stopPolicy="Hold")
    assert starts_of(*closed, *admitted_run("old", -1, hours=2), waiting_run("a", -1)) == {"a": None}


def test_similar_runs_tell_how_much_longer_one_has_to_go():
    past = [
        finished_run(f"{name}-{at}", -90 + at, -90 + at, -90 + at + length)
        for name, length in (("train", 6), ("test", 1))
        for at in range(12)
    ]
    for name, started, left in ("train-99", -2, 4), ("test-99", -0.5, 0.5), ("test-99", -3, 3):
        found = starts_of(*one_queue(), *past, *admitted_run(name, started), waiting_run("a", 0))
        assert hours(found["a"]) == pytest.approx(left, abs=0.1)


@pytest.mark.parametrize(("strategy", "expected"), [("BestEffortFIFO", 1), ("StrictFIFO", 7)])
def test_small_work_passes_large_work_only_where_the_queue_lets_it(strategy, expected):
    running = *admitted_run("short", -1, 4, hours=2), *admitted_run("long", -1, 4, hours=6)
    waiting = waiting_run("large", -1, hours=2), waiting_run("small", 0, 4, hours=1)
    found = starts_of(*one_queue(queueingStrategy=strategy), *running, *waiting)
    assert hours(found["small"]) == pytest.approx(expected, rel=0.3)


def test_pending_pods_without_a_queue_have_a_start():
    running = job("old", -1, gpus=8, activeDeadlineSeconds=3 * 3600), job_pod("old-0", "Job/old", -1, gpus=8)
    waiting = [job_pod(f"new-{at}", "Job/new", 0, on=None, gpus=8) for at in range(2)]
    found = starts_of(node("a", gpus=8), *running, *waiting, quota({f"requests.{GPU}": "24"}), section="workloads")
    assert (hours(found["new"]), found["new"]["position"]) == (2, None)


def test_a_pod_group_without_pods_waits_for_its_volcano_queue():
    queue = obj("Queue", "default", version=VOLCANO, spec={"capability": {GPU: "16"}})
    marks = {"metadata": born(-1) | {"annotations": {"scheduling.k8s.io/group-name": "old"}}}
    member = pod("old-0", "a", gpus=8, activeDeadlineSeconds=7200, status={"startTime": hour(-1).isoformat()}, **marks)
    nodes = [node(name, gpus=8) for name in "abc"]
    found = starts_of(*nodes, queue, pod_group("old", 1, 8, "Running"), member, pod_group("new", 2, 16))
    assert hours(found["new"]) == 1


def test_work_for_which_a_pool_can_grow_waits_only_for_quota():
    pooled = node("a", gpus=8, labels={"karpenter.sh/nodepool": "gpu"})
    queues = flavor(), cluster_queue(h100=16, reserved={"h100": 8}), local_queue()
    pool = node_pool(limits={GPU: "64"})
    pool["spec"]["template"]["metadata"] = {"labels": {"nvidia.com/gpu.product": "H100"}}
    items = pooled, *queues, *admitted_run("old", -1, hours=3), waiting_run("a", 0) | {"status": {}}
    assert hours(starts_of(*items)["a"]) == 2
    assert hours(starts_of(*items, pool)["a"]) == 0


def test_a_line_moves_on_at_its_pace_beyond_what_is_simulated(monkeypatch):
    items = (
        *one_queue(),
        *admitted_run("old", 0, hours=1),
        *(waiting_run(f"w{at}", at - 40, hours=1) for at in range(40)),
    )
    whole = starts_of(*items)
    monkeypatch.setattr(estimator, "MOST_SIMULATED", 10)
    assert hours(starts_of(*items)["w39"]) == pytest.approx(hours(whole["w39"]), rel=0.15)


def busy_days(delay):
    """Bursts of jobs that run one after another, for two hours each. None starts sooner than `delay` after it came."""
    pick, free = random.Random(1), -math.inf
    for number, created in enumerate(sorted(-24 * day - 22 + pick.random() for day in range(1, 9) for _ in range(4))):
        started = max(free, created + delay * pick.uniform(0.9, 1.1))
        free = started + (0.01 if delay else 2)
        yield finished_run(f"job-{number}", created, started, free)


def test_the_track_record_trusts_the_simulation_where_the_cluster_keeps_its_rules():
    found = report(*one_queue(), *busy_days(0), *admitted_run("job-98", -0.5), waiting_run("job-99", -0.5))
    record, starts = found["track_record"], found["queued"][0]["starts"]
    assert record["simulation_weight"] >= 0.9 and record["off_by"] < 1.5 and record["widening"] < 1.4
    assert hours(starts) == pytest.approx(1.5, abs=0.15) and hours(starts, "latest") < 2.5
    assert f"checked against {record['starts']} past starts" in starts["basis"]


def test_the_track_record_says_what_it_counts():
    few = TrackRecord(
        as_of=NOW, since=hour(-9), simulation_weight=0, widening=1, moments=24, starts=6, off_by=2, in_range=0.95
    )
    said = " ".join(track_record_sentences(few))
    assert "At the average moment, 95% of the ranges held" in said and "So few starts" in said


def test_work_that_waits_beside_free_room_goes_by_past_waits():
    items = *one_queue(held=0), *busy_days(10), waiting_run("job-99", -4)
    found = report(*items)
    starts = found["queued"][0]["starts"]
    assert (starts["method"], starts["after"]) == ("past-waits", None)
    assert hours(starts, "earliest") < 6 < hours(starts, "latest") and hours(starts) == pytest.approx(6, abs=1)
    assert report(*reversed(items)) == found


def test_a_past_moment_knows_nothing_of_what_came_later():
    def draws(end):
        cluster = cluster_of(*one_queue(), finished_run("a-1", -39, -39, -38), finished_run("a-2", -7, -7, end))
        known = HistoryAsOf(RunHistory(cluster.runs, NOW), hour(-5).timestamp())
        moment, _ = trials.past_moment(QueueModel(SchedulerSnapshot.of(cluster)), known)
        return [next(arrivals).seconds for arrivals in moment._arrivals()]

    assert draws(-4) == draws(-1) != draws(-6) == [3600] * len(EVEN_CHANCES)


def left_of(*rows):
    """Each row has its groups of examples, how long it has lasted, and its limit."""
    groups, elapsed, limits = zip(*rows, strict=True)
    left = Remaining(Column.of(groups), iter, np.array(elapsed), np.array(limits), ends=np.full(len(rows), True))
    return left.draw(np.tile(EVEN_CHANCES, (len(rows), 1)))


def test_runs_that_have_not_ended_lengthen_the_estimate():
    pick = np.random.default_rng(0)
    lengths, seen_for = pick.exponential(100, 4000), pick.exponential(100, 4000)
    groups = (Durations(np.minimum(lengths, seen_for), lengths <= seen_for),)
    medians = np.median(left_of((groups, 0, math.inf), (groups, 50, math.inf)), axis=1)
    assert medians == pytest.approx(100 * math.log(2), rel=0.1)


def test_runs_that_are_known_only_because_they_lasted_do_not_lengthen_it():
    pick = np.random.default_rng(0)
    lengths, entered = pick.exponential(100, 8000), pick.uniform(-100, 300, 8000)
    is_known = lengths > entered
    groups = (Durations(lengths[is_known], is_known[is_known], entered[is_known]),)
    assert np.median(left_of((groups, 0, math.inf))) == pytest.approx(100 * math.log(2), rel=0.1)


def test_a_run_time_does_not_depend_on_what_else_is_drawn_with_it():
    pick = np.random.default_rng(0)
    groups = [Durations(pick.integers(0, 9, size) * 10.0, pick.random(size) < 0.7) for size in (0, 1, 3, 8, 200, 0, 5)]
    rows = [
        (tuple(pick.choice(groups, pick.integers(4))), pick.integers(10) * 10.0, pick.choice([math.inf, 70]))
        for _ in range(200)
    ]
    assert left_of(*rows).tolist() == [left_of(row)[0].tolist() for row in rows]


def test_examples_that_are_less_similar_are_read_only_while_they_count():
    def unread_after(elapsed):
        examples = (Durations(np.full(200, length), np.full(200, True)) for length in (100.0, 500.0, 900.0))
        Remaining(Column.of([examples]), iter, np.array([elapsed]), np.array([math.inf]), ends=np.array([True]))
        return len([*examples])

    assert (unread_after(10), unread_after(200)) == (2, 1)


def test_trials_are_the_same_however_many_are_drawn_at_once(monkeypatch):
    items = *one_queue(), *busy_days(0), *admitted_run("job-97", -0.5), *(waiting_run(f"job-9{n}", -0.4) for n in "89")
    together = report(*items)
    monkeypatch.setattr(trials, "_DRAWS_AT_ONCE", 5)
    assert report(*items) == together


def test_a_what_if_stands_at_the_end_of_its_line():
    items = *one_queue(), *admitted_run("train-7", -1, hours=4), waiting_run("a", -1, 4, hours=9)
    answer = what_if(*items, namespace="ml", requests={"gpu": 4})
    assert answer["starts"]["summary"].startswith("Second in line; likely to start in about 3 h (")
    assert answer["starts"]["after"] == {"namespace": "ml", "kind": "Job", "name": "train-7"}
    assert hours(what_if(*items, namespace="ml", requests={"gpu": 8})["starts"]) > 8
    assert what_if(*items, namespace="ml", requests={"gpu": 9})["starts"] is None
    assert what_if(*items, requests={"cpu": 1})["starts"] is None
    own = job("a", -1, gpus=8, labels={"kueue.x-k8s.io/queue-name": "main"})
    assert what_if(*items, waiting_run("b", -0.5), manifest=own)["starts"]["position"] == 1


def test_a_what_if_keeps_its_model_its_number_of_nodes_and_its_own_room():
    def running(name, on, limit):
        return job(name, 0, gpus=2, activeDeadlineSeconds=limit * 3600), job_pod(f"{name}-0", f"Job/{name}", 0, on, 2)

    nodes = node("a", gpus=4), node("b", gpus=4), node("c", gpus=4, model="T4")
    items = *nodes, *running("x", "a", 5), *running("y", "b", 8), *running("z", "c", 1)
    assert hours(what_if(*items, requests={"gpu": 4})["starts"]) == 1
    assert hours(what_if(*items, requests={"gpu": 4}, gpu_model="H100")["starts"]) == pytest.approx(5, abs=1)
    packed = what_if(*items, requests={"gpu": 1}, replicas=4, max_nodes=1, gpu_model="H100")
    assert hours(packed["starts"]) == pytest.approx(5, abs=1)
    grown = what_if(*items, manifest=job("x", 0, gpus=4, parallelism=2))
    assert grown["starts"]["after"]["name"] == "z"


def test_past_waits_do_not_put_a_what_if_before_like_work_that_is_ahead():
    past = [finished_run(f"quick-{at}", -99 + at, -98.9 + at, -98.8 + at) for at in range(20)]
    past += [finished_run(f"slow-{at}", -70 + at, -50 + at, -49.9 + at) for at in range(6)]
    cluster = *one_queue(), *past, *admitted_run("old", -1, hours=3)
    by_past_waits = estimator.PastRuns((), TrackRecord(as_of=NOW, simulation_weight=0, widening=1))

    def wait(asked, ahead):
        snapshot = SchedulerSnapshot.of(cluster_of(*cluster, waiting_run("big", -5, gpus=ahead)))
        query = parse_query({"requests": {"gpu": asked}, "namespace": "ml"})
        answer = simulate(snapshot, query, past=lambda: by_past_waits)
        return (answer.starts.expected - NOW).total_seconds() / 3600

    assert wait(asked=8, ahead=8) > 10
    assert wait(asked=4, ahead=8) < 1 and wait(asked=8, ahead=9) < 1
