"""What a figure's link opens, how columns sort, and what a list leaves out."""

import html
import re
from datetime import UTC, date, datetime, timedelta
from urllib.parse import parse_qsl

import pytest
from msgspec.structs import replace

from capacity.cluster.measurements import CardSample, GpuSamples
from capacity.sources.dumps import parse_dumps
from capacity.timeseries.forecast.rows import RunsOut
from capacity.wording import forecasts
from capacity.wording.units import days
from dashboard.history.clusters import real_cluster
from dashboard.history.ingest import take_snapshot
from dashboard.history.models import PendingVersion
from tests.dashboard.web.test_pages import PROD, words
from tests.support import add_ons
from tests.support import objects as k8s
from tests.support.objects import HOST, NOW, PRODUCT, namespace, node, pod

A100, SMALL, LARGE = "NVIDIA-A100-SXM4-80GB", "nvidia.com/mig-1g.10gb", "nvidia.com/mig-3g.40gb"
MIXED = {"nvidia.com/mig.strategy": "mixed"}


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def links(markup):
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', markup, re.DOTALL)
    return [(text_of(label), html.unescape(url)) for url, label in found]


def column(reply, place=0):
    body = reply.text.partition('id="rows"')[2].partition("<tbody>")[2].partition("</tbody>")[0]
    return [
        text_of(re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row, re.DOTALL)[place]) for row in body.split("</tr>")[:-1]
    ]


def names(reply):
    assert reply.status_code == 200, words(reply)
    return [cell.split()[0] for cell in column(reply)]


def follow(client, path, label):
    url = next(url for text, url in links(client.get(path).text.partition("<main")[2]) if text == label)
    return client.get(path.partition("?")[0] + url if url[0] == "?" else url)


def measure(*items, holders):
    """Stores a snapshot in which each holder, a node and a pod of `ml`, has a card that is idle."""
    cards = tuple(
        CardSample(f"GPU-{n}", index=str(n), hosts=(host,), pods=(("ml", name),), utilization=0, quiet=True)
        for n, (host, name) in enumerate(holders)
    )
    cluster = replace(parse_dumps([("dump", k8s.dump(*items))], NOW), gpu_samples=GpuSamples(cards, 3600))
    take_snapshot(real_cluster("prod"), lambda _: cluster, NOW)


@pytest.fixture
def kinds():
    """One model as three kinds, two of them beside whole cards on one node; and a node with two models."""
    on = lambda model: {"nodeSelector": {PRODUCT: model}}  # noqa: E731
    return [
        namespace("ml"),
        node("whole", gpus=8, model=A100),
        node("ill", gpus=8, healthy=6, model=A100),
        node("closed", gpus=2, model=A100, cordoned=True),
        node("closed-full", gpus=1, model=A100, cordoned=True),
        node("mixed", gpus=2, model=A100, labels=MIXED, extra={SMALL: "14", LARGE: "2"}),
        node("two", gpus=1, model="Tesla-T4", extra={"amd.com/gpu": "4"}, labels={"amd.com/gpu.product-name": "MI300"}),
        pod("cards", "whole", gpus=3),
        pod("spare", "whole", gpus=1, priority=-1),
        pod("last", "closed-full", gpus=1),
        pod("both", "mixed", gpus=1, extra={SMALL: 2}),
        pod("slices", "mixed", extra={SMALL: 3}),
        pod("wants-a100", gpus=7, **on(A100)),
        pod("wants-any", gpus=1),
        pod("wants-slice", extra={SMALL: 12}),
        pod("wants-too-much", gpus=99),
        pod("wants-cpu", cpu=1),
        *(add_ons.flavor("a100", A100), add_ons.flavor("t4", "Tesla-T4")),
        *(add_ons.cluster_queue("big", a100=8), add_ons.cluster_queue("small", t4=1)),
        *(add_ons.local_queue("big", "big"), add_ons.local_queue("small", "small")),
        *(add_ons.workload("for-a100", (2, 2), queue="big"), add_ons.workload("for-t4", (1, 1), queue="small")),
    ]


