"""Finds out which process of its job this is. Only the first publishes."""

import os
import sys

# Open MPI's comes first: all that `mpirun` starts in a Slurm job inherit one SLURM_PROCID.
_LAUNCHER_VARIABLES = ("OMPI_COMM_WORLD_RANK", "SLURM_PROCID")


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
        if "WORLD_SIZE" in os.environ and os.environ.get("RANK", "").isdecimal():  # torchrun
            return int(os.environ["RANK"])
        torch = sys.modules.get("torch.distributed")
        if torch and torch.is_available() and torch.is_initialized():
            return int(torch.get_rank())
        backends = sys.modules.get("jax._src.xla_bridge")
        if backends and backends.backends_are_initialized():
            # A JAX that knows of no other process may still be one task of many.
            is_alone = backends.process_count() == 1
            return (launcher_rank() or 0) if is_alone else int(backends.process_index())
    except AttributeError:  # Another thread is still importing the module.
        pass
    return None


def launcher_rank() -> int | None:
    """The task's number under Open MPI or Slurm. A task may start several ranks of its own."""
    numbers = (os.environ.get(name, "") for name in _LAUNCHER_VARIABLES)
    return next((int(number) for number in numbers if number.isdecimal()), None)


def answer_is_coming() -> bool:
    """Whether a framework is loaded that may yet say that this process is one of many."""
    return "jax" in sys.modules or "torch" in sys.modules
