"""Hand-written loops under `exec`, held against their own clocks and against a run without it."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.launched import (
    DATA,
    RESTORING,
    SAVING,
    TORCHRUN,
    kill_after,
    run,
    snapshots,
    timers,
    under_exec,
    values,
)

HERE = Path(__file__).parent
JOB = HERE / "plain_job.py"
KILLED = ("epochs", "accumulation", "two_optimizers", "distributed")
ONE_RANK = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}

os.environ["GLOO_SOCKET_IFNAME"] = "lo"


@pytest.fixture(scope="module")
def without_exec(tmp_path_factory):
    """The results of each shape, and the compiled one's graphs."""
    shapes = [*KILLED, "compiled"]
    output = run(
        sys.executable, JOB, tmp_path_factory.mktemp("alone"), *shapes, "--pace=0", env=ONE_RANK
    )
    return dict(zip(shapes, values(output, "result"), strict=True)), values(output, "graphs")


@pytest.mark.clock
@pytest.mark.parametrize("shape", KILLED)
def test_a_loop_is_killed_and_resumed(shape, path, without_exec):
    python = TORCHRUN if shape == "distributed" else [sys.executable]
    command = [*under_exec(path), *python, JOB, path.parent, shape]
    killed = kill_after(17, command, path)
    resumed = run(*command)
    output = killed + resumed
    assert "goodstream:" not in output
    assert values(resumed, "result") == [without_exec[0][shape]]

    (job,) = snapshots(path)
    whole = job["cumulative"]
    assert (job["state"], job["disruptions"], job["warnings"]) == ("finished", 1, [])
    assert (job["steps_done"], whole["steps_completed"], whole["steps_lost"]) == (30, 30, 7)
    assert not whole["goodput_is_upper_bound"] or shape == "two_optimizers"
    work = {each["step"]: each["work"] for each in timers(output, "work")}
    own_percent = 100 * sum(work.values()) / whole["elapsed_seconds"]
    print(f"goodput {whole['goodput_percent']:.2f}%, and by its own clock {own_percent:.2f}%")
    assert whole["goodput_percent"] == pytest.approx(own_percent, abs=2)
    # Imports fill most of the time, so that alone would let much through.
    assert whole["productive_seconds"] == pytest.approx(sum(work.values()), rel=0.25)
    assert whole["checkpoint_saves"] == len(values(output, "save")) == 3
    assert {SAVING, RESTORING} <= whole["badput_seconds"].keys()
    for seconds, name in (
        (whole["badput_seconds"].get(DATA, 0), "data"),
        (whole["custom_badput_seconds"].get("eval", 0), "eval"),
    ):
        assert seconds == pytest.approx(sum(values(output, name)), rel=0.25)


def test_compiled_steps_are_counted_and_their_graphs_are_the_same(path, without_exec):
    output = run(*under_exec(path), sys.executable, JOB, path.parent, "compiled")
    results, graphs = without_exec
    assert "goodstream" not in output
    assert (values(output, "result"), values(output, "graphs")) == ([results["compiled"]], graphs)
    (job,) = snapshots(path)
    assert (job["state"], job["steps_done"], job["disruptions"]) == ("finished", 30, 0)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The jobs of plain_cases.py by name, and the warnings."""
    folder = tmp_path_factory.mktemp("cases")
    path, env = folder / "events.jsonl", {"XDG_STATE_HOME": str(folder / "state")}
    output = run(*under_exec(path), sys.executable, HERE / "plain_cases.py", cwd=folder, env=env)
    return {job["job"]: job for job in snapshots(path)}, re.findall("goodstream: (.*)", output)


def steps(job):
    whole = job["cumulative"]
    return job["steps_done"], whole["steps_completed"], whole["steps_lost"]


def has_attributes(folder):
    try:
        os.setxattr(folder, "user.test", b"")
    except (OSError, AttributeError):
        return False
    return True


@pytest.mark.parametrize(
    "name",
    [
        *("weights_alone", "safetensors", "copied", "new_home", "saved_in_background", "rollback"),
        *("adam", "step", "last_step_and_scheduler", "epoch_and_scheduler", "scaler_skips"),
        *("pickled", "saved_late_in_background", "best_is_read", "best_is_kept"),
    ],
)
def test_a_restart_goes_on_from_its_checkpoint_by_a_note_or_its_contents(cases, name, tmp_path):
    if name == "new_home" and not has_attributes(tmp_path):
        pytest.skip("this file system has no extended attributes")
    job = cases[0][name]
    assert (steps(job), job["earlier_runs"]) == ((10, 10, 2), [])


@pytest.mark.parametrize("name", ["epoch_alone", "step_in_epoch"])
def test_a_checkpoint_that_does_not_say_begins_a_new_run_and_no_step_is_called_lost(cases, name):
    jobs, warnings = cases
    (earlier,) = jobs[name]["earlier_runs"]
    assert steps(jobs[name]) == (4, 4, 0)
    assert earlier["steps_done"] == 8
    assert sum(name in each and "a new run" in each for each in warnings) == 1


@pytest.mark.parametrize(
    "name",
    [
        *("pretrained", "folds", "closure", "subclass", "optimized_inputs", "no_backward"),
        *("breaks_after_a_load", "data_in_files", "fetches_ahead", "evaluates_a_few_batches"),
        *("critic_updates_more_often", "own_job", "optimizer_is_moved", "shared_weights"),
    ],
)
def test_four_steps_are_four(cases, name):
    job = cases[0][name]
    assert (steps(job), job["disruptions"]) == ((4, 4, 0), 0)
    whole = job["cumulative"]
    assert whole["checkpoint_saves"] == 0
    assert name == "pretrained" or RESTORING not in whole["badput_seconds"]
    assert ("eval" in whole["custom_badput_seconds"]) == (name == "evaluates_a_few_batches")


def test_a_script_that_records_its_steps_keeps_its_numbers(cases):
    job = cases[0]["own_steps"]
    assert (steps(job), job["disruptions"]) == ((104, 4, 0), 0)


def test_what_does_not_train_is_no_job_and_an_unknown_version_costs_one_warning(cases):
    jobs, warnings = cases
    assert not jobs.keys() & {"only_loads_data", "only_infers", "unknown_version"}
    (warning,) = (each for each in warnings if "a new run" not in each)
    assert "version of torch" in warning
