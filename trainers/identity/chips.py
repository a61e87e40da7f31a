"""How many accelerator chips the whole job has. A CPU is no chip, and nor is a process.

This only looks at what the trainer has set up. It never imports or initialises a framework.
"""

import contextlib
import math
import os
import re
import sys
from typing import NamedTuple

from goodstream.common.formatting import as_name
from goodstream.trainers.identity import slurm

_TOPOLOGY = re.compile(r"\d{1,2}(?:x\d{1,2}){1,2}")


class Chips(NamedTuple):
    """A count of 0 is unknown."""

    number: int = 0
    kind: str = ""


def allocated(slurm_tasks: int | None = None) -> Chips:
    """By the scheduler's variables. `slurm_tasks` is the job's number of them, if that is known."""
    topology = os.environ.get("TPU_TOPOLOGY", "")
    if _TOPOLOGY.fullmatch(topology):
        # GKE gives each slice's shape in chips.
        slices = os.environ.get("MEGASCALE_NUM_SLICES", "")
        shape = [*topology.split("x"), slices if re.fullmatch(r"\d{1,3}", slices) else "1"]
        return Chips(math.prod(map(int, shape)))
    return Chips(slurm.gpus(slurm_tasks))


def in_use() -> Chips | None:
    for ask in _of_jax, _of_torch:
        # The framework may be half imported, or have lost its devices.
        with contextlib.suppress(Exception):
            if found := ask():
                return found
    return None


def _of_jax() -> Chips | None:
    backends = sys.modules.get("jax._src.xla_bridge")
    if not (backends and backends.backends_are_initialized()):
        return None
    devices = backends.devices()
    first = devices[0]
    if first.platform == "cpu":
        return None
    if hasattr(first, "core_on_chip"):
        # Some TPU chips are two devices.
        devices = [each for each in devices if each.core_on_chip == 0]
    return Chips(len(devices), as_name(first.device_kind))


def _of_torch() -> Chips | None:
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return None
    # A process may see more GPUs than it uses.
    used = [each for each in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(each)]
    if not used:
        return None
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks = torch.distributed.get_world_size()
    else:
        ranks = int(os.environ.get("WORLD_SIZE") or 1)
    return Chips(ranks * len(used), as_name(torch.cuda.get_device_name(used[0])))
