import subprocess
import time

import pytest

from support.bucket import store_events, store_job
from support.commands import GOODSTREAM, goodstream
from support.ledgers import Event, event, steps
from support.simulated.simulator import SimulatedJob


def recovered(ago=0):
    """An hour's outage and then an hour of training: 100% in the window, about 52% in its run."""
    job = SimulatedJob(start=time.time() - ago - 7800, jitter=0).start().train(100).save()
    return job.crash(3600).start(resume=100).train(1900)


def starting():
    return SimulatedJob(start=time.time() - 60).start()


@pytest.mark.parametrize(
    ("make", "flags", "status", "words"),
    [
        (recovered, "--min-goodput 90", 0, "PASS job: goodput 100.0% over 1h, state training"),
        (recovered, "--min-goodput 90 --window life", 1, "below the threshold of 90%: goodput 51"),
        (recovered, "--min-goodput 50 --window 1d", 0, "over 1d"),
        (recovered, "--finished", 1, "not finished: the job's state is training"),
        (starting, "", 1, "FAIL job: no productive steps"),
        (lambda: recovered(ago=3600), "", 1, "stale snapshot"),
        (lambda: recovered(ago=3600), "--max-age 2h", 0, "PASS"),
        (lambda: recovered(ago=86_400).finish(), "--finished", 0, "state finished"),
        (
            lambda: recovered(ago=86_400).finish(),
            "--since 2100-01-01T00:00:00Z",
            1,
            "no events since",
        ),
        (lambda: SimulatedJob("another").start(), "--wait 0.1", 1, "no events"),
        (recovered, "--window 2h", 2, "only 1h, 1d, 3d, 5d, life"),
        (recovered, "--min-goodput 101", 2, "not a percentage"),
    ],
)
def test_verdicts(tmp_path, make, flags, status, words):
    store_job(tmp_path, make())
    done = goodstream("check", "job", "--bucket", tmp_path, *flags.split())
    assert done.returncode == status
    assert words in (done.stderr if status == 2 else done.stdout)


def test_a_run_is_not_judged_by_the_last_run_of_its_name_unless_a_window_is_named(tmp_path):
    start = time.time() - 3_000
    poor = [event(start, "JOB_START"), *steps(start + 1_200, 0, 60, 10)]
    good = [event(start + 2_400, "JOB_START"), *steps(start + 2_400, 0, 60, 10)]
    ends = [event(start + each, "JOB_END", outcome=Event.SUCCEEDED) for each in (1_800, 3_000)]
    store_events(tmp_path, poor + good + ends, start + 3_000)
    check = "check", "job", "--bucket", tmp_path, "--min-goodput", "90"
    assert "PASS job: goodput 100.0% over its run" in goodstream(*check).stdout
    assert "goodput 50.0% over 1h" in goodstream(*check, "--window", "1h").stdout


def test_it_waits_until_the_job_has_trained(tmp_path):
    store_job(tmp_path, starting())
    with subprocess.Popen(
        [*GOODSTREAM, "check", "job", "--bucket", tmp_path, "--wait", "90"]
    ) as task:
        with pytest.raises(subprocess.TimeoutExpired):
            task.wait(1.5)
        store_job(tmp_path, recovered())
        assert task.wait(60) == 0


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [(100, 0, "state finished"), (1000, 1, "state is down, after 100 of 1,000 steps")],
)
def test_a_job_that_ended_short_of_its_target_has_not_finished(tmp_path, target, status, words):
    job = SimulatedJob(start=time.time() - 300).start().train(100)
    end = event(job.now, "JOB_END", outcome=Event.SUCCEEDED, target_steps=target)
    store_job(tmp_path, job, end, target_steps=target)
    done = goodstream("check", "job", "--bucket", tmp_path, "--finished")
    assert (done.returncode, words in done.stdout) == (status, True)
