import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser import chromium, go_to, watched_page
from tests.support.objects import pod
from tests.support.product import Product
from tests.support.servers import eventually

PAGES = (
    "",
    "gpus/",
    "gpus/cards/",
    "gpus/plan/",
    "gpus/use/",
    "namespaces/",
    "namespaces/robotics/",
    "nodes/",
    "nodes/general-01/",
    "maintenance/?selector=rack&max_unavailable=12",
    "replay/?price=4",
    "pending/",
    "pending/vision/train-7-0/",
    "queued/",
    "workloads/",
    "workloads/llm-research/Job/long-context/",
    "pools/",
    "pools/l4-spot/",
    "pods/",
    "search/?q=train",
    "forecast/",
    "usage/",
    "changes/",
    "gpus/racks/?gpus=12",
    "what-if/?gpu=9",
    "snapshots/",
    "reports/",
    "reports/new/",
    "alerts/new/",
    "../../fleet/?gpu=8",
)
SWIPED = "[...document.querySelectorAll('.scroll')].some((each) => each.scrollWidth > each.clientWidth + 1)"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Product(tmp_path_factory.mktemp("demo"), migrated=False) as product:
        product.serve()
        assert "Showing the demo" in product.log.read_text()
        yield product.url


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, demo):
    with watched_page(browser, demo) as page:
        yield page


@pytest.fixture(scope="module")
def reused_page(browser, demo):
    """A new one for each of many tests would start a renderer and fetch every script again."""
    with watched_page(browser, demo) as page:
        yield page


@pytest.mark.parametrize("width", [1280, 390])
def test_the_main_questions_are_answered_by_clicks_from_the_overview(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto("/")
    with page.expect_navigation():  # What is free?
        tile = page.locator(".tile", has_text="B200")
        free = tile.locator(".big").inner_text()
        tile.click()
    expect(page.locator("#gpu-1 .cells .free")).to_have_count(int(free))

    go_to(page, "Overview")  # Who holds the rest?
    holder = page.get_by_role("region", name="Workloads").locator("tbody tr", has_text="B200").first
    job, owner = (holder.get_by_role("link").nth(place).inner_text() for place in (0, 1))
    holder.get_by_role("link", name=owner, exact=True).click()
    expect(page.locator("#rows tbody tr", has_text=job)).to_contain_text("B200")
    expect(page.locator("#rows tbody tr", has_not_text=owner)).to_have_count(0)

    go_to(page, "Workloads")  # Why does a job wait, and when will it start?
    page.get_by_role("link", name="context-1m", exact=True).click()
    expect(page.locator(".lede")).to_contain_text("needs room for 4 pods in one")
    expect(page.locator("section", has_text="When it will start")).to_contain_text("In four cases of five, between")

    go_to(page, "Overview")  # Which GPU is sick?
    page.locator("[aria-labelledby=fatal]").get_by_role("link", name="h100-07").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("h100-07")
    expect(page.locator("main")).to_contain_text("Drain and reboot the node")

    go_to(page, "Overview")  # When do we run out?
    soonest = page.locator("section", has_text="What runs out next")
    why = soonest.locator("li p").first.inner_text()
    soonest.get_by_role("link", name="The forecast").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(re.compile("runs? out"))
    expect(page.locator("main")).to_contain_text(why)


def test_an_operator_goes_from_the_overview_to_a_drain(page):
    page.goto("/")
    expect(page.get_by_role("heading", level=1)).to_contain_text("H100")
    expect(page.get_by_text("made-up cluster")).to_be_visible()
    expect(page.locator(".uplot canvas")).to_have_count(5)
    page.get_by_role("link", name="30d").click()
    expect(page.locator(".u-legend").first).to_contain_text("Allocatable128")
    page.get_by_role("button", name="Free", exact=True).click()
    expect(page.locator("#term-free")).to_be_visible()
    page.keyboard.press("Escape")
    go_to(page, "Nodes")
    page.get_by_label("Search nodes").fill("general-01")
    expect(page.locator("#rows tbody tr")).to_have_count(1)
    assert "search=general-01" in page.url
    page.get_by_role("link", name="general-01").click()
    expect(page.get_by_text("its disruption budget postgres would stall the drain")).to_be_visible()


def test_a_researcher_learns_why_a_pod_waits_and_tries_the_fix(page):
    page.goto("/")
    page.get_by_role("link", name="train-7").click()
    expect(page.get_by_role("link", name="heidi")).to_be_visible()
    page.get_by_role("link", name="train-7-0").click()
    expect(page.locator(".dead-end")).to_contain_text("none has 128 cores")
    expect(page.locator(".fix")).to_contain_text("Lower the cpu request from 128")
    page.get_by_role("link", name="vision").click()
    page.get_by_role("link", name="Try a request").click()
    page.get_by_label("CPU", exact=True).fill("4")
    page.get_by_label("GPU model").select_option(label="H100")
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator("#answer")).to_contain_text("It fits")
    page.get_by_text("Or paste a manifest").click()
    page.locator("[name=manifest]").fill("kind: Pod\nspec: {containers: [{resources: {limits: {cpu: 100Mi}}}]}")
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.locator("#answer .fix")).to_contain_text("Write cpu: 100m")
    sizes = {"small": 1, "huge": 9999}
    page.locator("[name=manifest]").fill(json.dumps([pod(name, cpu=cores) for name, cores in sizes.items()]))
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.get_by_role("region", name="Pod huge")).to_contain_text("Never fits")


