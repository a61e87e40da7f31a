"""Notes when the device finishes each step, without making the training loop wait."""

import contextlib
import queue
import sys
import threading
import time
from collections import deque
from typing import Any

from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.events import Event, now_micros

_STEP_DONE = Event.STEP_DONE
# JAX queues up to 32 steps. Beyond this many the oldest results are let go, and go untimed.
_MAX_HELD = 40
_CONTAINERS = (dict, list, tuple)
# In place of a step: all the work that was queued when a load began.
_QUEUE = -1


class DeviceClock:
    """A thread waits for the results in turn, and lets go of each once it is ready.

    Whoever forks makes a new one in the child.
    """

    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._held: deque[tuple[int, Any]] = deque(maxlen=_MAX_HELD)
        # True asks the thread to look at what is held, and False to end.
        self._wakeups: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        # One that was told to end, but may still be waiting for the device.
        self._ending: threading.Thread | None = None
        self.has_results = False
        # Since when the work of the last `watch_until_idle` has been done, or None if it is not.
        self.idle_since_micros: int | None = 0
        self._awaits_queue = self._is_queue_newest = False

    def watch(self, step: int, value: Any) -> None:
        """Raises what a broken value or framework raises."""
        self.has_results = True
        pending = _unless_ready(value)
        if pending is None:
            # On the training thread, even the call of `now_micros` can be measured.
            self._sender.add(_STEP_DONE, time.time_ns() // 1000, step)
        else:
            self._hold(step, pending)

    def watch_until_idle(self, queued: list[Any], micros: int) -> None:
        """Sets `idle_since_micros`. While earlier work is awaited, no more arrays are held."""
        self.idle_since_micros = None if queued else micros
        if self._awaits_queue:
            self._is_queue_newest = False
        elif queued:
            self._awaits_queue = self._is_queue_newest = True
            self._hold(_QUEUE, queued)

    def _hold(self, step: int, pending: Any) -> None:
        self._held.append((step, pending))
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

    def join(self, timeout_seconds: float) -> None:
        """After `stop`. A thread that leaves JAX's code as the interpreter exits would abort it."""
        if self._ending is not None:
            self._ending.join(timeout_seconds)

    def _run(self, held: deque[tuple[int, Any]], wakeups: queue.SimpleQueue[bool]) -> None:
        goes_on = True
        while goes_on:
            goes_on = wakeups.get()
            # `stop` may empty it at any time.
            with contextlib.suppress(IndexError):
                while True:
                    step, pending = held.popleft()
                    # After `stop` the job has ended, and an event would start its sender again.
                    is_done = self._wait_until_done(pending) and held is self._held
                    del pending
                    if step == _QUEUE:
                        if is_done and self._is_queue_newest:
                            self.idle_since_micros = now_micros()
                        self._awaits_queue = False
                    elif is_done:
                        self._sender.add(_STEP_DONE, now_micros(), step)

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


def _unless_ready(value: Any) -> Any:
    """What to wait for, or None if the step is done."""
    if hasattr(value, "block_until_ready"):
        try:
            return None if value.is_ready() else value
        except Exception:  # It was donated, or cannot say. The thread finds out.
            return value
    if value is None or isinstance(value, int | float):
        return None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return CudaEvent(torch, value.device) if value.is_cuda else None
    if torch is not None and isinstance(value, _CONTAINERS) and torch.cuda.is_initialized():
        return CudaEvent(torch, None)
    jax = sys.modules.get("jax")
    is_tree = jax is not None and not jax.tree_util.all_leaves([value])
    return value if is_tree else None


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
    """Ready when all that is queued on the current stream has run. It holds no tensor."""

    def __init__(self, torch: Any, device: Any) -> None:
        # Without `blocking`, waiting for it would spin a core.
        self._event = torch.cuda.Event(blocking=True)
        self._event.record(torch.cuda.current_stream(device))

    def block_until_ready(self) -> None:
        self._event.synchronize()
