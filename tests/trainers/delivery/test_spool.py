"""Events that cannot be delivered wait in the spool, and arrive later."""

import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

import grpc
import pytest

from goodstream.accounting.ledger import Ledger
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_EVENT_AGE_SECONDS
from goodstream.trainers import goodput_job
from goodstream.trainers.delivery import sender as sender_module
from goodstream.trainers.delivery import spool as spool_module
from goodstream.trainers.delivery.event_queue import MAX_ENTRIES
from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.delivery.spool import Spool, deliver, open_spool
from goodstream.trainers.events import now_micros
from support.commands import goodstream
from support.launched import started, under_exec
from support.ledgers import OPTIONS, batch, events_of, replayed
from support.simulated.simulator import SimulatedJob
from support.trainers import (
    STEPS_THEN_WAITS,
    TOPIC,
    Event,
    FlakyTopic,
    of_kind,
    read_events,
    sender_threads,
    story,
    trainer,
    wait_until,
)

AWAY = grpc.StatusCode.PERMISSION_DENIED
SETTINGS = EventBatch.JobSettings(heartbeat_micros=3_600_000_000)


@pytest.fixture(autouse=True)
def _a_busy_disk_is_waited_for(monkeypatch):
    monkeypatch.setattr(spool_module, "_DISK_TIMEOUT_SECONDS", 60)


@pytest.fixture
def topic(monkeypatch):
    with FlakyTopic(AWAY) as server:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", server.host)
        yield server
        wait_until(lambda: not sender_threads())


@pytest.fixture
def files(spool_folder):
    return lambda: sorted(spool_folder.glob("[0-9]*"))


def publishing(steps, job="job", address=TOPIC, folder="", **options):
    sender = Sender(job, address, SETTINGS, spool=open_spool(folder, address), **options)
    for step in steps:
        sender.add(Event.STEP_START, now_micros(), step)
    return sender


def leave(steps, job="job", address=TOPIC):
    """The file of a process that is gone."""
    spool = open_spool("", address)
    path = spool.new_path(job)
    events = [Event(kind=Event.STEP_START, time_micros=now_micros(), step=x) for x in steps]
    spool.write(path, [EventBatch(job=job, events=[event]) for event in events])
    return path


@pytest.mark.parametrize("mode", [AWAY, grpc.StatusCode.UNAVAILABLE, "mute"])
def test_the_next_start_sends_what_was_left_before_its_own_events(topic, files, caplog, mode):
    topic.mode = mode
    assert not publishing(range(4_500)).stop(0.2)
    (path,) = files()
    assert caplog.text.count(f"They are in {path}") == 1
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    wait_until(lambda: not sender_threads())
    topic.mode, restarted_micros = "up", now_micros()

    assert publishing([4_500]).stop(60)
    # An old send time would read as a clock that is behind.
    fresh = [batch for batch in topic.batches if batch.sent_micros >= restarted_micros]
    assert story(event for batch in fresh for event in batch.events) == list(range(4_501))
    assert not list(path.parent.iterdir())


def test_an_end_that_comes_after_the_job_was_given_up_counts_in_full():
    job = SimulatedJob("job", 0).start().train(400, save_every=70).finish()
    events, ledger = events_of(job), Ledger("job", OPTIONS)
    ledger.add(batch(events[:100], "job"))
    later = job.now + 3 * 86_400
    assert ledger.tick(later).state == "down"
    ledger = Ledger("job", OPTIONS, ledger.dump())
    ledger.add(batch(events[100:], "job"))
    snapshot = ledger.tick(later + 60)
    assert (snapshot.state, snapshot) == ("finished", replayed(events, later + 60))


def test_a_start_that_fails_too_leaves_both_files(topic, files):
    leave([0])
    assert not publishing([1]).stop(0.2)
    assert sorted(step for path in files() for step in story(read_events(path))) == [0, 1]


def test_other_jobs_files_are_sent_but_not_those_of_other_destinations(topic, files, monkeypatch):
    leave([0, 1], job="../other")
    foreign = [leave([7], address="projects/test/topics/other"), leave([8], address="e.jsonl")]
    with monkeypatch.context() as patch:
        patch.delenv("PUBSUB_EMULATOR_HOST")
        foreign.append(leave([9]))
    topic.mode = "up"
    assert publishing([2]).stop(60)
    assert [(batch.job, story(batch.events)) for batch in topic.batches] == [
        ("job", [2]),
        ("../other", [0]),
        ("../other", [1]),
    ]
    assert files() == sorted(foreign)


