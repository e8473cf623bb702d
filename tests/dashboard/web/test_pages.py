import html
import re
from urllib.parse import parse_qsl

import pytest

from tests.support.add_ons import cluster_queue, condition, flavor, local_queue, node_pool, workload
from tests.support.gangs import job_set
from tests.support.objects import PRODUCT, node, pod, quota

PROD = "/clusters/prod/"


def words(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", reply.text)).split())


def crawl(client, start):
    """Each page once for each set of parameters, and for each column that it sorts by."""
    seen, kinds, waiting = {}, set(), [start]
    while waiting:
        path, _, query = (url := waiting.pop()).partition("?")
        given = dict(parse_qsl(query))
        if (kind := (path, *sorted(given), given.get("ordering"))) not in kinds:
            kinds.add(kind)
            seen[url] = client.get(url, follow=True)
            if seen[url]["Content-Type"].startswith("text/html"):
                links = map(
                    html.unescape, re.findall(r'(?:href|data-chart|data-forecast)="([/?][^"#]*)', seen[url].text)
                )
                waiting += [path + each if each[0] == "?" else each for each in links if each[0] == "/" or not query]
    return seen


@pytest.mark.any_database
def test_every_link_leads_somewhere_and_cluster_text_stays_text(store, items, client):
    evil = '<img src=x onerror="x()">'
    said = {"conditions": [{"type": "PodScheduled", "message": evil}]}
    store(
        *items,
        node(evil, gpus=1, model=evil, labels={"agentpool": evil}, taints=["<img src=x>"]),
        pod(evil, evil, gpus=1, namespace=evil, owner=f"Job/{evil}"),
        pod("waits", namespace=evil, nodeSelector={PRODUCT: evil + "x"}, status=said),
        quota({"cpu": "1"}, name=evil, namespace=evil),
        node_pool(evil, limits={evil: 1}),
        flavor(evil, evil),
        cluster_queue(evil, **{evil: 1}),
        local_queue(evil, evil, evil),
        workload(evil, (9, 9), queue=evil, namespace=evil, conditions=[condition("QuotaReserved", False, evil)]),
    )
    pages = crawl(client, "/") | {"search": client.get(f"{PROD}search/", {"q": evil[:10]})}
    assert len(pages) > 100
    assert {url: reply.status_code for url, reply in pages.items() if reply.status_code != 200} == {}
    assert not [url for url, reply in pages.items() if "html" in reply["Content-Type"] and "<img src=x" in reply.text]


def test_the_overview_leads_with_the_answer_and_the_pods_that_never_fit(store, items, client):
    store(*items)
    text = words(client.get(PROD))
    order = [
        "Free now: 5 H100 and 2 T4.",
        "1 workload can never fit",
        "huge ×2 Job in ml",
        "It asks for 5 GPUs",
        "Who holds the rest",
    ]
    assert [text.index(each) for each in order] == sorted(text.index(each) for each in order)


def test_states_say_what_to_do_next(store, items, client):
    assert "headroom cluster add" in words(client.get("/"))
    store()
    assert "could not be read" in words(client.get("/", follow=True))
    store(*items)
    assert "Stale" not in words(client.get(PROD))
    store()
    assert re.search("Stale.*latest attempt failed: dump: no nodes.*5 H100", words(client.get(PROD)))
    assert "Clear the filters" in words(client.get(f"{PROD}nodes/?search=zzz"))


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("nodes/?ordering=x", 400, "ordering: cannot sort by"),
        ("pending/?verdict=x", 400, "verdict: x is not one of"),
        ("?range=2d", 400, "range: "),
        ("?at=1999-01-01", 400, "before the oldest snapshot"),
        ("snapshots/?page=0", 400, "page: "),
        ("nodes/z/", 404, "no node named 'z'"),
        ("what-if/?memory=1GB", 400, "requests.memory: '1GB' is not a quantity"),
        ("what-if/?more=[1]", 400, "more: a query is one JSON object"),
    ],
)
def test_a_bad_link_says_why(store, items, client, path, status, message):
    store(*items)
    reply = client.get(PROD + path)
    assert reply.status_code == status and message in words(reply)


