"""Every route, as each kind of reader, with each reply searched for what that reader must not see.

What a reader may see has to be the same on pages, in the API, in the metrics and in email.
"""

import csv
import email
import email.policy
import re
from collections import Counter
from dataclasses import replace

import pytest
import time_machine
from django.apps import apps
from django.conf import settings
from django.db import transaction
from django.test import Client, override_settings
from django.urls import URLResolver, get_resolver, resolve
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from capacity.report.budgets import checked_share
from dashboard.access.roles import ADMIN, Role
from dashboard.access.users import add_user
from dashboard.history.models import (
    Cluster,
    CurrentPod,
    LatestGpuMap,
    LatestStarts,
    LatestUtilization,
    LedgerDay,
    Point,
    Series,
    StateCache,
    Version,
)
from dashboard.notify.alerts.types import ALERT_TYPES
from dashboard.notify.models import AlertRule, ScheduledReport
from dashboard.notify.tasks import send
from dashboard.notify.unsubscribe import unsubscribe_url
from dashboard.whatif.models import Preset
from tests.support.tenants import HIDDEN, TEAM, store_history
from tests.support.visits import VISITS

pytestmark = pytest.mark.any_database

NUMBERS = {"mine": 9001, "theirs": 9002, "preset": 9003}
# These change only with a new snapshot.
_BULKY = (Version, Series, Point, LedgerDay, StateCache, CurrentPod, LatestGpuMap, LatestStarts, LatestUtilization)
OPEN_TO_ALL = {"login", "oidc", "oidc-callback", "unsubscribe"}
# Even an admin finds no namespace's name in these. In every other route the data must put one, or the search is idle.
WITHOUT_NAMES = {
    *OPEN_TO_ALL,
    *("home", "logout", "account", "schema", "docs", "pool", "new-report", "new-alert", "report-times"),
    *("racks", "api:topology", "api:job-room", "api:card-records", "replay", "api:replay", "api:track-record"),
    *(f"api:{name}" for name in ("gpus", "nodes", "node", "pools", "pool", "trends", "preset-list", "preset-detail")),
}
NEED_A_PROVIDER = {"oidc", "oidc-callback"}  # See test_sign_on.py.


def routes(patterns, prefix=""):
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from routes(each.url_patterns, f"{each.namespace}:" if each.namespace else prefix)
        else:
            yield prefix + each.name, each.callback


def route_of(visit):
    return resolve(visit.url.partition("?")[0].format(link="a", **NUMBERS)).view_name


def test_the_visits_reach_every_route_and_every_method_of_the_api():
    wanted = set()
    for name, view in routes(get_resolver().url_patterns):
        if hasattr(view, "cls"):
            methods = getattr(view, "actions", None) or dir(view.cls)
            wanted |= {(name, each.upper()) for each in ("get", "post", "put", "patch", "delete") if each in methods}
        wanted.add((name, None))
    assert wanted - {(route_of(visit), method) for visit in VISITS for method in (visit.method, None)} == set()


