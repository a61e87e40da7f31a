"""Unedited jobs of four gloo ranks, and the rank that is named when one of them fails."""

import os
import socket
import sys
import time
from pathlib import Path

import psutil
import pytest

from goodstream.ingest.logs.lines import NumberedText
from goodstream.ingest.logs.text.fatal_errors import FatalErrors, the_cause
from support.launched import run, snapshots, started, under_exec
from support.trainers import Event, of_kind, read_events

SCRIPT = Path(__file__).with_name("failing_job.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

os.environ["GLOO_SOCKET_IFNAME"] = "lo"


def under_torchrun(path, loop, *fates):
    restarts = f"--max-restarts={len(fates) - 1}"
    return *under_exec(path), *TORCHRUN, restarts, SCRIPT, path.parent, loop, *fates


def who(failure):
    return failure["reason"], failure["rank"], failure["local_rank"]


def who_in(output):
    """As a log's reader finds it in what the job printed."""
    errors, text = FatalErrors(), NumberedText("log")
    text.move_on(output)
    errors.scan(text)
    failure = the_cause(list(errors.found)).as_failure(is_on_first_host=True)
    return failure.reason, failure.rank, failure.local_rank


@pytest.fixture(scope="module", autouse=True)
def hung(tmp_path_factory):
    """It takes over a minute to count as a hang, so it runs beside the other tests."""
    path = tmp_path_factory.mktemp("hung") / "events.jsonl"
    env = {"GOODSTREAM_UPLOAD_INTERVAL_SECONDS": "5"}
    with (
        path.with_name("output").open("w") as output,
        started(*under_torchrun(path, "trainer", "hang"), env=env, stdout=output) as launcher,
    ):
        yield path, launcher
        # `torchrun` gives each rank a session of its own.
        if launcher.poll() is None:
            for process in psutil.Process(launcher.pid).children(recursive=True):
                process.kill()


def test_the_rank_that_raises_is_named_with_its_own_reason(path):
    output = run(*under_torchrun(path, "plain", "raise"), status=1)
    (job,) = snapshots(path)
    assert who(job["last_failure"]) == who_in(output) == ("out_of_memory", 1, 1)
    assert job["last_failure"]["evidence"].startswith("MemoryError (failing_job.py:")
    assert who_in(output[output.index("Root Cause") :]) == ("out_of_memory", 1, 1)
    assert "secret" not in str(read_events(path))


def test_each_of_torchruns_attempts_has_its_reason_and_its_rank(path):
    run(*under_torchrun(path, "plain", "kill", "rendezvous", "none"))
    (job,) = snapshots(path)
    assert (job["state"], job["disruptions"]) == ("finished", 2)
    killed, unmet = sorted(job["recent_disruptions"], key=lambda each: each["attempt"])
    assert (killed["reason"], killed["rank"], killed["evidence"][:7]) == ("killed", 1, "SIGKILL")
    assert (unmet["reason"], unmet["rank"]) == ("collective_timeout", None)
    assert (killed["was_training"], unmet["was_training"]) == (True, False)
    (then,) = snapshots(path, "--as-of", killed["at"] + killed["seconds_down"] + 1)
    assert who(then["last_failure"]) == ("killed", 1, 1)


@pytest.mark.parametrize(("fate", "reason"), [("raise", "out_of_memory"), ("kill", "killed")])
def test_a_crash_under_spawn_is_no_preemption(path, fate, reason):
    output = run(*under_exec(path), sys.executable, SCRIPT, path.parent, "spawn", fate, status=1)
    (job,) = snapshots(path)
    assert (job["last_failure"]["reason"], job["last_failure"]["rank"]) == (reason, 1)
    assert who_in(output) == (reason, 1, 1)


def test_the_rank_that_hangs_is_named_and_those_that_wait_are_not(hung):
    path, launcher = hung

    def reports():
        return [event.failure for event in of_kind(read_events(path), Event.FAILURE)]

    while len(reports()) < 2 or (job := snapshots(path)[0])["state"] != "stalled":
        assert launcher.poll() is None, path.with_name("output").read_text()
        time.sleep(1)
    failure = job["last_failure"]
    assert (*who(failure), failure["host"]) == ("hang", 1, 1, socket.gethostname())
    assert failure["evidence"].startswith("`augment`, failing_job.py:")
    assert sorted((each.rank, each.is_consequence) for each in reports()) == [(0, True), (1, False)]