def test_other_ranks_keep_only_failures_and_send_no_file(topic, files):
    left = leave([0])
    follower = publishing([1], may_publish=lambda: False)
    follower.publish(Event(kind=Event.FAILURE, time_micros=1))
    assert not follower.stop(0.2)
    (own,) = set(files()) - {left}
    assert [event.kind for event in read_events(own)] == [Event.FAILURE]
    topic.mode = "up"
    assert follower.flush(60)
    follower.stop(60)
    assert (files(), story(topic.events())) == ([left], [])


def test_an_outage_is_saved_as_it_goes_and_leaves_nothing_once_it_is_over(
    topic, files, monkeypatch
):
    monkeypatch.setattr(sender_module, "_SPOOL_PERIOD_SECONDS", 0.01)
    sender = publishing([0])
    sender.hurry()
    wait_until(files)
    (path,) = files()
    sender.add(Event.STEP_START, now_micros(), 1)
    wait_until(lambda: story(read_events(path)) == [0, 1])
    topic.mode = "up"
    wait_until(lambda: sender.hurry() or not files())
    assert sender.stop(60)
    assert story(topic.events()) == [0, 1]


def test_the_file_says_how_many_events_were_shed(topic, files):
    count = 2 * MAX_ENTRIES + 10
    assert not publishing(range(count)).stop(0.2)
    events = read_events(*files())
    dropped = sum(event.count for event in of_kind(events, Event.DROPPED))
    assert dropped > 0
    assert len(of_kind(events, Event.STEP_START)) + dropped == count


def test_a_file_that_is_being_sent_is_left_to_its_sender():
    path, first, second = leave([0, 1]), [], []

    def send(batch):
        first.append(batch)
        deliver(path, second.append)

    deliver(path, send)
    deliver(path, second.append)
    assert (len(first), second, path.exists()) == (2, [], False)


def test_a_file_that_is_renewed_while_it_is_sent_stays():
    path = leave([0])
    newer = [EventBatch(job="job", events=[Event(kind=Event.JOB_END)])]
    deliver(path, lambda _: Spool(path.parent, TOPIC).write(path, newer))
    assert of_kind(read_events(path), Event.JOB_END)


def test_a_cut_line_is_passed_over_and_a_damaged_file_stays(topic, files, caplog):
    cut, damaged, newer = leave([0, 1]), leave([2]), leave([3])
    cut.write_bytes(cut.read_bytes()[:-10])
    damaged.write_bytes(damaged.read_bytes().rstrip() + b",")
    newer.write_text('{"job":"job","event_batch":"CGM="}\n')
    topic.mode = "up"
    assert publishing([4]).stop(60)
    assert (story(topic.events()), files()) == ([0, 4], sorted([damaged, newer]))
    assert f"{damaged} was not sent: a line is not valid JSON" in caplog.text
    assert f"{newer} was not sent: a newer goodstream wrote it" in caplog.text


def test_only_our_own_files_that_are_too_old_are_deleted_unsent(topic, spool_folder, caplog):
    old, young = leave([0]), leave([1])
    stranger = spool_folder / "notes.jsonl"
    stranger.touch()
    for path, margin in (old, 60), (stranger, 60), (young, -600):
        os.utime(path, (0, time.time() - MAX_EVENT_AGE_SECONDS - margin))
    topic.mode = "up"
    assert publishing([2]).stop(60)
    assert (story(topic.events()), list(spool_folder.iterdir())) == ([1, 2], [stranger])
    assert f"deleted {old}, which waited for 31 days" in caplog.text


def test_another_users_file_is_not_sent(monkeypatch):
    leave([0])
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert open_spool("", TOPIC).waiting(print) == []


@pytest.mark.parametrize(("limit", "most"), [("MAX_FILES", 1), ("MAX_BYTES", 1_000)])
def test_a_full_spool_keeps_what_it_has(topic, files, caplog, monkeypatch, limit, most):
    monkeypatch.setattr(spool_module, limit, most)
    left = leave([0], job="other")
    assert not publishing(range(100)).stop(0.2)
    assert files() == [left]
    assert f"could not be spooled: {left.parent} is at its limit" in caplog.text


def test_a_folder_that_cannot_be_written_costs_a_warning(topic, path, caplog):
    path.touch()
    assert not publishing([0], folder=f"{path}/spool").stop(0.2)
    assert f"cannot write to {path}/spool: Not a directory. GOODSTREAM_SPOOL_DIR" in caplog.text


