"""The archive and the totals, from a ledger that is stored at each tick as the pipeline's is."""

import csv
import json
import re
import shutil
import time
from collections import defaultdict
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import pytest

from goodstream import results
from goodstream.local.housekeeping import prune_history
from goodstream.pipeline.job_account import JobAccount
from goodstream.results import BucketError, Jobs
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from support.bucket import store_archive, store_job
from support.commands import goodstream
from support.ledgers import OPTIONS, batch
from support.services.cloud_storage import BUCKET, cloud_storage
from support.simulated.month import DAY, month_from, true_chip_hours, write_events
from support.simulated.simulator import EPOCH, SimulatedJob

ROOT = Path(__file__).parents[2]
MIDNIGHT = datetime(2026, 5, 1, tzinfo=UTC).timestamp()
RUNS = month_from(MIDNIGHT)
GROUPINGS = ["job", "cause", "reason", "label:team"]


def stream(folder, job, events, tick_seconds, until):
    """Every seventh write fails, and every third tick gets the last one's events again."""
    bucket, stored, writes = open_bucket(folder), None, iter(range(10**9))

    def write(name, data):
        if next(writes) % 7 == 6 and now < until:
            raise BucketError("away")
        return bucket.write(name, data)

    ticks = [*range(int(events[0].time_micros / 1e6), int(until), tick_seconds), until]
    for count, now in enumerate(ticks):
        since = ticks[max(count - 1 - (count % 3 == 0), 0)] if count else 0
        account = JobAccount(job, OPTIONS, stored)
        arrived = [e for e in events if since <= e.time_micros / 1e6 <= now]
        store_archive(bucket, arrived, job)
        account.add(batch(arrived, job))
        account.tick(now)
        stored = account.dump()
        try:
            account.write_history(write)
        except BucketError:
            continue
        stored = account.dump()


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("month"), defaultdict(list)
    for run in RUNS:
        events[run.job.name] += run.events
    for job, own in events.items():
        stream(folder / "bucket", job, own, 17_000, MIDNIGHT + 30 * DAY)
    return folder / "bucket", write_events(folder / "log", RUNS)


