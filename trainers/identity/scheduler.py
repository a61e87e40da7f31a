"""What the scheduler's variables say of this job: its id, its labels, and a pod's place in it."""

import os
import re
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

from goodstream.common.formatting import as_name
from goodstream.common.hosts import pod_id
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_LABELS

_SLURM_LABELS = {
    "account": "SLURM_JOB_ACCOUNT",
    "user": "SLURM_JOB_USER",
    "partition": "SLURM_JOB_PARTITION",
}
# A heterogeneous job goes by its first component.
_SLURM_IDS = ("SLURM_JOB_ID_HET_GROUP_0", "SLURM_JOB_ID_PACK_GROUP_0", "SLURM_JOB_ID")
_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def add_scheduler(settings: EventBatch.JobSettings) -> None:
    labels = {}
    if job_id := slurm_id():
        restarts = _number("SLURM_RESTART_COUNT") or "0"
        settings.scheduler_id, settings.scheduler_attempt = job_id, f"{job_id}/{restarts}"
        labels = {key: os.environ.get(variable, "") for key, variable in _SLURM_LABELS.items()}
    elif "KUBERNETES_SERVICE_HOST" in os.environ:
        settings.scheduler_id = pod_id(_namespace(), socket.gethostname())
        labels = {"namespace": _namespace()}
    for key, value in labels.items():
        if as_name(value) and key not in settings.labels and len(settings.labels) < MAX_LABELS:
            settings.labels[key] = as_name(value)


def slurm_id() -> str:
    """As `sacct` prints it. Empty outside Slurm."""
    array, task = _number("SLURM_ARRAY_JOB_ID"), _number("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array and task else next(filter(None, map(_number, _SLURM_IDS)), "")


def tpu_host_rank() -> int | None:
    """Zero for the first host of the first slice, as GKE and XPK number them."""
    worker, part = _number("TPU_WORKER_ID"), _number("MEGASCALE_SLICE_ID")
    hosts = len(os.environ.get("TPU_WORKER_HOSTNAMES", "").split(","))
    return int(part or 0) * hosts + int(worker or pod_index()) if worker or part else None


def pod_index() -> int:
    """In an indexed Job, whose pods may be one job's hosts or the tasks of a sweep."""
    return int(_number("JOB_COMPLETION_INDEX") or 0)


@cache
def _namespace() -> str:
    with suppress(OSError, ValueError):
        return _NAMESPACE_FILE.read_text().strip()
    return ""


def _number(variable: str) -> str:
    text = os.environ.get(variable, "")
    return text if re.fullmatch(r"[0-9]{1,9}", text) else ""
