"""torchtitan's own `train` under `exec`, held against its clock and against a run without it."""

import re
import sys
from pathlib import Path

import pytest

from support.launched import (
    APART,
    TORCHRUN,
    assert_agrees_with_own_clock,
    kill_after,
    run,
    snapshots,
    state_and_steps,
    under_exec,
    values,
)

JOB = Path(__file__).parent / "torchtitan_job.py"
ENV = {"PYTHONPATH": str(APART), "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.clock
def test_two_ranks_are_killed_and_resume_from_an_asynchronous_checkpoint(path):
    alone = run(sys.executable, JOB, path.parent, "tiny:2", env=ENV)
    command = [*under_exec(path), *TORCHRUN, JOB, path.parent, "--pace=1", "--async-mode=async"]
    killed = kill_after(17, command, path, env=ENV)
    resumed = run(*command, env=ENV)
    assert "goodstream:" not in killed + resumed
    assert values(resumed, "result") == values(alone, "result") != []

    (job,) = snapshots(path)
    assert job["job"].startswith("llama-outputs-")
    assert (state_and_steps(job), job["disruptions"], job["warnings"]) == (
        ("finished", 30, 30, 7),
        1,
        [],
    )
    assert job["cumulative"]["checkpoint_saves"] == 3
    assert_agrees_with_own_clock(job, killed, resumed)
    # Each rank takes two microbatches of 32 tokens in a step.
    settings, (flops_per_token,) = job["settings"], values(resumed, "flops_per_token")
    assert (settings["target_steps"], job["tokens"]) == (30, 30 * 128)
    assert settings["flops_per_step"] == 128 * flops_per_token


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The jobs by name, and what each printed."""
    folder = tmp_path_factory.mktemp("cases")
    path, env = folder / "events.jsonl", ENV | {"XDG_STATE_HOME": str(folder / "state")}
    names = "out_of_data", "unknown_version"
    output = run(*under_exec(path), sys.executable, JOB, folder, *names, "--steps=4", env=env)
    outputs = dict(zip(names, output.split('TIMER {"case"')[1:], strict=True))
    return {job["job"]: (job, outputs[job["job"]]) for job in snapshots(path)}


def test_a_job_whose_data_runs_out_is_finished_without_the_cancelled_step(cases):
    job, output = cases["out_of_data"]
    taken = len(values(output, "step"))
    assert "Ran out of data" in output
    assert "goodstream:" not in output
    assert state_and_steps(job) == ("finished", taken, taken, 0)


def test_an_unknown_version_costs_one_warning_and_counts_as_a_plain_loop(cases):
    job, output = cases["unknown_version"]
    (warning,) = re.findall("goodstream: (.*)", output)
    assert "version of torchtitan" in warning
    assert state_and_steps(job) == ("finished", 4, 4, 0)


@pytest.mark.parametrize("file", ["train.py", "trainer.py"])
def test_a_version_without_the_trainer_costs_one_warning(path, file):
    package = path.parent / "torchtitan"
    package.mkdir()
    for name in "__init__.py", file:
        (package / name).touch()
    script = f"import torchtitan.{Path(file).stem}"
    output = run(*under_exec(path), sys.executable, "-c", script, cwd=path.parent)
    assert output.count("goodstream: this version") == 1
    assert "failed" not in output
