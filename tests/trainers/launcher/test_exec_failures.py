"""Real processes die in real ways under `goodstream exec`, and each is named rightly."""

import contextlib
import json
import signal
import socket
import sys
import time

import psutil
import pytest

from goodstream.trainers.launcher.oom import OomKills
from support.commands import goodstream
from support.launched import run, snapshots, started, under_exec
from support.services.local_mode import eventually, up
from support.trainers import Event, of_kind, read_batches, read_events, story, wait_until

SCRIPT = """\
import ctypes, os, signal, sys, time
from goodstream.trainers import goodput_job

def read_shard():
    {fate}

with goodput_job({{"run_name": "mine", "enable_goodput_recording": True}}) as recorder:
    for step in range(30):
        recorder.record_step_start_time(step)
        time.sleep(0.01)
    recorder.flush()
    read_shard()
"""
# What the trainer does, how it exits, and the reason with some of its evidence.
DEATHS = {
    "memory": ("bytearray(2**60)", 1, "out_of_memory", "MemoryError"),
    "disk": ("open('/dev/full', 'wb', 0).write(b'x')", 1, "disk_full", "No space left on device"),
    "exception": ("{}['lr']", 1, "exception", "KeyError (train.py:5)"),
    "kill": ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "killed", "SIGKILL"),
    "term": ("os.kill(os.getppid(), 15); time.sleep(60)", -signal.SIGTERM, "preempted", "SIGTERM"),
    "interrupt": (
        "os.kill(os.getppid(), 2); time.sleep(60)",
        -signal.SIGINT,
        "cancelled",
        "SIGINT",
    ),
    "segfault": ("ctypes.string_at(0)", -signal.SIGSEGV, "killed", "SIGSEGV"),
    "status": ("os._exit(3)", 3, "unknown", "exit status 3"),
}
QUICK = ("exception", "kill", "term")
# The second holds the interpreter lock. A signal would cut its sleep short.
HANGS = {"python": "time.sleep(600)", "native": "ctypes.PyDLL(None).sleep(600)"}


def trainer(folder, fate):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(SCRIPT.format(fate=fate))
    return [sys.executable, folder / "train.py"]


def failure(path):
    (job,) = snapshots(path)
    return job["last_failure"]


def assert_named(found, reason, evidence):
    assert (found["reason"], found["host"]) == (reason, socket.gethostname()), found
    assert evidence in found["evidence"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in DEATHS]
)
def test_a_death_is_named_and_stays_so_after_the_restart(path, name):
    fate, status, reason, evidence = DEATHS[name]
    began = time.time()
    run(*under_exec(path), *trainer(path.parent, fate), status=status, cwd=path.parent)
    assert_named(failure(path), reason, evidence)
    assert began < failure(path)["at"] < time.time()
    run(*under_exec(path), *trainer(path.parent, "pass"))
    (job,) = snapshots(path)
    assert job["state"] == "finished"
    # A cancelled job is over, so its next run is no restart.
    if reason != "cancelled":
        assert list(job["cumulative"]["failure_seconds"]) == [reason]
        assert_named(job["recent_disruptions"][0], reason, evidence)


def test_a_healthy_job_reports_nothing_though_a_helper_crashes(path):
    helper = f"os.system('{sys.executable} -c 1/0')"
    run(*under_exec(path), *trainer(path.parent, helper))
    assert (of_kind(read_events(path), Event.FAILURE), failure(path)) == ([], None)


@pytest.mark.slow
def test_xla_runs_out_of_memory(path):
    fate = "import jax; jax.numpy.ones(2**45).block_until_ready()"
    run(*under_exec(path), *trainer(path.parent, fate), status=1)
    assert_named(failure(path), "out_of_memory", "RESOURCE_EXHAUSTED")


def test_a_script_without_a_job_has_its_last_exception_named(path):
    wrapper = ["sh", "-c", '"$0" -c 1/0; "$0" -c "import no_such_module"', sys.executable]
    run(*under_exec(path), *wrapper, status=1)
    assert_named(failure(path), "exception", "ModuleNotFoundError (<string>:1)")


