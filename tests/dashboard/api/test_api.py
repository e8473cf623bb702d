import csv
import gzip
import io

import jsonschema
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.history.models import Cluster, StateCache
from dashboard.queries import cache
from tests.support.objects import GPU, dump, node, pod

PROD = "/api/v1/clusters/prod/"
LISTS = (
    "gpus/",
    "namespaces/",
    "nodes/",
    "pending/",
    "pods/",
    "snapshots/",
    "trends/",
    "devices/",
    "gpu-map/",
    "plan/",
)


@pytest.mark.parametrize(
    ("path", "parameters", "expected"),
    [
        ("nodes/", {}, "a b c"),
        ("nodes/", {"ordering": "-allocatable.cpu"}, "c a b"),
        ("nodes/", {"ordering": f"-free.{GPU}"}, "a b c"),
        ("nodes/", {"ordering": "free.cpu,-name"}, "c b a"),
        ("nodes/", {"open": "false"}, "c"),
        ("nodes/", {"model": "h100"}, "a"),
        ("nodes/", {"pool": "big"}, "a"),
        ("nodes/", {"min_free_gpus": "3"}, "a"),
        ("nodes/", {"search": "TESLA"}, "b"),
        ("nodes/", {"search": "%"}, ""),
        ("nodes/", {"ordering": "free.x'\"); --"}, "a b c"),
        ("namespaces/", {"ordering": "headroom.cpu"}, "ml kube-system web"),
        ("pods/", {"namespace": "web"}, "site"),
        ("pods/", {"model": "h100"}, "train"),
        ("pods/", {"ordering": "-requests.cpu", "page_size": "2"}, "train site"),
        ("pending/", {"verdict": "never"}, "huge-0 huge-1"),
        ("pending/", {"flagged": "false"}, "next"),
    ],
)
def test_lists_filter_search_and_sort(store, items, api, path, parameters, expected):
    store(*items)
    assert [row["name"] for row in api(path, **parameters)["results"]] == expected.split()


def test_a_pod_with_two_models_is_found_by_either(store, api):
    both = node("a", gpus=2, extra={"amd.com/gpu": "2"}, labels={"amd.com/gpu.product-name": "MI300X"})
    store(both, pod("both", "a", gpus=1, extra={"amd.com/gpu": 1}), pod("one", "a", gpus=1), pod("none", "a", cpu=1))
    for model, expected in (("h100", {"both", "one"}), ("mi300x", {"both"}), ("t4", set())):
        assert {row["name"] for row in api("pods/", model=model)["results"]} == expected


def test_gpus_filter_and_details(store, items, api):
    store(*items)
    assert [row["free"] for row in api("gpus/", model="t4", unit="card")["results"]] == [2]
    assert api("namespaces/ml/")["limited_by"]["cpu"] == "quota"
    assert api("nodes/a/")["requested"]["cpu"] == 9.5
    assert api("pending/ml/huge-1/")["verdict"] == "never"
    assert api("pods/ml/train/")["gpus"][0]["count"] == 3
    assert "no node named 'z'" in api("nodes/z/", 404)["detail"]


@pytest.mark.parametrize(
    ("path", "field", "value"),
    [
        ("nodes/", "page_size", "1001"),
        ("nodes/", "page_size", "x"),
        ("nodes/", "page", "9"),
        ("nodes/", "ordering", "colour"),
        ("nodes/", "open", "maybe"),
        ("nodes/", "min_free_gpus", "1e99"),
        ("nodes/", "pol", "big"),
        ("nodes/", "format", "xml"),
        ("nodes/", "at", "yesterday"),
        ("nodes/", "at", "0001-01-01T00:00+10:00"),
        ("pending/", "verdict", "nevr"),
        ("trends/", "from", "999999w"),
        ("trends/", "resource", "cpus"),
        ("trends/", "model", "B200"),
        ("trends/", "namespace", "nope"),
    ],
)
def test_a_bad_parameter_is_named(store, items, api, path, field, value):
    store(*items)
    assert api(path, 400, **{field: value})["field"] == field


@pytest.mark.parametrize(
    "at", ["2026-03-02T14:30:00+02:00", "2026-03-02T14:30:00 02:00", "2026-03-02 12:30", "2026-03-03", "0s"]
)
def test_ways_to_write_a_time(store, api, at):
    store(node("a"), hours=0)
    assert api("", at=at)["taken_at"] == "2026-03-02T12:00:00Z"


def test_paging_stays_with_one_snapshot(store, items, api, client):
    store(*items, hours=0)
    first = api("nodes/", page_size=2)
    store(node("0"), node("1"), node("2"), hours=1)
    assert [row["name"] for row in client.get(first["next"]).json()["results"]] == ["c"]


