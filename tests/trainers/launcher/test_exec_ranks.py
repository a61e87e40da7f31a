"""Which rank is named, with plain Python ranks under a parent that acts as DeepSpeed's launcher."""

import contextlib
import json
import socket
import sys
import time

import pytest

from support.launched import run, snapshots, started, under_exec
from support.trainers import Event, of_kind, read_events, run_trainer, wait_until

RANK = """\
import ctypes, os, pathlib, signal, sys, time
from goodstream.trainers import goodput_job

def read_shard():
    {fate}

block_until_ready = time.sleep
folder, rank = pathlib.Path(__file__).parent, os.environ["RANK"]
with goodput_job({{"run_name": "mine"}}) as recorder:
    for step in range(30):
        recorder.record_step_start_time(step)
        time.sleep(0.01)
    recorder.flush()
    (folder / f"ready-{{rank}}").touch()
    while len(list(folder.glob("ready-*"))) < 3:
        time.sleep(0.01)
    if rank == "1":
        read_shard()
    block_until_ready(600)
"""
PARENT = """\
import os, subprocess, sys, time
shared = {**os.environ, "WORLD_SIZE": "3", "CROSS_RANK": "0", "LOCAL_SIZE": "3"}
ranks = [
    subprocess.Popen([sys.executable, sys.argv[1]], env=shared | {"RANK": n, "LOCAL_RANK": n})
    for n in "012"
]
while not (status := next(filter(None, (each.poll() for each in ranks)), None)):
    time.sleep(0.05)
for each in ranks:
    each.terminate()
    each.wait()
sys.exit(status)
"""


def job_with(path, fate):
    path.parent.mkdir(exist_ok=True)
    (script := path.with_name("train.py")).write_text(RANK.format(fate=fate))
    return *under_exec(path), sys.executable, "-c", PARENT, script


def who(failure):
    return failure["reason"], failure["rank"], failure["local_rank"], failure["host"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "status", "reason", "evidence"),
    [
        ("{}['lr']", 1, "exception", "KeyError (train.py:5)"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 247, "killed", "SIGKILL (Killed)"),
        ("os._exit(3)", 3, "unknown", ""),
    ],
)
def test_one_ranks_death_is_not_the_sigterm_that_the_others_get(
    path, fate, status, reason, evidence
):
    # The scheduler's number for this host is no rank.
    run(*job_with(path, fate), status=status, env={"SLURM_PROCID": "0"})
    (job,) = snapshots(path)
    assert who(job["last_failure"]) == (reason, 1, 1, socket.gethostname())
    assert evidence in job["last_failure"]["evidence"]


@pytest.mark.slow
def test_a_rank_that_hangs_is_named_even_if_it_cannot_speak(tmp_path):
    place = "`read_shard`, train.py:5, from `<module>`, train.py:18"
    hangs = {
        "python": ("time.sleep(600)", place),
        "holds the lock": ("ctypes.PyDLL(None).sleep(600)", place),
        "stopped": ("signal.raise_signal(signal.SIGSTOP)", "a signal or a debugger stopped"),
    }
    env = {"GOODSTREAM_UPLOAD_INTERVAL_SECONDS": "2"}
    with contextlib.ExitStack() as stack:
        for name, (fate, _) in hangs.items():
            stack.enter_context(started(*job_with(tmp_path / name / "e.jsonl", fate), env=env))
        for name, (_, evidence) in hangs.items():
            path = tmp_path / name / "e.jsonl"

            def is_stalled(path=path):
                time.sleep(1)
                reports = of_kind(read_events(path), Event.FAILURE)
                return len(reports) >= 2 and snapshots(path)[0]["state"] == "stalled"

            wait_until(is_stalled, seconds=300)
            failure = snapshots(path)[0]["last_failure"]
            assert who(failure) == ("hang", 1, 1, socket.gethostname())
            assert evidence in failure["evidence"]
            # The first rank says that it waits, and the third says nothing.
            assert len(of_kind(read_events(path), Event.FAILURE)) == 2


def with_module(folder, name, source):
    package, module = folder.joinpath(*name.split(".")[:-1]), name.rpartition(".")[2]
    package.mkdir(parents=True)
    (package / f"{module}.py").write_text(source)
    return {"PYTHONPATH": str(folder), "GOODSTREAM_CHIPS": "16", "M_RUN_NAME": "mine"}


def test_deepspeed_passes_on_our_variables_unless_they_would_break_its_command(path):
    runner = "EXPORT_ENVS = ['NCCL']\ndef main(): print('exports', *EXPORT_ENVS)"
    env = with_module(path.parent, "deepspeed.launcher.runner", runner)
    script = "from deepspeed.launcher.runner import main; main()"
    env["GOODSTREAM_LABELS"] = '{"team": "a b"}'
    output = run(*under_exec(path), sys.executable, "-c", script, env=env)
    (exports,) = (line.split()[1:] for line in output.splitlines() if line.startswith("exports"))
    ours = {"GOODSTREAM_CHIPS", "GOODSTREAM_DESTINATION", "GOODSTREAM_LAUNCHER", "M_RUN_NAME"}
    assert set(exports) == {"NCCL", *ours}
    assert "GOODSTREAM_LABELS needs quotes" in output


def test_ray_passes_on_our_variables_and_the_hook_beside_the_scripts_own(path):
    source = "class JobConfig:\n  def set_runtime_env(self, given): self.runtime_env = given"
    env = with_module(path.parent, "ray.job_config", source)
    script = """if True:
        import json
        from ray.job_config import JobConfig
        given = {"pip": ["a"], "env_vars": {"GOODSTREAM_CHIPS": "8", "PYTHONPATH": "/mine"}}
        (config := JobConfig()).set_runtime_env(given)
        print(json.dumps([given, config.runtime_env]))
    """
    output = run(*under_exec(path), sys.executable, "-c", script, env=env)
    given, sent = json.loads(output.splitlines()[0])
    variables = sent["env_vars"]
    assert (len(given["env_vars"]), sent["pip"], variables["GOODSTREAM_CHIPS"]) == (2, ["a"], "8")
    assert variables["GOODSTREAM_DESTINATION"] == str(path)
    assert variables["PYTHONPATH"].endswith("/launcher/hook:/mine")


def test_a_worker_without_our_variables_trains_and_warns(capfd):
    script = """
        config = {"enable_goodput_recording": True, "enable_checkpoint_cloud_logger": True}
        with maybe_monitor_goodput(config), goodput_job(config) as recorder:
            recorder.record_step_start_time(0)
        HuggingFaceCallback(config)
        print(setup_checkpoint_logger(config), create_goodput_recorder(config))
    """
    assert run_trainer(script, "", M_RUN_NAME="") == (0, ["None", "None"])
    assert capfd.readouterr().err.count("this job is not recorded") == 1


def test_maxtexts_abort_on_nan_is_numerics(path):
    logger = """if True:
        import sys
        class MetricLogger:
            def write_metrics(self): self._maybe_abort_after_write_metrics()
            def _maybe_abort_after_write_metrics(self): sys.exit(1)
    """
    env = with_module(path.parent, "maxtext.common.metric_logger", logger)
    script = """
        from maxtext.common.metric_logger import MetricLogger
        create_goodput_recorder(config).record_job_start_time()
        MetricLogger().write_metrics()
    """
    assert run_trainer(script, path, **env) == (1, [])
    assert snapshots(path)[0]["last_failure"]["reason"] == "numerics"
