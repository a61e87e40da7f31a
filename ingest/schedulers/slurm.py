"""What a record of `sacct` means, whether it came as text or as JSON."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from goodstream.accounting.allocations.store import Allocation
from goodstream.common.formatting import cut_name
from goodstream.common.hosts import count_hosts, count_numbers, hosts_in, numbers_in
from goodstream.common.reasons import Reason
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_LISTED, MAX_NAME_CHARS

COLUMNS = "JobID,JobName,Account,User,Partition,Submit,Start,End,State,ExitCode,AllocTRES,NodeList"
COMMAND = (
    "SLURM_TIME_FORMAT=%s sacct --allusers --duplicates --starttime now-30days --parsable2 "
    f"--format {COLUMNS},Elapsed"
)

# Any other state is one in which the job goes on, or has ended well.
_REASON_BY_STATE = {
    "BOOT_FAIL": Reason.HARDWARE,
    "CANCELLED": Reason.CANCELLED,
    "DEADLINE": Reason.TIME_LIMIT,
    "FAILED": Reason.UNKNOWN,
    "LAUNCH_FAILED": Reason.UNKNOWN,
    "NODE_FAIL": Reason.HARDWARE,
    "OUT_OF_MEMORY": Reason.OUT_OF_MEMORY,
    "PREEMPTED": Reason.PREEMPTED,
    "REQUEUED": Reason.PREEMPTED,
    "REQUEUE_HOLD": Reason.PREEMPTED,
    "SPECIAL_EXIT": Reason.UNKNOWN,
    "TIMEOUT": Reason.TIME_LIMIT,
}
# Not `gres/gpumem` or `gres/gpuutil`, which measure their use.
_CHIPS = re.compile(r"(?:^|,)gres/(?:gpu|tpu|npu)(?::([^=,]+))?=(\d{1,6}(?:\.\d+)?)(K?)(?=,|$)")
_WAITING_TASKS = re.compile(r"(\d+)_\[([\d,:-]*)(?:\.\.\.)?(?:%\d+)?\]?")


class Record(NamedTuple):
    """A time of zero has not come.

    Attributes:
        job_id: as `sacct` prints it: `10`, `4_1`, `4_[2-9%2]`, or `12+1` for a component.
        exit_code: the status and the signal, as in `1:0`.
        elapsed: in seconds, which shows for how long a job that goes on has run.
    """

    job_id: str
    name: str
    account: str
    user: str
    partition: str
    submitted: int
    started: int
    ended: int
    state: str
    exit_code: str
    resources: str
    nodes: str
    failed_node: str
    elapsed: int


def allocations_of(record: Record) -> Iterator[Allocation]:
    """One, or one for each of an array's tasks that have not started. Raises ValueError."""
    # In a federation, another cluster has the job.
    if record.state == "REVOKED":
        return
    # A job that is cancelled in the queue may have a start, though it had no node.
    has_nodes = not record.nodes.startswith("None")
    started, hosts = (record.started, record.nodes) if has_nodes else (0, "")
    chips, accelerator_type = _chips_in(record.resources) if started else (0, "")
    has_failed = record.ended and record.state in _REASON_BY_STATE
    job_ids, _, component = record.job_id.partition("+")
    for job_id in _tasks(job_ids) if "[" in job_ids else (job_ids,):
        name = cut_name(record.name)[: MAX_NAME_CHARS - len(job_id) - 1].strip() or "slurm"
        yield Allocation(
            id=job_id,
            part=f"{record.submitted}+{component}" if component else str(record.submitted),
            job=f"{name}-{job_id}",
            # Slurm may date a requeue a moment after the next start, or after the job's end.
            submitted=min(record.submitted, started or record.ended or record.submitted),
            started=started,
            ended=record.ended and max(record.ended, started),
            seen=started + record.elapsed if started and not record.ended else 0,
            chips=chips,
            accelerator_type=accelerator_type,
            hosts=hosts,
            labels=_labels(record.account, record.user, record.partition),
            failure=_failure(record, hosts) if has_failed else None,
        )


@lru_cache(2**14)
def _labels(account: str, user: str, partition: str) -> dict[str, str]:
    named = ("account", account), ("user", user), ("partition", partition)
    return {key: cut_name(value.strip()) for key, value in named if value.strip()}


def _tasks(job_ids: str) -> list[str]:
    if not (match := _WAITING_TASKS.fullmatch(job_ids)):
        raise ValueError(f"{job_ids!r:.60} is not a job's id")
    array, ranges = match.groups()
    if "..." in job_ids:
        # `sacct` cuts a long list short, perhaps inside a number.
        ranges = ranges.rpartition(",")[0]
    if count_numbers(ranges) > MAX_LISTED:
        raise ValueError(f"the array {array} has over {MAX_LISTED:,} waiting tasks")
    return [f"{array}_{int(task)}" for task in numbers_in(ranges)]


@lru_cache(2**12)
def _chips_in(resources: str) -> tuple[int, str]:
    """A typed GPU is listed twice, if the cluster also tracks them all."""
    counts = {
        kind: round(float(count) * (1_024 if unit else 1))
        for kind, count, unit in _CHIPS.findall(resources)
    }
    total = counts.pop("", 0)
    return total or sum(counts.values()), cut_name("+".join(sorted(counts)))


def _failure(record: Record, hosts: str) -> EventBatch.Failure:
    reason, evidence = _REASON_BY_STATE[record.state], f"Slurm's state is {record.state}"
    status, _, signal = record.exit_code.partition(":")
    if reason == Reason.UNKNOWN and signal.isdecimal() and int(signal):
        reason, evidence = Reason.KILLED, f"signal {signal:.3}"
    elif reason == Reason.UNKNOWN and status.isdecimal():
        evidence = f"exit status {status:.3}"
    # Before 23.02, Slurm does not say which of several nodes failed.
    host = record.failed_node or (hosts_in(hosts)[0] if count_hosts(hosts) == 1 else "")
    return EventBatch.Failure(
        reason=reason.value, evidence=evidence, host=cut_name(host), is_from_scheduler=True
    )
