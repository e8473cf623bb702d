from dashboard.history.models import PendingVersion, PodVersion, WorkloadVersion
from tests.dashboard.web.test_pages import PROD, words
from tests.support.objects import node, pod
from tests.support.runs import job, job_pod

ADA = {"user": "ada"}
TRAIN = {"jobset.sigs.k8s.io/jobset-name": "pretrain"} | ADA
ITEMS = (
    node("a", gpus=8),
    pod("pretrain-w-0", "a", gpus=8, owner="Job/pretrain-w", labels=TRAIN),
    pod("pretrain-x-0", gpus=9, owner="Job/pretrain-x", labels=TRAIN),
    pod("pretrain-y-0", gpus=2, owner="Job/pretrain-y", labels=TRAIN),
    pod("lab", "a", cpu=1, labels={"user": "adam"}),
)
PAGE = f"{PROD}workloads/ml/JobSet/pretrain/"


def test_the_api_filters_workloads_and_leads_to_their_pods(store, api):
    store(*ITEMS)

    def names(path, **filters):
        return [row["name"] for row in api(path, **filters)["results"]]

    assert names("workloads/", owner="ada") == names("workloads/", waiting="true") == ["pretrain"]
    assert names("workloads/", model="h100") == names("workloads/", kind="jobset") == ["pretrain"]
    assert names("workloads/", state="running") == names("workloads/", search="adam") == ["lab"]
    assert names("pending/", top_level="JobSet/pretrain") == ["pretrain-x-0", "pretrain-y-0"]
    assert api("workloads/ml/JobSet/pretrain/")["verdict"] == "never"
    api("workloads/ml/Job/pretrain-w/", 404)


def test_pages_count_jobs_and_search_finds_jobs_and_people(store, client):
    store(*ITEMS)
    for page in ("", "pending/"):
        reply = client.get(PROD + page)
        assert "1 workload waits, and 1 can never start." in words(reply) and f'href="{PAGE}"' in reply.text
    assert all(f"pretrain-{part}-0" in words(client.get(PAGE)) for part in "wxy")
    assert client.get(f"{PROD}search/?q=pretrain").url == PAGE
    assert client.get(f"{PROD}search/?q=ada").url == f"{PROD}workloads/?owner=ada"
    assert "adam has 1 workload: 1 running." in words(client.get(f"{PROD}workloads/?owner=adam"))
    assert "People ada 1 workload, with 19 GPUs held or asked for adam" in words(client.get(f"{PROD}search/?q=AD"))


def test_a_finished_job_is_found_and_keeps_its_page(store, api, client):
    for hours in (0, 2):
        store(node("a", gpus=8), job("sweep", 0), job_pod("sweep-0", "Job/sweep", 0, labels=ADA), hours=hours)
    for hours in (3, 24 * 50):
        store(node("a", gpus=8), hours=hours)
    page = f"{PROD}workloads/ml/Job/sweep/"
    assert f'href="{page}"' in client.get(f"{PROD}search/?q=swe").text
    assert "Its owner was ada . Since 2 Mar 2026 Its usage and waits It held 6 GPU-hours" in words(client.get(page))
    points = api("trends/", namespace="ml", workload="Job/sweep", model="h100")["points"]
    assert [each["requested"] for each in points] == [2, 2, 0]
    assert api("trends/", 400, namespace="ml", workload="Job/other")["field"] == "workload"
    assert client.get(f"{PROD}workloads/ml/Job/other/").status_code == 404


def test_a_snapshot_from_before_workloads_speaks_of_pods(store, client):
    cluster = store(*ITEMS)
    cluster.snapshots.update(totals=cluster.latest.totals | {"faults": None})
    WorkloadVersion.objects.all().delete()
    for row in (*PendingVersion.objects.all(), *PodVersion.objects.all()):
        del row.data["top_level"]
        row.save()
    for page in ("", "pending/"):
        assert "2 pods are pending, and 1 can never fit." in words(client.get(PROD + page))
    assert "knew pods, but no workloads" in words(client.get(f"{PROD}workloads/"))
    assert "ml/pretrain-x-0" in words(client.get(f"{PROD}search/?q=pretrain"))


def test_a_job_too_large_for_the_cluster_reads_the_same_on_every_page(store, api, client):
    store(node("a", gpus=8), *(pod(f"big-{n}", on, gpus=8, owner="PyTorchJob/big") for n, on in enumerate(["a", None])))
    assert api("workloads/ml/PyTorchJob/big/")["room"]["lasting"]
    assert 'from the autoscaler">1</span>' in client.get(PROD).text
    for page in ("", "pending/", "workloads/", "workloads/ml/PyTorchJob/big/"):
        assert "It needs its 2 pods at once; even empty, the cluster holds 1." in words(client.get(PROD + page))
