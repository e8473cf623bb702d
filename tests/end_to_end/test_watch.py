"""Following the real API server by list and watch, with things going wrong on the way."""

import gc
import itertools
import json
import random
import re
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from capacity.background import in_background
from capacity.errors import InputError
from capacity.gc_pause import paused_gc
from capacity.sources.apiserver import client, follower, listing, watching
from capacity.sources.apiserver.follower import Follower
from capacity.sources.apiserver.listing import read_api_server
from capacity.sources.source import Kubeconfig, login_for
from capacity.wording.warnings import message_of
from dashboard.jobs.measurements import Measurements
from tests.support.add_ons import cluster_queue, flavor
from tests.support.objects import NOW, claim, node, obj, pod, quota
from tests.support.relay import Relay, answer, fall_silent, from_long_ago
from tests.support.servers import ROOT, eventually

RBAC = "rbac.authorization.k8s.io"
PODS, POD_WATCH = "/api/v1/pods", "/api/v1/pods?watch"


@pytest.fixture(autouse=True)
def _short_timeouts(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.05)
    monkeypatch.setattr(watching, "ESSENTIAL_SECONDS", 1)
    for name, seconds in (("DISCOVERY", 0.3), ("RELIST", 0.2), ("PATIENCE", 0)):
        monkeypatch.setattr(follower, f"{name}_SECONDS", seconds)


@contextmanager
def following(kubeconfig):
    with closing(Follower(login_for(Kubeconfig(kubeconfig)))) as each:
        each.start()
        yield each


def until(followed, check, what):
    return eventually(lambda: followed.catch_up() or check(), what, 60)


def equals_a_fresh_list(followed, plane):
    fresh = read_api_server(login_for(Kubeconfig(plane.kubeconfig)), NOW)
    until(followed, lambda: followed.is_in_step and followed.cluster(NOW) == fresh, "the state of a fresh list")
    return fresh


def random_object(dice):
    name, owner = f"o{dice.randrange(5)}", f"o{dice.randrange(5)}"
    labels = {"user": dice.choice("abc")}
    template = {"spec": pod("", cpu=1, restartPolicy="Never")["spec"]}
    return dice.choice(
        [
            node(name, gpus=dice.choice([0, 8])),
            *(
                pod(
                    f"{name}-{n}",
                    dice.choice([None, owner]),
                    gpus=dice.randrange(3),
                    labels=labels,
                    owner=f"Job/{owner}",
                )
                for n in range(3)
            ),
            quota({"cpu": str(dice.randrange(1, 9))}),
            claim(name),
            obj("Job", name, "ml", "batch/v1", {"labels": labels}, spec={"template": template}),
        ]
    )


