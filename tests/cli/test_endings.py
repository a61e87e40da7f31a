"""What the commands say of a job that was cancelled, closed, lost, or never seen to train."""

import json
import time

import pytest

from goodstream.protos.health_pb2 import Health
from goodstream.results import Jobs
from support.bucket import dashboard, get, store_events
from support.commands import goodstream
from support.ledgers import Event, event, heartbeats, settings, span, steps, write_events
from support.scrapes import store
from support.simulated.outputs import Megatron

HOUR, DAY = 3_600, 86_400
START = int(time.time()) - 30 * DAY


def trained(start=START, first=0):
    """Ten minutes, of which the first is start-up."""
    events = [event(start, "JOB_START"), settings(start, heartbeat_micros=30_000_000)]
    return [*events, *steps(start + 60, first, 55, 10), *heartbeats(start, start + 600)]


def ended(outcome, reason=None, at=START + 600):
    told = [event(at, "FAILURE", failure={"reason": reason})] if reason else []
    return [*told, event(at, "JOB_END", outcome=Event.Outcome.Value(outcome))]


def replay(tmp_path, events, as_of=None):
    return Jobs.from_logs(write_events(tmp_path / "run.jsonl", events)).snapshot("job", as_of)


@pytest.mark.parametrize(
    "ending",
    [
        ended("FAILED", "cancelled"),
        ended("SUCCEEDED", "cancelled") + ended("FAILED", "cancelled", START + 600.01)[:1],
        ended("FAILED", "cancelled")[:1],
    ],
    ids=["raises", "saves and exits 0", "is killed next"],
)
def test_a_cancelled_job_is_over_with_the_goodput_that_it_had(tmp_path, ending):
    job = replay(tmp_path, trained() + ending, START + DAY)
    assert (job["state"], job["disruptions"]) == ("cancelled", 0)
    assert job["cumulative"]["goodput_percent"] == 90
    said = goodstream("replay", tmp_path / "run.jsonl", "--as-of", START + DAY).stdout
    assert ("Advice" in said, "Outage" in said) == (False, False)


def test_the_time_until_a_cancelled_job_is_resumed_is_a_pause(tmp_path):
    events = trained() + ended("FAILED", "cancelled") + trained(START + 3 * HOUR, first=50)
    life = replay(tmp_path, events, START + 3 * HOUR + 600)["cumulative"]
    assert (life["elapsed_seconds"], life["steps_lost"], life["disruptions"]) == (1_200, 4, 1)


def test_a_job_that_trains_on_after_ctrl_c_was_not_cancelled(tmp_path):
    ignored = event(START + 70, "FAILURE", failure={"reason": "cancelled"})
    events = [*trained(), ignored, *steps(START + 610, 55, 100, 10)]
    assert replay(tmp_path, events + ended("FAILED", at=START + 1_601))["state"] == "failed"


@pytest.mark.parametrize("ending", [ended("FAILED", "disk_full"), []], ids=["failed", "silent"])
def test_a_stop_is_one_disruption_from_when_it_happens(tmp_path, ending):
    down = replay(tmp_path, trained() + ending, START + 900)
    assert (down["disruptions"], down["windows"]["3600"]["disruptions"]) == (1, 1)
    back = replay(tmp_path, trained() + ending + trained(START + 3 * HOUR, first=50))
    assert (back["disruptions"], back["windows"]["3600"]["disruptions"]) == (1, 0)


@pytest.mark.parametrize("ending", [ended("FAILED", "disk_full"), []], ids=["failed", "silent"])
def test_close_ends_a_job_at_its_last_sign_of_life(tmp_path, ending):
    log = write_events(tmp_path / "run.jsonl", trained() + ending)
    assert goodstream("close", "job", "--destination", log).stdout == "job: closed\n"
    job = Jobs.from_logs(log).snapshot("job")
    assert (job["state"], job["disruptions"]) == ("cancelled", 1)
    assert (job["cumulative"]["elapsed_seconds"], job["last_event_at"]) == (600, START + 600)
    assert job["last_failure"]["reason"] == ("disk_full" if ending else "unknown")
    assert goodstream("close", "job", "--destination", log).stdout == "job: already cancelled\n"
    mistyped = goodstream("close", "jbo", "--destination", log)
    assert (mistyped.returncode, "no job named 'jbo'" in mistyped.stderr) == (2, True)


def test_a_closed_job_that_steps_again_is_running(tmp_path):
    events = [*trained(), event(START + 300, "CLOSE")]
    assert replay(tmp_path, events, START + 600)["state"] == "training"


