"""A job of `sacct --json`. In newer versions a number may be an object, and a state a list."""

from collections.abc import Iterator
from typing import Any

from goodstream.accounting.allocations.store import Allocation
from goodstream.ingest.schedulers.slurm import Record, allocations_of

COMMAND = "sacct --allusers --duplicates --starttime now-30days --json"

# Slurm's marks for a number that is not set, and for one without limit.
_NO_NUMBER = (0xFFFFFFFE, 0xFFFFFFFF)


def allocations_in(job: Any) -> Iterator[Allocation]:
    times, state, exit_code = job["time"], _state(job["state"]["current"]), job.get("exit_code", {})
    if state == "FAILED" and "OUT_OF_MEMORY" in (_state(s["state"]) for s in job.get("steps", ())):
        state = "OUT_OF_MEMORY"
    signal = exit_code.get("signal") or {}
    signal = _number(signal.get("id", signal.get("signal_id"))) or 0
    resources = (
        f"{each['type']}/{each['name']}={_number(each['count'])}"
        for each in job["tres"]["allocated"]
    )
    return allocations_of(
        Record(
            job_id=_job_id(job),
            name=job.get("name") or "",
            account=job.get("account") or "",
            user=job.get("user") or "",
            partition=job.get("partition") or "",
            submitted=_number(times["submission"]) or 0,
            started=0 if state == "PENDING" else _number(times["start"]) or 0,
            ended=0 if state in ("PENDING", "RUNNING") else _number(times["end"]) or 0,
            state=state,
            exit_code=f"{_number(exit_code.get('return_code'))}:{signal}",
            resources=",".join(resources),
            nodes=job.get("nodes") or "",
            failed_node=job.get("failed_node") or "",
            elapsed=sum(_number(times.get(part)) or 0 for part in ("elapsed", "suspended")),
        )
    )


def _job_id(job: Any) -> str:
    array, components = job.get("array", {}), job.get("het", {})
    if array_id := _number(array.get("job_id")):
        if (task := _number(array.get("task_id"))) is not None:
            return f"{array_id}_{task}"
        if waiting := array.get("task"):
            return f"{array_id}_[{_task_list(waiting)}]"
    if leader := _number(components.get("job_id")):
        return f"{leader}+{_number(components.get('job_offset')) or 0}"
    return str(int(job["job_id"]))


def _task_list(tasks: str) -> str:
    """Some versions give the database's own bit mask."""
    if not tasks.startswith("0x"):
        return tasks
    bits = reversed(f"{int(tasks, 16):b}")
    return ",".join(str(task) for task, bit in enumerate(bits) if bit == "1")


def _number(value: Any) -> int | None:
    if isinstance(value, dict):
        value = value["number"] if value["set"] and not value.get("infinite") else None
    return None if value is None or value in _NO_NUMBER else int(value)


def _state(value: Any) -> str:
    """Flags follow the state, and a requeue is one."""
    if isinstance(value, list):
        value = "REQUEUED" if "REQUEUED" in value and value[0] == "PENDING" else value[0]
    return str(value.partition(" ")[0])
