"""A job's ledger is damaged twice, and rebuilt while `goodstream up` runs."""

import json
import shutil
import time

import pytest

from goodstream.results import Jobs
from goodstream.storage.results import Results
from support.commands import goodstream
from support.ledgers import batch, events_of
from support.rebuilt import write_log
from support.services.local_mode import eventually, up
from support.simulated.simulator import eventful_job


def test_a_stuck_job_goes_on_with_all_its_events(tmp_path):
    job = eventful_job(1, time.time() - 20 * 3_600).finish()
    events = sorted(events_of(job), key=lambda each: each.time_micros)
    third = len(events) // 3
    first, given_up, held = events[:third], events[third : 2 * third], events[2 * third :]
    folder = tmp_path / "up"
    bucket, ledger = folder / "bucket", folder / "bucket/ledgers/job.pb"

    def rebuild():
        return goodstream("rebuild", "job", "--bucket", bucket)

    def rejects():
        return [json.loads(path.read_bytes()) for path in bucket.glob("rejects/*/*.json")]

    def forget_messages():
        """As the broker does after some minutes."""
        for path in set(folder.iterdir()) - {bucket}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    with up(folder) as local:
        local.publish(batch(first).SerializeToString())
        eventually(lambda: ledger.exists() and Results(str(bucket)).health())
        refused = rebuild()
        assert (refused.returncode, "Stop the pipeline" in refused.stderr) == (1, True)
        assert local.stop() == 0
    forget_messages()
    ledger.write_bytes(ledger.read_bytes()[:-9])

    # A drain moves what a stuck key holds to the rejects.
    with up(folder) as local:
        local.publish(batch(given_up).SerializeToString())
        published = time.time()
        eventually(lambda: Results(str(bucket)).health().as_of > published and rejects())
        assert local.stop() == 0
    assert any(each["payload_base64"] for each in rejects())
    forget_messages()

    with up(folder) as local:
        local.publish(batch(held).SerializeToString())
        published = time.time()
        eventually(lambda: Results(str(bucket)).health().as_of > published + 2)
        done = rebuild()
        assert done.returncode == 0, done.stderr
        stored = Jobs.from_bucket(bucket)
        eventually(lambda: stored.snapshot("job")["state"] == "finished")
        eventually(lambda: Results(str(bucket)).ledger("job").is_over)
        assert local.stop() == 0

    logged, snapshot = Jobs.from_logs(write_log(tmp_path / "log", events)), stored.snapshot("job")
    assert snapshot == logged.snapshot("job", snapshot["as_of"])
    assert stored.snapshot("job", as_of=snapshot["as_of"]) == snapshot
    for found, expected in zip(stored.usage(by="cause"), logged.usage(by="cause"), strict=True):
        assert found.pop("group") == expected.pop("group")
        assert found == pytest.approx(expected, rel=1e-3, abs=0.002)
