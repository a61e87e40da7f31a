"""The report and the live dashboard in a browser."""

import json
import time

import pytest
from playwright.sync_api import expect

from support.bucket import dashboard, store_job, store_runs
from support.commands import goodstream
from support.ledgers import event
from support.simulated.simulator import SimulatedJob, eventful_job

HOSTILE = "<img src=x onerror=alert(1)>\"'</title></svg>&amp;"


@pytest.fixture(scope="module", params=["report", "live"])
def address(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    store_job(folder, eventful_job(0), chips=8)
    job = SimulatedJob(HOSTILE).start().train(99).evaluate(30, HOSTILE).train(9).crash(900)
    store_job(folder, job, accelerator_type=HOSTILE, labels={HOSTILE: HOSTILE})
    store_runs(folder, HOSTILE, [{HOSTILE: seconds, "x" * 300: 1} for seconds in (1, 2, 9, 9, 9)])
    if request.param == "live":
        with dashboard(folder) as address:
            yield address
    else:
        assert goodstream("report", "--bucket", folder, "--out", folder / "r.html").returncode == 0
        yield (folder / "r.html").as_uri()


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [1280, 375])
def test_following_the_links(browser, address, scheme, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    complaints, loaded = [], []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda complaint: complaints.append(complaint))
    page.on("request", lambda request: loaded.append(request.resource_type))

    def check_page():
        assert page.locator("img, script:not(#reload)").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.goto(address)
    check_page()
    page.get_by_role("link", name=HOSTILE, exact=True).first.click()
    section = page.locator("section", has=page.get_by_role("heading", name=f"{HOSTILE} down"))
    assert 0 <= section.locator("h1").bounding_box()["y"] < 200
    assert section.get_by_role("cell", name=HOSTILE, exact=True).is_visible()
    timeline = section.get_by_role("img", name="Time by cause")
    assert timeline.bounding_box()["width"] > 0.8 * min(width, 1080)
    # A variable that the style sheet lacks would paint black.
    fills = timeline.locator(".stack g path").evaluate_all(
        "paths => [...new Set(paths.map(path => getComputedStyle(path).fill))]"
    )
    assert len(fills) >= 6
    assert "rgb(0, 0, 0)" not in fills
    check_page()

    page.get_by_role("link", name="CI", exact=True).click()
    assert page.locator("#ci").get_by_role("cell", name=HOSTILE, exact=True).first.is_visible()
    check_page()
    assert (complaints, set(loaded)) == ([], {"document"})


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The address of a live dashboard of the last month, and a report of it."""
    folder = tmp_path_factory.mktemp("history")
    start = time.time() - 20 * 86_400
    job = SimulatedJob(HOSTILE, start=start, step_seconds=120).start().train(50).finish()
    job.now += 7_200
    job.start()
    for _ in range(24):
        job.train(330, save_every=100).crash(1_800).start(max(job.checkpoints))
    store_job(folder, job.train(50), chips=64, labels={HOSTILE: HOSTILE})
    other = SimulatedJob("other", start=start, step_seconds=100).start().train(900).finish()
    store_job(folder, other, chips=8, labels={HOSTILE: "b"})
    assert goodstream("report", "--bucket", folder, "--out", folder / "r.html").returncode == 0
    with dashboard(folder) as address:
        yield address, (folder / "r.html").as_uri()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_the_past_usage_and_a_comparison(browser, history, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)

    def follow(link, heading):
        link.click()
        expect(page.locator("h1")).to_contain_text(heading)
        assert page.locator("img, script:not(#reload)").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for table in page.locator("table.cards:visible").all():
            assert table.bounding_box()["width"] <= width - 32

    def link(name):
        return page.get_by_role("link", name=name, exact=True).first

    page.goto(history[0])
    follow(link("Pause reloading"), "Fleet")
    assert page.locator("#reload").count() == 0
    follow(link("30d"), "Fleet")
    follow(link(HOSTILE), HOSTILE)
    assert "since=30d" in page.url
    follow(link("Now"), HOSTILE)

    disruptions, runs = (table.get_by_role("link") for table in page.locator(".tall").all())
    assert disruptions.count() == 24
    follow(disruptions.last, HOSTILE)
    expect(page.locator(".tile").first).to_contain_text("Goodput over 5h 3")
    expect(page.locator(".tile").last).to_have_text("1Disruptions")
    page.go_back()
    follow(runs.first, "finished")
    expect(page.locator("main")).to_contain_text("Step 49")

    follow(link("Compare with another job"), "Compare")
    page.get_by_label("Second job", exact=True).select_option("other")
    follow(page.get_by_role("button", name="Compare"), "Compare")
    # The run that was chosen is compared, and not the job's present one.
    expect(page.locator("tbody tr").nth(1)).to_contain_text("1h 42m")
    page.get_by_label("First job's run").select_option(label="Its present run")
    follow(page.get_by_role("button", name="Compare"), "Compare")
    expect(page.locator("tbody tr").nth(1)).not_to_contain_text("1h 42m")

    follow(link("Usage"), "Usage")
    assert page.locator(".groups").get_by_role("link", name=HOSTILE, exact=True).is_visible()
    assert page.get_by_role("img", name="Lost chip-hours by day").locator(".stack g").count() > 10
    follow(link("cause"), "Usage")
    expect(page.locator(".groups tbody tr").first).to_contain_text("Wasted steps")
    page.get_by_label("Since").fill("1d")
    follow(page.get_by_role("button", name="Show"), "Usage")
    assert "by=cause" in page.url


def test_a_printed_report_has_all_of_it(browser, history):
    # A4 less its margins.
    page = browser.new_page(viewport={"width": 718, "height": 1000}, color_scheme="dark")
    page.goto(history[1])
    page.emulate_media(media="print")
    is_cut = "box => box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight"
    assert not any(box.evaluate(is_cut) for box in page.locator(".scroll").all())
    assert page.locator("#fleet tbody tr:visible").count() == 2
    swatch = page.locator(".swatch").first
    assert swatch.evaluate("each => getComputedStyle(each).printColorAdjust") == "exact"
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_a_page_reloads_unless_something_is_being_typed(browser, history):
    page = browser.new_page()
    page.clock.install()
    page.goto(history[0])
    with page.expect_navigation():
        page.clock.run_for(31_000)
    page.wait_for_load_state()
    page.get_by_label("Since").fill("2026-0")
    page.locator("h1").click()
    page.evaluate("window.isSamePage = true")
    page.clock.run_for(95_000)
    assert page.evaluate("window.isSamePage")
    expect(page.get_by_label("Since")).to_have_value("2026-0")

    page.get_by_role("button", name="Show").click()
    expect(page.locator(".warning")).to_contain_text("'2026-0' is not a time")
    page.get_by_label("Since").fill("30d")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("h1")).to_have_text("Fleet")


@pytest.mark.parametrize("width", [1024, 375])
def test_a_fleet_of_hundreds_fits_and_can_be_searched(browser, tmp_path, width):
    job = SimulatedJob().start().train(99, save_every=50).crash(900).start(50).train(9)
    told = event(job.now, "FAILURE", failure={"reason": "collective_timeout"})
    snapshot = store_job(tmp_path, job.crash(7_000), told, chips=4_096)
    for number in range(300):
        name = f"pretraining-llama-70b-long-context-{number}"
        (tmp_path / f"jobs/{name}.json").write_text(json.dumps(snapshot | {"job": name}))
    page = browser.new_page(viewport={"width": width, "height": 800})
    with dashboard(tmp_path) as address:
        page.goto(address)
        assert page.locator(".scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
        assert page.locator("tbody tr").first.locator("td:visible").count() == 10
        page.get_by_label("Find jobs").fill("DOWN context-29")
        page.get_by_role("button", name="Find").click()
        expect(page.locator("tbody tr")).to_have_count(11)