def lines(*arguments):
    done = goodstream(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def hours(rows):
    return {row["group"]: (row["chip_hours"], row["lost_chip_hours"]) for row in rows}


def close_to(expected, share=0.001):
    return {key: pytest.approx(pair, rel=share, abs=0.05) for key, pair in expected.items()}


def test_usage_is_what_the_jobs_really_did(month):
    assert hours(lines("usage", "--bucket", month[0])) == close_to(true_chip_hours(RUNS), 0.01)
    by_team = hours(Jobs.from_bucket(month[0]).usage(by="label:team"))
    # Three nights each, on the chips that each had.
    assert (by_team["a"][0], by_team["b"][0]) == pytest.approx((24 * 6.68, 36 * 6.68), rel=0.01)
    by_reason = hours(Jobs.from_bucket(month[0]).usage(by="reason"))
    assert by_reason["numerics"][1] == pytest.approx(8 * (9 * 24 + 2.5), rel=0.01)


@pytest.mark.parametrize(
    "period",
    [(None, None), (date(2026, 5, 3), date(2026, 5, 4)), ("2026-05-06T10:20:00Z", "2026-05-23")],
)
def test_the_bucket_equals_the_logs_and_all_groupings_add_up_alike(month, period):
    stored, logged = Jobs.from_bucket(month[0]), Jobs.from_logs(month[1])
    sums = set()
    for by in GROUPINGS:
        found = hours(stored.usage(*period, by=by))
        assert found == close_to(hours(logged.usage(*period, by=by)))
        sums.add(tuple(round(sum(column), 2) for column in zip(*found.values(), strict=True)))
    ((whole, lost),) = sums
    assert whole > lost > 0


def test_a_rollback_rewrites_the_day_before(month):
    (day,) = Jobs.from_bucket(month[0]).usage("2026-05-03", "2026-05-04")
    # Its last twenty steps were lost after midnight.
    assert (day["chip_hours"], day["lost_chip_hours"]) == pytest.approx(
        (64 * 24, 64 * 3.4), rel=0.05
    )


@pytest.mark.parametrize("day", [3.2, 12, 23.1, 29.5])
def test_status_as_of_equals_replay(month, day):
    as_of = "--as-of", MIDNIGHT + day * DAY
    expected = lines("replay", month[1], *as_of)
    assert lines("status", "--bucket", month[0], *as_of) == expected
    assert Jobs.from_bucket(month[0]).snapshot("long", as_of[1]) in expected


def test_replay_reads_the_archive_and_lists_earlier_runs(month):
    (nightly,) = lines("replay", month[0] / "events" / "nightly")
    assert nightly == Jobs.from_logs(month[1]).snapshot("nightly", nightly["as_of"])
    assert [run["steps_done"] for run in nightly["earlier_runs"]] == [40] * 5


def test_duckdb_runs_the_manuals_query(month):
    (query,) = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/usage.md").read_text(), re.DOTALL)
    settings = {"autoinstall_known_extensions": False, "file_search_path": str(month[0])}
    rows = duckdb.connect(config=settings).sql(query).fetchall()
    expected = hours(lines("usage", "--bucket", month[0], "--by", "label:team"))
    assert {team: (whole, lost) for team, whole, lost in rows} == close_to(expected, 1e-6)


def test_the_table_and_a_spreadsheet_keep_names_as_text(month):
    table = goodstream("usage", "--bucket", month[0], "--by", "cause", "--since", "2026-04-01")
    assert "Wasted steps" in table.stdout
    assert "history begins at 2026-05-01 00:00:00" in table.stderr
    rows = csv.DictReader(goodstream("usage", month[1], "--csv").stdout.splitlines())
    assert sorted(row["group"] for row in rows) == ["'=deep", "long", "nightly"]


def test_a_part_of_an_hour_is_called_an_estimate(month):
    def said(until):
        period = "--since", "2026-05-02", "--until", until
        return goodstream("usage", "--bucket", month[0], *period).stderr

    assert "estimates" in said("2026-05-02T00:30:00Z")
    assert "estimates" not in said("2026-05-02T01:00:00Z")


def test_a_report_names_the_jobs_whose_events_have_left_the_archive(month, tmp_path):
    bucket = shutil.copytree(month[0], tmp_path / "bucket")
    shutil.rmtree(bucket / "events/long")
    period = "--since", "2026-05-02", "--until", "2026-05-03"
    goodstream("report", "--bucket", bucket, *period, "--out", tmp_path / "r.html")
    assert "no events of this period for long" in (tmp_path / "r.html").read_text()


def test_compare_puts_the_largest_difference_first(month):
    (found,) = lines("compare", "long", "=deep", month[1])
    assert found == Jobs.from_logs(month[1]).compare("long", "=deep")
    first, *others, last = found["differences"]
    assert (first["measure"], last["measure"]) == (
        "WASTED_PROGRESS_FROM_DISRUPTION",
        "disruptions_a_day",
    )
    assert first["second"] == pytest.approx(100 * 1296 / (300 + 1296 + 15 + 500), abs=0.2)
    assert "step_seconds" in [each["measure"] for each in others]
    assert "Wasted steps" in goodstream("compare", "long", "=deep", month[1]).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("usage --by team", "--by: 'team' is not job, part, cause, reason, host,"),
        ("usage --since yesterday", "--since or --until: 'yesterday' is not a time"),
        ("usage --since 2026", "write a date as 2026-01-31"),
        ("usage --until 20260531", "write a date as 2026-01-31"),
        ("usage --since 2026-05-02 --until 2026-05-02", "must end after it begins"),
        ("usage --json --csv", "either --json or --csv"),
        ("compare long nope", "no figures for a job named"),
        ("status long --as-of 2026-04-30", "events in the archive are of 2026-05-01"),
    ],
)
def test_bad_questions(month, arguments, words):
    done = goodstream(*arguments.split(), "--bucket", month[0])
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_the_folder_above_a_bucket_is_none(month):
    for command in ["usage"], ["report", "--out", month[0].parent / "r.html"]:
        done = goodstream(*command, "--bucket", month[0].parent)
        assert (done.returncode, f"has its bucket in {month[0]}" in done.stderr) == (2, True)


