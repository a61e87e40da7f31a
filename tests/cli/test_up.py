import json
import signal
import time

import pytest

from goodstream.local.points import read_points
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from support.commands import goodstream
from support.services.local_mode import ANY_PORTS, eventually, up
from support.streaming import Event, batch, training

NAME = 'a/../"b" \\ é'


def snapshot(running, job):
    return json.loads(
        open_bucket(running.env["GOODSTREAM_BUCKET"]).read(layout.job_snapshot(job)) or "{}"
    )


@pytest.mark.slow
def test_goodput_falls_in_monitoring_while_a_trainer_is_silent(tmp_path):
    with up(tmp_path / "with space") as running:
        assert list(running.env) == [
            "PUBSUB_EMULATOR_HOST",
            "GOODSTREAM_DESTINATION",
            "GOODSTREAM_BUCKET",
            "GOODSTREAM_MONITORING_HOST",
        ]
        host = running.env["GOODSTREAM_MONITORING_HOST"]
        # Ten minutes of steps, which ended long enough ago for the silence to be downtime.
        running.publish(b"\xff", *(data for _, data in training(NAME, time.time() - 700, 600)))

        def falling():
            points = read_points(host, "job/goodput_percent", job=NAME, window="1h")
            return points if len(points) >= 3 else None

        *_, earlier, later = eventually(falling)
        assert 70 < later.value < earlier.value < 86
        assert later.time_seconds - earlier.time_seconds >= 5
        assert snapshot(running, NAME)["job"] == NAME
        assert len(open_bucket(running.env["GOODSTREAM_BUCKET"]).list(layout.REJECTS)) == 1
        eventually(lambda: any(each.value == 1 for each in read_points(host, "pipeline/rejects")))

        second = goodstream("up", "--dir", tmp_path / "with space", *ANY_PORTS)
        assert (second.returncode, second.stdout) == (2, "")
        assert "is in use" in second.stderr

        assert running.stop(signal.SIGINT) == 0
        assert running.process.stdout.read() == ""
        shown = goodstream("status", env=running.env).stdout
        assert ("Pipeline: stopped" in shown, "Rejects: 1." in shown) == (True, True)


@pytest.mark.slow
def test_a_restart_after_sigkill_loses_nothing(tmp_path):
    start = time.time() - 600
    payloads = [data for _, data in training("a", start, 600)]
    with up(tmp_path) as running:
        running.publish(*payloads[:5])
        eventually((tmp_path / "bucket/ledgers/a.pb").exists)
        # These are acknowledged, and minutes away from the next checkpoint.
        running.publish(*payloads[5:])
        eventually(lambda: (snapshot(running, "a").get("highest_surviving_step") or 0) >= 598)
        running.stop(signal.SIGKILL)
    with up(tmp_path) as running:
        running.publish(batch("a", (start + 600, Event.JOB_END)))
        eventually(lambda: snapshot(running, "a")["state"] == "finished")
        assert snapshot(running, "a")["cumulative"]["goodput_percent"] == pytest.approx(
            100, abs=0.1
        )
        host = running.env["GOODSTREAM_MONITORING_HOST"]
        eventually(
            lambda: any(each.value for each in read_points(host, "job/state", state="finished"))
        )
        assert running.stop(signal.SIGTERM) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tick-seconds", "0"], "--tick-seconds: 0 is not between 1 and 3600"),
        (["--grace-seconds", "nan"], "--grace-seconds: nan is not between"),
        (["--windows", "soon"], "--windows: 'soon'"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_created(tmp_path, flags, message):
    result = goodstream("up", "--dir", tmp_path / "new", *ANY_PORTS, *flags)
    assert result.returncode == 2
    assert message in result.stderr
    assert not (tmp_path / "new").exists()
