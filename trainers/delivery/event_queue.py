"""Events from when they are recorded until they are delivered, in bounded memory."""

import math
import threading
import time
from collections import deque

from goodstream.trainers.delivery.shedding import Entry, shed
from goodstream.trainers.events import Event

# About 8 MB of steps and data loads.
MAX_ENTRIES = 50_000
# Under the message limit even if every event has a name of the greatest length.
BATCH_ENTRIES = 2_000


class EventQueue:
    """Any thread or signal handler may extend it, by `entries.append`, without a lock.

    The methods change only the part of that list that they saw, in one slice operation.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        # A batch whose send failed may have arrived, so it is sent again as it is, never shed.
        self.sending: list[Entry] = []
        # Batches that a launcher may not have passed on yet, each after the time that it will have.
        self._sent: deque[tuple[float, list[Entry]]] = deque()
        self._sent_entries = self._dropped = 0
        self._front = threading.Lock()

    def batch_count(self) -> int:
        return bool(self.sending) + math.ceil(len(self.entries) / BATCH_ENTRIES)

    def next_batch(self) -> list[Entry]:
        """The oldest entries, and the same again until `confirm`."""
        with self._front:
            if not self.sending and (taken := self.entries[:BATCH_ENTRIES]):
                self.sending, self._dropped = self._with_notice(taken), 0
                del self.entries[: len(taken)]
            return self.sending

    def confirm(self, keep_seconds: float) -> None:
        """That batch has been sent. For so long, `rewind` can bring it back."""
        now = time.monotonic()
        self._sent.append((now + keep_seconds, self.sending))
        self._sent_entries += len(self.sending)
        self.sending = []
        while self._sent and (self._sent[0][0] <= now or self._sent_entries > MAX_ENTRIES):
            self._sent_entries -= len(self._sent.popleft()[1])

    def rewind(self, except_kinds: set[Event.Kind]) -> None:
        """Has the batches that are still kept sent again. Repeats change no figure."""
        sent = [entry for _, batch in self._sent for entry in batch if entry[0] not in except_kinds]
        with self._front:
            self.entries[:0] = sent + self.sending
            self.sending, self._sent, self._sent_entries = [], deque(), 0

    def undelivered(self) -> list[list[Entry]]:
        """The batches that are yet to be confirmed. Some may be empty."""
        with self._front:
            sending, entries = self.sending, self._with_notice(self.entries[:])
        starts = range(0, len(entries), BATCH_ENTRIES)
        return [sending, *(entries[start : start + BATCH_ENTRIES] for start in starts)]

    def shed(self) -> bool:
        """Halves the queue at least, if it is over its limit. Never waits for another thread."""
        if len(self.entries) <= MAX_ENTRIES or not self._front.acquire(blocking=False):
            return False
        try:
            seen = self.entries[:]
            kept = shed(seen, MAX_ENTRIES // 2)
            self.entries[: len(seen)] = kept
            self._dropped += len(seen) - len(kept)
        finally:
            self._front.release()
        return True

    def _with_notice(self, entries: list[Entry]) -> list[Entry]:
        """A DROPPED entry follows them if any were shed."""
        if not (entries and self._dropped):
            return entries
        notice = Event(kind=Event.DROPPED, time_micros=entries[-1][1], count=self._dropped)
        return [*entries, (notice.kind, notice.time_micros, notice)]