def test_a_full_disk_leaves_the_earlier_file_whole(spool_folder):
    path = leave([0])
    script = f"""if True:
        import resource, pathlib
        from goodstream.trainers.delivery.spool import *
        path = pathlib.Path({str(path)!r})
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        Spool(path.parent, {TOPIC!r}).write(path, [EventBatch(job="job")] * 100)
    """
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert f"SpoolError: cannot write to {spool_folder}: File too large" in done.stderr
    assert (list(spool_folder.iterdir()), story(read_events(path))) == ([path], [0])


def test_a_disk_that_hangs_does_not_keep_the_process(topic, caplog, monkeypatch):
    answers = threading.Event()
    monkeypatch.setattr(spool_module, "_DISK_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(os, "fsync", lambda _: answers.wait())
    assert not publishing([0]).stop(0.2)
    answers.set()
    assert "does not answer" in caplog.text


@pytest.mark.parametrize("setting", ["moved", "off", False])
def test_a_setting_moves_it_or_turns_it_off(path, tmp_path, files, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    path.symlink_to(path)
    config = {
        "run_name": "job",
        "enable_goodput_recording": True,
        "goodput_destination": path,
        "goodput_flush_timeout_seconds": 0.2,
        "goodput_spool_dir": setting,
    }
    with goodput_job(config) as recorder:
        recorder.record_step_start_time(0)
    stories = {each.parent.name: story(read_events(each)) for each in tmp_path.glob("*/*")}
    assert stories == ({"moved": ["JOB_START", 0, "SUCCEEDED"]} if setting == "moved" else {})
    assert not files()
    # The process's exit then has nothing left to try.
    path.unlink()
    assert recorder.flush(60)
    recorder.record_job_end_time()


def test_the_default_is_in_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME")
    assert open_spool("", TOPIC).folder == tmp_path / ".local/state/goodstream/spool"


@pytest.mark.slow
def test_sigterm_has_the_events_saved_long_before_the_flush_gives_up(topic, files):
    topic.mode = "mute"
    with trainer(STEPS_THEN_WAITS, TOPIC, GOODSTREAM_FLUSH_TIMEOUT_SECONDS="600") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        told = ["JOB_START", 0, "PREEMPTION", "PREEMPTED"]
        wait_until(lambda: [story(read_events(path)) for path in files()] == [told])
        assert process.poll() is None


@pytest.mark.slow
def test_the_launcher_saves_a_preemption_while_the_trainer_still_saves(topic, files):
    topic.mode = "up"
    script = "trap '' TERM; sleep 600"
    with started(*under_exec(TOPIC, "--job", "job"), "sh", "-c", script) as launcher:
        wait_until(topic.events)
        topic.mode = "mute"
        launcher.send_signal(signal.SIGTERM)
        wait_until(lambda: [x for x in files() if "PREEMPTION" in story(read_events(x))])


def test_publish_without_a_path_sends_the_destinations_files(tmp_path, files):
    destination = tmp_path / "a b.jsonl"
    leave([0, 1], address=str(destination))
    foreign = leave([2])
    done = goodstream("publish", "--destination", destination)
    assert (done.returncode, done.stdout) == (0, "job: published 2 events\n")
    assert (story(read_events(destination)), files()) == ([0, 1], [foreign])


def test_publish_takes_another_destinations_file_only_by_name(tmp_path, path):
    own, foreign = leave([0], address=str(path)), leave([1])
    copied = Path(shutil.move(own.parent, tmp_path / "copied"))
    done = goodstream("publish", copied, "--destination", path)
    assert re.search(r"left out \S+, which is meant for another destination", done.stderr)
    assert (story(read_events(path)), list(copied.iterdir())) == ([0], [copied / foreign.name])
    assert goodstream("publish", copied / foreign.name, "--destination", path).returncode == 0
    assert (story(read_events(path)), (copied / foreign.name).exists()) == ([0, 1], True)


@pytest.mark.slow
@pytest.mark.parametrize("by_name", [False, True])
def test_publish_keeps_a_file_that_it_could_not_deliver(topic, files, by_name):
    path = leave([0])
    done = goodstream("publish", *[path] * by_name, "--destination", TOPIC)
    assert (done.returncode, files()) == (2, [path])
    assert "refused by the test" in done.stderr