@pytest.mark.parametrize(("ago", "state"), [(30 * DAY, "down"), (0, "training")])
def test_a_log_that_has_no_ending_is_training_only_while_it_is_fresh(tmp_path, ago, state):
    trainer = Megatron(target=9_000, start=time.time() - ago - 1_000).start()
    while trainer.now < time.time() - ago:
        trainer.train(1)
    trainer.write(tmp_path / "llama/1.out")
    job = json.loads(goodstream("replay", tmp_path / "llama", "--timezone", "UTC", "--json").stdout)
    assert (
        job["state"] == Jobs.from_logs(tmp_path / "llama", timezone="UTC").snapshots()[0]["state"]
    )
    assert (job["state"], job["cumulative"]["goodput_percent"] > 90) == (state, True)
    assert ("no_ending" in [each["kind"] for each in job["warnings"]]) == (state == "down")


def test_another_jobs_events_do_not_keep_a_killed_one_alive(tmp_path):
    logs = (
        write_events(tmp_path / "a", trained()),
        write_events(tmp_path / "b", trained(START + 30), "b"),
    )
    hours = {row["group"]: row["hours_without_chips"] for row in Jobs.from_logs(*logs).usage()}
    assert hours == pytest.approx({"job": 1 / 6, "b": 1 / 6})


@pytest.mark.parametrize("outcome", ["SUCCEEDED", "FAILED"])
def test_a_run_that_records_no_step_has_no_goodput(tmp_path, outcome):
    start = [event(START, "JOB_START"), settings(START, chips=6, heartbeat_micros=30_000_000)]
    job = replay(tmp_path, start + ended(outcome))
    assert job["cumulative"]["goodput_percent"] is None
    assert [each["kind"] for each in job["warnings"]] == ["no_steps"]
    (row,) = Jobs.from_logs(tmp_path / "run.jsonl").usage()
    assert (row["chip_hours"], row["lost_chip_hours"], row["goodput_percent"]) == (1, 0, None)


@pytest.mark.parametrize(
    ("load_seconds", "is_bound"), [(None, True), (0, False), (0.1, False), (5, True)]
)
def test_goodput_is_an_upper_bound_wherever_it_is_shown(tmp_path, load_seconds, is_bound):
    start, events = int(time.time()) - 600, []
    if load_seconds is not None:
        for at in range(start + 61, start + 600, 10):
            events += span("DATA_LOADING", at, at + load_seconds)
    job = store_events(tmp_path, trained(start) + events, as_of=start + 600)
    assert ("≤90.0%" in goodstream("status", "job", "--bucket", tmp_path).stdout) == is_bound
    assert job["cumulative"]["goodput_is_upper_bound"] == is_bound
    assert Jobs.from_bucket(tmp_path).usage()[0]["goodput_is_upper_bound"] == is_bound
    assert ("upper bound" in goodstream("check", "job", "--bucket", tmp_path).stdout) == is_bound
    with dashboard(tmp_path) as address:
        for page in "", "job?name=job", "usage", "compare?a=job&b=job":
            assert ("≤90.0%" in get(address + page)[1]) == is_bound
        gauge = f'goodstream_job_goodput_is_upper_bound{{job_name="job"}} {float(is_bound)}'
        assert gauge in get(address + "metrics")[1]


@pytest.mark.parametrize(
    "ending", [ended("FAILED", "disk_full"), ended("PREEMPTED"), ended("FAILED", "cancelled"), []]
)
def test_check_fails_a_job_that_has_stopped_short(tmp_path, ending):
    store_events(tmp_path, trained() + ending, as_of=START + 700)
    done = goodstream("check", "job", "--bucket", tmp_path, "--max-age", "99d")
    assert (done.returncode, done.stdout.startswith("FAIL job: not training")) == (1, True)


def test_a_finished_job_is_stale_in_a_bucket_that_nothing_updates(tmp_path):
    store_events(tmp_path, trained() + ended("SUCCEEDED"), as_of=START + 700)
    store(tmp_path, Health(as_of=START + 700))
    assert Jobs.from_bucket(tmp_path).snapshot("job")["stale"]
    assert "finished (stale)" in goodstream("status", "--bucket", tmp_path).stdout
    assert "The figures are stale" in goodstream("usage", "--bucket", tmp_path).stderr
    assert goodstream("check", "job", "--bucket", tmp_path).returncode == 1
    assert goodstream("check", "job", "--bucket", tmp_path, "--since", START).returncode == 0
    store(tmp_path, Health(as_of=time.time()))
    assert not Jobs.from_bucket(tmp_path).snapshot("job")["stale"]
