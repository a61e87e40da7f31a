"""`goodstream exec` as a parent process, and what it publishes of scripts without a framework."""

import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pytest

from goodstream.trainers.delivery import link
from support.commands import GOODSTREAM, goodstream
from support.launched import run, snapshots, started, under_exec
from support.trainers import (
    TOPIC,
    Event,
    FlakyTopic,
    of_kind,
    read_batches,
    read_events,
    story,
    wait_until,
)

RECORDING = "import os, signal, sys, time\nfrom goodstream.trainers import *\n"
PREPARED = ["JOB_START", "TRAINING_PREP_START", "TRAINING_PREP_END"]


def python(script):
    return [sys.executable, "-u", "-c", textwrap.dedent(script)]


def recording(script):
    return python(RECORDING + textwrap.dedent(script))


def names(path):
    return {batch.job for batch in read_batches(path)}


def test_streams_open_files_and_flags_are_the_commands_own(path):
    read, write = os.pipe()
    script = f"""
        import os, sys
        os.write({write}, b"open")
        print(sys.stdin.read(), sys.argv[1:])
        sys.exit("to stderr")
    """
    done = subprocess.run(
        [*GOODSTREAM, "exec", "--destination", path, *python(script), "--job", "a b", "--help"],
        input="piped",
        capture_output=True,
        text=True,
        pass_fds=[write],
    )
    assert (done.stdout, done.stderr) == ("piped ['--job', 'a b', '--help']\n", "to stderr\n")
    assert (done.returncode, os.read(read, 9)) == (1, b"open")
    os.close(read)
    os.close(write)


@pytest.mark.parametrize(
    ("script", "status", "outcome"),
    [
        ("exit 0", 0, "SUCCEEDED"),
        ("exit 7", 7, "FAILED"),
        ("kill -KILL $$", -signal.SIGKILL, "FAILED"),
        ("kill -TERM $$", -signal.SIGTERM, "PREEMPTED"),
    ],
)
def test_any_command_has_a_start_heartbeats_and_its_end(path, script, status, outcome):
    env = {"GOODSTREAM_UPLOAD_INTERVAL_SECONDS": "0.05", "M_MONITOR_GOODPUT": "false"}
    command = "sh", "-c", f"sleep 0.5; {script}"
    output = run(*under_exec(path, "--job", "given"), *command, status=status, env=env)
    events = read_events(path)
    assert (story(events), names(path)) == (["JOB_START", outcome], {"given"})
    assert of_kind(events, Event.HEARTBEAT)
    assert not of_kind(events, Event.SETTINGS)[-1].settings.skip_monitoring
    assert ("record_step_start_time" in output) == (status == 0)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "needs --destination"),
        (["--destination", "projects/p/topic/t"], "is not a topic"),
        (["--destination", "gs://bucket/events"], "is not a topic"),
        (["--destination", "/dev/null/events.jsonl"], "cannot write"),
        (["--destination", "/dev/null/folder/"], "cannot write"),
        (["--destination", TOPIC, "--job", "a\nb"], "control characters"),
    ],
)
def test_a_bad_setting_is_named_and_the_command_runs(flags, reason, tmp_path):
    result = goodstream("exec", *flags, "--", "touch", tmp_path / "started")
    assert (result.returncode, reason in result.stderr) == (0, True), result.stderr
    assert (tmp_path / "started").exists()


def test_the_last_of_several_quick_changes_to_the_settings_wins(path):
    script = """
        config = {"run_name": "mine", "goodput_chips": 8}
        with goodput_job(config) as recorder:
            for target in range(20, 0, -1):
                create_goodput_recorder(config | {"goodput_target_steps": target})
            time.sleep(0.5)
    """
    run(*under_exec(path), *recording(script))
    assert snapshots(path)[0]["settings"]["target_steps"] == 1


def test_a_command_that_cannot_be_run_has_the_shells_status_and_no_job(path):
    assert "cannot run no-such-thing" in run(*under_exec(path), "no-such-thing", status=127)
    path.touch()
    assert "Permission denied" in run(*under_exec(path), path, status=126)
    assert read_events(path) == []


