"""A job's page for a period, and its row in the fleet, say what `usage` says."""

import re
import time

import pytest

from goodstream.results import Jobs
from support.bucket import dashboard, get, store_events, words
from support.commands import goodstream
from support.ledgers import Event, event, settings, steps, write_events

HOUR, DAY = 3_600, 86_400
NOW = int(time.time()) // HOUR * HOUR
START = NOW - 30 * DAY
STEP_SECONDS = 300


def attempt(start, seconds, first_step=0, chips=8, ends=False):
    count = seconds // STEP_SECONDS
    events = [event(start, "JOB_START"), settings(start, chips=chips)]
    events += steps(start, first_step, count + (not ends), STEP_SECONDS)
    return events + [event(start + seconds, "JOB_END", outcome=Event.SUCCEEDED)] * ends


JOBS = {
    # Down for three days.
    "outage": attempt(START, 2 * HOUR) + attempt(START + 3 * DAY, HOUR, 24, ends=True),
    # After nine days it goes back to the middle of its fifth, on more chips.
    "rollback": attempt(START, 9 * DAY)
    + attempt(START + 9 * DAY + HOUR, DAY, 1_296, chips=64, ends=True),
    # Given up on after a day, and then begun afresh.
    "afresh": attempt(NOW - 80 * HOUR, 21 * HOUR) + attempt(NOW - 21 * HOUR, 3 * HOUR, ends=True),
    "running": attempt(NOW - HOUR, HOUR),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    bucket = tmp_path_factory.mktemp("bucket")
    for job, events in JOBS.items():
        store_events(bucket, events, max(each.time_micros for each in events) / 1e6, job)
    with dashboard(bucket) as address:
        yield bucket, address


def usage_of(bucket, job, since, until=None):
    (row,) = [row for row in Jobs.from_bucket(bucket).usage(since, until) if row["group"] == job]
    return row["goodput_percent"], row["chip_hours"]


@pytest.mark.parametrize("days", [(0.5, 0.75), (1.5, 2.5)])
def test_a_period_inside_a_long_outage_has_no_goodput_and_shows_that_outage(served, tmp_path, days):
    (bucket, address), (since, until) = served, (START + each * DAY for each in days)
    assert usage_of(bucket, "outage", since, until) == (
        0,
        pytest.approx(8 * (until - since) / HOUR),
    )
    pages = [get(f"{address}job?name=outage&since={since}&until={until}")[1]]
    for source in ["--bucket", bucket], [write_events(tmp_path / "log", JOBS["outage"])]:
        goodstream("report", *source, "--since", since, "--until", until, "--out", tmp_path / "r")
        pages.append(words((tmp_path / "r").read_text()))
    for page in pages:
        assert re.search(r" 0\.0% Goodput over (6h|1d) ", page)
        assert re.search(r"Disruptions newest first .* 2d 22h ", page)


def test_a_period_knows_of_a_rollback_days_later_and_of_the_chips_that_it_had(served):
    (bucket, address), since = served, START + 4 * DAY
    assert usage_of(bucket, "rollback", since, since + DAY) == (50, pytest.approx(192))
    page = get(f"{address}job?name=rollback&since={since}&until={since + DAY}")[1]
    assert "50.0% Goodput over 1d 12h Wasted steps 192 Chip-hours" in page


def test_the_row_of_a_job_that_has_ended_has_all_its_runs_in_each_window(served):
    bucket, address = served
    assert usage_of(bucket, "afresh", NOW - 3 * DAY) == (40, pytest.approx(8 * 16))
    assert usage_of(bucket, "afresh", NOW - 5 * DAY) == (50, pytest.approx(8 * 24))
    fleet, page = (get(address + path)[1].replace("≤", "") for path in ("", "job?name=afresh"))
    assert re.search(r"afresh finished \S+ \S+ - 100\.0% 40\.0% 50\.0% 100\.0%", fleet)
    # Its page has the windows as of its end.
    assert "Goodput 100.0% 30.0% 50.0% 50.0% 100.0% Productive 1h 3h 1d 1d 3h Outage - 7h" in page
    assert (
        "afresh waited for its scheduler, or was abandoned"
        in goodstream("usage", "--bucket", bucket).stderr
    )
