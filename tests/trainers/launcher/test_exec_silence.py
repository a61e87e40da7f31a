"""`goodstream exec` records a job in spite of what is wrong around it."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from support.launched import run, snapshots, started, under_exec
from support.trainers import TOPIC, Event, FlakyTopic, of_kind, read_events, story, wait_until

TRAINER = """
import os, signal, sys, time
from goodstream.trainers import goodput_job
with goodput_job({"run_name": "mine", "enable_goodput_recording": True}) as recorder:
    for step in range(6):
        recorder.record_step_start_time(step)
        if step == 2 and sys.argv[1:] == ["wait"]:
            recorder.flush()
            print(os.getpid(), flush=True)
            input()
"""
TRAIN = [sys.executable, "-c", TRAINER]


def summary(path):
    (job,) = snapshots(path)
    return job["job"], job["state"], job["cumulative"]["steps_completed"], job["disruptions"]


@pytest.mark.parametrize("rest", [b"", b'\n{"job":"mine","event_b'])
def test_an_event_file_that_begins_with_zeros(path, rest):
    path.write_bytes(bytes(4096) + rest)
    assert run(*under_exec(path), *TRAIN) == ""
    assert summary(path) == ("mine", "finished", 6, 0)


@pytest.mark.parametrize(
    ("fate", "shell", "state"),
    [("os.kill(os.getpid(), 9)", '"$@" | cat', "failed"), ("os._exit(0)", 'exec "$@"', "finished")],
)
def test_a_shells_success_does_not_hide_a_killed_trainer(path, fate, shell, state):
    script = TRAINER.replace("input()", fate)
    run(*under_exec(path), "sh", "-c", shell, "sh", sys.executable, "-c", script, "wait")
    assert summary(path)[1] == state


def test_the_trainers_pythonpath_hides_no_module_of_the_launcher(path):
    for name in "json", "logging", "random", "token":
        path.with_name(f"{name}.py").touch()
    run(*under_exec(path), "true", env={"PYTHONPATH": str(path.parent)})
    assert snapshots(path)[0]["state"] == "finished"


def test_a_fifo_with_a_reader(path):
    os.mkfifo(fifo := path.with_name("fifo"))
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run(*under_exec(fifo), *TRAIN)
        path.write_bytes(reader.read())
    assert summary(path) == ("mine", "finished", 6, 0)


def test_events_for_a_file_that_cannot_be_written_are_spooled(path, spool_folder):
    path.write_text("print('my script')")
    assert "something other than events" in run(*under_exec(path), *TRAIN)
    assert path.read_text() == "print('my script')"
    assert summary(spool_folder) == ("mine", "finished", 6, 0)


def with_read_only(*folders):
    """The launcher, which can make nothing directly in those folders."""
    script = f"""
        import errno, os, sys
        def refuse(event, arguments):
            if event == "os.mkdir" and os.path.dirname(arguments[0]) in {folders}:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        sys.addaudithook(refuse)
        from goodstream.cli.main import main
        main()
    """
    return sys.executable, "-c", textwrap.dedent(script), "exec"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("read_only", "tmpdir", "has_launcher"),
    [
        (["/tmp", "/dev/shm"], ".", True),
        (["/tmp"], "long" * 30, True),
        (["/tmp", "/dev/shm"], "long" * 30, False),
    ],
    ids=["in TMPDIR", "with a long TMPDIR", "with nowhere for a socket"],
)
def test_a_read_only_tmp(path, read_only, tmpdir, has_launcher, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("t") / tmpdir).mkdir(exist_ok=True)
    launcher = *with_read_only(*read_only), "--destination", path, "--job", "given", "--"
    output = run(*launcher, *TRAIN, env={"TMPDIR": str(folder)})
    assert summary(path) == ("given", "finished", 6, 0)
    assert ("publish by itself" not in output, list(folder.iterdir())) == (has_launcher, [])


def outlive(launcher):
    """Kills the launcher between two steps. Gives what the trainer then prints."""
    launcher.kill()
    launcher.wait()
    launcher.stdin.write("\n")
    launcher.stdin.flush()
    return launcher.stdout.read()


def test_a_trainer_that_outlives_its_launcher_goes_on_with_the_same_attempt(path):
    with started(*under_exec(path, "--job", "given"), *TRAIN, "wait", stdin=subprocess.PIPE) as job:
        wait_until(lambda: 2 in story(read_events(path)))
        assert "the launcher has gone" in outlive(job)
    assert summary(path) == ("given", "finished", 6, 0)
    assert snapshots(path)[0]["warnings"] == []


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["up", "mute"])
def test_the_steps_that_a_killed_launcher_had_collected_arrive_or_are_spooled(mode, spool_folder):
    with FlakyTopic() as topic:
        env = {
            "PUBSUB_EMULATOR_HOST": topic.host,
            "GOODSTREAM_UPLOAD_INTERVAL_SECONDS": "3600",
            "GOODSTREAM_FLUSH_TIMEOUT_SECONDS": "60" if mode == "up" else "1",
        }
        with started(*under_exec(TOPIC), *TRAIN, "wait", stdin=subprocess.PIPE, env=env) as job:
            job.stdout.readline()
            wait_until(topic.events)
            topic.mode = mode
            outlive(job)
    spooled = [event for file in spool_folder.glob("*") for event in read_events(file)]
    told = story(topic.events() if mode == "up" else spooled)
    assert told[-7:] == [*range(6), "SUCCEEDED"]
    assert story([*topic.events(), *spooled]).count("JOB_START") == 1
    assert len({batch.start_id for batch in topic.batches}) == 1


CTRL_C = """
import sys, time
from goodstream.trainers import *
config = {{"run_name": "mine", "enable_goodput_recording": True}}