def test_after_a_seeded_run_of_events_the_state_is_that_of_a_fresh_list(plane):
    dice, present = random.Random(7), {}
    with Relay(plane) as relay, following(relay.kubeconfig) as followed:
        for step in range(1, 161):
            path = plane.path_of(item := random_object(dice))
            if path not in present:
                plane.create(present.setdefault(path, item))
            elif dice.random() < 0.4:
                plane.call("DELETE", f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")
                del present[path]
            elif item["kind"] == "Pod" and dice.random() < 0.5:
                plane.call("PATCH", f"{path}/status", {"status": {"phase": dice.choice(["Running", "Succeeded"])}})
            else:
                plane.call("PATCH", path, {"metadata": {"labels": {"user": dice.choice("abc")}}})
            if step % 40 == 0:
                followed.refresh()
                fresh = equals_a_fresh_list(followed, plane)
        assert fresh.pods and fresh.nodes and len(relay.times[PODS]) == 1
    for path, item in present.items():
        if item["kind"] == "Job":
            plane.call("DELETE", f"{path}?propagationPolicy=Background")


def test_bookmarks_move_a_quiet_kind_on_and_heartbeats_are_no_change(plane, monkeypatch):
    monkeypatch.setattr(watching, "OTHER_SECONDS", 3)  # The server sends one two seconds before the end.
    plane.create(made := node("a"))
    with Relay(plane) as relay, following(relay.kubeconfig) as followed:
        followed.cluster(NOW)
        plane.call("PATCH", plane.path_of(made), {"metadata": {"annotations": {"heartbeat": "1"}}})
        other = plane.call("POST", "/api/v1/namespaces/default/configmaps", obj("ConfigMap", "not-watched"))

        def has_moved_on():
            asked = re.search(r"resourceVersion=(\d+)", relay.watches["/api/v1/configmaps?watch"][-1])[1]
            return int(asked) >= int(other["metadata"]["resourceVersion"])

        until(followed, has_moved_on, "a watch from the bookmark")
        assert not followed.has_changed and len(relay.times["/api/v1/configmaps"]) == 1
        plane.call("PATCH", plane.path_of(made), {"spec": {"unschedulable": True}})
        until(followed, lambda: followed.has_changed, "a change that counts")


def test_a_silent_connection_is_a_problem_until_events_get_through_again(plane, monkeypatch):
    plane.create(node("a"))
    with Relay(plane) as relay, following(relay.kubeconfig) as followed:
        monkeypatch.setattr(watching, "GRACE_SECONDS", 0.5)
        relay.faults[POD_WATCH] = itertools.repeat(fall_silent)
        until(followed, lambda: re.search("pods is broken: .*in time", followed.problem), "the silence to be noticed")
        plane.create(pod("unseen", "a"))
        tries = len(relay.times[POD_WATCH])
        until(followed, lambda: len(relay.times[POD_WATCH]) > tries, "another try")
        time.sleep(0.2)
        assert followed.problem and not followed.cluster(NOW).pods
        del relay.faults[POD_WATCH]
        assert equals_a_fresh_list(followed, plane).pods and not followed.problem


def test_changes_are_taken_in_while_discovery_hangs(plane, monkeypatch):
    asked, released, answered = threading.Event(), threading.Event(), threading.Event()
    plane.create(node("a"))
    with following(plane.kubeconfig) as followed:
        monkeypatch.setattr(listing.Lister, "discover", lambda _: (asked.set(), released.wait(20), answered.set()))
        until(followed, asked.is_set, "discovery")
        plane.create(pod("new", "a"))
        until(followed, lambda: followed.cluster(NOW).pods, "the pod")
        assert not answered.is_set()
        released.set()


def test_a_cluster_whose_first_discovery_hangs_holds_up_no_other(plane):
    asked, released = threading.Event(), threading.Event()

    def hang(*_):
        asked.set()
        released.wait(60)

    def read(kubeconfig):
        return in_background(lambda: read_api_server(login_for(Kubeconfig(kubeconfig)), NOW))

    plane.create(node("a"))
    with Relay(plane, {"/apis": [hang]}) as relay:
        hanging = read(relay.kubeconfig)
        try:
            assert asked.wait(30) and read(plane.kubeconfig).result(15).nodes
        finally:
            released.set()
        assert hanging.result(30).nodes


def test_a_restart_of_the_server_is_a_problem_and_loses_nothing(plane):
    plane.create(node("a"), gone := pod("gone", "a"))
    with following(plane.kubeconfig) as followed:
        with plane.api_server.stopped():
            until(followed, lambda: "is broken" in followed.problem, "the server to be missed")
        plane.delete(gone)
        plane.create(pod("new", "a"))
        assert [each.name for each in equals_a_fresh_list(followed, plane).pods] == ["new"]


def test_a_410_inside_a_200_lists_that_kind_again_as_a_restored_server_does(plane):
    plane.create(node("a"), gone := pod("gone", "a"))
    if b'"code":410' not in plane.send("GET", f"{PODS}?watch=1&resourceVersion=1&timeoutSeconds=1").data:
        with plane.api_server.stopped():  # Until it restarts, a young server remembers every version.
            pass

    def missed_events(reply, real):
        plane.delete(gone)
        plane.create(pod("new", "a"))
        from_long_ago(reply, real)

    with Relay(plane, {POD_WATCH: [None, missed_events]}) as relay, following(relay.kubeconfig) as followed:
        until(followed, lambda: len(relay.times[PODS]) == 2, "a second list")
        assert [each.name for each in equals_a_fresh_list(followed, plane).pods] == ["new"]
        relay.faults[POD_WATCH] = iter([answer(410)])
        until(followed, lambda: len(relay.times[PODS]) == 3, "a third list")

        restored = answer(200, b'{"metadata": {"resourceVersion": "1"}, "items": []}')
        relay.faults |= {f"{PODS}?first": iter([restored]), POD_WATCH: iter([answer(503)])}
        until(followed, lambda: len(relay.times[PODS]) == 4, "a fourth list")
        assert len(relay.times["/api/v1/nodes"]) == 1


def test_a_kind_whose_second_list_fails_is_soon_tried_again(plane):
    path = "/apis/apps/v1/deployments"
    plane.create(node("a"))
    with Relay(plane) as relay, following(relay.kubeconfig) as followed:
        # Until the second list, since a single 410 may go to the very connection that is being cut.
        gone = itertools.takewhile(lambda _: len(relay.times[path]) == 1, itertools.repeat(answer(410)))
        relay.faults |= {path: iter([answer(503)] * 2), f"{path}?watch": gone}
        relay.cut_watch(f"{path}?watch")
        until(followed, lambda: followed.cluster(NOW).unreadable_kinds == ("Deployment",), "the list to fail")
        assert not equals_a_fresh_list(followed, plane).unreadable_kinds


def _ends_early(reply, real):
    time.sleep(0.6)
    answer(200, b"")(reply, real)


def _sends_blank_lines(reply, _):
    reply.send_response(200)
    reply.end_headers()
    with suppress(OSError):
        for _ in range(100):
            reply.wfile.write(b"\n")
            time.sleep(0.1)


@pytest.mark.parametrize(("fault", "cause"), [(_ends_early, "early"), (_sends_blank_lines, "in time")])
def test_a_watch_that_only_looks_alive_is_a_problem(plane, monkeypatch, fault, cause):
    plane.create(node("a"))
    with Relay(plane) as relay, following(relay.kubeconfig) as followed:
        monkeypatch.setattr(watching, "GRACE_SECONDS", 0.5)
        relay.faults[POD_WATCH] = itertools.repeat(fault)
        until(followed, lambda: re.search(f"pods is broken: .*{cause}", followed.problem), "it to be noticed")


def test_a_rotated_token_is_read_again(plane):
    plane.create(node("a"))
    with Relay(plane) as relay:
        relay.tokens = {"old": plane.tokens["admin"]}
        file = Path(plane.kubeconfig_for("old", relay.url))
        with following(str(file)) as followed:
            relay.tokens = {"new": plane.tokens["admin"]}
            until(followed, lambda: "401" in followed.problem, "the old token to be rejected")
            file.write_text(file.read_text().replace('"old"', '"new"'))
            plane.create(pod("after", "a"))
            assert equals_a_fresh_list(followed, plane).pods
            file.write_text(Path(plane.kubeconfig).read_text())
            with pytest.raises(InputError, match="no longer names"):
                followed.refresh()


def test_a_custom_kind_is_followed_from_its_installation_to_its_removal(plane):
    with following(plane.kubeconfig) as followed:
        with plane.installed(flavor(), cluster_queue()):
            assert equals_a_fresh_list(followed, plane).cluster_queues
            plane.create(flavor("later"))
            assert len(equals_a_fresh_list(followed, plane).flavors) == 2
        until(followed, lambda: not any(kind.is_custom for kind in followed._watches), "the watches to end")
        assert not equals_a_fresh_list(followed, plane).flavors


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(answer(200, b'{"kind": "PodList", "items": []}'), "not a Kubernetes watch"), (answer(200, b""), "early")],
)
def test_a_proxy_that_cannot_watch_leaves_a_list_and_a_warning(plane, monkeypatch, fault, cause):
    for name in ("TRIAL_SECONDS", "ESSENTIAL_SECONDS"):  # So that a slow reply is still early.
        monkeypatch.setattr(watching, name, 10)
    plane.create(node("a"))
    with Relay(plane, {"/api/v1/nodes?watch": itertools.repeat(fault)}) as relay, following(relay.kubeconfig) as listed:
        (warning,) = listed.cluster(NOW).notices
        assert warning.code == "no-watch" and re.search(f"cannot watch nodes: .*{cause}", message_of(warning))