def test_an_earlier_process_is_not_blamed_for_a_later_death(path):
    script = '"$1" -c "raise MemoryError"; "$@"'
    wrapper = ["sh", "-c", script, "sh", *trainer(path.parent, "os._exit(7)")]
    run(*under_exec(path), *wrapper, status=7)
    assert_named(failure(path), "unknown", "exit status 7")


def test_a_signal_is_seen_through_a_shell(path):
    wrapper = ["sh", "-c", '"$@"; exit $?', "sh", *trainer(path.parent, "ctypes.string_at(0)")]
    run(*under_exec(path), *wrapper, status=128 + signal.SIGSEGV, cwd=path.parent)
    assert_named(failure(path), "killed", "SIGSEGV")


@pytest.mark.parametrize(("ends_in", "reason"), [(30, "time_limit"), (3_600, "preempted")])
def test_sigterm_at_slurms_limit_is_the_time_limit(path, ends_in, reason):
    env = {"SLURM_JOB_END_TIME": str(int(time.time()) + ends_in)}
    run(*under_exec(path), *trainer(path.parent, DEATHS["term"][0]), status=-15, env=env)
    assert_named(failure(path), reason, "SIGTERM")


def test_sigint_as_slurms_warning_cancels_nothing(path):
    env = {"SLURM_JOB_END_TIME": str(int(time.time()) + 300)}
    script = trainer(path.parent, "signal.raise_signal(signal.SIGINT)")
    run(*under_exec(path), *script, status=-signal.SIGINT, env=env)
    assert failure(path)["reason"] == "time_limit"


@pytest.mark.slow
@pytest.mark.parametrize("has_launcher", [True, False])
@pytest.mark.parametrize("name", ["disk", "segfault"])
def test_rank_one_fails_alone_and_the_first_is_then_stopped(path, name, has_launcher):
    fate, status, reason, evidence = DEATHS[name]
    before = under_exec(path) if has_launcher else []
    env = {"WORLD_SIZE": "2", "GOODSTREAM_DESTINATION": str(path)}
    waiting = trainer(path.parent / "first", "time.sleep(600)")
    with started(*before, *waiting, env=env | {"RANK": "0"}) as first:
        wait_until(lambda: 29 in story(read_events(path)))
        second = trainer(path.parent / "second", fate)
        run(*before, *second, status=status, env=env | {"RANK": "1"}, cwd=path.parent)
        first.terminate()
        assert first.wait() == -signal.SIGTERM
    # Nobody is left to tell of a signal that kills at once.
    is_known = has_launcher or name != "segfault"
    assert_named(failure(path), *((reason, evidence) if is_known else ("preempted", "SIGTERM")))
    assert story(read_events(path)).count("JOB_START") == 1


def test_a_crash_is_reported_while_a_thread_holds_up_the_exit(path):
    script = """if True:
        import threading, time
        from goodstream.trainers import create_goodput_recorder
        create_goodput_recorder({"run_name": "mine"}).record_job_start_time()
        threading.Thread(target=time.sleep, args=[600]).start()
        raise MemoryError
    """
    with started(*under_exec(path), sys.executable, "-c", script):
        wait_until(lambda: of_kind(read_events(path), Event.FAILURE))
    assert of_kind(read_events(path), Event.FAILURE)[0].failure.reason == "out_of_memory"


def test_secrets_never_reach_the_destination(path):
    fate = (
        "raise OSError(f'403 for https://h/o?X-Goog-Signature=beef as {os.environ[\"DB_PASS\"]}')"
    )
    run(*under_exec(path), *trainer(path.parent, fate), status=1, env={"DB_PASS": "hunter22"})
    assert_named(failure(path), "exception", "OSError (train.py:5)")
    sent = b"".join(batch.SerializeToString() for batch in read_batches(path))
    assert (b"beef" in sent, b"hunter22" in sent) == (False, False)


PRIVATE = """
import os
from goodstream.trainers import goodput_job
config = {"run_name": "mine", "enable_goodput_recording": True, "goodput_send_evidence": %s}
with goodput_job(config) as recorder:
    recorder.record_step_start_time(0)
    recorder.record_checkpoint_save_stats(
        step=1,
        directory="/secret/plans",
        checkpoint_manager_blocking_start_time=1_800_000_000,
        checkpoint_manager_blocking_duration_secs=1,
    )
    open("/dev/full", "wb", 0).write(b"x")
"""


