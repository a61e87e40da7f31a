"""A month through `goodstream up`, with repeats and a SIGKILL in the middle."""

import json
import signal
import time

import pytest

from goodstream.results import Jobs
from goodstream.storage.bucket import open_bucket
from support.commands import goodstream
from support.ledgers import batch
from support.outcomes import Sinks
from support.services.local_mode import eventually, up
from support.simulated.month import DAY, month_from, write_events


def test_the_buckets_history_equals_the_logs(tmp_path, webhook):
    midnight = (time.time() // DAY - 29) * DAY
    runs = month_from(midnight)

    def payloads(first_day, last_day):
        since, until = (1e6 * (midnight + day * DAY) for day in (first_day, last_day))
        for run in runs:
            if events := [each for each in run.events if since <= each.time_micros < until]:
                yield batch(events, run.job.name).SerializeToString()

    bucket = tmp_path / "up" / "bucket"
    with up(tmp_path / "up", "--webhook", webhook.url) as local:
        # It stops just before a rollback, after its totals have counted the steps as kept.
        local.publish(*payloads(0, 3.1))
        eventually((bucket / "ledgers/long.pb").exists)
        for day in range(3, 12):
            local.publish(*payloads(day, day + 1), *payloads(day, day + 1))
            time.sleep(0.4)
        local.stop(signal.SIGKILL)
    with up(tmp_path / "up", "--webhook", webhook.url) as local:
        local.publish(*payloads(11, 30))
        stored = Jobs.from_bucket(bucket)
        eventually(lambda: [each["state"] for each in stored.snapshots()] == ["finished"] * 3)
        jobs = {run.job.name: run.job for run in runs}
        Sinks(open_bucket(bucket).read, None, tmp_path, jobs).expect_told(webhook.texts, True)
        assert local.stop() == 0

    log = write_events(tmp_path / "log", runs)
    logged = Jobs.from_logs(log)
    for by in "job", "cause", "reason", "label:team":
        for period in (None, None), (midnight + 2 * DAY, midnight + 3 * DAY):
            pairs = zip(stored.usage(*period, by=by), logged.usage(*period, by=by), strict=True)
            for found, expected in pairs:
                assert found.pop("group") == expected.pop("group")
                for name in [name for name in expected if expected[name] is None]:
                    assert found.pop(name) is expected.pop(name), name
                assert found == pytest.approx(expected, rel=1e-3, abs=0.05)
    for day in 3.2, 11.5, 28:
        flags = "--as-of", midnight + day * DAY, "--json"
        replayed = goodstream("replay", log, *flags).stdout
        assert goodstream("status", "--bucket", bucket, *flags).stdout == replayed
        assert json.loads(replayed.splitlines()[-1])["cumulative"]["elapsed_seconds"] > 0
