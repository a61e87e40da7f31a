"""Why Slurm is ending this job. Its signal is the same for a cancel, a dead node and a limit."""

import os
import re
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from goodstream.common.hosts import count_hosts, hosts_in
from goodstream.common.reasons import Reason, signature_in
from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.identity.scheduler import slurm_id

_TIMEOUT_SECONDS = 2
_TAIL_BYTES = 2**16
# An older line is an earlier attempt's.
_FRESH_SECONDS = 60
_ENDING = ("COMPLETING", "CANCELLED", "NODE_FAIL", "PENDING", "REQUEUED", "REQUEUE_HOLD")
# A second node asks too, since the first may be the one that has failed.
_ASKING_NODES = ("0", "1")


def should_ask() -> bool:
    """A thousand ranks must not all turn to the controller at once."""
    is_first_task = os.environ.get("SLURM_LOCALID", "0") == "0"
    return (
        bool(slurm_id()) and is_first_task and os.environ.get("SLURM_NODEID", "0") in _ASKING_NODES
    )


def why_ending(started: float) -> EventBatch.Failure | None:
    """None if the signal was not Slurm's, or nothing can be learnt. It may take a few seconds."""
    found = _from_controller(started) or _from_output()
    if found is None:
        return None
    reason, evidence = found
    host = _failed_node() if reason == Reason.HARDWARE else ""
    return EventBatch.Failure(
        reason=reason.value, evidence=evidence, host=host, is_from_scheduler=True
    )


def _from_controller(started: float) -> tuple[Reason, str] | None:
    fields = "State:|,Reason:|,RestartCnt:|,PreemptTime:|"
    job = f"--jobs={slurm_id()}"
    rows = [row.split("|") for row in _ask("squeue", job, "--states=all", f"--Format={fields}")]
    if not rows or len(rows[0]) < 4:
        return None
    state, reason, restarts, preempted = map(str.strip, rows[0][:4])
    if reason == "TimeLimit" or state == "TIMEOUT":
        return Reason.TIME_LIMIT, "Slurm's time limit"
    if preempted.isdecimal() and int(preempted) >= started - 1:
        return Reason.PREEMPTED, "Slurm preempted the job"
    if state not in _ENDING:
        return None
    if reason == "NodeDown" or state == "NODE_FAIL" or _down_nodes():
        return Reason.HARDWARE, "Slurm lost a node"
    if restarts != os.environ.get("SLURM_RESTART_COUNT", "0"):
        return Reason.PREEMPTED, "Slurm requeued the job"
    is_cancelled = state == "CANCELLED" or (state, reason) == ("COMPLETING", "None")
    return (Reason.CANCELLED, "Slurm cancelled the job") if is_cancelled else None


def _from_output() -> tuple[Reason, str] | None:
    """A container may lack Slurm's commands. Under `srun`, only the default file can be found."""
    default = Path(os.environ.get("SLURM_SUBMIT_DIR", ""), f"slurm-{slurm_id()}.out")
    for path in Path("/proc/self/fd/2"), default:
        with suppress(OSError, ValueError):
            if not path.is_file():
                continue
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
                text = file.read().decode(errors="replace")
            for line, stamp in re.findall(r"(CANCELLED AT (\S+).*)", text)[-1:]:
                age = time.time() - datetime.fromisoformat(stamp).timestamp()
                if abs(age) <= _FRESH_SECONDS and (fit := signature_in([line])):
                    return fit[0].reason, fit[0].words
    return None


def _failed_node() -> str:
    nodes = _down_nodes()
    return nodes[0] if len(nodes) == 1 else ""


def _down_nodes() -> list[str]:
    with suppress(KeyError, ValueError):
        own = os.environ["SLURM_JOB_NODELIST"]
        listed = ",".join(_ask("sinfo", f"--nodes={own}", "--states=down", "--format=%N"))
        if count_hosts(listed):
            return sorted(set(hosts_in(listed)))
    return []


def _ask(*command: str) -> list[str]:
    """Its lines, or none. The user's own defaults for these commands would change them."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SINFO_"))}
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        return subprocess.run(
            [*command, "--noheader"],
            env=variables | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
            # Slurm may signal the job's whole process group again.
            start_new_session=True,
        ).stdout.splitlines()
    return []
