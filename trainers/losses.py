"""Reads each step's loss without making the training loop wait, and says when it has diverged.

Only the first rank's loss is seen, on a CPU or CUDA for torch, and of accumulated batches only the
last one's.
"""

import contextlib
import math
import sys
from itertools import cycle
from typing import Any

from goodstream.common.divergence import Divergence
from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.events import Event


class Losses:
    """`most_held` is how many may be on their way from a GPU at once."""

    def __init__(self, sender: Sender, most_held: int) -> None:
        self._sender, self._most_held = sender, most_held
        self._divergence = Divergence()
        self._pinned: cycle[Any] | None = None

    def start_anew(self) -> None:
        self._divergence = Divergence()

    def take(self, value: Any) -> Any:
        """On the training thread. A float, or what to `read` once the step is done, or None."""
        if isinstance(value, dict):
            value = value.get("loss")
        if value is None or hasattr(value, "block_until_ready"):
            return value
        if isinstance(value, float):
            return float(value)
        if isinstance(value, int):
            return 0.0
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch is not None and isinstance(value, torch.Tensor):
            return self._take_tensor(torch, value)
        if numpy is not None and isinstance(value, numpy.generic | numpy.ndarray):
            return _number_in(value)
        return None

    def read(self, step: int, start_micros: int, loss: Any) -> None:
        """`loss` is what `take` gave. Unless it is a float, its step must be done."""
        number = loss if type(loss) is float else _number_in(loss)
        if number is None:
            return
        if change := self._divergence.observe(step, start_micros, math.isfinite(number)):
            self._sender.publish(
                Event(kind=change.kind, step=change.step, time_micros=change.time_micros)
            )

    def _take_tensor(self, torch: Any, tensor: Any) -> Any:
        # To read all of a DTensor, or any other subclass, might start or await a collective.
        tensor = getattr(tensor, "_local_tensor", tensor)
        if type(tensor) is not torch.Tensor or tensor.numel() != 1:
            return None
        if not tensor.is_floating_point():
            return None
        if tensor.is_cpu:
            return tensor.item()
        if not tensor.is_cuda:
            return None
        with torch.cuda.device(tensor.device):
            if torch.cuda.is_current_stream_capturing():
                return None
            if self._pinned is None:
                # Only a copy to pinned memory does not wait. It is kept, since to free it would
                # record an event on the stream, perhaps during a capture.
                memory = torch.zeros(
                    self._most_held, dtype=torch.float32, device="cpu", pin_memory=True
                )
                self._pinned = cycle(memory.unbind())
            return next(self._pinned).copy_(tensor.detach().reshape(()).float(), non_blocking=True)


def _number_in(array: Any) -> float | None:
    # It may have been donated, lie on other hosts, or hold no number.
    with contextlib.suppress(Exception):
        if math.prod(array.shape) == 1:
            if hasattr(array, "block_until_ready"):
                # For this thread only. `jax.device_get` passes the guard too, at twice the cost.
                with sys.modules["jax"].transfer_guard_device_to_host("allow"):
                    array = sys.modules["numpy"].asarray(array)
            return float(array.item())
    return None
