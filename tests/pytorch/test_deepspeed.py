"""DeepSpeed's engines under `exec`, held against a loop's clock and against a run without it."""

import re
import socket
import sys
from pathlib import Path

import pytest

from support.launched import (
    APART,
    DATA,
    RESTORING,
    TORCHRUN,
    assert_agrees_with_own_clock,
    kill_after,
    run,
    snapshots,
    state_and_steps,
    under_exec,
    values,
)

JOB = Path(__file__).parent / "deepspeed_job.py"
ENV = {"PYTHONPATH": str(APART), "GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}
CASES = [
    *("skipped_steps", "pipeline:2", "goes_back", "fine_tunes", "two_engines"),
    *("one_engine_after_another", "diverges", "hugging_face", "unknown_version"),
]


def its_own_launcher(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        _, port = free.getsockname()
    return [
        *(sys.executable, "-m", "deepspeed.launcher.runner", "--num_accelerators=2"),
        *(f"--hostfile={folder}/none", "--master_addr=127.0.0.1", f"--master_port={port}"),
    ]


@pytest.mark.clock
def test_zero_3_is_killed_under_its_own_launcher_and_resumed_under_torchrun(path):
    folder = path.parent / "alone"
    folder.mkdir()
    alone = run(sys.executable, JOB, folder, "zero_3:2", env=ENV)
    script = [JOB, path.parent, "--pace=1"]
    killed = kill_after(17, [*under_exec(path), *its_own_launcher(folder), *script], path, env=ENV)
    resumed = run(*under_exec(path), *TORCHRUN, *script, env=ENV)
    assert "goodstream:" not in killed + resumed
    assert values(resumed, "result") == values(alone, "result") != []

    (job,) = snapshots(path)
    assert job["job"].startswith("pytorch-deepspeed_job-")
    assert (state_and_steps(job), job["disruptions"], job["warnings"]) == (
        ("finished", 30, 30, 7),
        1,
        [],
    )
    assert (job["last_failure"]["reason"], job["last_failure"]["rank"]) == ("killed", 0)
    assert job["cumulative"]["checkpoint_saves"] == 3
    assert_agrees_with_own_clock(job, killed, resumed)
    # Each rank takes two batches of four rows, of eight tokens.
    assert (job["settings"]["batch_size"], job["tokens"]) == (16, 30 * 128)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The jobs by name, and what they printed."""
    folder = tmp_path_factory.mktemp("cases")
    path, env = folder / "events.jsonl", ENV | {"XDG_STATE_HOME": str(folder / "state")}
    output = run(*under_exec(path), sys.executable, JOB, folder, *CASES, env=env)
    return {job["job"]: job for job in snapshots(path)}, output


@pytest.mark.parametrize(
    "name", ["skipped_steps", "pipeline", "fine_tunes", "two_engines", "one_engine_after_another"]
)
def test_thirty_steps_are_thirty(cases, name):
    job = cases[0][name]
    assert (state_and_steps(job), job["disruptions"]) == (("finished", 30, 30, 0), 0)
    assert DATA in job["cumulative"]["badput_seconds"]
    assert (RESTORING in job["cumulative"]["badput_seconds"]) == (name == "fine_tunes")


def test_a_pipeline_has_its_saves_and_its_evaluation(cases):
    whole = cases[0]["pipeline"]["cumulative"]
    assert (whole["checkpoint_saves"], list(whole["custom_badput_seconds"])) == (3, ["eval"])


def test_a_loss_that_stays_nan_is_diverged_and_one_that_overflows_when_scaled_is_not(cases):
    jobs, output = cases
    assert max(values(output, "skipped")) >= 5
    diverged = {name for name in jobs if "DIVERGED" in jobs[name]["cumulative"]["badput_seconds"]}
    assert diverged == {"diverges"}


def test_a_loop_that_reloads_in_mid_run_loses_the_steps_since(cases):
    assert state_and_steps(cases[0]["goes_back"]) == ("finished", 30, 30, 3)


def test_under_hugging_face_the_trainers_adapter_records_it(cases):
    jobs, output = cases
    job = jobs["hugging_face"]
    assert set(values(output, "engine")) == {"DeepSpeedEngine"}
    assert (state_and_steps(job), job["settings"]["target_steps"]) == (("finished", 30, 30, 3), 30)
    assert RESTORING in job["cumulative"]["badput_seconds"]


def test_an_unknown_engine_costs_one_warning_and_counts_as_a_plain_loop(cases):
    jobs, output = cases
    (warning,) = re.findall("goodstream: (.*)", output)
    assert "version of DeepSpeed" in warning
    assert state_and_steps(jobs["unknown_version"]) == ("finished", 5, 5, 0)


def test_a_version_without_the_engines_costs_one_warning(path):
    (path.parent / "deepspeed.py").touch()
    output = run(*under_exec(path), sys.executable, "-c", "import deepspeed", cwd=path.parent)
    assert output.count("goodstream: this version of DeepSpeed") == 1
    assert "failed" not in output
