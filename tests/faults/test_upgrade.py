"""Folders that the second release's `up` left in May 2026, after a SIGTERM and after a SIGKILL.

Each was sent the events of local-events.jsonl, and its broker still has them all. Job `done` had
finished, and `down` was training, with a checkpoint at step 40. Job `cut` is almost four hours
long, so its first messages are older than its ledger takes. Its last came just before the signal,
and are in no snapshot. After the SIGKILL they are only in the broker.
"""

import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from goodstream.results import Jobs
from goodstream.storage.event_file import format_line
from goodstream.storage.results import Results
from support.ledgers import batch, event, steps
from support.services.local_mode import eventually, up

V2 = Path(__file__).parents[1] / "formats/v2"
JOBS = "cut", "done", "down"


def resumed():
    """Job `down` goes on from its checkpoint, and has just finished."""
    start = round(time.time()) - 700
    events = [
        event(start, "JOB_START"),
        *steps(start + 30, 40, 10, 60),
        event(start + 630, "JOB_END"),
    ]
    return batch(events, "down").SerializeToString()


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["sigterm", "sigkill"])
def test_up_carries_on_and_equals_replay(tmp_path, stop):
    folder = shutil.copytree(V2 / f"local-{stop}", tmp_path / "up")
    results, more = Results(str(folder / "bucket")), resumed()
    (tmp_path / "more.jsonl").write_bytes(format_line("down", more))
    replay = Jobs.from_logs(V2 / "local-events.jsonl", tmp_path / "more.jsonl")

    def has_finished(job):
        """Until it has been counted again, `cut` has a warning of its oldest, repeated events."""
        snapshot = results.job(job)
        return snapshot.state == "finished" and not snapshot.warnings

    with up(folder, stderr=subprocess.PIPE) as local:
        eventually(lambda: has_finished("cut"))
        local.publish(more)
        eventually(lambda: all(map(has_finished, JOBS)))
        assert local.stop(signal.SIGTERM) == 0
        assert "WARNING" not in local.process.stderr.read()

    stored = Jobs.from_bucket(folder / "bucket")
    for job in JOBS:
        snapshot = stored.snapshot(job)
        expected = replay.snapshot(job, snapshot["as_of"])
        assert (snapshot, snapshot["warnings"]) == (expected, [])
        # A question about the past is answered from the archive.
        assert stored.snapshot(job, snapshot["as_of"]) == expected
    for grouping in "job", "cause":
        assert stored.usage(by=grouping) == replay.usage(by=grouping)
    assert stored.snapshot("cut")["highest_surviving_step"] == 199
    assert stored.snapshot("down")["highest_surviving_step"] == 49
    assert results.health().rejects == 0
