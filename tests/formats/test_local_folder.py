"""A folder that the first release's `up` left in June 2025, when it was killed.

Jobs `down` and `cut` had each taken 50 steps of 30 s, of which their ledgers know. The rest of
`cut` is only in the broker: it went back to step 40 after 300 s, and finished after 100 steps.
Test `a` of the flavor `unit` had taken 20, 21 and 22 s.
"""

import shutil
import time
from pathlib import Path

import pytest

from goodstream.dashboard.suites import stored_baselines
from goodstream.local.points import read_points
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION
from goodstream.results import Jobs
from goodstream.storage.results import Results
from support.ci import shard
from support.services.local_mode import eventually, up

FOLDER = Path(__file__).parent / "v1/local"
KILLED = 1_750_000_040


@pytest.mark.slow
def test_up_carries_on(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "up")
    results = Results(str(folder / "bucket"))
    run = shard(0, {"m.C.a": 23, "m.C.b": 2}, run_micros=time.time_ns() // 1_000)
    with up(folder, "--archive-days", "0", "--totals-days", "0") as local:
        local.publish(EventBatch(version=EVENTS_VERSION, ci_shard=run).SerializeToString())
        eventually(lambda: results.job("cut").state == "finished")
        eventually(lambda: results.job("down").as_of > KILLED + 86_400)
        eventually(lambda: results.suites()[0].last_run_at > KILLED)
        points = read_points(local.env["GOODSTREAM_MONITORING_HOST"], "suite/runs", job="unit")
        assert local.stop() == 0

    cut, down = results.job("cut").cumulative, results.job("down")
    assert (cut.productive_seconds, cut.steps_lost, cut.disruptions) == (100 * 30, 10, 1)
    assert cut.badput_seconds["INFRASTRUCTURE_RECOVERY_FROM_DISRUPTION"] == 300
    # It was never seen to finish its last step.
    assert (down.state, down.cumulative.productive_seconds) == ("down", 49 * 30)
    usage = {each["group"]: each for each in Jobs.from_bucket(folder / "bucket").usage()}
    assert usage["cut"]["chip_hours"] == pytest.approx(8 * cut.elapsed_seconds / 3_600, abs=1e-5)
    assert usage["down"]["chip_hours"] == pytest.approx(
        8 * (down.last_event_at - down.started_at) / 3_600
    )
    assert stored_baselines(results)["unit"].usual_seconds()["m.C.a"] == 21.5
    assert points[0].time_seconds < KILLED
    assert results.health().rejects == 0
