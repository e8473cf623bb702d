import pytest
from msgspec.structs import replace

from capacity.cluster.codec import pack, unpack
from capacity.times import iso
from tests.support.add_ons import pod_group
from tests.support.objects import GPU, cluster_of, node, pod
from tests.support.runs import became, hour, job, job_pod, kueue_run

JOBSET = "jobset.sigs.k8s.io/jobset-name"


def runs(*items):
    return {run.ref: run for run in cluster_of(node("a", gpus=8), *items).runs}


def times(run):
    return run.submitted, run.admitted, run.started, run.finished, run.outcome


def test_kueue_tells_of_waiting_running_and_finished_runs():
    admitted = {"admission": {"clusterQueue": "research"}, "accumulatedPastExecutionTimeSeconds": 3600}
    found = runs(
        kueue_run("waits", -1, priority=7),
        kueue_run("runs", -5, became("Admitted", -3), status=admitted, maximumExecutionTimeSeconds=6 * 3600),
        job("runs", -5, labels={"user": "user-1"}, started=-3),
        job_pod("runs-0", "Job/runs", -2),
        kueue_run("done", -9, became("Admitted", -8), became("Finished", -6, "Failed")),
    )
    assert list(found) == ["Job/done", "Job/runs", "Job/waits"]
    assert times(found["Job/done"]) == (hour(-9), hour(-8), hour(-8), hour(-6), "failed")
    assert times(found["Job/waits"]) == (hour(-1), None, None, None, None)
    assert (found["Job/waits"].workload.priority, found["Job/waits"].workload.requests[GPU]) == (7, 8)
    running = found["Job/runs"]
    assert times(running) == (hour(-5), hour(-3), hour(-2), None, None)
    assert (running.deadline, running.owner, running.cluster_queue) == (hour(2), "user-1", "research")
    assert (running.workload.queue, running.workload.time_limit) == (("kueue", "main"), 6 * 3600)


@pytest.mark.parametrize("on", ["a", None])
@pytest.mark.parametrize("owner", [None, "Job/j", "StatefulSet/s"])
@pytest.mark.parametrize("labels", [{}, {"user": "user-1", "kueue.x-k8s.io/queue-name": "main", JOBSET: "set"}])
def test_the_run_of_a_lone_pod_is_the_same_by_either_route(on, owner, labels):
    def run_of(**spec):
        times = {"metadata": {"creationTimestamp": iso(hour(-2))}, "status": {"startTime": iso(hour(-1))}}
        (run,) = runs(pod("p", on, gpus=2, owner=owner, labels=labels, priority=5, **times, **spec)).values()
        return run

    direct, general = run_of(), run_of(activeDeadlineSeconds=60)
    (pod_set,) = general.workload.pod_sets
    pod_set = replace(pod_set, shape=replace(pod_set.shape, has_deadline=False))
    assert direct == replace(
        general, deadline=None, workload=replace(general.workload, time_limit=None, pod_sets=(pod_set,))
    )
    assert (direct.submitted, direct.started, direct.workload.priority) == (hour(-2), hour(-1) if on else None, 5)


def test_a_workload_that_ran_out_of_time_was_admitted_that_long_before():
    evicted = became("Evicted", -1, "DeactivatedDueToMaximumExecutionTimeExceeded")
    (run,) = runs(kueue_run("slow", -9, evicted, active=False, maximumExecutionTimeSeconds=7200)).values()
    assert times(run) == (hour(-9), hour(-3), hour(-3), hour(-1), "timed-out")


def test_a_job_of_the_same_name_as_a_finished_one_is_another_run():
    old = kueue_run("old", -9, became("Admitted", -8), became("Finished", -6, "Succeeded"), owner="Job/j")
    cluster = cluster_of(node("a"), old, job("j", -2, labels={"user": "user-2"}), job_pod("j-0", "Job/j", -1))
    assert [(run.started, run.owner) for run in cluster.runs] == [(hour(-8), None), (hour(-1), "user-2")]


def test_jobs_are_gathered_by_what_starts_and_ends_as_one():
    found = runs(
        *(job(f"set-{n}", -4, became("Complete", n - 2), owner="JobSet/set", parallelism=3) for n in (0, 1)),
        job("nightly-1", -3, became("Failed", -2, "DeadlineExceeded"), owner="CronJob/nightly"),
        job("nightly-2", -1, owner="CronJob/nightly", activeDeadlineSeconds=7200),
        job_pod("n", "Job/nightly-2", -1, on=None),
        job("no-gpus", -1, gpus=None),
    )
    assert {ref: (run.top_level, run.started, run.finished, run.outcome) for ref, run in found.items()} == {
        "JobSet/set": ("JobSet/set", hour(-4), hour(-1), "succeeded"),
        "Job/nightly-1": ("CronJob/nightly", hour(-3), hour(-2), "timed-out"),
        "Job/nightly-2": ("CronJob/nightly", None, None, None),
    }
    assert [each.count for each in found["JobSet/set"].workload.pod_sets] == [6]
    assert found["Job/nightly-2"].deadline == hour(1)


def test_pods_alone_tell_of_runs():
    ended = {"state": {"terminated": {"finishedAt": hour(-1).isoformat()}}}
    found = runs(
        job_pod("once", None, -3, status={"phase": "Succeeded", "containerStatuses": [ended]}),
        *(job_pod(f"w-{n}", "PyTorchJob/w", -2, activeDeadlineSeconds=3 * 3600) for n in (0, 1)),
        job_pod("web-0", "StatefulSet/web", -7),
        pod("plain", "a", cpu=1),
    )
    assert {ref: (run.finished, run.deadline, run.is_service) for ref, run in found.items()} == {
        "Pod/once": (hour(-1), None, False),
        "PyTorchJob/w": (None, hour(1), False),
        "StatefulSet/web": (None, None, True),
    }


@pytest.mark.parametrize("seconds", [2**63 - 1, 10**12])
def test_a_limit_past_the_calendar_is_no_deadline(seconds):
    assert runs(job("j", -1, activeDeadlineSeconds=seconds))["Job/j"].deadline is None


def test_queued_work_knows_its_top_level_owner_and_runs_survive_packing():
    items = kueue_run("w", -1, owner="Job/nightly-1"), job("nightly-1", -1, owner="CronJob/n", labels={"user": "u"})
    cluster = cluster_of(node("a"), *items)
    assert [(each.top_level, each.owner) for each in cluster.queued_workloads] == [("CronJob/n", "u")]
    assert unpack(pack(cluster)).runs == cluster.runs != ()


def test_a_run_has_the_queue_of_its_pod_group():
    member = job_pod("p", "PyTorchJob/j", -1)
    member["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": "gang"}
    assert runs(member, pod_group("gang", 1, 2, "Running"))["PyTorchJob/j"].workload.queue == ("volcano", "default")
