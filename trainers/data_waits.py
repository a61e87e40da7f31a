"""Measures how long loads keep the device waiting, in a loop that gives no results of its steps.

From the host's times alone, a load that the device waits for looks like one that it works through.
So as a load begins, this looks for work that is still queued, and notes when that is done.
"""

import sys
import time
from typing import Any

from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.device_clock import CudaEvent, DeviceClock
from goodstream.trainers.events import Event

# A load or a wait matters if it is this long, and this share of the time since the last load.
_LEAST_MICROS = 2_000
_LEAST_SHARE = 0.01
# Looking takes at most one part in this many of the training thread's time.
_LOOKS_APART = 200
# Waits count as measured while so many loads that matter were looked at for each that was not.
_SEEN_FOR_EACH_MISSED = 4
# These queue work that cannot be seen from here.
_OTHER_FRAMEWORKS = ("torch_xla", "torch_npu", "habana_frameworks", "tensorflow", "mlx", "cupy")


class DataWaits:
    """Used from the training thread. A loop whose loads are short is never looked at."""

    def __init__(self, sender: Sender, clock: DeviceClock) -> None:
        self._sender, self._clock = sender, clock
        self._began_micros = self._ended_micros = self._next_look_micros = 0
        self._last_mattered = True
        self._has_looked = False
        self._seen = 0
        # So far: the loads that mattered but were not looked at, and the waits in the others.
        self.missed_loads = self.waited_micros = 0

    @property
    def are_measured(self) -> bool:
        return self._seen > _SEEN_FOR_EACH_MISSED * self.missed_loads

    def load_began(self, micros: int) -> None:
        self._began_micros, self._has_looked = micros, False
        if self._last_mattered and micros >= self._next_look_micros:
            self._look(micros)

    def load_ended(self, micros: int) -> bool:
        """Says whether `are_measured` has changed."""
        began, self._began_micros = self._began_micros, 0
        least = max(_LEAST_MICROS, _LEAST_SHARE * (micros - (self._ended_micros or began)))
        self._ended_micros, self._last_mattered = micros, micros - began >= least
        if not (began and self._last_mattered):
            return False
        were_measured = self.are_measured
        if not self._has_looked:
            self.missed_loads += 1
        else:
            self._seen += 1
            idle = self._clock.idle_since_micros
            if idle is not None and micros - idle >= least:
                wait = Event(kind=Event.DATA_WAIT, time_micros=idle, duration_micros=micros - idle)
                self._sender.publish(wait)
                self.waited_micros += wait.duration_micros
        return self.are_measured != were_measured

    def _look(self, micros: int) -> None:
        started_ns = time.thread_time_ns()
        try:
            if (queued := _queued_work()) is not None:
                self._clock.watch_until_idle(queued, micros)
                self._has_looked = True
        except Exception as error:
            self._sender.warn_once("waits", f"cannot measure waits for data: {error!r}")
        if self._seen:
            cost_micros = (time.thread_time_ns() - started_ns) // 1000
            self._next_look_micros = micros + _LOOKS_APART * cost_micros


def _queued_work() -> list[Any] | None:
    """What to wait for until the device is idle, or None if that cannot be known."""
    backends, torch = sys.modules.get("jax._src.xla_bridge"), sys.modules.get("torch")
    if backends and backends.backends_are_initialized():
        return [each for each in sys.modules["jax"].live_arrays() if not each.is_ready()]
    if torch and torch.cuda.is_initialized():
        return [CudaEvent(torch, None)]
    has_other_device = torch and (torch.backends.mps.is_available() or torch.xpu.is_initialized())
    if has_other_device or any(name in sys.modules for name in _OTHER_FRAMEWORKS):
        return None
    # With no accelerator, the training thread does the work itself.
    return []
