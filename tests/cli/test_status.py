import json
import time

import pytest

from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.results import Jobs
from support import scrapes
from support.bucket import store_job
from support.commands import goodstream
from support.simulated.simulator import SimulatedJob


def store(folder, name, down_seconds):
    return store_job(folder, SimulatedJob(name).start().train(100).crash(down_seconds))


def test_lists_jobs_and_shows_one_in_full(tmp_path):
    stored = [store(tmp_path, "a/../[b]", 0), store(tmp_path, "dead", 4000)]
    listed = goodstream("status", "--bucket", tmp_path, "--json").stdout
    assert [json.loads(line) for line in listed.splitlines()] == stored

    rows = [line.split() for line in goodstream("status", "--bucket", tmp_path).stdout.splitlines()]
    assert ["dead", "down", "0.0%"] in [row[:3] for row in rows]
    assert ["a/../[b]", "training"] in [row[:2] for row in rows]

    one = goodstream("status", "dead", env={"GOODSTREAM_BUCKET": str(tmp_path)}).stdout
    assert "dead: down at step 100, 1h 7m since its last step" in one


def test_an_empty_bucket_is_fine_but_a_wrong_name_is_not(tmp_path):
    empty = goodstream("status", "--bucket", tmp_path)
    assert (empty.returncode, "No figures" in empty.stderr) == (0, True)
    for arguments, message in [
        (["--bucket", tmp_path / "typo"], "there is no folder"),
        (["nobody", "--bucket", tmp_path], "no figures for a job named 'nobody'"),
    ]:
        done = goodstream("status", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True)


def test_rejects_come_from_one_object_and_stay_out_of_the_json(tmp_path):
    stored = store_job(tmp_path, SimulatedJob("a").start().train(100).finish())
    causes = [{"time": index, "cause": f"[red]cause {index}\x1b[2J\n"} for index in range(10)]
    health = {"version": 1, "as_of": time.time(), "rejects": 12_345, "newest_rejects": causes}
    (tmp_path / "health.json").write_text(json.dumps(health))
    shown = goodstream("status", "--bucket", tmp_path).stdout
    assert "Rejects: 12,345. The newest 5:\n  1970-01-01 00:00:09 UTC  [red]cause 9\\x1b" in shown
    assert ("last heartbeat" in shown, "stale" in shown, "cause 4" in shown) == (True, False, False)
    as_json = goodstream("status", "--bucket", tmp_path, "--json")
    assert (json.loads(as_json.stdout), "Rejects: 12,345" in as_json.stderr) == (stored, True)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "last heartbeat 2h ago, 0s behind the stream. The figures are stale."),
        ({"lag_seconds": 7_200}, "2h behind the stream. The figures are stale."),
        ({"stopped": True}, "Pipeline: stopped 2h ago."),
        ({"rejects": "many"}, "health.json in"),
    ],
)
def test_a_pipeline_that_is_not_keeping_up_is_named(tmp_path, fields, expected):
    (tmp_path / "health.json").write_text(
        json.dumps({"version": 1, "as_of": time.time() - 7_200, **fields})
    )
    done = goodstream("status", "--bucket", tmp_path)
    assert (done.returncode, expected in done.stdout + done.stderr) == (0, True)


def test_a_damaged_snapshot_does_not_hide_the_others(tmp_path):
    good = store(tmp_path, "good", 0)
    (tmp_path / "jobs" / "bad.json").write_text("{}")
    done = goodstream("status", "--bucket", tmp_path, "--json")
    assert (json.loads(done.stdout), "jobs/bad.json" in done.stderr) == (good, True)


@pytest.mark.parametrize(
    ("age", "health", "is_stale", "is_explained"),
    [
        (0, {}, False, False),
        (900, {}, True, True),
        (900, {"tick_seconds": 3_600, "grace_seconds": 0}, False, False),
        (900, {"tick_seconds": 1, "grace_seconds": 3_600}, False, False),
        (-3_600, {}, True, True),
        (900, {"stopped": True}, True, False),
    ],
    ids=["timely", "frozen", "slow ticks", "long grace", "dated ahead", "stopped pipeline"],
)
def test_a_snapshot_is_stale_by_its_pipelines_pace(tmp_path, age, health, is_stale, is_explained):
    now = time.time()
    job = JobSnapshot(job="a", state="training", as_of=now - age, last_event_at=now - age)
    scrapes.store(tmp_path, job, Health(as_of=now, **health))
    found = Jobs.from_bucket(tmp_path).snapshot("a")
    assert found["stale"] == is_stale
    assert [each["kind"] for each in found["warnings"]] == ["stale"] * is_explained
