"""A PyTorch rank's own time: its step, less the time for which collectives held it up."""

from collections import deque
from itertools import pairwise
from threading import get_ident
from typing import TYPE_CHECKING, Any

from goodstream.trainers.events import now_micros
from goodstream.trainers.ranks.timer import MeasuringTimer, Step, unless_stopped

if TYPE_CHECKING:
    from goodstream.trainers.job import Job

_COMPUTING, _LOADING, _WAITING = range(3)
# Beyond this many in a step, they would take too much time and memory.
_MAX_MARKS = 20_000
# The host is seldom more than a few steps ahead of its device.
_MAX_UNFINISHED_STEPS = 64

# A moment, and what the rank did from then on.
_Mark = tuple[Any, int]


class _HostClock:
    """On a CPU, the training thread does the work and the waiting itself."""

    def is_usable(self) -> bool:
        return True

    def is_held_up(self, stream: object) -> bool:
        """By a wait of that CUDA stream, or by a collective that this thread calls if None."""
        return stream is None

    def mark(self, micros: int) -> Any:
        return micros

    def has_passed(self, mark: Any) -> bool:
        return True

    def micros_between(self, first: Any, second: Any) -> float:
        return float(second - first)


class _CudaClock:
    """Times the stream that computes, with events that are only ever queried.

    The host's times say little: it runs ahead, and then waits for everything at once in `item()`.
    The stream stands still while it waits for a collective, and while the host is late.
    """

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        # A script need not set the current device, and an event on another would take its memory.
        self._device = max(range(cuda.device_count()), key=cuda.memory_allocated)
        self._stream = cuda.current_stream(self._device)

    def is_usable(self) -> bool:
        """An event would become part of a graph, and a query would spoil its capture."""
        return not self._cuda.is_current_stream_capturing()

    def is_held_up(self, stream: object) -> bool:
        """FSDP's collectives run on other streams, and cost nothing until this one waits."""
        if stream is None:
            stream = self._cuda.current_stream(self._device)
        return bool(self._stream == stream)

    def mark(self, micros: int) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def has_passed(self, mark: Any) -> bool:
        return bool(mark.query())

    def micros_between(self, first: Any, second: Any) -> float:
        return 1000 * float(first.elapsed_time(second))


_Clock = _HostClock | _CudaClock


class TorchTimer(MeasuringTimer):
    """Marks each change between computing, loading and waiting, and adds up a step once it ran."""

    def __init__(self, job: "Job", rank: int, torch: Any) -> None:
        super().__init__(job, rank)
        self._torch = torch
        self._clock: _Clock | None = None
        # Of the step under way. There are none while it cannot be measured.
        self._marks: list[_Mark] = []
        self._unfinished: deque[tuple[Step, list[_Mark]]] = deque(maxlen=_MAX_UNFINISHED_STEPS)
        self._open_waits = 0

    @unless_stopped
    def load_changed(self, micros: int) -> None:
        if not self._open_waits:
            self._mark(self._work(), micros)

    @unless_stopped
    def wait_began(self, stream: object = None) -> bool:
        """Says whether it counts, and `wait_ended` is to follow. Waits may nest."""
        if not (self._marks and self._clock and self._is_training_thread()):
            return False
        if not self._clock.is_held_up(stream):
            return False
        self._open_waits += 1
        if self._open_waits == 1:
            self._mark(_WAITING, now_micros())
        return True

    @unless_stopped
    def wait_ended(self) -> None:
        if self._open_waits == 1:
            self._mark(self._work(), now_micros())
        self._open_waits = max(self._open_waits - 1, 0)

    @unless_stopped
    def _end_step(self, step: Step | None) -> None:
        # Not before, since a loop may first use its device in its first step.
        clock = self._clock = self._clock or self._choose_clock()
        # A backward pass that raised has left its wait open.
        marks, self._marks, self._open_waits = self._marks, [], 0
        if not clock.is_usable():
            return
        self._marks.append((clock.mark(now_micros()), self._work()))
        # With no wait in sight, the ranks do not hold each other up, or do so where we cannot see.
        if step and any(state == _WAITING for _, state in marks):
            self._unfinished.append((step, marks + self._marks))
        while self._unfinished and clock.has_passed(self._unfinished[0][1][-1][0]):
            self._add_up(clock, *self._unfinished.popleft())

    def _choose_clock(self) -> _Clock:
        cuda = self._torch.cuda
        if cuda.is_initialized() and any(map(cuda.memory_allocated, range(cuda.device_count()))):
            return _CudaClock(cuda)
        return _HostClock()

    def _is_training_thread(self) -> bool:
        """Or one that runs its backward pass. A save in the background has collectives too."""
        if get_ident() == self._job.training_thread:
            return True
        return bool(self._torch._C._current_graph_task_id() != -1)

    def _work(self) -> int:
        return _LOADING if self._job.load_began_micros else _COMPUTING

    def _mark(self, state: int, micros: int) -> None:
        if not (self._marks and self._clock):
            return
        if self._job.has_stepped and len(self._marks) < _MAX_MARKS and self._clock.is_usable():
            self._marks.append((self._clock.mark(micros), state))
        else:
            self._marks = []

    def _add_up(self, clock: _Clock, step: Step, marks: list[_Mark]) -> None:
        own_micros = data_micros = 0.0
        for (first, state), (second, _) in pairwise(marks):
            if state != _WAITING:
                micros = clock.micros_between(first, second)
                own_micros += micros
                data_micros += micros if state == _LOADING else 0
        self._report(step, round(own_micros), round(data_micros))
