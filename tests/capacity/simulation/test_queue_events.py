"""The simulation against the what-if's own admission and placement, asked afresh at every event."""

import math
import random

import pytest

from capacity.admission.admit import admit
from capacity.cluster.pods import PodShape
from capacity.cluster.topology import TopologyRequest
from capacity.cluster.workloads import PodSet, QueueName, Workload
from capacity.resources import Resources
from capacity.scheduling.gang_placement import place
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.queue.events import QueueTask, RunningWork, run_queue
from capacity.simulation.queue.model import QueueModel
from tests.support.add_ons import cluster_queue, flavor, local_queue
from tests.support.objects import GPU, cluster_of, node, pod, quota
from tests.support.racks import BLOCK, RACK, racked, topology
from tests.support.runs import became, job_pod, kueue_run


def work(count, gpus=1, queue=None, request=None, **more):
    shape = PodShape(Resources.parse({GPU: str(gpus), "pods": "1"} | more))
    sets = (PodSet("main", shape, count, count, request),)
    return Workload(namespace="ml", kind="Job", name="job", pod_sets=sets, queue=queue and QueueName("kueue", queue))


def snapshot_of(*items):
    return SchedulerSnapshot.of(cluster_of(*items))


def random_queues(pick):
    def share():
        limits = {name: pick.randrange(6) for name in ("borrowingLimit", "lendingLimit") if pick.random() < 0.4}
        return {"nominalQuota": pick.randrange(3, 9)} | limits

    yield from (flavor("h100"), flavor("a100", "A100"), quota({f"requests.{GPU}": str(pick.randrange(12, 40))}))
    yield cluster_queue("inner", "outer", kind="Cohort", h100=share())
    for name, cohort in zip("abc", ("inner", "inner", pick.choice(["outer", None])), strict=True):
        order = {"queueingStrategy": pick.choice(["StrictFIFO", "BestEffortFIFO"])}
        yield from (cluster_queue(name, cohort, spec=order, h100=share(), a100=share()), local_queue(name, name))


def step_by_step(snapshot, jobs):
    quotas, starts, running, now = snapshot.index.quotas.clone(), {}, [], 0
    strict = {each.name for each in snapshot.cluster.cluster_queues if each.strict_fifo}
    while now < math.inf:
        for _, assignment, _ in (each for each in running if each[0] <= now):
            quotas.release(assignment)
        running, stopped, state = [each for each in running if each[0] > now], set(), snapshot.clone()
        for *_, placement in running:
            placement.assume(state)
        for number in sorted(range(len(jobs)), key=lambda number: -jobs[number][3]):
            workload, submitted, seconds, _ = jobs[number]
            if number in starts or submitted > now or workload.queue.name in stopped:
                continue
            choices = sorted(admit(workload, quotas).admitted, key=lambda each: each.flavors != [("h100",)])
            found = next(((each, at) for each in choices if (at := place(each.workload, state))), None)
            if found:
                starts[number] = now
                quotas.charge(found[0])
                found[1].assume(state)
                running.append((now + seconds, *found))
            else:
                stopped |= strict & {workload.queue.name}
        now = min([each[0] for each in running] + [job[1] for job in jobs if job[1] > now], default=math.inf)
    return starts


@pytest.mark.parametrize("seed", range(8))
def test_starts_are_those_of_admitting_and_placing_at_every_event(seed):
    pick = random.Random(seed)
    nodes = [node(f"n{at}", gpus=4, model=model) for at, model in enumerate(["H100"] * 3 + ["A100"] * 2)]
    snapshot = snapshot_of(*nodes, *random_queues(pick))
    jobs = [
        (work(pick.randint(1, 5), queue=pick.choice("abc")), time, pick.randint(1, 12), pick.randrange(2))
        for time in sorted(pick.randrange(15) for _ in range(24))
    ]
    model = QueueModel(snapshot)
    jobs = [job for job in jobs if model.needs(job[0]).options]
    tasks = [QueueTask(model.needs(workload), *rest) for workload, *rest in jobs]
    starts = run_queue(model.room, tasks).starts
    assert starts == step_by_step(snapshot, jobs)
    assert any(time > tasks[number].submitted for number, time in starts.items())


