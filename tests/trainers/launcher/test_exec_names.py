"""Which runs are one job, when nobody has named it or a trainer fails before it can."""

import contextlib
import re
import sys

import pytest

from support.launched import run, snapshots, started, under_exec
from support.trainers import Event, of_kind, read_batches, read_events

SCRIPT = """
import os
if os.path.exists("broken"):
    raise MemoryError
from goodstream.trainers import GoodputConfig, goodput_job
with goodput_job(GoodputConfig({settings})) as recorder:
    recorder.record_step_start_time(0)
    if os.path.exists("full"):
        raise OSError(28, "No space left on device")
"""


def project(folder, text):
    folder.mkdir(parents=True)
    (folder / "train.py").write_text(text)
    return folder


def states(path):
    return {job["job"]: job["state"] for job in snapshots(path)}


@contextlib.contextmanager
def marked(path):
    path.touch()
    yield
    path.unlink()


@pytest.mark.parametrize(
    "text",
    ["", pytest.param(SCRIPT.format(settings=""), marks=pytest.mark.slow)],
    ids=["any", "recorded"],
)
def test_two_projects_are_two_jobs_and_a_restart_joins_its_own(path, text):
    first, second = (project(path.parent / team / "llama", text) for team in "ab")
    (path.parent / "mount").symlink_to(first)
    for folder, script in (
        (first, "train.py"),
        (second, "train.py"),
        ("/", f"{first}/../../mount/train.py"),
    ):
        run(*under_exec(path), sys.executable, script, cwd=folder)
    starts = [x.job for x in read_batches(path) if of_kind(x.events, Event.JOB_START)]
    assert starts[0] == starts[2] != starts[1]
    assert all(re.fullmatch("llama-train-[0-9a-f]{6}", name) for name in starts)


@pytest.mark.slow
def test_each_task_of_a_slurm_array_is_a_job(path):
    for task in "1", "2", "1":
        run(*under_exec(path), "true", env={"SLURM_ARRAY_TASK_ID": task})
    assert len({batch.job for batch in read_batches(path)}) == 2


def test_a_script_has_the_same_name_without_exec_and_it_holds_no_users_name(path):
    folder = project(path.parent / "home" / "jane", SCRIPT.format(settings=""))
    for before in under_exec(path), []:
        run(
            *before,
            sys.executable,
            "train.py",
            cwd=folder,
            env={"GOODSTREAM_DESTINATION": str(path)},
        )
    assert len(of_kind(read_events(path), Event.JOB_START)) == 2
    (name,) = states(path)
    assert re.fullmatch("train-[0-9a-f]{6}", name)


@pytest.mark.slow
def test_a_crash_before_the_job_starts_gets_the_name_that_the_script_spells_out(path):
    folder = project(path.parent / "llama", SCRIPT.format(settings='run_name="mine"'))
    train = *under_exec(path), sys.executable, "train.py"
    with marked(folder / "broken"):
        run(*train, cwd=folder, status=1)
    assert states(path) == {"mine": "failed"}
    run(*train, cwd=folder)
    assert states(path) == {"mine": "finished"}


@pytest.mark.slow
def test_a_script_that_runs_another_is_not_named_after_runpys_argument(path):
    script = 'import runpy\nrunpy.run_module("math.nothing", run_name="__main__")'
    folder = project(path.parent / "llama", script)
    run(*under_exec(path), sys.executable, "train.py", cwd=folder, status=1)
    (name,) = states(path)
    assert name.startswith("llama-train-")


@pytest.fixture
def computing(path):
    """Runs a script whose name cannot be read from it."""
    folder = project(path.parent / "llama", SCRIPT.format(settings='run_name="MINE".lower()'))

    def train(fault=None):
        with marked(folder / (fault or "well")):
            run(*under_exec(path), sys.executable, "train.py", cwd=folder, status=int(bool(fault)))

    return train


@pytest.mark.slow
def test_a_restart_that_crashes_at_once_has_the_name_of_the_run_before(path, computing):
    computing("full")
    computing("broken")
    (job,) = snapshots(path)
    assert (job["job"], job["last_failure"]["reason"]) == ("mine", "out_of_memory")


@pytest.mark.slow
def test_a_guessed_name_is_closed_by_the_next_run_and_a_finished_job_is_left_alone(path, computing):
    computing("broken")
    ((guess, state),) = states(path).items()
    assert state == "failed"
    computing()
    assert states(path) == {guess: "cancelled", "mine": "finished"}
    computing("broken")
    assert states(path) == {guess: "failed", "mine": "finished"}


def srun(path, *command, tasks=2):
    """As `srun` does, with four GPUs on two nodes."""
    env = {
        "GOODSTREAM_DESTINATION": str(path),
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": str(tasks),
        "SLURM_STEP_NUM_NODES": "2",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_GPUS_ON_NODE": "2",
    }
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                started(
                    *(str(word).replace("%t", str(task)) for word in command),
                    env=env | {"SLURM_PROCID": str(task)},
                )
            )
            for task in range(tasks)
        ]
        assert [each.wait() for each in processes] == [0] * tasks
    assert not any(job["warnings"] for job in snapshots(path) if job["steps_done"])
    return {job["job"]: job["settings"]["chips"] for job in snapshots(path)}


# The tasks wait for each other as ranks do, and so do not depend on how fast they start.
TASK = """
import os, pathlib, sys, time
from goodstream.trainers import goodput_job
name = sys.argv[1]
with goodput_job({"run_name": name, "enable_goodput_recording": bool(name) or None}) as recorder:
    recorder.flush()
    folder = pathlib.Path(os.environ["GOODSTREAM_DESTINATION"]).parent
    (folder / ("task" + os.environ["SLURM_PROCID"])).touch()
    while len(list(folder.glob("task*"))) < 2:
        time.sleep(0.01)
    recorder.record_step_start_time(0)
    recorder.flush()
"""


@pytest.mark.parametrize("has_launcher", [True, False])
@pytest.mark.parametrize(
    ("name", "chips"), [("lr-%t", {"lr-0": 2, "lr-1": 2}), ("llama", {"llama": 4})]
)
def test_tasks_of_one_srun_are_one_job_only_if_they_have_one_name(path, has_launcher, name, chips):
    before = under_exec(path) if has_launcher else []
    assert srun(path, *before, sys.executable, "-c", TASK, name) == chips
    assert len(of_kind(read_events(path), Event.JOB_START)) == len(chips)


@pytest.mark.slow
def test_tasks_with_no_name_that_take_steps_by_themselves_are_a_job_each(path):
    (first, first_chips), (second, second_chips) = srun(
        path, *under_exec(path), sys.executable, "-c", TASK, ""
    ).items()
    assert (second, first_chips, second_chips) == (f"{first}-task1", 2, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "chips"), [("lr-%t", {"lr-0": 2, "lr-1": 2}), ("llama", {"llama": 4})]
)
def test_so_are_tasks_that_record_nothing_themselves(path, name, chips):
    # Each waits until both launchers have given their names.
    wait = 'until [ "$(ls "$XDG_STATE_HOME"/goodstream/tasks/*/ | wc -l)" = 2 ]; do sleep .1; done'
    assert srun(path, *under_exec(path, "--job", name), "sh", "-c", wait) == chips