def test_a_past_moment_stays_with_its_links(store, items, client):
    store(*items, hours=0)
    store(node("z"), hours=24)
    reply = client.get(f"{PROD}nodes/?at=2026-03-03")
    assert "as it was at 2026-03-02 12:00" in words(reply) and f"{PROD}nodes/a/?at=2026-03-03" in reply.text


def test_a_nodes_page_answers_whether_it_can_be_drained(store, items, client):
    store(*items)
    assert "1 of 1 displaced pod would have nowhere to go" in words(client.get(f"{PROD}nodes/a/"))
    assert re.search("room elsewhere.*web/site: nothing would recreate it", words(client.get(f"{PROD}nodes/b/")))


def test_a_drain_that_restarts_a_job_is_no_plain_yes(store, client):
    store(*(node(name, gpus=8) for name in "abc"), *job_set("train", "ab"))
    assert "Yes, but It restarts JobSet ml/train (16 GPUs)" in words(client.get(f"{PROD}nodes/a/"))
    waves = client.get("/api/v1/clusters/prod/maintenance/", {"max_unavailable": 2}).json()["waves"]
    assert [(wave["nodes"], [each["gpus"] for each in wave["interrupted"]]) for wave in waves] == [
        (["c"], []), (["a", "b"], [16]),
    ]  # fmt: skip
    refused = client.get(f"{PROD}maintenance/", {"selector": "pool=<b>"})
    assert refused.status_code == 400 and "Nodes with these labels: cannot read" in words(refused)


def test_the_what_if_page(store, items, client):
    store(*items)
    page = f"{PROD}what-if/"
    assert "It fits. Up to 3 would" in words(
        client.get(page, {"gpu": "1", "gpu_model": "H100", "cpu": "", "drain": ""})
    )
    assert "would take 1 pending pod" in words(client.get(page, {"like": "a", "count": "1"}))
    manifest = "kind: Pod\r\nspec:\r\n  containers:\r\n  - resources: {limits: {cpu: 500}}\r\n"
    assert "It asks for 500 cores" in words(client.post(page, {"manifest": manifest}))
    assert "Up to 1 would" in words(client.post(page, {"save": "1", "name": "four", "gpu": "4"}, follow=True))
    assert "already exists" in words(client.post(page, {"save": "1", "name": "four", "gpu": "2"}))
    assert "four" not in words(client.post(page, {"delete": "four"}, follow=True))


def test_one_box_finds_pods_nodes_and_namespaces(store, items, client):
    store(*items, hours=0)
    store(*items[:-1], hours=1)

    def found(text, **more):
        reply = client.get(f"{PROD}search/", {"q": text} | more)
        return reply.url if reply.status_code == 302 else words(reply)

    assert (found("web"), found(" c "), found("ml/huge-0")) == tuple(
        PROD + path for path in ("namespaces/web/", "nodes/c/", "pending/ml/huge-0/")
    )
    assert "Pending pods ml/huge-0" in found("HUGE") and "Pods ml/train On a" in found("ml rain")
    assert "Nothing is named like “next”" in found("next") and "Nothing is named like “%”" in found("%")
    assert found("next", at="2026-03-02T12:30").startswith(f"{PROD}pending/ml/next/?at=")


def test_charts_take_any_range(store, items, client):
    store(*items, hours=0)
    page = client.get(PROD, {"from": "2026-03-01", "to": "2026-03-02T13:00+01:00"}).text
    assert "from=2026-03-01T00%3A00%3A00Z&amp;to=2026-03-02T12%3A00%3A00Z" in page
    assert "from: is after" in words(client.get(PROD, {"from": "2026-03-03"}))


def test_every_page_opens_before_the_first_good_snapshot(store, client):
    store()
    pages = crawl(client, PROD)
    assert len(pages) > 15 and {url for url, reply in pages.items() if reply.status_code not in (200, 409)} == set()
