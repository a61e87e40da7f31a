"""What `exec` makes of a scheduler's variables and messages, where the scheduler is not there."""

import signal
import sys
import time

import pytest

from goodstream.results import Jobs
from support.launched import run, started, under_exec

LOOP = """
import sys, time, types
from goodstream.trainers import GoodputConfig, goodput_job
{before}
with goodput_job(GoodputConfig(run_name={name!r})) as recorder:
    {inside}
    for step in range({steps}):
        recorder.record_step_start_time(step)
        time.sleep(0.02)
        if step == 2:
            print("training", flush=True)
"""
# As a rank of `torch.multiprocessing.spawn` has it, once it has joined the others.
JOINED = (
    "time.sleep(0.5); sys.modules['torch.distributed'] = types.SimpleNamespace("
    "is_available=lambda: True, is_initialized=lambda: True, get_rank=lambda: {})"
)
WITH_TORCH = "sys.modules['torch'] = types.ModuleType('torch')"


def trainer(name="job", steps=5, before="", inside="pass"):
    return sys.executable, "-c", LOOP.format(name=name, steps=steps, before=before, inside=inside)


@pytest.mark.parametrize(
    "variable", ["JOB_COMPLETION_INDEX", "TPU_WORKER_ID", "MEGASCALE_SLICE_ID"]
)
def test_a_host_that_starts_later_is_no_restart(path, variable):
    for number in "01":
        run(*under_exec(path), *trainer(), env={variable: number})
    (snapshot,) = Jobs.from_logs(path).snapshots()
    assert (snapshot["disruptions"], snapshot["earlier_runs"]) == (0, [])
    assert snapshot["steps_done"] == 5


def test_the_pods_of_a_sweep_are_each_recorded(path):
    for number in "01":
        command = trainer(f"lr-{number}", before=WITH_TORCH)
        run(*under_exec(path), *command, env={"JOB_COMPLETION_INDEX": number})
    assert [each["steps_done"] for each in Jobs.from_logs(path).snapshots()] == [5, 5]


@pytest.mark.parametrize(("rank", "publishes"), [(0, True), (1, False)])
def test_torchs_rank_beats_that_of_the_pod(path, rank, publishes):
    variables = {"RANK": "0", "WORLD_SIZE": "2", "GOODSTREAM_DESTINATION": str(path)}
    run(*trainer(before=WITH_TORCH, inside=JOINED.format(rank)), env=variables)
    assert path.exists() == publishes


@pytest.mark.parametrize(
    ("words", "age", "expected"),
    [
        ("", 0, ("cancelled", "cancelled")),
        (" DUE TO TIME LIMIT", 0, ("down", "time_limit")),
        (" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS", 0, ("down", "hardware")),
        ("", 3_600, ("down", "preempted")),
    ],
)
def test_without_slurms_commands_its_line_in_the_output_tells(path, tmp_path, words, age, expected):
    variables = {"SLURM_JOB_ID": "7", "SLURM_SUBMIT_DIR": str(tmp_path), "PATH": str(tmp_path)}
    variables |= {"SLURM_JOB_ACCOUNT": "vision", "SLURM_RESTART_COUNT": "2"}
    with started(*under_exec(path), *trainer(steps=10_000), env=variables) as process:
        assert process.stdout.readline() == "training\n"
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(time.time() - age))
        line = f"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT {stamp}{words} ***\n"
        (tmp_path / "slurm-7.out").write_text(line)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    (snapshot,) = Jobs.from_logs(path).snapshots()
    assert (snapshot["state"], snapshot["last_failure"]["reason"]) == expected
    settings = snapshot["settings"]
    assert (settings["scheduler_attempt"], settings["labels"]) == ("7/2", {"account": "vision"})