@pytest.mark.parametrize("to_all", [False, True])
def test_each_signal_reaches_the_trainer_once(path, to_all):
    numbers = [signal.SIGUSR1, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP, signal.SIGTERM]
    script = f"""
        import signal, sys
        for number in {list(map(int, numbers))}:
            signal.signal(number, lambda number, _: print(number))
        print("ready")
        sys.stdin.read()
    """
    with started(*under_exec(path), *python(script), stdin=subprocess.PIPE) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        for number in numbers:
            (os.killpg if to_all else os.kill)(launcher.pid, number)
            assert launcher.stdout.readline() == f"{int(number)}\n"
            # Time for a second copy to come.
            time.sleep(0.3)
        assert not any(map(str.isdecimal, launcher.communicate("")[0].split()))
    assert launcher.returncode == 0
    assert story(read_events(path))[-1] == "PREEMPTED"


def test_a_signal_that_its_caller_ignores_stays_ignored(path):
    script = "import signal; print(signal.getsignal(signal.SIGHUP).name)"
    assert "SIG_IGN" in run("nohup", *under_exec(path), *python(script), stdin=subprocess.DEVNULL)


@pytest.mark.parametrize(
    "config",
    [
        'GoodputConfig(run_name="mine", enable_goodput_recording=True)',
        '{"run_name": "mine", "enable_goodput_recording": True, "goodput_destination": "other"}',
        '{"run_name": "mine", "goodput_upload_interval_seconds": 0}',
    ],
)
def test_a_script_with_our_recorder_is_counted_once_from_the_launchers_start(path, config):
    script = f"""
        time.sleep(0.3)
        with goodput_job({config}) as recorder:
            recorder.record_step_start_time(0)
    """
    assert run(*under_exec(path), *recording(script), cwd=path.parent) == ""
    assert (story(read_events(path)), names(path)) == ([*PREPARED, 0, "SUCCEEDED"], {"mine"})
    assert snapshots(path)[0]["cumulative"]["badput_seconds"]["TRAINING_PREP"] > 0.3
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("flags", "words", "name"),
    [
        (["--job", "given"], ["run_name=read"], "given"),
        ([], ["run_name=read"], "read"),
        ([], ["--run_name", "read"], "read"),
        ([], ["--output_dir", "/data/vision/outputs"], "vision-outputs-cdd8d3"),
        ([], ["--output-dir=/data/vision/outputs/"], "vision-outputs-cdd8d3"),
    ],
)
def test_a_job_that_dies_in_its_imports_has_a_name(path, flags, words, name):
    run(*under_exec(path, *flags), *python("import no_such_module"), *words, status=1)
    assert names(path) == {name}