def test_damage_is_named_and_a_newer_version_is_refused(month, tmp_path):
    bucket = shutil.copytree(month[0], tmp_path / "bucket")
    (bucket / layout.totals("long", MIDNIGHT + DAY)).write_text('{"version": 1}\n')
    (bucket / layout.totals("long", MIDNIGHT + 2 * DAY)).write_text('{"version": 99}\n')
    said = goodstream("usage", "--bucket", bucket).stderr
    assert ("2026-05-02/long.jsonl" in said, "format version 99" in said) == (True, True)
    next((bucket / "events/long").glob("*/*")).write_bytes(b"torn")
    with pytest.raises(BucketError, match=r"events/long/.*damaged"):
        Jobs.from_bucket(bucket).snapshot("long", MIDNIGHT + 30 * DAY)


def test_a_run_that_was_abandoned_costs_nothing_after_its_last_step(tmp_path):
    first = SimulatedJob(step_seconds=600).start().train(36).crash(0)
    second = SimulatedJob(start=EPOCH + 9 * DAY, step_seconds=600).start().train(36).finish()
    second.entries[:0] = first.entries
    store_job(tmp_path, second, chips=1)
    (usage,) = Jobs.from_bucket(tmp_path).usage()
    assert (usage["chip_hours"], usage["lost_chip_hours"]) == pytest.approx((12, 0), abs=0.2)


def test_a_long_lifes_ledger_levels_off_and_its_totals_stay(tmp_path):
    job = SimulatedJob(start=MIDNIGHT, step_seconds=3_600, jitter=0).start().train(24 * 200)
    run = type(RUNS[0])(job, 1, "a").succeed()
    stream(tmp_path, "job", run.events, 9 * DAY, job.now)
    (usage,) = Jobs.from_bucket(tmp_path).usage()
    assert (usage["chip_hours"], usage["goodput_percent"]) == pytest.approx((4_800, 100), abs=0.1)


def test_a_bucket_of_the_first_release_says_where_its_history_begins(tmp_path):
    bucket = shutil.copytree(ROOT / "tests/formats/v1/bucket", tmp_path / "bucket")
    done = goodstream("usage", "--bucket", bucket)
    assert (done.returncode, "no history yet" in done.stderr) == (0, True)
    account = JobAccount("job", OPTIONS, (bucket / "ledgers/job.pb").read_bytes())
    snapshot = account.tick(account.as_of + 60)
    account.write_history(open_bucket(bucket).write)
    (usage,) = Jobs.from_bucket(bucket).usage(since=snapshot.as_of - 5 * DAY)
    assert usage["goodput_percent"] == pytest.approx(
        snapshot.windows[5 * DAY].goodput_percent, 1e-3
    )
    assert "history begins at 2026-05-3" in goodstream("usage", "--bucket", bucket).stderr


def test_cloud_storage_has_the_same_answers(tmp_path, monkeypatch):
    job = SimulatedJob(step_seconds=600).start().train(200)
    store_job(tmp_path, job, chips=2)
    with cloud_storage() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        store_job(f"gs://{BUCKET}/goodstream", job, chips=2)
        remote, local = map(Jobs.from_bucket, (f"gs://{BUCKET}/goodstream", tmp_path))
        assert remote.usage() == local.usage() != []
        assert remote.snapshots(EPOCH + DAY) == local.snapshots(EPOCH + DAY) != []


def test_local_mode_deletes_old_days(tmp_path):
    now = time.time()
    store_job(tmp_path, SimulatedJob(start=now - 10 * DAY, step_seconds=3_600).start().train(240))
    prune_history(tmp_path, archive_days=2, totals_days=0)
    assert min(day.name for day in tmp_path.glob("events/job/*")) == layout.day_of(now - 2 * DAY)
    assert Jobs.from_bucket(tmp_path).usage()[0]["hours_without_chips"] > 230
    prune_history(tmp_path, archive_days=0, totals_days=3)
    assert 65 < Jobs.from_bucket(tmp_path).usage()[0]["hours_without_chips"] < 103


def test_few_names_are_public():
    assert results.__all__ == ["BucketError", "Jobs"]
    with pytest.raises(ValueError, match="No such file"):
        Jobs.from_logs("/no/such/log")
