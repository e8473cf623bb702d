import gzip
import json
import sys
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from capacity.errors import InputError
from capacity.sources import apiserver
from capacity.sources.credentials import from_kubeconfig
from capacity.sources.kinds import KINDS
from capacity.sources.source import Kubeconfig, read_cluster
from tests.support.control_plane import serving
from tests.support.objects import NOW, by_name, container, node, obj, pod, quota, report, report_on
from tests.support.servers import ROOT, eventually

RBAC = "rbac.authorization.k8s.io"
BULKY = container(requests={"cpu": 1}, env=[{"name": "PADDING", "value": "x" * 50_000}])
ITEMS = [node("a", gpus=8), quota({"cpu": "99"}), *(pod(f"p{n}", "a", containers=[BULKY]) for n in range(7))]


def relay(plane, interfere=lambda *_: None):
    """A plain-HTTP front for the real API server, to see the requests and to inject what it cannot be made to do."""
    seen = []

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            seen.append((url.path, "continue" in parse_qs(url.query), self.headers["Accept-Encoding"]))
            real = plane.send("GET", self.path)
            status, body = interfere(seen) or (real.status, real.data)
            self.send_response(status)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(gzip.compress(body))

    return serving(Relay), seen


def read(kubeconfig, page_size=3):
    return apiserver.read_api_server(from_kubeconfig(kubeconfig, None), NOW, page_size)


def test_a_live_cluster_reads_as_its_dump_does(plane):
    plane.create(*ITEMS)
    live, saved = report_on(read(plane.kubeconfig)), report(*ITEMS)
    assert [live[part] for part in ("totals", "gpus", "nodes")] == [saved[part] for part in ("totals", "gpus", "nodes")]
    assert by_name(live["namespaces"])["ml"] == saved["namespaces"][0]
    assert live["warnings"] == []


@pytest.mark.parametrize("status", [410, 429, 503])
def test_it_pages_with_gzip_and_gets_over_a_fault_in_mid_list(plane, status):
    plane.create(*ITEMS)

    def once(seen):
        if seen[-1][:2] == ("/api/v1/pods", True) and seen.count(seen[-1]) == 1:
            plane.delete(ITEMS[2])
            return status, b"{}"
        return None

    server, seen = relay(plane, once)
    with server as url:
        names = [each.name for each in read(plane.kubeconfig_for("t", url)).pods]
    assert names == [f"p{n}" for n in range(status == 410, 7)]  # Only an expired token makes it start over.
    assert {encoding for _, _, encoding in seen} == {"gzip"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda _: (200, b"<html>"), "not a Kubernetes list"),
        (lambda _: (500, json.dumps({"message": "etcd is down"}).encode()), "500, etcd is down"),
        (lambda _: time.sleep(1), "did not answer in time"),
    ],
)
def test_a_lasting_fault_is_named(plane, monkeypatch, fault, message):
    monkeypatch.setattr(apiserver, "READ_SECONDS", 0.5)
    with relay(plane, fault)[0] as url, pytest.raises(InputError, match=f"^{url}: cannot list nodes: .*{message}"):
        read(plane.kubeconfig_for("t", url))


def test_bad_credentials_are_named(plane):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", "exit('log in')"],
    }
    for path, message in (
        (plane.kubeconfig_for("wrong"), "401"),
        (plane.kubeconfig_for("wrong", trusted=False), "certificate is not trusted"),
        (plane.kubeconfig_for(user={"exec": plugin}), "login plugin.*log in"),
    ):
        with pytest.raises(InputError, match=message):
            read_cluster(Kubeconfig(path))


def test_list_rights_are_enough_and_a_missing_one_makes_figures_unknown(plane):
    plane.create(*ITEMS, pod("mounts", claims=["data"]))
    reader = Kubeconfig(plane.kubeconfig_for(plane.tokens["reader"]))
    with pytest.raises(InputError, match="grant `list` on nodes"):
        read_cluster(reader)

    rules = yaml.safe_load((ROOT / "deploy/rbac.yaml").read_text())["rules"]
    granted = {(*rule["apiGroups"], name, *rule["verbs"]) for rule in rules for name in rule["resources"]}
    assert granted == {(kind.group, kind.plural, "list") for kind in KINDS}
    for rule in rules:
        rule["resources"] = [
            name for name in rule["resources"] if name not in ("resourcequotas", "persistentvolumeclaims")
        ]
    grant = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "reader"},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "reader"}],
    }
    plane.create(
        obj("ClusterRole", "reader", version=f"{RBAC}/v1", rules=rules),
        obj("ClusterRoleBinding", "reader", version=f"{RBAC}/v1", **grant),
    )
    review = {"spec": {"user": "reader", "resourceAttributes": {"verb": "list", "resource": "nodes"}}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(lambda: plane.call("POST", reviews, review)["status"]["allowed"], "the new binding to count")
    got = report_on(read_cluster(reader))
    assert [each["code"] for each in got["warnings"]] == ["forbidden"] * 2 and "resourcequotas" in str(got["warnings"])
    assert by_name(got["namespaces"])["ml"]["headroom"] is None
    assert got["pending"][0]["verdict"] == "unknown"
