"""Finds out which process of its job this is. Only the first publishes."""

import math
import os
import sys
import time

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_RANK
from goodstream.trainers.events import this_host
from goodstream.trainers.identity import scheduler, slurm

# A job that hangs before it knows its rank shows after this long, from every host.
LONGEST_HOLD_SECONDS = 300.0
# Under `srun`, a program that has loaded one of these has its task's number as its rank.
_MPI_MODULES = ("mpi4py.MPI", "horovod")
_ROLE = "trainer"


class Rank:
    """A trainer's, by its framework, its launcher, or else the names of Slurm's tasks.

    Attributes:
        tasks: those of the job, once it has come to their names.
    """

    def __init__(self, has_default_name: bool) -> None:
        self._has_default_name = has_default_name
        self._by_framework: int | None = None
        self._has_stepped = False
        self._hold_until = math.inf
        self.tasks: list[int] | None = None

    def hold(self) -> None:
        """From now until `release`, or for five minutes, `find` may wait to learn better."""
        self._hold_until = time.monotonic() + LONGEST_HOLD_SECONDS

    def release(self) -> None:
        self._hold_until = 0

    def name_at_first_step(self, name: str) -> str:
        """A task that takes steps without having joined the others is a job of its own."""
        if self._has_stepped:
            return name
        self._has_stepped, self.tasks = True, None
        is_alone = self._has_default_name and framework_rank() is None and launcher_rank() is None
        return slurm.with_task(name) if is_alone else name

    def find(self, name: str) -> int | None:
        """None while it waits. It can take a few seconds."""
        may_wait = time.monotonic() < self._hold_until
        if self._by_framework is None:
            self._by_framework = framework_rank()
        if self._by_framework is not None:
            return self._by_framework
        is_coming = "jax" in sys.modules or "torch" in sys.modules
        if (rank := launcher_rank()) is not None:
            return None if may_wait and is_coming else rank
        if index := scheduler.pod_index():
            # A framework that takes steps without having joined the other pods is in a sweep.
            is_in_sweep = is_coming and self._has_stepped
            return None if may_wait else 0 if is_in_sweep else index
        if may_wait:
            if not self._has_default_name:
                slurm.announce(_ROLE, name)
            return None if is_coming or slurm.task() else 0
        tasks = self.tasks
        if tasks is None:
            # Without a shared home, to be wrong here must not leave steps unpublished.
            is_apart = self._has_stepped and (self._has_default_name or slurm.task() > 0)
            self.tasks = tasks = slurm.tasks_named(_ROLE, name, with_silent=not is_apart)
        return tasks.index(slurm.task())


def framework_rank() -> int | None:
    """The rank, or None if no framework has one yet. Never imports or initialises one.

    Asking `jax.process_index()` too early would start the backend, and the trainer's own
    `jax.distributed.initialize()` would then fail. JAX has no public way to ask whether it is
    too early, so this reads two of its private modules.
    """
    try:
        if distributed := sys.modules.get("jax._src.distributed"):
            state = distributed.global_state
            if state.process_id or state.client is not None:
                return int(state.process_id)
        torch = sys.modules.get("torch.distributed")
        if torch and torch.is_available() and torch.is_initialized():
            return int(torch.get_rank())
        # Without `torchrun`'s own variable, this may number the pods, each with several ranks.
        if "LOCAL_RANK" in os.environ and (rank := _rank_variable()) is not None:
            return rank
        backends = sys.modules.get("jax._src.xla_bridge")
        if backends and backends.backends_are_initialized():
            if backends.process_count() > 1:
                return int(backends.process_index())
            # A JAX that knows of no other process may still be one task of many.
            return None if slurm.task_count() > 1 else launcher_rank() or 0
    except AttributeError:  # Another thread is still importing the module.
        pass
    return None


def launcher_rank() -> int | None:
    """That of MPI, of a pod or of a TPU's host. A framework may yet know better."""
    # All that `mpirun` starts in a Slurm job inherit one SLURM_PROCID, so Open MPI's comes first.
    rank = os.environ.get("OMPI_COMM_WORLD_RANK", "")
    if rank.isdecimal():
        return int(rank)
    if any(name in sys.modules for name in _MPI_MODULES):
        return slurm.task()
    pod = _rank_variable()
    return scheduler.tpu_host_rank() if pod is None else pod


def _rank_variable() -> int | None:
    rank = os.environ.get("RANK", "")
    return int(rank) if "WORLD_SIZE" in os.environ and rank.isdecimal() else None


def this_rank() -> int | None:
    """What a framework, a launcher or Slurm says by now."""
    task = slurm.task() if "SLURM_PROCID" in os.environ else None
    rank = next(
        (each for each in (framework_rank(), launcher_rank(), task) if each is not None), None
    )
    return rank if rank is None or rank < 2**31 else None


def this_local_rank() -> int | None:
    """Among the ranks of this host, if whatever started this process says so."""
    names = ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"]
    if slurm.task_count() > 1 and this_rank() == slurm.task():
        names.append("SLURM_LOCALID")
    values = (os.environ.get(name, "") for name in names)
    return next((min(int(value), MAX_RANK) for value in values if value.isdecimal()), None)


def count_ranks() -> int:
    """Of the job, as a framework or a launcher says by now. Zero if none does."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return int(torch.get_world_size())
    backends = sys.modules.get("jax._src.xla_bridge")
    if backends and backends.backends_are_initialized() and backends.process_count() > 1:
        return int(backends.process_count())
    names = "OMPI_COMM_WORLD_SIZE", "WORLD_SIZE", "SLURM_NTASKS"
    sizes = (os.environ.get(name, "") for name in names)
    return next((min(int(size), MAX_RANK + 1) for size in sizes if size.isdecimal()), 0)


def own_host(rank: int) -> str:
    """Empty unless this process is that rank."""
    return this_host() if rank == this_rank() else ""


def this_process() -> EventBatch.Process:
    return EventBatch.Process(host=this_host(), pid=os.getpid(), rank=this_rank())
