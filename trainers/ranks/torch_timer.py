"""A PyTorch rank's own time: its step, less the time for which collectives held it up."""

from collections import deque
from itertools import pairwise
from threading import get_ident
from time import time_ns
from typing import TYPE_CHECKING, Any

from goodstream.trainers.ranks.timer import MeasuringTimer, Step

if TYPE_CHECKING:
    from goodstream.trainers.job import Job

_COMPUTING, _LOADING, _WAITING = range(3)
# Beyond this many in a step, they would take too much time and memory.
_MAX_MARKS = 20_000
# The host is seldom more than a few steps ahead of its device.
_MAX_UNFINISHED_STEPS = 64

# A time or a CUDA event, and what the rank did from then on.
_Mark = tuple[Any, int]


class _Stream:
    """The CUDA stream that computes. It is timed with events that are only ever queried.

    The host's times say little: it runs ahead, and then waits for everything at once in `item()`.
    The stream stands still while it waits for a collective, and while the host is late.
    """

    def __init__(self, cuda: Any, device: int) -> None:
        self._cuda, self._device = cuda, device
        self._stream = cuda.current_stream(device)

    def is_held_up_by(self, stream: object) -> bool:
        """FSDP's collectives run on other streams, and cost nothing until this one waits."""
        if stream is None:
            stream = self._cuda.current_stream(self._device)
        return bool(self._stream == stream)

    def record(self) -> Any:
        """None during a capture. An event would become part of the graph."""
        if self._cuda.is_current_stream_capturing():
            return None
        event = self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event


def _training_stream(cuda: Any) -> _Stream | None:
    """A script need not set the current device, and an event on another would take its memory."""
    devices = range(cuda.device_count() if cuda.is_initialized() else 0)
    used = [(size, device) for device in devices if (size := cuda.memory_allocated(device))]
    return _Stream(cuda, max(used)[1]) if used else None


class TorchTimer(MeasuringTimer):
    """Marks each change between computing, loading and waiting, and adds up a step once it ran."""

    def __init__(self, job: "Job", rank: int, torch: Any) -> None:
        super().__init__(job, rank)
        self._torch = torch
        # On a CPU there is none: the training thread does the work and the waiting itself.
        self._stream: _Stream | None = None
        self._has_looked_for_stream = False
        # Of the step under way. There are none while it cannot be measured.
        self._marks: list[_Mark] = []
        self._unfinished: deque[tuple[Step, list[_Mark]]] = deque(maxlen=_MAX_UNFINISHED_STEPS)
        self._open_waits = 0
        self._has_waited = False

    def load_changed(self, micros: int) -> None:
        if not self._open_waits:
            self._mark(micros)

    def wait_began(self, stream: object = None) -> bool:
        """Says whether it counts, and `wait_ended` is to follow. Waits may nest.

        Args:
            stream: the CUDA stream that is made to wait, or None if this thread calls a collective.
        """
        try:
            # A save in the background has collectives too.
            is_training = get_ident() == self._job.training_thread or self._is_in_backward()
            if not (self._marks and is_training):
                return False
            if not (self._stream.is_held_up_by(stream) if self._stream else stream is None):
                return False
        except Exception as error:
            self.stop(error)
            return False
        self._open_waits += 1
        self._has_waited = True
        if self._open_waits == 1:
            self._mark()
        return True

    def wait_ended(self) -> None:
        if self._open_waits:
            self._open_waits -= 1
            if not self._open_waits:
                self._mark()

    def _is_in_backward(self) -> bool:
        """With CUDA, the pass runs on a thread of torch's."""
        return bool(self._torch._C._current_graph_task_id() != -1)

    def _mark(self, micros: int = 0, is_first: bool = False) -> None:
        """At the present, by default. A stream can be marked at no other time."""
        marks, job, moment = self._marks, self._job, None
        if (marks or is_first) and len(marks) < _MAX_MARKS and not self.has_stopped:
            try:
                moment = self._stream.record() if self._stream else micros or time_ns() // 1000
            except Exception as error:
                self.stop(error)
        if moment is None or not job.has_stepped:
            marks.clear()
        elif self._open_waits:
            marks.append((moment, _WAITING))
        else:
            marks.append((moment, _LOADING if job.load_began_micros else _COMPUTING))

    def _end_step(self, step: Step | None) -> None:
        # Not before, since a loop may first use its device in its first step.
        if not self._has_looked_for_stream:
            self._stream, self._has_looked_for_stream = _training_stream(self._torch.cuda), True
        marks, has_waited = self._marks, self._has_waited
        # A backward pass that raised has left its wait open.
        self._marks, self._has_waited, self._open_waits = [], False, 0
        self._mark(is_first=True)
        if not self._marks:
            # A query would spoil a capture.
            return
        # With no wait in sight, the ranks do not hold each other up, or do so where we cannot see.
        if step and marks and has_waited:
            self._unfinished.append((step, marks + self._marks))
        while self._unfinished and self._has_run(self._unfinished[0][1]):
            self._add_up(*self._unfinished.popleft())

    def _has_run(self, marks: list[_Mark]) -> bool:
        last_moment, _ = marks[-1]
        return self._stream is None or bool(last_moment.query())

    def _add_up(self, step: Step, marks: list[_Mark]) -> None:
        own_micros = data_micros = 0
        for (first, state), (second, _) in pairwise(marks):
            if state != _WAITING:
                micros = 1000 * first.elapsed_time(second) if self._stream else second - first
                own_micros += micros
                data_micros += micros if state == _LOADING else 0
        self._report(step, round(own_micros), round(data_micros))