def test_csv_has_every_row_and_no_formula(store, client):
    store(*(node(f"n{number:03}", labels={"agentpool": "=1+1"}) for number in range(150)))
    rows = list(csv.DictReader(io.StringIO(client.get(f"{PROD}nodes/?format=csv").text)))
    assert (len(rows), rows[0]["pool"], rows[0]["free.cpu"]) == (150, "'=1+1", "16")
    assert client.get(f"{PROD}pending/?format=csv").text.startswith("namespace,name,")
    assert client.get(f"{PROD}nodes/?format=csv&page=x").json()["field"] == "page"


def test_no_snapshot_is_not_an_empty_cluster(store, api):
    store()
    assert (api("")["totals"], api("")["stale"]) == (None, True)
    assert "no snapshot yet" in api("nodes/", 409)["detail"]


def test_queries_do_not_grow_with_rows(store, client):
    def queries(size):
        nodes = [node(f"n{n}", gpus=2) for n in range(size)]
        pods = [pod(f"p{n}", f"n{n}", gpus=1, namespace=f"t{n}") for n in range(size)]
        store(*nodes, *pods, *(pod(f"w{n}", cpu=20 + n, namespace="t0") for n in range(size)), hours=size / 100)
        pages = ("", "gpus/", "namespaces/", "namespaces/t0/", "nodes/", "nodes/n0/", "pending/", "pods/", "snapshots/")
        with CaptureQueriesContext(connection) as made:
            for path in (*(PROD + each for each in LISTS), *(f"/clusters/prod/{each}" for each in pages)):
                cache.clear()
                assert client.get(path).status_code == 200
        return len(made)

    queries(1)  # A cluster's first snapshot starts its forecast.
    assert queries(2) == queries(40)


@pytest.mark.django_db
def test_uploading_dumps(client, api, settings):
    def post(body, status, query=""):
        reply = client.post(f"{PROD}snapshots/{query}", body, "application/x-www-form-urlencoded")
        assert reply.status_code == status, reply.content
        return reply.json()

    assert "cut off" in post(dump(node("a"))[:-9], 400)["detail"]
    assert not Cluster.objects.exists()
    assert post(gzip.compress(dump(node("a"))), 201, "?at=2026-01-01")["taken_at"] == "2026-01-01T00:00:00Z"
    assert "oldest first" in post(dump(node("a")), 409, "?at=2025-01-01")["detail"]
    assert post(dump(node("a")), 400, "?at=2999-01-01")["field"] == "at"
    assert client.post(f"{PROD}snapshots/", {"file": SimpleUploadedFile("d.json", dump(node("b")))}).status_code == 201
    settings.MAX_UPLOAD_BYTES = 2**20
    assert "1 MiB" in post(b" " * 2**21, 413)["detail"]
    assert "1 MiB" in post(gzip.compress(b" " * 2**21), 413)["detail"]
    assert [row["name"] for row in api("nodes/")["results"]] == ["b"]


def test_the_what_if_with_a_saved_preset_follows_the_latest_snapshot(store, items, client):
    def post(path, body):
        return client.post(path, body, "application/json")

    store(*items)
    assert post("/api/v1/presets/", {"name": "big", "requests": {"gpu": 4}, "gpu_model": "H100"}).status_code == 201
    assert post("/api/v1/presets/", {"name": "big", "requests": {}}).json()["field"] == "name"
    assert post("/api/v1/presets/", {"name": "bad", "requests": {"cpu": "x"}}).json()["field"] == "requests.cpu"
    answer = post(f"{PROD}fit/", {"preset": "big"}).json()
    assert (answer["max_replicas"], answer["requests_from"][GPU]) == (1, "preset")
    store(node("a", gpus=8))
    assert post(f"{PROD}fit/", {"preset": "big"}).json()["max_replicas"] == 2
    assert post(f"{PROD}fit/", {"gpus": 1}).json()["field"] == "gpus"
    assert post(f"{PROD}fit/", "{").json()["detail"].startswith("body: ")
    store(node("a"))
    StateCache.objects.all().delete()
    assert post(f"{PROD}fit/", {}).status_code == 409


def test_replies_match_the_schema(store, items, client):
    call_command("spectacular", "--validate", "--fail-on-warn", stdout=io.StringIO())
    store(*items)
    schema = client.get("/api/schema/?format=json").json()

    def check(route, method, reply):
        body = schema["paths"][route][method]["responses"][str(reply.status_code)]["content"]["application/json"]
        jsonschema.validate(reply.json(), body["schema"] | {"components": schema["components"]})

    for path in ("", *LISTS):
        check(f"/api/v1/clusters/{{cluster}}/{path}", "get", client.get(PROD + path))
        check(f"/api/v1/clusters/{{cluster}}/{path}", "get", client.get(f"{PROD}{path}?at=x"))
    query = {"requests": {"gpu": 9}, "drain": ["a"], "revocable": True}
    check("/api/v1/clusters/{cluster}/fit/", "post", client.post(f"{PROD}fit/", query, "application/json"))


@pytest.mark.django_db
def test_migrations_match_the_models():
    call_command("makemigrations", "--check", "--dry-run", stdout=(said := io.StringIO()))
    assert "No changes" in said.getvalue()