def figures(client):
    """For each kind on the GPUs page, the rows that each figure opens."""
    found = {}
    for card in re.findall(r'<section[^>]* id="gpu-.*?</section>', client.get(f"{PROD}gpus/").text, re.DOTALL):
        title, about = re.search(r"<h2>(.*?)<small>(.*?)</small>", card).groups()
        terms = {"Nodes": about} | {text_of(a): b for a, b in re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", card)}
        found[text_of(title)] = {
            term: (label, sorted(names(client.get(url)))) for term, cell in terms.items() for label, url in links(cell)
        }
    return found


def test_each_figure_of_a_kind_opens_the_rows_that_it_counts(store, kinds, client):
    store(*kinds)
    opened = figures(client)
    assert opened["A100"] == {
        "Nodes": ("5 nodes", ["closed", "closed-full", "ill", "mixed", "whole"]),
        "Requested": ("6", ["both", "cards", "last", "spare"]),
        "Most on one node": ("6", ["ill"]),
        "Pending": ("7", ["wants-a100"]),
        "Pending, flexible": ("1", ["wants-any"]),
        "Queued": ("4", ["Job/for-a100"]),
        "Reclaimable": ("1", ["spare"]),
        "Unavailable": ("2", ["closed"]),
        "Unhealthy": ("2", ["ill"]),
    }
    assert opened["A100 1g.10gb"] == {
        "Nodes": ("1 node", ["mixed"]),
        "Requested": ("5", ["both", "slices"]),
        "Most on one node": ("9", ["mixed"]),
        "Pending": ("12", ["wants-slice"]),
    }
    assert opened["T4"]["Nodes"] == opened["MI300"]["Nodes"] == ("1 node", ["two"])


@pytest.mark.parametrize("page", ["", "namespaces/", "namespaces/ml/"])
def test_what_a_namespace_holds_opens_the_pods_of_that_kind(store, kinds, client, page):
    store(*kinds)
    held = {label: url for label, url in links(client.get(PROD + page).text) if re.search(r"pods/.*A100", url)}
    assert {label: names(client.get(url)) for label, url in held.items()} == {
        "6": ["cards", "both", "last", "spare"],
        "5": ["slices", "both"],
    }


def test_the_forecast_and_usage_link_to_one_kind(store, kinds, client):
    store(*kinds, hours=0)
    store(*kinds, hours=0.02)
    assert names(follow(client, f"{PROD}forecast/", "A100 1g.10gb")) == ["mixed"]
    tile = next(url for label, url in links(client.get(f"{PROD}usage/").text) if label.startswith("A100 1g.10gb"))
    assert set(column(client.get(f"{PROD}usage/{tile}"), 1)) == {"A100 1g.10gb"}


def test_the_api_filters_by_model_and_by_kind(store, kinds, api):
    store(*kinds)

    def found(path, **given):
        return [row["name"] for row in api(path, **given)["results"]]

    assert found("nodes/", model="t4") == found("nodes/", model="mi300") == ["two"]
    assert found("nodes/", model="t4", min_free_gpus=2) == []
    assert found("pods/", gpu_kind=f"{A100} mig 1g.10gb {SMALL}", ordering="gpus") == ["both", "slices"]
    assert found("pending/", flexible="true") == ["wants-any"]
    for path in ("nodes/", "pods/", "devices/", "pending/", "queued/", "usage/"):
        assert api(path, 400, gpu_kind="A100")["field"] == "gpu_kind"


def test_pending_pods_stored_without_their_kinds_are_not_filtered_out(store, kinds, client):
    store(*kinds)
    for row in PendingVersion.objects.all():
        row.data.pop("gpus")
        row.save()
    reply = client.get(f"{PROD}pending/", {"gpu_kind": f"{A100} mig 1g.10gb {SMALL}", "flexible": "false"})
    assert len(names(reply)) == 5 and "does not record which GPUs" in words(reply)


def test_the_model_filter_names_models_and_shows_what_is_chosen(store, kinds, client):
    store(*kinds)
    assert sorted(re.findall(r'<option value="[^"]+">(.*?)<', client.get(f"{PROD}pods/").text)) == [
        "A100",
        "MI300",
        "T4",
    ]
    assert re.findall(r"<option[^>]* selected>(.*?)<", client.get(f"{PROD}nodes/?model=sxm4").text) == ["A100"]


def test_a_pools_count_opens_its_nodes(store, client):
    virtual = {"agentpool": "big", "type": "virtual-kubelet"}
    store(
        *(node("a", labels={"agentpool": "big"}), node("v", labels=virtual), node("workers-x1y2")),
        add_ons.autoscaler_status(("workers", 1, 3)),
    )
    counts = [url for label, url in links(client.get(f"{PROD}pools/").text) if label == "1"]
    assert [names(client.get(url)) for url in counts] == [["a"], ["workers-x1y2"]]


def test_a_namespaces_queued_work_opens_as_it_was_counted(store, kinds, client):
    store(*kinds, add_ons.workload("other", (1, 1), namespace="web"))
    assert len(names(follow(client, f"{PROD}pending/?namespace=ml", "See all"))) == 2


def test_columns_sort_by_what_they_show(store, client):
    store(
        *(node(name, gpus=gpus, labels={"agentpool": name}) for name, gpus in (("big", 8), ("mid", 4), ("few", 2))),
        node("none", labels={"agentpool": "none"}),
        pod("z", "big", gpus=7, namespace="a", metadata=add_ons.aged(9)),
        pod("y", "mid", gpus=1, namespace="b"),
        pod("x", gpus=9, namespace="c", metadata=add_ons.aged(1)),
        pod("w", gpus=5, namespace="d", metadata=add_ons.aged(5)),
        add_ons.workload("one", (1, 1), owner="Job/z", namespace="a"),
        add_ons.workload("two", (1, 1), owner="Job/y", namespace="b"),
    )

    def by(page, heading):
        return names(follow(client, f"{PROD}{page}/?ordering=-name", heading))

    assert names(client.get(f"{PROD}pools/")) == by("pools", "Free GPUs") == ["mid", "few", "big", "none"]
    assert by("pods", "Pod") == ["w", "x", "y", "z"] and by("pending", "Workload") == ["w", "x"]
    assert by("pods", "GPUs") == ["x", "z", "w", "y"]
    assert by("pods", "Created") == ["x", "w", "z", "y"]
    assert by("queued", "Work") == ["Job/y", "Job/z"]


def test_usage_sorts_by_the_names_that_it_shows(store, client):
    items = node("a", gpus=2, model="Tesla-A2"), node("b", gpus=2, model="NVIDIA-L4")
    for hours in (0, 0.02):
        store(*items, pod("p", "a", gpus=1, namespace="web"), pod("q", "b", gpus=1, namespace="team"), hours=hours)
    assert column(follow(client, f"{PROD}usage/", "Model"), 1) == ["A2", "A2", "L4", "L4"]
    assert column(follow(client, f"{PROD}usage/", "Holder")) == ["team", "Unallocated", "Unallocated", "web"]
    anchors = {label: url.partition("#")[2] for label, url in links(client.get(f"{PROD}usage/").text)}
    assert anchors["Model"] == anchors["By owner"] == "ranking"  # Or a phone would go back to the tiles.


def test_a_pod_that_holds_no_gpu_shows_those_that_it_asks_for(store, client, api):
    store(
        *(node("a"), k8s.gpu_class(), k8s.device_slice("a", k8s.device("d0"))),
        k8s.claim_template("three", k8s.ask_for(3)),
        *(pod("waits", gpus=8), pod("claims", **k8s.using(template="three")), pod("slice", extra={SMALL: 2})),
        *(pod("orphan", "gone", gpus=1), pod("plain", cpu=1)),
    )
    asked = ["8 GPUs", "3 GPUs", f"2 {SMALL}", "1 GPU"]
    assert column(client.get(f"{PROD}pods/"), 3) == [*(f"{each} asked for" for each in asked), "–"]
    assert api("pods/ml/waits/")["gpus"] == [] and "asked_gpus" not in api("pods/ml/waits/")


def test_search_finds_the_very_name_among_many_that_contain_it(store, client):
    others = [f"{letter}-ml" for letter in "abcdefghijklmn"]
    crowd = [pod(name, "a", namespace="a") for name in map("db{}".format, range(14))]
    store(node("a"), *map(namespace, (*others, "ml")), *crowd, pod("db", "a", namespace="the-longest-name"))
    assert client.get(f"{PROD}search/?q=ml").url == f"{PROD}namespaces/ml/"
    assert "Namespaces The first 10; see all ml " in words(client.get(f"{PROD}search/?q=ML"))
    assert "see all the-longest-name/db On" in words(client.get(f"{PROD}search/?q=db"))


def test_search_does_not_choose_between_two_of_one_name(store, client):
    store(node("a", labels={"agentpool": "ml"}), namespace("ml"))
    assert re.search("Namespaces ml .* Pools ml ", words(client.get(f"{PROD}search/?q=ml")))


@pytest.mark.django_db
def test_workloads_that_are_left_out_are_counted_and_can_be_opened(client):
    held = [("a", f"train{'x' * n}") for n in range(11)] + [("b", "lone")]
    pods = [pod(name, on, gpus=1, owner=f"Job/{name}" if on == "a" else None) for on, name in held]
    measure(node("a", gpus=11), node("b", gpus=1, model="T4"), *pods, pod("lonely", "b"), holders=held)
    assert len(names(follow(client, f"{PROD}gpus/", "And 4 more"))) == 12
    assert len(names(follow(client, f"{PROD}namespaces/ml/", "And 2 more"))) == 12
    assert figures(client)["T4"]["Held but idle"] == ("1", ["Pod/lone"])
    assert len(figures(client)["T4"]["Used"][1]) == 1
    for workload in ("Job/train", "Pod/lone"):
        assert "1 pod runs on" in follow(client, f"{PROD}gpus/use/", workload).text


@pytest.mark.django_db
def test_the_use_table_leads_to_the_workload_and_to_the_pods_of_its_part(client):
    member = pod("w-0", "a", gpus=1, owner="Job/train-w", labels={"jobset.sigs.k8s.io/jobset-name": "train"})
    measure(node("a", gpus=1), member, holders=[("a", "w-0")])
    assert f'href="{PROD}workloads/ml/JobSet/train/">JobSet/train<' in client.get(f"{PROD}gpus/use/").text
    assert names(follow(client, f"{PROD}gpus/use/", "Job/train-w")) == ["w-0"]


def test_kinds_and_pods_that_are_left_out_are_counted(store, client):
    nodes = [node(f"n{n}", gpus=2, model=f"X{n}") for n in range(9)]
    holders = [pod(f"p{n}", f"n{n}", gpus=1) for n in range(9)]
    waiting = [pod(f"huge{n}", gpus=9, nodeSelector={HOST: "n0"}) for n in range(7)]
    for hours in (0, 0.02):
        store(*nodes, *holders, *waiting, hours=hours)

    def page(path):
        return words(client.get(PROD + path))

    assert "1 X0 or 1 X1 or 1 X2 or 6 other kinds, with" in page("namespaces/ml/")
    assert re.search("Not charted here: X4.* X8", page("namespaces/ml/"))
    assert all("2 other kinds of GPU have no column" in page(path) for path in ("", "namespaces/"))
    assert "charts 6 other kinds" in page("") and "The table has 4 other kinds" in page("usage/")
    assert re.search(r"The table has \d+ more", page("forecast/"))
    for path in ("", "namespaces/ml/"):
        assert len(names(follow(client, PROD + path, "And 2 more"))) == 7


def test_a_chip_stands_for_each_filter_without_a_control_and_removes_only_that(store, kinds, client):
    store(*kinds)
    given = {"namespace": "ml", "gpu_kind": f"{A100} mig 1g.10gb {SMALL}", "search": "s", "state": "open"}
    chips = {label: url for label, url in links(client.get(f"{PROD}pods/", given).text) if label.endswith("×")}
    assert {label: given.keys() - dict(parse_qsl(url.partition("?")[2])) for label, url in chips.items()} == {
        "namespace: ml ×": {"namespace"},
        "GPU kind: A100 1g.10gb ×": {"gpu_kind"},
    }


def test_dates_across_new_year_all_have_their_year(store, client):
    eve = datetime(2026, 12, 20, tzinfo=UTC)
    assert days([date(2026, 3, 1), date(2026, 4, 1)], 2026) == ["1 Mar", "1 Apr"]
    runs_out = RunsOut(
        **{name: eve + timedelta(days=n) for name, n in {"earliest": 8, "expected": 10, "latest": 16}.items()}
    )
    assert forecasts.run_out_dates(runs_out, eve) == ("30 Dec 2026", "between 28 Dec 2026 and 5 Jan 2027")
    cluster = store(node("a"), hours=-24 * 65)
    type(cluster).objects.update(own_interval=timedelta(hours=1))
    for hours in (-24 * 65 + 1, -24 * 55, -24 * 55 + 1):
        store(node("a"), hours=hours)
    assert "(27 Dec 2025 to 6 Jan 2026)" in words(client.get(f"{PROD}usage/?from=2025-12-27T12:00&to=2026-01-07"))
    zoomed = client.get(PROD, {"from": "2025-12-30", "to": "2026-01-02"})
    assert "30 Dec 2025 00:00 to 2 Jan 2026 00:00" in words(zoomed)
