"""A lead's path from the fleet's total to a host and a rank. Each figure is that of `usage`."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from goodstream.analysis.grouping import PARTS
from goodstream.analysis.words import format_dollars, format_hours
from goodstream.common.formatting import format_duration, format_time
from goodstream.common.periods import parse_time
from support.bucket import dashboard
from support.in_process import goodstream
from support.simulated.fleet import END, MIDNIGHT, store_fleet

# It leaves out the first failure.
PERIOD = {"since": str(MIDNIGHT + 7_200), "until": str(END)}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    bucket = store_fleet(tmp_path_factory.mktemp("fleet"))
    with dashboard(bucket, "--price", "2") as address:
        yield bucket, address


class Lead:
    def __init__(self, page, bucket):
        self.page, self._bucket = page, bucket

    def asks(self, command, *flags, where=()):
        flags = [*flags, *(f"--{key}={value}" for key, value in PERIOD.items())]
        flags += [f"--where={each}" for each in where]
        done = goodstream(command, "--bucket", self._bucket, "--price=2", "--json", *flags)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def follows(self, link):
        with self.page.expect_navigation():
            link.click()
        assert dict(parse_qsl(urlsplit(self.page.url).query)).items() >= PERIOD.items()
        width = self.page.viewport_size["width"]
        assert self.page.evaluate("document.documentElement.scrollWidth") <= width
        for box in self.page.locator(".scroll:has(.cards)").all():
            assert box.evaluate("box => box.scrollWidth <= box.clientWidth")
        # Every figure is in view, and is a link.
        assert self.page.locator(".cards td.number:not(:visible)").count() == 0
        unlinked = self.page.locator(".tile b:not(:has(a)), .cards td.number:not(:has(a))")
        assert set(unlinked.all_inner_texts()) <= {"0"}

    def figure(self, caption):
        return self.page.locator(".tile", has_text=caption).first.get_by_role("link")

    def row(self, name):
        return self.page.locator(".groups tbody tr", has_text=name).get_by_role("link")

    def checks(self, by, *where):
        """The page's total, its parts and its table."""
        groups = self.asks("usage", "--by", by, where=where)
        totals = self.page.locator(".totals .tile", has_text="Chip-hours").locator("b")
        columns = "chip_hours", "lost_chip_hours"
        sums = [sum(group[column] for group in groups) for column in columns]
        expect(totals).to_have_text(list(map(format_hours, sums)))

        rows = self.page.locator(".groups tbody tr").all()
        for row, group in zip(rows, groups, strict=True):
            for caption, figure in (
                ("Chip-hours", group["chip_hours"] and format_hours(group["chip_hours"])),
                ("Lost", group["lost_chip_hours"] and format_hours(group["lost_chip_hours"])),
                ("Cost", format_dollars(group["cost"])),
            ):
                shown = row.locator(f"[data-caption='{caption}']").inner_text()
                assert shown in ([figure] if figure else ["0", "-"])

        if not any(each.startswith("part=") for each in where):
            parts = {e["group"]: e for e in self.asks("usage", "--by", "part", where=where)}
            hours = [
                parts.get(part, {}).get("queued_hours" if part == "queued" else "chip_hours", 0)
                for part in PARTS
            ]
            expect(self.page.locator(".parts b")).to_have_text(list(map(format_hours, hours)))


@pytest.fixture(params=[1280, 375], ids=["desktop", "phone"])
def lead(browser, fleet, request):
    page = browser.new_page(viewport={"width": request.param, "height": 800})
    page.goto(fleet[1])
    page.get_by_role("link", name="what to fix first").click()
    for key, value in PERIOD.items():
        page.get_by_label(key.capitalize()).fill(value)
    lead = Lead(page, fleet[0])
    lead.follows(page.get_by_role("button", name="Show"))
    return lead


def test_from_the_total_to_a_team_a_job_an_outage_and_its_host(lead):
    page = lead.page
    lead.checks("label:account")
    lead.follows(lead.row("vision").first)
    lead.checks("job", "label:account=vision")
    lead.follows(lead.row("llama").first)
    lead.checks("cause", "label:account=vision", "job=llama")

    failures = lead.asks("failures", where=["job=llama"])
    assert page.locator(".outages tbody tr").count() == len(failures) == 4
    failure = failures[0]
    start, seconds = parse_time(failure["time"]), 3_600 * failure["hours_to_recover"]
    lead.follows(page.get_by_role("link", name=format_time(start)))
    expect(page.locator(".tile b")).to_have_text(
        [
            *(format_time(start), format_time(round(start + seconds)), format_duration(seconds)),
            *(format_hours(failure["lost_chip_hours"]), format_dollars(failure["cost"])),
            *("hardware", "n1", "3"),
        ]
    )
    expect(page.get_by_role("img", name="Time by cause")).to_be_visible()

    lead.follows(lead.figure("Host"))
    lead.checks("job", "host=n1")
    (host,) = (each for each in lead.asks("usage", "--by", "host") if each["group"] == "n1")
    assert host["fails_too_often"]
    expect(page.locator(".hosts tbody td").first).to_have_text("n1 (!)")
    expect(page.locator("[data-caption='Hardware failures']")).to_have_text("4")


def test_from_the_slow_part_to_its_job_and_its_rank(lead):
    lead.follows(lead.figure("Slow"))
    lead.checks("job", "part=slow")
    lead.follows(lead.row("whisper").first)
    lead.checks("cause", "part=slow", "job=whisper")
    lead.page.get_by_role("link", name="Open the job's page").click()
    assert "since=" in lead.page.url
    expect(lead.page.locator("tr", has_text="Rank 2")).to_contain_text("host-1")


def test_the_three_things_to_fix(lead):
    fixes = lead.page.locator(".fixes li")
    expect(fixes).to_contain_text(["Hardware failures of n1", "Wasted steps of llama", "llama"])
    failures = lead.asks("failures", where=["host=n1"])
    lost = sum(each["lost_chip_hours"] for each in failures)
    expect(fixes.first.locator("b").first).to_have_text(format_hours(lost))

    figure = fixes.nth(1).get_by_role("link").first
    shown = figure.inner_text()
    (wasted,) = lead.asks("usage", where=["job=llama", "cause=WASTED_PROGRESS_FROM_DISRUPTION"])
    assert shown == format_hours(wasted["chip_hours"])
    lead.follows(figure)
    expect(lead.figure("Chip-hours")).to_have_text(shown)
