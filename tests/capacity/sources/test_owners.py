from datetime import timedelta

import pytest

from capacity import site
from tests.support.add_ons import workload
from tests.support.objects import NOW, cluster_of, node, obj, pod

JOBSET = {"jobset.sigs.k8s.io/jobset-name": "train"}
LWS = {"leaderworkerset.sigs.k8s.io/name": "llm", "leaderworkerset.sigs.k8s.io/group-index": "1"}
MPI = {"training.kubeflow.org/job-name": "ring", "training.kubeflow.org/operator-name": "mpi-operator"}
HASH = {"pod-template-hash": "5d9"}
MINUTE = int(NOW.timestamp()) // 60
BORN = {"creationTimestamp": (NOW + timedelta(seconds=2)).isoformat()}


def owner(ref, version, above=None, **metadata):
    kind, name = ref.split("/")
    return obj(kind, name, "ml", version, metadata=pod("", owner=above)["metadata"] | metadata | {"name": name})


def read(*items):
    return {each.name: each for each in cluster_of(node("a"), *items).pods}


@pytest.mark.parametrize(
    ("direct", "labels", "top_level", "gang"),
    [
        (None, {}, "Pod/p", None),
        ("ReplicaSet/web-5d9", HASH, "Deployment/web", None),
        ("ReplicaSet/web-5d9", {"rollouts-pod-template-hash": "5d9"}, "Rollout/web", None),
        ("ReplicaSet/m-5d9", HASH | {"serving.kserve.io/inferenceservice": "chat"}, "InferenceService/chat", None),
        ("StatefulSet/lab", {"notebook-name": "lab"}, "Notebook/lab", None),
        ("Job/once", {}, "Job/once", "Job/once"),
        ("Job/train-workers-0", JOBSET, "JobSet/train", "JobSet/train"),
        (None, JOBSET | {"batch.kubernetes.io/job-name": "train-workers-0"}, "JobSet/train", "JobSet/train"),
        ("Job/t-0", JOBSET | {"workload.codeflare.dev/appwrapper": "all"}, "AppWrapper/all", "AppWrapper/all"),
        ("Job/ring-launcher", MPI, "MPIJob/ring", "MPIJob/ring"),
        ("StatefulSet/llm-1", LWS, "LeaderWorkerSet/llm", "LeaderWorkerSet/llm/1"),
        (f"Job/nightly-{MINUTE}", {}, "CronJob/nightly", f"Job/nightly-{MINUTE}"),
        ("Job/sweep-20260302", {}, "Job/sweep-20260302", "Job/sweep-20260302"),
        ("Workflow/etl", {}, "Workflow/etl", None),
        ("HomeMade/x", JOBSET, "HomeMade/x", "HomeMade/x"),
        (None, {"kueue.x-k8s.io/pod-group-name": "pair"}, "PodGroup/pair", "PodGroup/pair"),
    ],
)
def test_pods_alone_tell_the_top_level_owner_and_the_gang(direct, labels, top_level, gang):
    found = read(pod("p", "a", owner=direct, labels=labels, metadata=BORN))["p"]
    assert (found.top_level, found.gang) == (top_level, gang)


def test_owner_references_count_where_the_owners_were_read():
    cluster = cluster_of(
        node("a"),
        pod("p", "a", owner="Job/train-node-0", labels=JOBSET),
        owner("Job/train-node-0", "batch/v1", "JobSet/train"),
        owner("JobSet/train", "jobset.x-k8s.io/v9", "TrainJob/llama"),
        pod("q", "a", owner="Job/copy", labels=JOBSET),
        owner("Job/copy", "batch/v1"),
    )
    assert [(each.workload, each.top_level) for each in cluster.pods] == [
        ("Job/train-node-0", "TrainJob/llama"),
        ("Job/copy", "Job/copy"),
    ]
    assert [each.name for each in cluster.pods_owned_by("ml", "JobSet/train")] == ["p"]
    assert not cluster.unreadable_kinds


def test_a_bare_pod_is_in_no_gang_although_the_pods_that_it_owns_are():
    found = read(pod("driver", "a"), pod("executor", "a", owner="Pod/driver"))
    assert (found["driver"].gang, found["executor"].gang) == (None, "Pod/driver")


def test_a_chain_leads_through_pods_and_ends_in_a_circle():
    found = read(
        pod("driver", "a", owner="SparkApplication/etl"),
        pod("executor", "a", owner="Pod/driver"),
        pod("p", "a", owner="Job/x"),
        owner("Job/x", "batch/v1", "Job/y"),
        owner("Job/y", "batch/v1", "Job/x"),
    )
    assert (found["executor"].top_level, found["executor"].gang) == ("SparkApplication/etl", found["driver"].gang)
    assert found["p"].top_level == "Job/y"


def test_kueue_tells_the_owners_that_leave_no_label():
    found = read(
        pod("t", "a", owner="Job/train-node-0", labels=JOBSET),
        workload("trainjob-train", (1, 1), owner="TrainJob/train"),
        pod("r", "a", owner="RayCluster/tune-x7k2p"),
        workload("rayjob-tune", (1, 1), owner="RayJob/tune"),
    )
    assert (found["t"].top_level, found["r"].top_level) == ("TrainJob/train", "RayJob/tune")


def test_the_first_key_names_the_person_wherever_in_the_workload_it_is():
    hub = "hub.jupyter.org/username"
    found = read(
        pod("p0", "a", owner="Job/j", labels={"owner": "team-a"}),
        pod("p1", "a", owner="Job/j", labels={"user": "user-1"}),
        pod("lab-0", "a", owner="StatefulSet/lab", labels={"notebook-name": "lab"}),
        owner("Notebook/lab", "kubeflow.org/v1", annotations={"notebooks.kubeflow.org/creator": "u2@example.com"}),
        pod("hub", "a", labels={hub: "u3-40example"}, metadata={"annotations": {hub: "u3@example"}}),
        pod("nobody", "a", labels={"user": ""}),
    )
    people = {name: each.owner for name, each in found.items()}
    assert people == {"p0": "user-1", "p1": "user-1", "lab-0": "u2@example.com", "hub": "u3@example", "nobody": None}


def test_a_site_names_its_own_keys(monkeypatch):
    monkeypatch.setattr(site, "settings", site.SiteSettings(owner_labels=("example.com/by", "team")))
    marks = {"annotations": {"example.com/by": "user-1"}}
    found = read(pod("p", "a", labels={"team": "x"}, metadata=marks), pod("q", "a", labels={"user": "user-2"}))
    assert (found["p"].owner, found["q"].owner) == ("user-1", None)