@pytest.mark.parametrize(
    ("has_launcher", "setting", "env"),
    [
        (False, None, {"GOODSTREAM_SEND_EVIDENCE": "false"}),
        (True, None, {"GOODSTREAM_SEND_EVIDENCE": "false"}),
        (True, False, {}),
        (True, False, {"RANK": "1", "WORLD_SIZE": "2"}),
    ],
)
def test_a_setting_sends_the_reason_and_no_host_or_path(path, has_launcher, setting, env):
    before = under_exec(path) if has_launcher else []
    env = env | {"GOODSTREAM_DESTINATION": str(path)}
    run(*before, sys.executable, "-c", PRIVATE % setting, status=1, env=env)
    assert of_kind(read_events(path), Event.FAILURE)[0].failure.reason == "disk_full"
    sent = "".join(map(str, read_batches(path)))
    assert [text for text in ("host:", 'evidence: "', "/") if text in sent] == []


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/job/step\n", "job/step/memory.events"),
        ("0::/docker/abc\n", "memory.events"),
        ("5:pids:/\n4:memory:/job\n0::/\n", "memory/job/memory.oom_control"),
    ],
)
def test_the_kernels_count_is_found_in_both_versions_of_control_groups(tmp_path, groups, file):
    count = tmp_path / "sys/fs/cgroup" / file
    for each, text in (tmp_path / "proc/self/cgroup", groups), (count, "oom 9\noom_kill 2\n"):
        each.parent.mkdir(parents=True)
        each.write_text(text)
    kills = OomKills(tmp_path)
    count.write_text("oom_kill_disable 1\noom 10\noom_kill 2\n")
    assert not kills.have_risen()
    count.write_text("oom_kill_disable 1\noom 11\noom_kill 3\n")
    assert kills.have_risen()


@pytest.mark.slow
def test_deaths_and_hangs_are_named_live(tmp_path):
    with up(tmp_path / "up") as services, contextlib.ExitStack() as stack:
        env = services.env | {"GOODSTREAM_UPLOAD_INTERVAL_SECONDS": "2"}
        topic, bucket = env["GOODSTREAM_DESTINATION"], env["GOODSTREAM_BUCKET"]

        def command(name, fate, destination=topic):
            return *under_exec(destination, "--job", name), *trainer(tmp_path / name, fate)

        def live(name, *states):
            found = goodstream("status", name, "--bucket", bucket, "--json").stdout
            job = json.loads(found or "{}")
            time.sleep(0 if job.get("state") in states else 1)
            return job.get("state") in states and job["last_failure"]

        hung = {}
        for name, fate in HANGS.items():
            hung[name] = stack.enter_context(started(*command(name, fate), env=env))
            path = tmp_path / f"{name}.jsonl"
            stack.enter_context(started(*command(f"{name}-file", fate, path), env=env))
        for name, (fate, status, reason, evidence) in DEATHS.items():
            run(*command(name, fate), status=status, env=env, cwd=tmp_path)
            assert_named(
                eventually(lambda n=name: live(n, "failed", "down", "cancelled")), reason, evidence
            )

        place = "`read_shard`, train.py:5, from `<module>`, train.py:12"
        for name, launcher in hung.items():
            assert_named(eventually(lambda n=name: live(n, "stalled")), "hang", place)
            shown = goodstream("status", name, "--bucket", bucket).stdout
            assert "stalled in `read_shard`, train.py:5" in shown
            path = tmp_path / f"{name}.jsonl"
            assert_named(eventually(lambda p=path: failure(p)), "hang", place)
            assert len(of_kind(read_events(path), Event.FAILURE)) == 1
            assert launcher.poll() is None
            # The kill is the hang's consequence.
            min(psutil.Process(launcher.pid).children(), key=lambda each: each.pid).kill()
            assert launcher.wait() == -signal.SIGKILL
            assert_named(eventually(lambda n=name: live(n, "failed")), "hang", place)
