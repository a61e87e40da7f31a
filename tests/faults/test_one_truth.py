"""Whatever the events, their order and their lateness, every view gives a job the same figures."""

import json
import random
import re
import time
from urllib.request import urlopen

import pytest

from goodstream.results import Jobs
from goodstream.storage.event_file import format_line
from support.bucket import dashboard, get
from support.commands import goodstream
from support.ledgers import batch, event, settings
from support.scrapes import samples
from support.services.local_mode import eventually, up
from support.simulated.any_job import KINDS_OF_JOB
from support.simulated.simulator import EPOCH

HOUR, DAY = 3_600, 86_400
WINDOW = 5 * DAY


def any_events(seed, now):
    """One or two runs of any kind, within the last two days. Some end, and some fall silent."""
    chance, events = random.Random(seed), []
    start = now - chance.randrange(30, 48) * HOUR + chance.randrange(HOUR)
    chips = chance.choice([0, 8, 256])
    for kind in KINDS_OF_JOB[seed % len(KINDS_OF_JOB)], *chance.sample(KINDS_OF_JOB, seed % 2):
        run, until = kind(chance.randrange(1_000))
        run = [*run, settings(EPOCH, chips=chips)]
        if chance.random() < 0.7:
            run.append(event(until, "JOB_END", outcome="SUCCEEDED"))
        for each in run:
            each.time_micros += round((start - EPOCH) * 1e6)
        events += run
        start += until - EPOCH + chance.randrange(60, 5 * HOUR)
    return events


def messages(job, events, chance):
    """Some of them twice."""
    events = sorted(events, key=lambda each: each.time_micros)
    size = len(events) // 12 + 1
    batches = [batch(events[n : n + size], job) for n in range(0, len(events), size)]
    return [each.SerializeToString() for each in batches + chance.sample(batches, 2)]


def figures_in(snapshot):
    """The times of single steps depend a little on when the ledger was condensed."""
    every = [snapshot["cumulative"], *snapshot["windows"].values()]
    names = "goodput_percent", "elapsed_seconds", "badput_seconds", "disruptions", "chip_hours"
    return [{name: figures.get(name) for name in names} for figures in every], snapshot["state"]


def is_settled(stored, logged):
    snapshots = stored.snapshots()
    return len(snapshots) == len(logged.snapshots()) and all(
        figures_in(each) == figures_in(logged.snapshot(each["job"], each["as_of"]))
        and "late_events" not in str(each.get("warnings"))
        for each in snapshots
    )


def shown(percent):
    return "-" if percent is None else f"{percent:.1f}%"


@pytest.mark.parametrize("seed", range(2))
def test_all_views_agree_on_events_that_come_in_any_order_and_however_late(tmp_path, seed):
    chance, now = random.Random(seed), int(time.time()) // HOUR * HOUR
    jobs = {f"job{n}": any_events(10 * seed + n, now) for n in range(6)}
    payloads = [each for job, events in jobs.items() for each in messages(job, events, chance)]
    chance.shuffle(payloads)
    log, bucket = tmp_path / "log", tmp_path / "bucket"
    log.write_bytes(
        b"".join(format_line(job, batch(e, job).SerializeToString()) for job, e in jobs.items())
    )
    logged = Jobs.from_logs(log)

    with up(tmp_path) as local:
        for wave in range(3):
            local.publish(*payloads[wave::3])
            published = time.time()
            eventually(lambda at=published: has_ticked(bucket, at + 3))
        eventually(lambda: is_settled(Jobs.from_bucket(bucket), logged), 400)
        assert local.stop() == 0

    stored = Jobs.from_bucket(bucket)
    usage = {row["group"]: row for row in stored.usage("5d")}
    assert usage == {row["group"]: pytest.approx(row) for row in logged.usage("5d")}
    with dashboard(bucket) as address, urlopen(f"{address}metrics") as response:
        scraped = {
            (each.name, each.labels.get("job_name")): each.value
            for each in samples(response.read())
            if each.labels.get("window") == "5d"
        }
        fleet = get(address)[1].replace("≤", "")
        rows = fleet.partition("Largest cause")[2]
        for job in jobs:
            snapshot = stored.snapshot(job)
            assert figures_in(stored.snapshot(job, snapshot["as_of"])) == figures_in(snapshot)
            window = snapshot["windows"][str(WINDOW)]
            percent = window["goodput_percent"]
            page = get(f"{address}job?name={job}")[1].replace("≤", "")
            assert re.search(r"Run Goodput (?:\S+ ){3}(\S+)", page)[1] == shown(percent)
            assert re.search(rf"{job} .*?(?:(-|[\d.]+%) ){{4}}", rows)[1] == shown(percent)
            assert scraped.get(("goodstream_job_goodput_percent", job), percent) == percent
            hours = usage[job]["chip_hours"] + usage[job]["hours_without_chips"]
            charged = (
                window[name].get("total", 0) for name in ("chip_hours", "hours_without_chips")
            )
            assert hours == pytest.approx(sum(charged))
            # An outage that no restart has ended is in the windows, and is not charged.
            if snapshot["state"] in ("finished", "cancelled"):
                assert usage[job]["goodput_percent"] == pytest.approx(percent, abs=1e-3)
            assert_agree_on_a_period(address, stored, job, snapshot, chance)

        total = goodstream("usage", "--bucket", bucket, "--since", "5d").stdout
        percent = shown(scraped["goodstream_fleet_goodput_percent", None])
        assert f"{percent} Goodput, last 5d" in fleet
        assert re.search(rf"Total .* ≤?{percent}", total)


def has_ticked(bucket, seconds):
    health = bucket / "health.json"
    return health.exists() and json.loads(health.read_text())["as_of"] > seconds


def assert_agree_on_a_period(address, stored, job, snapshot, chance):
    """Of whole hours, in which the job was heard from."""
    first = min(each["started_at"] for each in [snapshot, *snapshot.get("earlier_runs", [])])
    hours = range(int(first) // HOUR * HOUR, int(snapshot["last_event_at"]), HOUR)
    since, until = sorted(chance.sample(hours, 2))
    page = get(f"{address}job?name={job}&since={since}&until={until}")[1].replace("≤", "")
    found = [row["goodput_percent"] for row in stored.usage(since, until) if row["group"] == job]
    assert re.findall(r"([\d.]+%) Goodput over", page) == [shown(each) for each in found]
