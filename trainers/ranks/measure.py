"""Starts measuring this rank's own time, in whichever framework has joined the other ranks."""

import sys
from typing import TYPE_CHECKING

from goodstream.trainers.ranks import torch_waits
from goodstream.trainers.ranks.jax_timer import JaxTimer
from goodstream.trainers.ranks.timer import RankTimer, warn_unmeasured
from goodstream.trainers.ranks.torch_timer import TorchTimer

if TYPE_CHECKING:
    from goodstream.trainers.job import Job

# Those of CPUs and CUDA. On another device the host runs ahead by a time that we cannot know.
_TORCH_BACKENDS = {"gloo", "mpi", "nccl", "ucc"}
NO_TIMER = RankTimer()


def attach(job: "Job") -> RankTimer:
    """At an attempt's first step, on the training thread. Never raises."""
    try:
        return NO_TIMER if job.rank_times.are_given else _timer(job)
    except Exception as error:
        warn_unmeasured(job, error)
        return NO_TIMER


def _timer(job: "Job") -> RankTimer:
    backends = sys.modules.get("jax._src.xla_bridge")
    if backends and backends.backends_are_initialized() and backends.process_count() > 1:
        return JaxTimer(job, int(backends.process_index()))
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return NO_TIMER
    # As in "cpu:gloo,cuda:nccl".
    names = {each.rpartition(":")[2] for each in distributed.get_backend_config().split(",")}
    if distributed.get_world_size() == 1 or not names <= _TORCH_BACKENDS:
        return NO_TIMER
    timer = TorchTimer(job, int(distributed.get_rank()), sys.modules["torch"])
    torch_waits.tell(timer)
    return timer
