"""Notes when the device finishes each step, without making the training loop wait."""

import contextlib
import ctypes
import os
import queue
import sys
import threading
import time
from collections import deque
from functools import cache
from itertools import chain, islice
from typing import Any

from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.events import Event, now_micros
from goodstream.trainers.losses import Losses

_STEP_DONE = Event.STEP_DONE
# JAX queues up to 32 steps. Beyond this many the oldest results are let go, and go untimed.
_MAX_HELD = 40
_CONTAINERS = (dict, list, tuple)
# In place of a step: all the work that was queued when a load began.
_QUEUE = -1
# How far a container is searched for a tensor.
_MAX_DEPTH, _MAX_WIDTH = 3, 8
# CUDA's CU_STREAM_CAPTURE_MODE_THREAD_LOCAL.
_IGNORE_OTHER_THREADS = 1

# A step, what to wait for unless it has been timed, its start, and its loss if that is to be read.
_Held = tuple[int, Any, int, Any]


class DeviceClock:
    """A thread waits for the results in turn, and lets go of each once it is ready.

    Whoever forks makes a new one in the child.
    """

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._held: deque[_Held] = deque(maxlen=_MAX_HELD)
        # One more is being waited for, and one more is being added.
        self._losses = Losses(sender, _MAX_HELD + 2)
        # True asks the thread to look at what is held, and False to end.
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        # One that was told to end, but may still be waiting for the device.
        self._ending: threading.Thread | None = None
        self.has_results = False
        # Since when the work of the last `watch_until_idle` has been done, or None if it is not.
        self.idle_since_micros: int | None = 0
        self._awaits_queue = self._is_queue_newest = False

    def watch(self, step: int, start_micros: int, value: Any) -> None:
        """Times the step, and reads its loss. Raises what a broken value or framework raises."""
        self.has_results = True
        if hasattr(value, "block_until_ready"):
            loss, pending = value, _unless_ready(value)
        else:
            # First, so that the event comes after the loss's copy.
            loss = self._losses.take(value)
            pending = _queued_work(value)
        if pending is None:
            # On the training thread, even the call of `now_micros` can be measured.
            self._sender.add(_STEP_DONE, time.time_ns() // 1000, step)
        if type(loss) is float:
            self._losses.read(step, start_micros, loss)
            loss = None
        if pending is not None or loss is not None:
            self._hold((step, pending, start_micros, loss))

    def watch_loss(self, step: int, start_micros: int, loss: Any) -> None:
        """For a step that is timed in another way. The loss is on the host, or a JAX array."""
        loss = self._losses.take(loss)
        if type(loss) is float:
            self._losses.read(step, start_micros, loss)
        elif loss is not None:
            self._hold((step, None, start_micros, loss))

    def watch_until_idle(self, queued: list[Any], micros: int) -> None:
        """Sets `idle_since_micros`. While earlier work is awaited, no more arrays are held."""
        self.idle_since_micros = None if queued else micros
        if self._awaits_queue:
            self._is_queue_newest = False
        elif queued:
            self._awaits_queue = self._is_queue_newest = True
            self._hold((_QUEUE, queued, 0, None))

    def _hold(self, held: _Held) -> None:
        self._held.append(held)
        if self._wakeups.empty():
            self._wakeups.put(True)
        if self._thread is None:
            thread = threading.Thread(
                target=self._run,
                args=(self._held, self._wakeups),
                name="goodstream-clock",
                daemon=True,
            )
            thread.start()
            self._thread = thread

    def stop(self, timeout_seconds: float) -> None:
        """Waits that long for the results that are held, lets go of them, and ends the thread."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self._wakeups.put(False)
            thread.join(timeout_seconds)
            self._ending = thread
            self._held.clear()
            self._awaits_queue = False
            # A thread that is stuck on a hung device keeps the old ones.
            self._held, self._wakeups = deque(maxlen=_MAX_HELD), queue.SimpleQueue()
        self._losses.start_anew()

    def join(self, timeout_seconds: float) -> None:
        """After `stop`. A thread that leaves JAX's code as the interpreter exits would abort it."""
        if self._ending is not None:
            self._ending.join(timeout_seconds)

    def _run(self, held: deque[_Held], wakeups: queue.SimpleQueue[bool]) -> None:
        goes_on = True
        while goes_on:
            goes_on = wakeups.get()
            # `stop` may empty it at any time.
            with contextlib.suppress(IndexError):
                while True:
                    self._see_through(held, *held.popleft())

    def _see_through(
        self, held: deque[_Held], step: int, pending: Any, start_micros: int, loss: Any
    ) -> None:
        is_done = self._wait_until_done(loss if pending is None else pending)
        # After `stop` the job has ended, and an event would start its sender again.
        is_done &= held is self._held
        if step == _QUEUE:
            if is_done and self._is_queue_newest:
                self.idle_since_micros = now_micros()
            self._awaits_queue = False
        elif is_done:
            if pending is not None:
                self._sender.add(_STEP_DONE, now_micros(), step)
            if loss is not None:
                self._losses.read(step, start_micros, loss)

    def _wait_until_done(self, pending: Any) -> bool:
        """Says whether it was seen to finish."""
        jax = sys.modules.get("jax")
        try:
            leaves = jax.tree_util.tree_leaves(pending) if jax else _as_list(pending)
            # A later step may have been given some of the arrays to overwrite.
            waited = [_wait_for(leaf) for leaf in leaves]
        except Exception as error:
            self._sender.warn_once("result", f"cannot time a step's result: {error!r}")
            return False
        return True in waited or False not in waited


def _unless_ready(array: Any) -> Any:
    try:
        return None if array.is_ready() else array
    except Exception:  # It was donated, or cannot say. The thread finds out.
        return array


def _queued_work(value: Any) -> Any:
    """For anything but a JAX array: what to wait for, or None if the step is done."""
    if value is None or isinstance(value, int | float):
        return None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return CudaEvent(torch, value.device) if value.is_cuda else None
    if torch is not None and isinstance(value, _CONTAINERS) and torch.cuda.is_initialized():
        return CudaEvent(torch, _gpu_of(value, _MAX_DEPTH))
    jax = sys.modules.get("jax")
    is_tree = jax is not None and not jax.tree_util.all_leaves([value])
    return value if is_tree else None


def _gpu_of(value: Any, depth: int) -> Any:
    """That of the loss, or else of the first tensor that is on one, or None."""
    if not isinstance(value, _CONTAINERS):
        return value.device if getattr(value, "is_cuda", False) else None
    items = chain([value.get("loss")], value.values()) if isinstance(value, dict) else value
    found = (_gpu_of(each, depth - 1) for each in islice(items, _MAX_WIDTH if depth else 0))
    return next((device for device in found if device is not None), None)


def _as_list(pending: Any) -> list[Any]:
    return pending if isinstance(pending, list) else [pending]


def _wait_for(leaf: Any) -> bool | None:
    """True once it is ready, False if it was donated or its step failed, None if it is no array."""
    if not hasattr(leaf, "block_until_ready"):
        return None
    try:
        leaf.block_until_ready()
    except Exception:
        return False
    return True


class CudaEvent:
    """Ready when all that is queued on a device's current stream has run. It holds no tensor.

    Args:
        device: None is the calling thread's current one.
    """

    def __init__(self, torch: Any, device: Any) -> None:
        self._cuda = cuda = torch.cuda
        self._device = cuda.current_device() if device is None else device
        self._event = None
        with cuda.device(self._device):
            # Work that is being captured does not run, and to wait for it would break the capture.
            if not cuda.is_current_stream_capturing():
                # Without `blocking`, waiting for it would spin a core.
                self._event = cuda.Event(blocking=True)
                self._event.record(cuda.current_stream())

    def block_until_ready(self) -> None:
        """Only for a thread of our own, since it changes the thread's device and capture mode."""
        if self._event is None:
            raise RuntimeError("the work was captured in a graph, and not run")
        # A new thread is on the first GPU, and would make a context there.
        self._cuda.set_device(self._device)
        _allow_waits_during_captures()
        self._event.synchronize()


def _allow_waits_during_captures() -> None:
    """By default a wait on any thread breaks a capture. Torch's NCCL watchdog opts out likewise."""
    if (driver := _cuda_driver()) is not None:
        mode = ctypes.c_int(_IGNORE_OTHER_THREADS)
        driver.cuThreadExchangeStreamCaptureMode(ctypes.pointer(mode))


@cache
def _cuda_driver() -> ctypes.CDLL | None:
    """Only if torch has loaded it. Torch has no function for a thread's capture mode."""
    try:
        return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None
