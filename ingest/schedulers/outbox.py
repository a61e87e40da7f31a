"""Which of the allocations that a collector finds are worth sending."""

import time
from collections.abc import Callable, Iterable

from goodstream.accounting.allocations.store import REPEAT_SECONDS, Allocation
from goodstream.ingest.batches import allocation_batches
from goodstream.protos.events_pb2 import EventBatch

# A poll finds an ended job for a while.
_REMEMBERED_SECONDS = 3_600

_Key = tuple[str, str, int]


class Outbox:
    def __init__(self) -> None:
        self._waiting: dict[_Key, Allocation] = {}
        # A digest of what was last taken, and when.
        self._taken: dict[_Key, tuple[int, float]] = {}

    def offer(self, allocations: Iterable[Allocation]) -> None:
        now = time.monotonic()
        for each in allocations:
            key = each.id, each.part, each.started
            digest = hash((each.job, each.ended, each.chips, each.hosts, each.failure.reason))
            taken, at = self._taken.get(key, (None, now))
            if digest != taken or (not each.ended and now - at >= REPEAT_SECONDS):
                self._waiting[key], self._taken[key] = each, (digest, now)

    def send(self, send: Callable[[EventBatch], None]) -> int:
        """Says how many went. If `send` raises, the rest wait for the next call."""
        count = len(self._waiting)
        for batch in allocation_batches(list(self._waiting.values())):
            send(batch)
            for each in batch.allocations:
                del self._waiting[each.id, each.part, each.started]
        oldest = time.monotonic() - _REMEMBERED_SECONDS
        self._taken = {key: each for key, each in self._taken.items() if each[1] > oldest}
        return count