class World:
    def __init__(self, mailbox):
        self.mailbox, prod = mailbox, store_history("prod", days=4)
        store_history("hushland", days=1)
        failing, _ = store_history("failing", days=1, failing=True), store_history("unborn", days=0, failing=True)
        roles = [Role(cluster=name, namespace="ml") for name in ("prod", "failing", "unborn")]
        self.viewer = add_user("viewer", roles, "a password")
        self.admin = add_user(f"{HIDDEN}-admin", [ADMIN])
        Preset.objects.create(pk=NUMBERS["preset"], name="small", requests={"cpu": 1})
        for whose, owner, namespace in (("mine", self.viewer, "ml"), ("theirs", self.admin, TEAM)):
            prod.budgets.create(pk=NUMBERS[whose], namespace=namespace, share=checked_share(0.01))
            own = {"cluster": prod, "owner": owner, "name": owner.username, "recipients": [f"{owner}@example.test"]}
            ScheduledReport.objects.create(pk=NUMBERS[whose], **own)
            for number, (kind, condition) in enumerate(ALERT_TYPES.items()):
                most = condition.threshold and (1 if condition.find is None else condition.threshold.most)
                fields = own | {"cluster": prod if condition.find else failing, "kind": kind, "threshold": most}
                fields |= {"query": {"namespace": namespace}, "subject": "a pod"} if kind == "fits" else {}
                AlertRule.objects.create(pk=NUMBERS[whose] + 10 * number, hold_seconds=0, **fields)
        ScheduledReport.objects.create(cluster=failing, owner=self.viewer, recipients=["viewer@example.test"])
        for cluster in Cluster.objects.all():
            send(cluster, every_report=True)
        link = unsubscribe_url(ScheduledReport.objects.get(pk=NUMBERS["mine"]), "viewer@example.test").split("/")[-2]
        self.stranger = add_user("stranger", [Role(cluster="elsewhere")])
        self.blanks, self._at_first = NUMBERS | {"link": link}, self.not_the_viewers()

    def mail_to(self, user):
        letters = (
            email.message_from_bytes(f.read_bytes(), policy=email.policy.default) for f in self.mailbox.iterdir()
        )
        return [
            "".join([each["Subject"], *(p.get_content() for p in each.walk() if p.get_content_maintype() == "text")])
            for each in letters
            if each["To"].startswith(user.username)
        ]

    def not_the_viewers(self):
        """All rows but the viewer's own subscriptions, and what comes of using the site."""
        of_use = ("auth.user", "sessions.session", "knox.authtoken", "access.ratelimitcounter", "jobs.", "notify.")
        kept = [model.objects for model in apps.get_models() if not model._meta.label_lower.startswith(of_use)]
        theirs = [model.objects.filter(owner=self.admin) for model in (ScheduledReport, AlertRule)]
        return [rows.count() if issubclass(rows.model, _BULKY) else list(rows.values()) for rows in kept + theirs]

    def visit(self, browser, visit, *, guarded=False):
        """The status and the text of the reply. What it wrote is undone; if `guarded`, it must be the viewer's own."""
        url = visit.url.format(**self.blanks)
        kind = "application/json" if url.startswith("/api/") else "application/x-www-form-urlencoded"
        with transaction.atomic():
            reply = browser.generic(visit.method, url, visit.body, kind)
            assert not guarded or visit.method == "GET" or self.not_the_viewers() == self._at_first, visit
            transaction.set_rollback(True)
        assert reply.status_code < 500, visit
        return reply.status_code, re.sub(r"[a-zA-Z0-9]{64}", "", f"{reply.get('Location', '')} {reply.text}")


@pytest.fixture(scope="module")
def shared_world(django_db_setup, django_db_blocker, tmp_path_factory):
    """Made once, in a transaction that the tests' own are nested in."""
    mailbox = tmp_path_factory.mktemp("mail")
    mail = override_settings(MAIL=replace(settings.MAIL, folder=mailbox))
    with mail, time_machine.travel(timezone.now(), tick=False), django_db_blocker.unblock(), transaction.atomic():
        yield World(mailbox)
        transaction.set_rollback(True)


@pytest.fixture
def world(shared_world, db):
    return shared_world


def browser_of(user):
    browser = Client()
    browser.force_login(user)
    return browser


def walk(world, user, visits, marks):
    """Fails with every leak that it finds. Returns the routes that answered."""
    browser, leaks, answered = browser_of(user), [], set()
    for visit in visits:
        status, text = world.visit(browser, visit, guarded=True)
        answered |= {route_of(visit)} if status < 400 else set()
        if HIDDEN in visit.url + visit.body:  # A reply may repeat a name, if it does the same for one that nothing has.
            other, said = world.visit(browser, visit._make(part.replace(HIDDEN, "hiss") for part in visit))
            if (status, text) != (other, said.replace("hiss", HIDDEN)):
                leaks.append(f"{visit} tells a hidden name from an unknown one")
            text = said
        if found := re.search(marks, text, re.IGNORECASE):
            leaks.append(f"{visit} shows {text[max(found.start() - 60, 0) : found.end() + 60]!r}")
    assert not leaks, "\n".join(leaks)
    return answered


def test_an_outsider_is_sent_to_log_in(world):
    browser = Client()
    for visit in VISITS:
        status, text = world.visit(browser, visit)
        if route_of(visit) in OPEN_TO_ALL:
            assert not re.search(f"{HIDDEN}|prod\\b|gpu-", text), visit
        elif visit.url.startswith(("/api/", "/metrics")):
            assert (status, text) == (401, ' {"detail": "Authentication credentials were not provided."}'), visit
        else:
            assert status == 302 and re.fullmatch(r"/login/\S* ", text), visit


def test_a_viewer_of_another_cluster_learns_nothing(world):
    """Parameters matter only to the routes that span clusters, since the others are not found."""
    visits = {(route_of(each), each.method) if "/prod/" in each.url else each: each for each in VISITS[::-1]}
    walk(world, world.stranger, [*visits.values()][::-1], f"{HIDDEN}|gpu-(a|t4)\\b|A40")


def test_a_namespace_viewer_learns_no_other_name(world):
    answered = walk(world, world.viewer, VISITS, f"{HIDDEN}|kube-system")
    assert {*map(route_of, VISITS)} - answered == NEED_A_PROVIDER
    mail = world.mail_to(world.viewer)
    assert len(mail) >= 3 and "huge" in "".join(mail) and HIDDEN not in "".join(mail).lower()


