import pytest
from django.contrib.auth.models import User
from django.test import Client
from knox.models import AuthToken

from dashboard.access.logins import ensure_admin
from dashboard.access.permissions import Permissions
from dashboard.access.tokens import create_token
from dashboard.access.visibility import clusters_for
from dashboard.config.access import OidcSettings
from dashboard.history.models import PodVersion
from dashboard.queries.view import ClusterView

FIT = "/api/v1/clusters/prod/fit/"


@pytest.mark.parametrize("why", ["a password", "a public address", "single sign-on"])
def test_what_turns_logins_on(store, items, client, settings, why):
    store(*items)
    if why == "a password":
        User.objects.create_user("someone", password="secret")
    elif why == "a public address":
        settings.IS_LOCAL = False
    else:
        settings.OIDC = OidcSettings("https://example.test", "id", "", {})
    paths = ("/clusters/prod/", "/api/v1/clusters/", "/login/", "/healthz", "/readyz")
    assert [client.get(path).status_code for path in paths] == [302, 401, 200, 200, 200]


def test_the_admin_logs_in_and_can_write_only_with_a_csrf_token(store, items, settings):
    store(*items)
    settings.ADMIN_PASSWORD = "secret"
    ensure_admin()
    browser = Client(enforce_csrf_checks=True)
    browser.get("/login/")

    def log_in(password):
        form = {
            "username": "admin",
            "password": password,
            "csrfmiddlewaretoken": browser.cookies["headroom_csrf"].value,
        }
        return browser.post("/login/", form, follow=True).text

    assert "do not match" in log_in("wrong")
    assert "can never fit" in log_in("secret")
    ensure_admin()
    assert browser.post(FIT, {}, "application/json").status_code == 403
    token = {"X-CSRFToken": browser.cookies["headroom_csrf"].value}
    assert browser.post(FIT, {"replicas": 2}, "application/json", headers=token).json()["replicas"] == 2


def test_tokens(store, items, client, settings):
    store(*items)
    token = create_token("robot")
    assert client.get("/api/v1/clusters/").status_code == 200
    assert token not in str(list(AuthToken.objects.values()))
    settings.IS_LOCAL = False
    assert client.get("/api/v1/clusters/", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    for wrong in (token[:-1] + "g", "é", "a b"):
        assert client.get("/api/v1/clusters/", headers={"Authorization": f"Bearer {wrong}"}).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost:8000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://elsewhere.test"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://["}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "rebound.test"}, 400),
    ],
)
def test_with_logins_off_other_sites_still_cannot_write(store, items, headers, status):
    store(*items)
    reply = Client(enforce_csrf_checks=True).post(FIT, "{}", "text/plain", headers={"Host": "localhost:8000"} | headers)
    assert reply.status_code == status


def test_a_nul_in_the_url_is_refused(store, items, client):
    store(*items)
    for path in ("/api/v1/clusters/a%00/", "/clusters/prod/?at=%00"):
        assert client.get(path).status_code == 400


def test_a_cluster_shows_each_reader_their_own_namespaces(store, items):
    store(*items)
    store(*items, name="lab")

    def seen(*views):
        clusters = clusters_for(rights := Permissions(views=views))
        return {
            each.name: sorted(
                {*ClusterView.of(each, rights.scope_in(each)).versions(PodVersion).values_list("namespace", flat=True)}
            )
            for each in clusters
        }

    assert seen() == {}
    assert seen(("prod", "web")) == {"prod": ["web"]}
    assert seen(("", "ml"), ("lab", "")) == {"lab": ["ml", "web"], "prod": ["ml"]}