def test_a_worker_lists_without_the_verb_follows_with_it_and_is_taken_over(plane, redis_url, product):
    def status():
        return product.api("clusters/default/")

    def nodes():
        return [row["name"] for row in product.api("clusters/default/nodes/").get("results", ())]

    def lease():
        return product.sql("SELECT lease FROM jobs_job WHERE kind = 'snapshot'")[0][0]

    role = yaml.safe_load((ROOT / "deploy/rbac.yaml").read_text()) | {"metadata": {"name": "watcher"}}
    grant = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "watcher"},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "reader"}],
    }
    binding = obj("ClusterRoleBinding", "watcher", version=f"{RBAC}/v1", **grant)
    plane.create(node("a"), role | {"rules": [rule | {"verbs": ["list"]} for rule in role["rules"]]}, binding)
    product.env |= {"REDIS_URL": redis_url, "HEADROOM_LIVE_INTERVAL": "1"}
    try:
        with Relay(plane) as relay:
            doomed = product.start("worker")
            product.serve("--workers", "1", "--kubeconfig", plane.kubeconfig_for(plane.tokens["reader"], relay.url))
            eventually(lambda: nodes() == ["a"] and lease() is None, "one snapshot")
            (warning,) = status()["warnings"]
            assert warning["code"] == "no-watch" and "Grant `watch`" in warning["message"] and not status()["stale"]

            plane.call("PATCH", plane.path_of(role), {"rules": role["rules"]})
            product.sql("UPDATE jobs_job SET due_at = '2020-01-01 00:00:00'")  # The interval passes.
            eventually(lambda: not status()["warnings"], "the warning to go")
            product.start("worker")
            plane.create(node("b"))
            eventually(lambda: nodes() == ["a", "b"], "the new node")
            assert product.api("clusters/default/snapshots/")["count"] == 2 == len(relay.times[PODS])
            eventually(lambda: b"Live: " in product.get("/clusters/default/").data, "the page to say so")

            relay.faults[POD_WATCH] = itertools.repeat(answer(500, json.dumps({"message": "etcd is down"}).encode()))
            relay.cut_watch(POD_WATCH)
            eventually(lambda: "is broken: 500, etcd is down" in (status()["error"] or ""), "a broken watch to show")
            assert status()["stale"]
            relay.faults.clear()
            eventually(lambda: not status()["stale"], "it to mend")

            held = lease()
            doomed.kill()
            doomed.wait()
            plane.create(node("c"))
            product.sql("UPDATE jobs_job SET leased_until = '2020-01-01', offered_at = NULL")  # Time passes.
            eventually(lambda: nodes() == ["a", "b", "c"], "the other worker to take over")
            assert lease() not in (held, None) and "Traceback" not in product.log.read_text()
    finally:
        plane.delete(binding)
        plane.delete(role)