def train(recorder):
    try:
        recorder.record_step_start_time(0)
        print("ready", flush=True)
        while True:
            time.sleep(0.01)
    except KeyboardInterrupt:
        {handling}

{job}
"""
IN_A_BLOCK = "with goodput_job(config) as recorder: train(recorder)"
WITHOUT_AN_END = "r = create_goodput_recorder(config); r.record_job_start_time(); train(r)"


@pytest.mark.parametrize("has_launcher", [True, False])
@pytest.mark.parametrize(
    ("handling", "job", "status"),
    [
        ("raise", IN_A_BLOCK, -signal.SIGINT),
        ("pass", IN_A_BLOCK, 0),
        pytest.param("sys.exit(130)", IN_A_BLOCK, 130, marks=pytest.mark.slow),
        pytest.param("sys.exit(130)", WITHOUT_AN_END, 130, marks=pytest.mark.slow),
    ],
    ids=["raised", "caught", "exit 130", "exit 130 without an end"],
)
def test_ctrl_c_cancels_the_job(path, has_launcher, handling, job, status):
    before = under_exec(path) if has_launcher else []
    script = CTRL_C.format(handling=handling, job=job)
    env = {"GOODSTREAM_DESTINATION": str(path)}
    with started(*before, sys.executable, "-c", script, env=env) as process:
        assert process.stdout.readline() == "ready\n"
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == status
    events = read_events(path)
    first = min(of_kind(events, Event.FAILURE), key=lambda event: event.time_micros)
    assert first.failure.reason == "cancelled"
    assert first.time_micros <= of_kind(events, Event.JOB_END)[-1].time_micros
    assert snapshots(path)[0]["state"] == "cancelled"


@pytest.mark.slow
def test_ctrl_c_still_kills_a_trainer_that_publishes_to_a_topic():
    script = CTRL_C.format(handling="raise", job=IN_A_BLOCK)
    with FlakyTopic() as topic:
        env = {"PUBSUB_EMULATOR_HOST": topic.host, "GOODSTREAM_DESTINATION": TOPIC}
        with started(sys.executable, "-c", script, env=env) as process:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait() == -signal.SIGINT
    assert story(topic.events())[-1] == "FAILED"
