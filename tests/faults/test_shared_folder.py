"""A team's service that follows a shared folder."""

import signal
import time

import pytest

from goodstream.results import Jobs
from support.commands import goodstream
from support.ledgers import event, settings, steps, write_events
from support.services.local_mode import eventually, up
from support.simulated.schedulers import MIDNIGHT, row, sacct_text


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_at_any_stage_loses_neither_a_record_nor_its_join(tmp_path, stop):
    events, bucket = tmp_path / "events", tmp_path / "up/bucket"
    start = int(time.time()) - 5 * 3_600
    own = [event(start, "JOB_START"), settings(start, scheduler_id="10", scheduler_attempt="10/0")]
    own += [*steps(start, 0, 300, 10), event(start + 3_000, "JOB_END", outcome="PREEMPTED")]
    begun = start - MIDNIGHT
    rows = [
        row(10, begun - 99, begun, begun + 3_000, "NODE_FAIL"),
        row(11, begun, begun, begun + 9),
    ]
    (tmp_path / "sacct.txt").write_text(sacct_text(rows))
    events.mkdir()
    write_events(events / "trainer.jsonl", own)

    with up(tmp_path / "up", "--events", events) as local:
        eventually((bucket / "jobs/job.json").exists)
        publish = "publish", tmp_path / "sacct.txt", "--timezone", "UTC", "--destination", events
        assert goodstream(*publish).returncode == 0
        eventually(lambda: list(bucket.glob("allocations/*/all.gz")))
        local.stop(stop)
    # The flag holds.
    with up(tmp_path / "up") as local:
        write_events(events / "other.jsonl", own[:1] + own[2:], "other")
        eventually((bucket / "jobs/other.json").exists)
        stored = Jobs.from_bucket(bucket)
        eventually(lambda: stored.snapshot("job")["last_failure"]["reason"] == "hardware")
        eventually(lambda: any(each["group"] == "train-11" for each in stored.usage()))
        # The totals of a job that is down would otherwise wait for its next backup.
        assert local.stop() == 0
    logged = Jobs.from_logs(events)
    assert (stored.failures(), stored.usage()) == (logged.failures(), logged.usage())
    assert sorted(each["reason"] for each in logged.failures()) == ["hardware", "preempted"]
