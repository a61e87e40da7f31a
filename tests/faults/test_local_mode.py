import contextlib
import json
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from goodstream.local.points import read_points
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from support.outcomes import PACE, Sinks, payloads, recent_job, retried
from support.services.local_mode import eventually, up
from support.services.relay import Relay
from support.trainers import trainer

# It also prints what it records, as the library's entries, so that the truth does not depend on
# what the publisher delivered.
TRAINER = """
import json
from datetime import datetime

def record(what, *step):
    now = datetime.now()
    getattr(recorder, f"record_{what}_time")(*step, now)
    entry = {"job_name": "job", f"{what}_time": now.timestamp()}
    print(json.dumps(entry | {"step_count": step[0]} if step else entry))

recorder = create_goodput_recorder(config)
record("job_start")
step = 0
while not os.path.exists(sys.argv[1]):
    record("data_loading_start")
    time.sleep(0.05)
    record("data_loading_end")
    record("step_start", step)
    time.sleep(0.5)
    step += 1
record("job_end")
"""


def sinks_of(running, scratch):
    bucket = open_bucket(running.env["GOODSTREAM_BUCKET"])
    return Sinks(bucket.read, running.env["GOODSTREAM_MONITORING_HOST"], scratch)


def expect_all_at_the_end(running, sinks, webhook, may_repeat=False):
    sinks.expect_told(webhook.texts, may_repeat)
    assert running.stop() == 0
    sinks.expect_history(running.env["GOODSTREAM_BUCKET"])


def test_a_trainer_that_is_cut_off_for_a_minute_ends_with_the_right_figures(tmp_path, webhook):
    with (
        up(tmp_path, *PACE, "--webhook", webhook.url) as running,
        Relay(running.env["PUBSUB_EMULATOR_HOST"]) as network,
        trainer(
            TRAINER,
            running.env["GOODSTREAM_DESTINATION"],
            tmp_path / "enough",
            PUBSUB_EMULATOR_HOST=network.host,
            M_MONITOR_GOODPUT="true",
            M_GOODPUT_UPLOAD_INTERVAL_SECONDS="1",
            M_GOODPUT_FLUSH_TIMEOUT_SECONDS="40",
        ) as process,
    ):
        sinks = sinks_of(running, tmp_path)
        eventually(lambda: sinks.snapshot("job").get("state") == "training")
        network.mode = "down"
        time.sleep(60)
        eventually(lambda: sinks.snapshot("job")["state"] == "down")
        eventually(lambda: webhook.texts)
        network.mode = "up"
        (tmp_path / "enough").touch()
        job = SimpleNamespace(name="job", entries=list(map(json.loads, process.stdout)))
        assert process.wait() == 0

        eventually(lambda: sinks.snapshot("job")["state"] == "finished")
        snapshot = sinks.snapshot("job")
        assert snapshot["cumulative"]["steps_completed"] > 60
        assert snapshot["disruptions"] == 0
        replayed = sinks.replay(job, snapshot["as_of"])
        assert snapshot == replayed | {"settings": snapshot["settings"]}
        sinks.expect_in_monitoring(job)
        expect_all_at_the_end(running, sinks, webhook)