def test_an_admin_sees_every_name(world):
    browser, answered, named = browser_of(world.admin), set(), set(WITHOUT_NAMES)
    for visit in VISITS:
        if (route := route_of(visit)) not in named or (route, visit.method) not in answered:
            status, text = world.visit(browser, visit)
            answered |= {(route, visit.method)} if status < 400 else set()
            # Every page names the clusters and the user, and has the warnings.
            own_part = re.sub(r'(?s)^.*?<main|<p class="banner warning.*?</p>|</main>.*', "", text)
            named |= {route} if status < 400 and HIDDEN in own_part else set()
    assert {route_of(each) for each in VISITS if (route_of(each), each.method) not in answered} == NEED_A_PROVIDER
    assert {*map(route_of, VISITS)} - named == set()
    assert f"{HIDDEN}-team" in "".join(world.mail_to(world.admin))


def gauges_of(browser):
    families = text_string_to_metric_families(browser.get("/metrics").text)
    samples = [each for family in families for each in family.samples if each.labels["cluster"] == "prod"]

    def total(name, **labels):
        found = [s.value for s in samples if s.name == f"headroom_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None

    return total


class Reader:
    def __init__(self, world, who):
        self._browser = browser_of(getattr(world, who))
        self.gauge = gauges_of(self._browser)
        self.email = self._browser.get(
            f"/api/v1/reports/{NUMBERS['mine' if who == 'viewer' else 'theirs']}/preview/"
        ).json()

    def api(self, path, **parameters):
        return self._browser.get(f"/api/v1/clusters/prod/{path}", parameters).json()

    def page(self, path):
        return " ".join(re.sub(r"<[^>]*>", " ", self._browser.get(f"/clusters/prod/{path}").text).split())


@pytest.mark.parametrize("who", ["viewer", "admin"])
def test_counts_of_waiting_work_are_the_same_everywhere(world, who):
    reader = Reader(world, who)
    totals, pods, work = reader.api("")["totals"], reader.api("pending/")["results"], reader.api("queued/")["results"]
    flagged = sum(pod["flagged"] for pod in pods)
    assert flagged and work and {pod["namespace"] for pod in pods} == ({"ml"} if who == "viewer" else {"ml", TEAM})
    assert totals["pending_pods"] == reader.gauge("pending_pods") == reader.gauge("namespace_pending_pods") == len(pods)
    assert totals["flagged"] == reader.gauge("flagged_pods") == flagged
    assert totals["verdicts"] == Counter(pod["verdict"] for pod in pods)
    assert (totals["queued_work"], totals["queued_flagged"]) == (len(work), sum(each["flagged"] for each in work))
    jobs = {(row["namespace"], row["top_level"]) for row in pods + work}
    never = {(row["namespace"], row["top_level"]) for row in pods + work if row["flagged"]}
    assert [reader.api(f"workloads/?{name}=true")["count"] for name in ("waiting", "flagged")] == [
        len(jobs),
        len(never),
    ]
    for text in (reader.page(""), reader.page("pending/"), " ".join(reader.email["text"].split())):
        assert f"{len(jobs)} workloads wait, and {len(never)} can never start." in text
    assert f"{len(pods)} pods are pending" in reader.page("pending/")
    assert {*re.findall(r"(\d+) pending", reader.page("snapshots/"))} <= {str(len(pods))}
    assert f" {reader.api('pods/')['count']} pods " in reader.page("pods/")


@pytest.mark.parametrize("who", ["viewer", "admin"])
def test_gpu_figures_are_the_same_everywhere(world, who):
    reader = Reader(world, who)
    sheet, kinds = list(csv.DictReader(reader.email["csv"].splitlines(True))), reader.api("gpus/")["results"]

    def compare(row, figures, metric, section, **whose):
        kind = {name: row[name] or "" for name in ("resource", "model", "unit", "profile")} | whose
        (line,) = [each for each in sheet if (kind | {"section": section}).items() <= each.items()]
        for name in figures:
            assert row[name] == reader.gauge(f"{metric}_{name}", **kind) == int(line[name]), (kind, name)

    for row in kinds:
        compare(row, ("capacity", "requested", "free", "unavailable", "pending"), "gpus", "gpus")
    (own,) = [row for row in reader.api("namespaces/ml/")["gpus"] if row["requested"]]
    compare(own, ("requested", "obtainable"), "namespace_gpus", "namespaces", namespace="ml")
    (h100,) = [row for row in kinds if row["model"] == own["model"]]
    assert f"{h100['free']} of {h100['capacity']} H100" in reader.email["subject"]
    assert f"H100 {h100['free']} of {h100['capacity']} " in reader.page("")
    assert f" {h100['free']} free of {h100['capacity']} cards" in reader.page("gpus/")
