"""What Slurm's variables say of this task, and which tasks of its `srun` belong to one job.

Slurm numbers the tasks of a sweep as it does the ranks of one job. Where no framework knows better,
the tasks that give the same name are one job.
"""

import os
import time
from functools import cache

from goodstream.trainers.identity import scheduler
from goodstream.trainers.identity.notes import Notes, digest

_STEP_VARIABLES = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID")
# For the other tasks, which started at the same moment, to give their names.
_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.2


def task() -> int:
    return _number("SLURM_PROCID")


def task_count() -> int:
    """Of this `srun`. It is 1 in a batch script, and without Slurm."""
    return max(_number("SLURM_STEP_NUM_TASKS"), task() + 1)


def with_task(default_name: str) -> str:
    """For a task that is no rank, and would otherwise have the name of the first."""
    number = task() or scheduler.pod_index()
    return f"{default_name}-task{number}" if number else default_name


def gpus(tasks: int | None = None) -> int:
    """Those of this `srun`, or in a batch script of the allocation, or else 0.

    Args:
        tasks: count only the share of so many of its tasks.
    """
    job_nodes = _number("SLURM_JOB_NUM_NODES") or _number("SLURM_NNODES") or 1
    nodes = _number("SLURM_STEP_NUM_NODES") or job_nodes
    total = nodes * (_number("SLURM_GPUS_ON_NODE") or _number("SLURM_GPUS_PER_NODE"))
    if nodes == job_nodes and (nodes > 1 or not total):
        # `--gpus` may give the nodes unequal numbers.
        total = _number("SLURM_GPUS") or total
    return total if tasks is None else total * tasks // task_count()


@cache
def announce(role: str, name: str) -> None:
    """Tells the other tasks' processes in the same role of this one's name."""
    if _has_peers():
        _notes(role).write(f"{task()}-{digest(name)}")


def tasks_named(role: str, name: str, with_silent: bool) -> list[int]:
    """This task and the others that give that name, in order. It may take two seconds.

    Args:
        with_silent: also count those that have given no name by then.
    """
    if not _has_peers():
        return [task()]
    announce(role, name)
    deadline = time.monotonic() + _WAIT_SECONDS
    others = set(range(task_count())) - {task()}
    while True:
        given = _notes(role).names()
        heard = {each.partition("-")[0] for each in given}
        silent = {each for each in others if str(each) not in heard}
        if not silent or time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS)
    same = {each for each in others if f"{each}-{digest(name)}" in given}
    return sorted({task(), *same, *(silent if with_silent else ())})


def _has_peers() -> bool:
    return task_count() > 1 and "SLURM_STEP_ID" in os.environ


def _notes(role: str) -> Notes:
    return Notes("tasks", role, *map(os.environ.get, _STEP_VARIABLES))


def _number(variable: str) -> int:
    """A count of GPUs may follow their type, as in `a100:4`."""
    text = os.environ.get(variable, "").rpartition(":")[2]
    return int(text) if text.isdecimal() and len(text) < 7 else 0