def test_a_kill_loses_no_steps_and_is_reported_at_once_whatever_the_interval():
    script = """
        with goodput_job({"run_name": "mine"}) as recorder:
            for step in range(30):
                recorder.record_step_start_time(step)
            time.sleep(0.5)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    with FlakyTopic() as topic:
        env = {"PUBSUB_EMULATOR_HOST": topic.host, "GOODSTREAM_UPLOAD_INTERVAL_SECONDS": "3600"}
        run(*under_exec(TOPIC, "--job", "given"), *recording(script), status=-9, env=env)
    assert story(topic.events()) == [*PREPARED, *range(30), "FAILED"]
    assert {batch.job for batch in topic.batches} == {"given"}


def test_a_trainer_that_dies_inside_a_wrapper_is_reported_while_the_wrapper_lives(path):
    script = """
        with goodput_job({"run_name": "mine"}) as recorder:
            recorder.record_step_start_time(0)
            recorder.flush()
            if sys.argv[1] == "dies":
                # Like a data-loading worker, this child outlives it.
                if os.fork():
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(600)
    """
    wrapper = ["sh", "-c", '"$@" dies; read again; "$@" lives', "sh", *recording(script)]
    with started(*under_exec(path), *wrapper, stdin=subprocess.PIPE) as launcher:
        wait_until(lambda: story(read_events(path)) == [*PREPARED, 0, "FAILED"])
        launcher.stdin.close()
        assert launcher.wait() == 0
    assert story(read_events(path))[5:] == ["JOB_START", 0, "SUCCEEDED"]


@pytest.mark.parametrize(
    ("ending", "status", "state"),
    [
        ("pass", 0, "finished"),
        ("sys.exit(3)", 3, "failed"),
        ("os._exit(0)", 0, "finished"),
        ("recorder.record_job_end_time(); sys.exit(3)", 3, "failed"),
        ("recorder.record_preemption()", 0, "down"),
    ],
)
def test_the_exit_status_completes_what_the_script_said(path, ending, status, state):
    script = f"""
        recorder = create_goodput_recorder({{"run_name": "mine"}})
        recorder.record_job_start_time()
        recorder.record_step_start_time(0)
        recorder.flush()
        {ending}
    """
    run(*under_exec(path), *recording(script), status=status)
    assert [job["state"] for job in snapshots(path)] == [state]
    assert story(read_events(path)).count("JOB_START") == 1


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_the_trainer_outlives_a_launcher_that_is_killed_or_stuck(path, harm):
    script = f"""
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        with goodput_job({{"run_name": "mine", "goodput_flush_timeout_seconds": 0.5}}) as recorder:
            recorder.flush()
            os.kill(os.getppid(), {int(harm)})
            for step in range(200_000):
                recorder.record_step_start_time(step)
        print("trained")
    """
    with started(*under_exec(path), *recording(script)) as launcher:
        assert "trained\n" in iter(launcher.stdout)


def test_a_stuck_launcher_gets_every_event_once_it_goes_on(path):
    script = """
        with goodput_job({"run_name": "mine"}) as recorder:
            recorder.flush()
            os.kill(os.getppid(), signal.SIGSTOP)
            for step in range(40_000):
                recorder.record_step_start_time(step)
            assert not recorder.flush(0.5)
            os.kill(os.getppid(), signal.SIGCONT)
    """
    run(*under_exec(path), *recording(script))
    assert story(read_events(path)) == [*PREPARED, *range(40_000), "SUCCEEDED"]


def test_a_topic_that_is_away_costs_the_command_nothing(path):
    with FlakyTopic("mute") as topic:
        env = {"PUBSUB_EMULATOR_HOST": topic.host, "GOODSTREAM_FLUSH_TIMEOUT_SECONDS": "0.5"}
        output = run(*under_exec(TOPIC), "sh", "-c", "echo trained; exit 4", status=4, env=env)
    assert output.startswith("trained\n")
    assert "gave up on the last events" in output


STEPPING = """
    with goodput_job({"run_name": "mine", "enable_goodput_recording": True}) as recorder:
        recorder.record_step_start_time(0)