def test_the_gpu_map_leads_to_the_pod_and_the_node(page):
    page.goto("/clusters/demo/gpus/")
    b200 = page.locator("#gpu-1")
    expect(b200.locator(".cells i")).to_have_count(128)
    expect(b200.locator(".cells .free")).to_have_count(int(b200.locator(".big").inner_text()))
    page.locator(".cells .partly").hover()
    expect(page.get_by_text("lab-hami: partly held, notebooks/hami-1")).to_be_visible()
    page.locator(".cells .partly").click()
    expect(page.locator("#rows tbody th")).to_contain_text(["hami-1"])
    page.goto("/clusters/demo/gpus/?colour=namespace")
    expect(page.locator("#map-key")).to_contain_text("llm-research")
    page.get_by_text("lab-dra", exact=True).click()
    expect(page.get_by_role("region", name="Cards")).to_contain_text("141 GiB")


def test_a_count_of_jobs_leads_to_a_what_if_that_agrees(page):
    page.goto("/")
    page.get_by_role("link", name="by rack").click()
    rack = page.locator(".rack", has_text="rack-b2")
    expect(rack).to_contain_text("16 free, 2 whole nodes")
    expect(rack.locator(".cells .free")).to_have_count(16)
    page.get_by_label("Jobs of").fill("20")
    page.get_by_role("button", name="Count").click()
    for where, jobs, answer in (("In one rack", "0", "rack-b2"), ("In one block", "1", "All 3 replicas fit")):
        cell = page.locator("#racks-1 tr", has_text=where).locator(".asked a")
        expect(cell).to_have_text(jobs)
        cell.click()
        expect(page.locator("#answer")).to_contain_text(answer)
        page.go_back()
    rack.locator(".rack-holders a").click()
    expect(page.locator("main")).to_contain_text("RayJob")
    page.go_back()
    rack.get_by_role("link", name="rack-b2").click()
    expect(page.locator("#rows tbody tr")).to_have_count(4)


def test_a_page_refreshes_itself_and_draws_its_charts_again(page):
    page.clock.install()
    page.goto("/")
    expect(page.locator(".uplot")).to_have_count(5)
    (search := page.get_by_role("searchbox")).fill("not sent yet")
    search.blur()
    page.evaluate("document.querySelector('h1').textContent = 'old'")
    page.evaluate("document.querySelectorAll('.uplot').forEach((each) => each.classList.add('old'))")
    page.evaluate("void (get = fetch, held = new Promise((done) => (go = done)))")
    page.evaluate("void (fetch = (url) => held.then(() => get(url)))")
    page.clock.fast_forward(61_000)
    expect(page.get_by_role("heading", level=1)).to_contain_text("Free now")
    expect(page.locator(".uplot.old")).to_have_count(5)  # Until the new ones are ready.
    page.evaluate("go()")
    expect(page.locator(".uplot:not(.old)")).to_have_count(5)
    expect(search).to_have_value("not sent yet")

    page.evaluate("Object.assign(document.querySelector('#page').dataset, { shown: '1-False', refresh: 10 })")
    search.focus()
    page.clock.fast_forward(61_000)
    expect(page.locator(".freshness")).to_have_text("Paused")


def test_a_refresh_keeps_the_readers_place_and_says_if_it_is_refused(browser, demo):
    with watched_page(browser, demo, allowed=["503"], viewport={"width": 390, "height": 700}) as page:
        page.clock.install()
        page.goto("/clusters/demo/usage/")
        expect(page.locator(".lede")).to_contain_text("Of whole cards, the most went to")  # The demo has MIG too.
        page.get_by_role("link", name="By model").click()
        expect(page.locator("[aria-current]", has_text="By model")).to_be_in_viewport()
        page.evaluate("scrollTo(0, 0), document.querySelector('h1').textContent = 'old'")
        page.clock.fast_forward(301_000)
        expect(page.get_by_role("heading", level=1)).to_contain_text("Pods held")
        page.clock.run_for(1000)
        assert page.evaluate("scrollY") == 0

        page.route("**/usage/*", lambda route: route.fulfill(status=503))
        page.clock.fast_forward(301_000)
        expect(page.locator(".freshness")).to_have_text("Could not refresh")


