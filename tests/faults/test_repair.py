"""Late events and damaged ledgers under `goodstream up`, which mends both unasked."""

import shutil
import signal
import time

import pytest

from goodstream.results import Jobs
from goodstream.storage.results import Results
from support.commands import goodstream
from support.ledgers import Event, batch, event, events_of, settings, steps, write_events
from support.services.local_mode import eventually, up
from support.simulated.simulator import eventful_job

HOUR, DAY = 3_600, 86_400


def payloads(events, job="job", size=5_000):
    starts = range(0, len(events), size)
    return [batch(events[n : n + size], job).SerializeToString() for n in starts]


def long_job(start, hours, step_seconds=10):
    count = hours * HOUR // step_seconds
    end = event(start + hours * HOUR, "JOB_END", outcome=Event.SUCCEEDED)
    return [
        event(start, "JOB_START"),
        settings(start, chips=4),
        *steps(start, 0, count, step_seconds),
        end,
    ]


def snapshot_of(bucket, job="job"):
    return Results(str(bucket)).job(job)


def kinds(snapshot):
    return [each.kind for each in snapshot.warnings] if snapshot else ["no snapshot"]


def assert_equals_replay(bucket, events, tmp_path):
    stored, logged = (
        Jobs.from_bucket(bucket),
        Jobs.from_logs(write_events(tmp_path / "log", events)),
    )
    snapshot = stored.snapshot("job")
    assert snapshot == logged.snapshot("job", snapshot["as_of"])
    assert stored.snapshot("job", as_of=snapshot["as_of"]) == snapshot
    assert stored.usage(by="cause") == [pytest.approx(each) for each in logged.usage(by="cause")]
    assert not list(bucket.glob("repairs/*"))


@pytest.mark.parametrize("stop", [None, signal.SIGTERM, signal.SIGKILL])
def test_events_that_come_a_day_late_are_counted(tmp_path, stop):
    bucket, events = tmp_path / "bucket", long_job(int(time.time()) - 31 * HOUR, hours=30)
    # The host of the first attempt was cut off for its last three hours.
    late, restart = events[1_000:2_080], event(events[2_080].time_micros / 1e6 - 0.01, "JOB_START")
    events.insert(2_080, restart)
    with up(tmp_path) as local:
        local.publish(*payloads(events[:1_000] + events[2_080:]))
        eventually(lambda: snapshot_of(bucket) and snapshot_of(bucket).state == "finished")
        assert snapshot_of(bucket).cumulative.goodput_percent < 91
        local.publish(*payloads(late))
        eventually(lambda: "late_events" in kinds(snapshot_of(bucket)))
        if stop:
            local.stop(stop)
        else:
            eventually(lambda: not kinds(snapshot_of(bucket)))
            assert local.stop() == 0
    with up(tmp_path) as local:
        eventually(lambda: not kinds(snapshot_of(bucket)))
        assert local.stop() == 0
    assert snapshot_of(bucket).cumulative.goodput_percent > 99.99
    assert_equals_replay(bucket, events, tmp_path)


@pytest.mark.parametrize("damage", ["cut", "deleted"])
def test_a_damaged_ledger_is_counted_again_while_its_job_goes_on(tmp_path, damage):
    job = eventful_job(1, time.time() - 20 * HOUR).finish()
    events = sorted(events_of(job), key=lambda each: each.time_micros)
    third, bucket = len(events) // 3, tmp_path / "bucket"
    ledger = bucket / "ledgers/job.pb"
    with up(tmp_path) as local:
        local.publish(*payloads(events[:third]))
        eventually(lambda: ledger.exists() and Results(str(bucket)).health())
        refused = goodstream("rebuild", "job", "--bucket", bucket)
        assert (refused.returncode, "Stop the pipeline" in refused.stderr) == (1, True)
        assert local.stop() == 0
    cut = ledger.read_bytes()[:-9]
    ledger.write_bytes(cut) if damage == "cut" else ledger.unlink()

    with up(tmp_path) as local:
        local.publish(*payloads(events[third : 2 * third]))
        eventually(lambda: "damaged_ledger" in kinds(snapshot_of(bucket)))
        local.publish(*payloads(events[2 * third :]))
        eventually(
            lambda: snapshot_of(bucket).state == "finished" and not kinds(snapshot_of(bucket))
        )
        assert local.stop() == 0
    assert_equals_replay(bucket, events, tmp_path)
    copies = [path.read_bytes() for path in bucket.glob("replaced/*/ledgers/job.pb")]
    assert (cut in copies) == (damage == "cut")


def test_late_events_of_a_run_that_is_older_than_its_archive_replace_nothing(tmp_path):
    bucket, events = tmp_path / "bucket", long_job(int(time.time()) - 50 * HOUR, hours=49)
    with up(tmp_path) as local:
        local.publish(*payloads(events[:12_000] + events[12_100:]))
        eventually(lambda: snapshot_of(bucket) and snapshot_of(bucket).state == "finished")
        eventually(lambda: Results(str(bucket)).archive("job").ends() > time.time() - 2 * HOUR)
        before = snapshot_of(bucket).cumulative
        shutil.rmtree(min(bucket.glob("events/job/*")))
        local.publish(*payloads(events[12_000:12_100]))
        eventually(lambda: "goodstream rebuild" in str(snapshot_of(bucket).warnings))
        assert snapshot_of(bucket).cumulative == before


def test_a_flood_of_late_events_leaves_the_other_jobs_their_ticks(tmp_path):
    """Ticks are counted, and not timed: those that a busy pipeline misses are never made up."""
    bucket, now = tmp_path / "bucket", int(time.time())
    events = long_job(now - 5 * DAY, hours=100, step_seconds=1)
    seen = set()

    def flood_is_counted():
        seen.add(snapshot_of(bucket, "other").as_of)
        job = snapshot_of(bucket)
        return job.cumulative.steps_completed == 360_000 and not kinds(job)

    with up(tmp_path, "--tick-seconds", "3") as local:
        local.publish(*payloads(events[:2] + events[-10_000:]))
        local.publish(*payloads([event(now, "JOB_START"), *steps(now, 0, 2)], "other"))
        eventually(lambda: snapshot_of(bucket) and snapshot_of(bucket, "other"))
        local.publish(*payloads(events[2:-10_000], size=2_000))
        eventually(flood_is_counted, 300)
    ticks = round((max(seen) - min(seen)) / 3) + 1
    assert len(seen) >= 0.8 * ticks