"""


@pytest.mark.parametrize(
    ("env", "inside"),
    [
        ({"OMPI_COMM_WORLD_RANK": "1"}, []),
        ({"RANK": "1", "WORLD_SIZE": "2"}, []),
        ({"SLURM_PROCID": "0"}, ["env", "RANK=8", "WORLD_SIZE=16"]),
        ({}, ["env", "OMPI_COMM_WORLD_RANK=3"]),
    ],
)
def test_a_launcher_of_other_ranks_than_the_first_is_silent(path, env, inside):
    assert run(*under_exec(path), *inside, *recording(STEPPING), env=env) == ""
    assert read_events(path) == []


def test_the_trainers_rank_beats_the_launchers(path):
    inside = ["env", "RANK=0", "WORLD_SIZE=2"]
    run(*under_exec(path), *inside, *recording(STEPPING), env={"SLURM_PROCID": "1"})
    assert story(read_events(path)) == [*PREPARED, 0, "SUCCEEDED"]


def test_a_trainer_out_of_the_launchers_reach_publishes_by_itself(path):
    elsewhere = ["env", f"GOODSTREAM_LAUNCHER=/no/such/{link.SOCKET_NAME}"]
    run(*under_exec(path, "--job", "given"), *elsewhere, *recording(STEPPING))
    assert [job["cumulative"]["steps_completed"] for job in snapshots(path)] == [1]


def test_a_trainer_under_a_launcher_of_another_release_warns_once_and_publishes_by_itself(path):
    with socket.socket(socket.AF_UNIX) as launcher:
        launcher.bind(str(path.with_name("s")))
        launcher.listen()
        env = {"GOODSTREAM_LAUNCHER": launcher.getsockname(), "GOODSTREAM_DESTINATION": str(path)}
        (warning,) = run(*recording(STEPPING), env=env).splitlines()
        assert not select.select([launcher], [], [], 0)[0]
    assert "Install the same release" in warning
    assert story(read_events(path)) == ["JOB_START", 0, "SUCCEEDED"]


def test_a_launcher_warns_once_of_a_trainer_of_another_release(path):
    script = """
        import os, socket
        with socket.socket(socket.AF_UNIX) as launcher:
            launcher.connect(os.environ["GOODSTREAM_LAUNCHER"])
            launcher.sendall(b'{"job":"mine","event_batch":"CAE="}\\n' * 3)
    """
    (warning,) = run(*under_exec(path), *python(script)).splitlines()
    assert "Install the same release" in warning
    assert story(read_events(path)) == ["JOB_START", "SUCCEEDED"]


def test_jobs_that_one_script_runs_in_turn_keep_their_names(path):
    script = """
        for name in "ab":
            with goodput_job({"run_name": name}) as recorder:
                recorder.record_step_start_time(0)
    """
    run(*under_exec(path), *recording(script))
    assert [(j["job"], j["state"]) for j in snapshots(path)] == [
        ("a", "finished"),
        ("b", "finished"),
    ]


@pytest.mark.slow
def test_a_name_that_comes_after_the_hold_leaves_no_dead_job_behind(path):
    wrapper = ["sh", "-c", 'read go; exec "$@"', "sh", *recording(STEPPING), "run_name=guess"]
    with started(*under_exec(path), *wrapper, stdin=subprocess.PIPE) as launcher:
        wait_until(lambda: names(path) == {"guess"})
        launcher.communicate("")
    guess, mine = snapshots(path)
    assert (guess["state"], mine["state"]) == ("finished", "finished")
    assert mine["started_at"] == guess["started_at"]


def test_the_hook_leaves_python_as_it_would_have_been(path, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = True")
    script = """
        import sys, sitecustomize
        print(sitecustomize.OWN, sys.path, [name for name in sys.modules if "protobuf" in name])
    """
    env = {"PYTHONPATH": str(tmp_path)}
    plain = run(*python(script), env=env)
    assert run(*under_exec(path), *python(script), env=env, stderr=subprocess.DEVNULL) == plain


def test_a_python_without_goodstream_costs_one_warning(path, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    for package in "transformers", "lightning":
        (tmp_path / f"{package}.py").touch()
    script = "import transformers, lightning; print('trained')"
    output = run(*under_exec(path), tmp_path / "bare/bin/python", "-c", script, cwd=tmp_path)
    assert (output.count("install or upgrade goodstream"), "trained" in output) == (1, True)
    assert story(read_events(path))[-1] == "SUCCEEDED"


def test_a_version_without_a_patched_function_or_with_other_arguments_costs_one_warning_each(
    path, tmp_path
):
    (tmp_path / "maxtext/common").mkdir(parents=True)
    (tmp_path / "maxtext/__init__.py").touch()
    (tmp_path / "maxtext/common/metric_logger.py").write_text(
        "class MetricLogger:\n  def buffer_and_write_metrics(self, loss): return loss"
    )
    script = """
        from maxtext.common.metric_logger import MetricLogger
        print([MetricLogger().buffer_and_write_metrics(loss) for loss in range(3)])
    """
    missing, also_missing, changed, printed, _ = run(
        *under_exec(path), *python(script), cwd=tmp_path
    ).splitlines()
    assert "reset_eval_metrics, so evaluations may go unrecorded" in missing
    assert "so tokens may go unrecorded" in also_missing
    assert "failed, and training goes on: TypeError" in changed
    assert printed == "[0, 1, 2]"