def test_a_cluster_that_a_worker_has_no_room_for_is_listed_until_it_has(plane, product):
    def codes():
        rows = product.api("clusters/")["results"]
        return {row["name"]: [each["code"] for each in row["warnings"]] for row in rows if row["taken_at"]}

    plane.create(node("a"), pod("p", "a"), pod("q", "a"))
    product.env |= {"HEADROOM_FOLLOWED_PODS": "3"}
    for name in ("one", "two"):
        product.run("cluster", "add", name, "--kubeconfig", plane.kubeconfig)
    product.serve("--workers", "1")
    eventually(lambda: len(codes()) == 2, "a snapshot of each")
    followed, listed = sorted(codes(), key=lambda name: "not-followed" in codes()[name])
    assert "not-followed" not in codes()[followed] and not product.api(f"clusters/{listed}/")["stale"]
    assert b"follows at most 3 pods" in product.get(f"/clusters/{listed}/").data

    assert not product.run("cluster", "remove", followed).returncode

    def is_followed_at_the_next_interval():
        product.sql("UPDATE jobs_job SET due_at = '2020-01-01 00:00:00' WHERE kind = 'snapshot' AND lease IS NULL")
        return "not-followed" not in codes()[listed]

    eventually(is_followed_at_the_next_interval, "the warning to go")


def test_changes_are_shown_while_prometheus_hangs(plane, product):
    hangs, is_hanging, over = threading.Event(), threading.Event(), threading.Event()

    class Prometheus(BaseHTTPRequestHandler):
        def do_POST(self):
            if hangs.is_set():
                is_hanging.set()
                over.wait()
            self.send_error(500)

        do_GET = do_POST  # noqa: N815

    def state():
        found = product.api("clusters/default/")
        return found.get("totals", {}) and found["totals"]["nodes"], [each["message"] for each in found["warnings"]]

    with ThreadingHTTPServer(("127.0.0.1", 0), Prometheus) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        product.env |= {"HEADROOM_PROMETHEUS_URL": f"http://127.0.0.1:{server.server_port}"}
        product.env |= {"HEADROOM_INTERVAL": "2", "HEADROOM_LIVE_INTERVAL": "1"}
        plane.create(node("a"))
        try:
            product.serve("--workers", "1", "--kubeconfig", plane.kubeconfig)
            eventually(lambda: state()[0] == 1, "one snapshot")
            refused = state()[1]
            hangs.set()
            eventually(is_hanging.is_set, "the next question")
            plane.create(node("b"))
            eventually(lambda: state()[0] == 2, "the new node")
            assert state()[1] == refused and "500" in refused[0]  # Not yet a warning that it did not answer.
        finally:
            over.set()
            server.shutdown()


def test_metrics_are_read_apart_from_what_is_watched(plane):
    path, version = "/apis/metrics.k8s.io/v1beta1/nodes", "metrics.k8s.io/v1beta1"
    listed = {"metadata": {}, "items": [obj("NodeMetrics", "a", version=version, usage={"cpu": "2"})]}
    with (
        Relay(plane, {path: [answer(200, json.dumps(listed).encode())]}) as relay,
        following(relay.kubeconfig) as followed,
    ):
        followed.refresh()
        assert path not in relay.times
        measurements = Measurements("prod")
        measurements.ask(followed)
        measurements.take_answer()
        assert [each.millicores for each in measurements.added_to(followed.cluster(NOW)).node_use] == [2000]


def test_a_page_of_a_list_is_freed_without_the_garbage_collector(plane):
    gc.collect()
    with paused_gc(), following(plane.kubeconfig):
        downloads = [each for each in gc.get_objects() if type(each) is listing._Download]
        assert not [each for each in downloads if not each.page.exception()]