def test_sigkill_at_any_stage_changes_no_figure(tmp_path, webhook):
    flags = *PACE, "--webhook", webhook.url
    job, done = recent_job("job"), recent_job("done", 1)
    silent, parts = recent_job("silent", 2, finished=False), payloads(job)
    # Before any tick, and so before any backup.
    with up(tmp_path, *flags) as running:
        running.publish(*parts[:5], *payloads(done), *payloads(silent), b"\xff")
        running.stop(signal.SIGKILL)
    # With events that have been in a tick, but are minutes away from a backup.
    with up(tmp_path, *flags) as running:
        sinks = sinks_of(running, tmp_path)
        eventually(lambda: sinks.read(layout.ledger(job.name)) and sinks.snapshot(job.name))
        seen = sinks.snapshot(job.name)["last_event_at"]
        running.publish(*parts[5:15])
        eventually(lambda: sinks.snapshot(job.name)["last_event_at"] > seen)
        sinks.expect(done, silent)
        running.stop(signal.SIGKILL)
    # While it reads its log again.
    with up(tmp_path, *flags) as running:
        running.publish(*parts[15:])
        running.stop(signal.SIGKILL)
    killed = time.time()
    with up(tmp_path, *flags) as running:
        sinks = sinks_of(running, tmp_path)
        eventually(lambda: sinks.goodput_points(silent.name)[-1].time_seconds > killed)
        eventually(lambda: sinks.snapshot(silent.name)["as_of"] > killed)
        sinks.expect(job, done, silent)
        assert len(list(tmp_path.glob("bucket/rejects/*/*.json"))) == 1
        # A watcher that is killed between a post and its note of it posts again.
        expect_all_at_the_end(running, sinks, webhook, may_repeat=True)


def test_a_flood_of_rejects_cannot_fill_the_disk(tmp_path, webhook):
    job = recent_job("job")
    with up(tmp_path, *PACE, "--webhook", webhook.url) as running:
        running.publish(*(b"\xff%d" % number for number in range(12_000)), *payloads(job))
        sinks = sinks_of(running, tmp_path)
        sinks.expect(job)
        running.publish(b"")

        def check():
            assert json.loads(sinks.read(layout.HEALTH))["rejects"] == 12_001
            newest = json.loads(sinks.read(layout.HEALTH))["newest_rejects"][-1]
            assert b"empty" in (sinks.read(newest["object"]) or b"")
            assert len(list(tmp_path.glob("bucket/rejects/*/*.json"))) == 10_000

        retried(check)
        expect_all_at_the_end(running, sinks, webhook)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_minute_of_full_disk_costs_one_message_and_no_false_point(tmp_path, webhook):
    with (
        up(tmp_path, *PACE, "--webhook", webhook.url, stderr=subprocess.PIPE) as running,
        ThreadPoolExecutor() as pool,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(running.process.kill)
        log = pool.submit(running.process.stderr.readlines)
        process = stack.enter_context(
            trainer(
                TRAINER,
                running.env["GOODSTREAM_DESTINATION"],
                tmp_path / "enough",
                PUBSUB_EMULATOR_HOST=running.env["PUBSUB_EMULATOR_HOST"],
                M_MONITOR_GOODPUT="true",
                M_GOODPUT_UPLOAD_INTERVAL_SECONDS="1",
                M_GOODPUT_FLUSH_TIMEOUT_SECONDS="40",
            )
        )
        sinks = sinks_of(running, tmp_path)
        eventually(lambda: len(sinks.goodput_points("job")) > 1)
        # No file can take another byte.
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (0, hard))
        filled = time.time()
        time.sleep(60)
        resource.prlimit(running.process.pid, resource.RLIMIT_FSIZE, (soft, hard))
        freed = time.time()
        eventually(lambda: sinks.goodput_points("job")[-1].time_seconds > freed)
        (tmp_path / "enough").touch()
        job = SimpleNamespace(name="job", entries=list(map(json.loads, process.stdout)))
        eventually(lambda: sinks.snapshot("job")["state"] == "finished")

        host = sinks.monitoring_host
        down = read_points(host, "job/state", job="job", state="down")
        during = [each.value for each in down if filled < each.time_seconds < freed]
        assert during
        assert not any(during)
        sinks.expect_in_monitoring(job)
        expect_all_at_the_end(running, sinks, webhook)
        lines = log.result()
        errors = [line for line in lines if " ERROR " in line or "Traceback" in line]
        assert len(errors) == 1
        assert f"cannot write to {tmp_path}" in errors[0]
        assert "can be written again" in lines[lines.index(errors[0]) + 1]