@pytest.mark.parametrize("width", [1280, 375])
def test_the_trends_stay_in_view_when_their_range_changes(browser, demo, width):
    with watched_page(browser, demo, viewport={"width": width, "height": 700}) as page:
        page.goto("/")
        page.get_by_role("link", name="24h", exact=True).click()
        expect(page.locator("[aria-current]", has_text="24h")).to_be_in_viewport()

        page.goto("/")
        expect(page.locator(".uplot")).to_have_count(5)
        plot = page.locator("#trends .u-over").first
        plot.hover(position={"x": 50, "y": 50})
        page.mouse.down()
        plot.hover(position={"x": 150, "y": 50})
        page.mouse.up()
        expect(page.get_by_title("Zoom out")).to_be_in_viewport()


def test_an_operator_zooms_goes_back_in_time_and_looks_ahead(page):
    page.goto("/")
    plot = page.locator(".plot").first.locator(".u-over")  # Charts appear in any order.
    plot.hover(position={"x": 100, "y": 50})
    page.mouse.down()
    plot.hover(position={"x": 300, "y": 50})
    page.mouse.up()
    page.wait_for_url("**from=*to=*")
    expect(page.get_by_title("Zoom out")).to_be_visible()
    plot.hover(position={"x": 200, "y": 50})
    requested = page.locator(".u-series", has_text="Requested").first.locator(".u-value").inner_text()
    plot.click(position={"x": 200, "y": 50})
    expect(page.get_by_text("This is the cluster as it was")).to_be_visible()
    go_to(page, "GPUs")
    expect(page.locator("#gpu-1 .figures dd").first).to_have_text(requested)

    yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"
    page.locator(".picker summary").click()
    page.get_by_label("Go to a time").fill(f"{yesterday}T12:30")
    page.get_by_role("button", name="Go").click()
    expect(page.get_by_text(f"as it was at {yesterday} 12:00:00 UTC")).to_be_visible()
    page.get_by_role("link", name="Back to now").click()
    go_to(page, "Forecast")
    expect(page.locator(".u-legend", has_text="Forecast").first).to_be_visible()


def test_an_admin_finds_a_namespace_and_gives_it_a_budget(page):
    page.goto("/")
    page.get_by_label("Find a job").fill("speech")
    page.keyboard.press("Enter")
    page.get_by_text("Set a budget").click()
    page.get_by_label("Its share of the cluster").fill("gpu=25%")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("row", name="H100").first).to_contain_text("18")  # Its quota, which is under a quarter.


@pytest.mark.parametrize("path", PAGES)
def test_every_page_is_accessible_and_fits_its_window(reused_page, path):
    """In the dark and on a phone, only the rules that depend on colour or layout can give another result."""
    page = reused_page
    page.emulate_media(color_scheme="light")
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.goto(f"/clusters/demo/{path}{'&' if '?' in path else '?'}page_size=4").ok  # More rows are only slower.
    page.evaluate(Axe().axe_script)
    expect(page.locator(".plot .empty")).to_have_count(0)
    by_looks = {"runOnly": ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]}
    for scheme, width, rules in (("light", 1280, {}), ("dark", 375, by_looks)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        eventually(lambda width=width: page.evaluate("document.documentElement.scrollWidth") <= width, "it to fit", 5)
        eventually(lambda width=width: width > 600 or not page.evaluate(SWIPED), "tables that need no swipe", 5)
        options = {"resultTypes": ["violations"], "preload": False} | rules
        violations = page.evaluate("async (options) => (await axe.run(options)).violations", options)
        serious = [each for each in violations if each["impact"] in ("serious", "critical")]
        assert [(each["id"], each["nodes"][0]["html"]) for each in serious] == [], scheme


def test_the_api_docs_load(page):
    page.goto("/api/docs/")
    expect(page.get_by_text("Headroom per namespace")).to_be_visible()


@pytest.mark.parametrize("width", [1280, 390])
def test_removing_a_chip_keeps_what_was_typed_and_chosen_since(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto("/clusters/demo/nodes/?open=true&unhealthy=false")
    page.get_by_label("GPU model").select_option(label="H100")
    page.get_by_label("Search nodes").fill("01")
    page.wait_for_url("**/*search=01*")
    expect(page.locator("#rows tbody tr")).to_have_count(1)
    page.get_by_role("link", name="open: true").click()
    expect(page.get_by_title("Remove this filter")).to_have_count(1)
    expect(page.get_by_label("Search nodes")).to_have_value("01")
    expect(page.get_by_label("GPU model").locator(":checked")).to_have_text("H100")
    page.get_by_label("Search nodes").fill("02")
    page.wait_for_url("**/*search=02*")
    page.locator(".picker summary").click()
    page.get_by_role("link", name="1 day ago").click()
    expect(page.get_by_text("as it was at")).to_be_visible()
    expect(page.get_by_label("Search nodes")).to_have_value("02")
