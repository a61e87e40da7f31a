"""Which messages a crash of this process would lose.

Dataflow commits its state before it acknowledges a message. The local runner's state is in memory,
so its reader acknowledges only those whose effects are in the bucket.
"""

import threading
import time
from collections import defaultdict


class Unsaved:
    """The transforms tell it what they hold. A message is known by its publish time.

    It notes nothing until `start`, and so nothing on Dataflow.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.is_started = False
        # By the name of the backup that does not have them yet.
        self._held: defaultdict[str, set[int]] = defaultdict(set)
        # Their tick's snapshot or rejects may still be on their way to the bucket.
        self._released: list[tuple[float, set[int]]] = []
        self._flushed_seconds = 0.0

    def start(self) -> None:
        with self._lock:
            self.is_started, self._flushed_seconds = True, 0.0
            self._held.clear()
            self._released.clear()

    def hold(self, backup: str, published_micros: int) -> None:
        with self._lock:
            if self.is_started:
                self._held[backup].add(published_micros)

    def release(self, backup: str) -> None:
        with self._lock:
            if backup in self._held:
                self._released.append((time.time(), self._held.pop(backup)))

    def flush(self, seconds: float) -> None:
        """All that the graph put out before that time is in the bucket."""
        with self._lock:
            self._flushed_seconds = seconds
            self._released = [each for each in self._released if each[0] >= seconds]

    def now(self) -> tuple[float, set[int]]:
        """A message is saved if it was pulled before that time, and is not among those."""
        with self._lock:
            held = set[int]().union(*self._held.values(), *(each for _, each in self._released))
            return self._flushed_seconds, held


# The runner copies each DoFn, so they can share only what a module has.
UNSAVED = Unsaved()
