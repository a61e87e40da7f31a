"""A chip-hour is charged while chips are known to be held, at the number held then."""

import csv
import json
import re
import time

import pytest

from goodstream.results import Jobs
from support.bucket import dashboard, get, store_events, words
from support.commands import goodstream
from support.ledgers import (
    Event,
    event,
    heartbeats,
    settings,
    span,
    steps,
    write_events,
    written_by,
)

HOUR, DAY = 3_600, 86_400
# Not on the hour, so that a change of chips divides one.
START = (int(time.time()) // HOUR - 20 * 24) * HOUR + 1_200


def attempt(start, hours, chips, first_step=0, end="FAILED", reason=None, step_seconds=36):
    """A recorded process that trains from its first moment to its last."""
    until, count = start + round(hours * HOUR), round(hours * HOUR / step_seconds)
    events = [
        event(start, "JOB_START"),
        settings(start, chips=chips, heartbeat_micros=30_000_000),
        *steps(start, first_step, count + 1, step_seconds),
        *span("DATA_LOADING", start + 1, start + 1.001),
    ]
    if reason:
        events.append(event(until, "FAILURE", failure={"reason": reason}))
    if end:
        events.append(event(until, "JOB_END", outcome=Event.Outcome.Value(end)))
    return written_by(start % 1_000_000, events + ([] if end else heartbeats(start, until)))


def usage_of(*source):
    done = goodstream("usage", *source, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def fleet_row(page):
    """The last two cells of the only job's row."""
    return re.search(r"([\d,.]+(?: h)?) ([\d,.]+(?: h)?|-) Causes and chip-hours", page).groups()


@pytest.mark.parametrize("end", [{}, {"end": None}, {"reason": "cancelled"}], ids=str)
def test_a_job_that_never_returns_is_charged_for_its_hour_by_every_view(tmp_path, end):
    bucket, events = tmp_path / "bucket", attempt(START, 1, 256, **end)
    bucket.mkdir()
    store_events(bucket, events, as_of=START + 21 * HOUR)
    (row,), notes = usage_of("--bucket", bucket)
    assert row["chip_hours"] == pytest.approx(256)
    assert ("Down now: job." in notes) == ("reason" not in end)
    assert "Down now" not in usage_of("--bucket", bucket, "--since", round(time.time()) + HOUR)[1]
    log = write_events(tmp_path / "run.jsonl", events)
    assert usage_of(log, "--until", START + 21 * HOUR)[0] == [row]
    with dashboard(bucket) as address:
        assert fleet_row(get(address)[1]) == ("256", "0")
    for source in ["--bucket", bucket], [log, "--as-of", START + 21 * HOUR]:
        assert goodstream("report", *source, "--out", tmp_path / "r.html").returncode == 0
        assert fleet_row(words((tmp_path / "r.html").read_text())) == ("256", "0")


def test_the_outage_shows_at_once_and_is_charged_when_a_restart_ends_it(tmp_path):
    failed = attempt(START, 1, 256)
    down = store_events(tmp_path, failed, as_of=START + 4 * HOUR)
    assert (down["state"], down["cumulative"]["goodput_percent"]) == ("failed", 25)
    assert down["windows"]["3600"]["goodput_percent"] == 0
    assert Jobs.from_bucket(tmp_path).usage()[0]["chip_hours"] == pytest.approx(256)
    resumed = attempt(START + 4 * HOUR, 1, 256, first_step=100, end="SUCCEEDED")
    store_events(tmp_path, resumed, as_of=START + 6 * HOUR)
    (row,) = Jobs.from_bucket(tmp_path).usage()
    assert (row["chip_hours"], row["lost_chip_hours"]) == pytest.approx((5 * 256, 3 * 256))


def test_a_hung_job_holds_its_chips_for_as_long_as_it_lives(tmp_path):
    hung = attempt(START, 1, 8, end=None)
    hung += written_by(hung[0].start_id, heartbeats(START, START + 3 * HOUR))
    store_events(tmp_path, hung, as_of=START + 9 * HOUR)
    assert Jobs.from_bucket(tmp_path).usage()[0]["chip_hours"] == pytest.approx(24)
    store_events(tmp_path, attempt(START + 3 * DAY, 4, 8, end="SUCCEEDED"), as_of=START + 4 * DAY)
    assert Jobs.from_bucket(tmp_path).usage()[0]["chip_hours"] == pytest.approx(24 + 32)


@pytest.mark.parametrize("days", [0.1, 12])
def test_each_interval_is_charged_at_the_chips_that_the_job_had_then(tmp_path, days):
    small = attempt(START, 1, 8, step_seconds=360)
    large = attempt(START + 21 * HOUR, 24 * days, 2_048, 10, "SUCCEEDED", step_seconds=360)
    store_events(tmp_path, small + large, as_of=START + 14 * DAY)
    (row,) = Jobs.from_bucket(tmp_path).usage()
    total = 21 * 8 + 24 * days * 2_048
    assert (row["chip_hours"], row["lost_chip_hours"]) == pytest.approx((total, 160))
    with dashboard(tmp_path) as address:
        assert fleet_row(get(address)[1]) == (f"{total:,.0f}", "160")


def test_chips_that_are_detected_during_start_up_hold_from_the_start(tmp_path):
    def starting(at):
        return [event(at, "JOB_START"), settings(at, heartbeat_micros=30_000_000)]

    events = [*starting(START), settings(START + 500, chips=4), *steps(START + 600, 0, 301, 10)]
    # This one dies before it has found its chips.
    events += [*starting(START + 2 * HOUR), event(START + 2 * HOUR + 9, "JOB_END", outcome=2)]
    events += [*starting(START + 5 * HOUR), settings(START + 5 * HOUR + 20, chips=16)]
    events += steps(START + 5 * HOUR + 30, 300, 358, 10)
    (row,) = Jobs.from_logs(write_events(tmp_path / "run.jsonl", events)).usage()
    assert (row["chip_hours"], row["hours_without_chips"]) == pytest.approx((5 * 4 + 16, 0))


def test_a_job_without_chips_has_hours_and_no_weight(tmp_path):
    store_events(tmp_path, attempt(START, 2, 1, end="SUCCEEDED"), START + DAY, job="known")
    unknown = attempt(START, 1, 0) + attempt(START + 3 * HOUR, 1, 0, 100, "SUCCEEDED")
    store_events(tmp_path, unknown, START + DAY, job="unknown")
    by_job = {row["group"]: row for row in Jobs.from_bucket(tmp_path).usage()}
    assert by_job["unknown"]["chip_hours"] == 0
    assert by_job["unknown"]["hours_without_chips"] == pytest.approx(4)
    assert by_job["unknown"]["goodput_percent"] == 50
    table = " ".join(goodstream("usage", "--bucket", tmp_path).stdout.split())
    assert "unknown 4.0 h 2.0 h 50.0%" in table
    assert "Total 2.0 + 4.0 h 0 + 2.0 h 100.0%" in table


def test_a_tiny_job_has_significant_digits(tmp_path):
    log = write_events(tmp_path / "run.jsonl", attempt(START, 1 / 900, 2, step_seconds=0.4))
    assert re.search(r"job +0\.0022 ", goodstream("usage", log).stdout)


def test_three_keys_are_refused(tmp_path):
    log = write_events(tmp_path / "run.jsonl", attempt(START, 1, 2))
    done = goodstream("usage", log, "--by", "label:team,cause,day")
    assert (done.returncode, "one key, or two" in done.stderr) == (2, True)


@pytest.mark.parametrize("delimiter", ",; \t")
def test_a_name_stays_text_whatever_a_sheet_splits_at(tmp_path, delimiter):
    log = write_events(tmp_path / "run.jsonl", attempt(START, 1, 2), job="x;=1+1 =2+2")
    _, row = csv.reader(goodstream("usage", log, "--csv").stdout.splitlines(), delimiter=delimiter)
    assert row[0].startswith("x;=1+1 =2+2")


def test_a_snapshot_of_the_second_release_is_charged_likewise(tmp_path):
    snapshot = store_events(tmp_path, attempt(START, 1, 256), as_of=START + 21 * HOUR)
    for figures in snapshot["cumulative"], *snapshot["windows"].values():
        figures.pop("chip_hours", None)
        figures.pop("hours_without_chips", None)
    (tmp_path / "jobs/job.json").write_text(json.dumps(snapshot))
    with dashboard(tmp_path) as address:
        assert fleet_row(get(address)[1]) == ("256", "0")