@pytest.mark.parametrize("seed", range(4))
def test_room_on_the_nodes_is_that_of_the_what_if(seed):
    pick, nodes = random.Random(seed), racked({"b0/r0": 3, "b0/r1": 2, "b1/r2": 3})
    held = [
        pod(f"p{at}", each["metadata"]["name"], pick.randrange(50), gpus=pick.randrange(7))
        for at, each in enumerate(nodes)
    ]
    snapshot = snapshot_of(
        *nodes, *held, topology(), node("down", gpus=8, ready=False), node("shut", gpus=8, cordoned=True)
    )
    requests = [None, TopologyRequest(required=RACK), TopologyRequest(required=BLOCK, slices=((RACK, 2),))]
    model, answers = QueueModel(snapshot), set()
    for _ in range(60):
        workload = work(
            2 * pick.randint(1, 4), 2 ** pick.randrange(3), None, pick.choice(requests), cpu=str(pick.randint(1, 20))
        )
        answers.add(fits := place(workload, snapshot) is not None)
        assert (model.room.allocation_for(model.needs(workload)) is not None) == fits
    assert answers == {True, False}


def test_running_work_gives_back_its_quota_and_its_nodes():
    assigned = {"name": "main", "count": 1, "flavors": {GPU: "h100"}, "resourceUsage": {GPU: "8"}}
    admission = {"admission": {"clusterQueue": "research", "podSetAssignments": [assigned]}}
    model = QueueModel(
        snapshot_of(
            *(node("a", gpus=8), flavor(), cluster_queue(h100=8, reserved={"h100": 8}), local_queue()),
            kueue_run("old", -2, became("QuotaReserved", -1), became("Admitted", -1), sets=((1, 8),), status=admission),
            job_pod("old-0", "Job/old", -1, gpus=8),
        )
    )
    ((run, allocation),) = model.running
    tasks = [QueueTask(model.needs(work(1, 8, "main")), -5, 10)] * 2
    outcome = run_queue(model.room, tasks, RunningWork([allocation], [60]), start=0)
    assert (run.ref, outcome.starts, outcome.after) == ("Job/old", {0: 60, 1: 70}, {0: 0})
    assert run_queue(model.room, tasks, RunningWork([allocation], [math.inf]), start=0).starts == {}
    assert run_queue(model.vacated, tasks, start=0).starts == {0: 0, 1: 10}


def test_running_work_ends_in_order_of_time_among_the_tasks():
    model = QueueModel(snapshot_of(node("a", gpus=4)))
    needs, room, held = model.needs(work(1, 1)), model.room.clone(), []
    while allocation := room.allocation_for(needs):
        room.take(allocation)
        held.append(allocation)
    tasks = [QueueTask(needs, 0, seconds) for seconds in (5, 99, 99, 99)]
    outcome = run_queue(room, tasks, RunningWork(held, [30, math.inf, 10, 20]), start=0)
    assert (outcome.starts, outcome.after) == ({0: 10, 1: 15, 2: 20, 3: 30}, {0: 2, 2: 3, 3: 0})


def test_an_event_costs_no_more_in_a_longer_queue_and_the_steps_can_be_bounded():
    model = QueueModel(snapshot_of(node("a", gpus=8), flavor(), cluster_queue(h100=8), local_queue()))
    tasks = [QueueTask(model.needs(work(1 + at % 8, queue="main")), 0, 1 + at % 7) for at in range(2000)]
    short, long = (run_queue(model.room, tasks[:count]) for count in (200, 2000))
    assert len(long.starts) == 2000
    assert long.steps < 12 * short.steps
    cut = run_queue(model.room, tasks, most_steps=long.steps // 2)
    assert cut.starts == {number: time for number, time in long.starts.items() if time < cut.cut_at}
    assert 0 < len(cut.starts) < 2000
