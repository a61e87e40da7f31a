"""Turns ranks' own times into a summary for each period, so that no rank sends an event a step.

A rank that is killed takes its last period with it.
"""

import heapq
import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_RANK_SAMPLES
from goodstream.trainers.events import Event

_MICROS = 1_000_000
# A period is a minute for each so many ranks, so that a job sends about eight summaries a second.
_RANKS_A_MINUTE = 480
# More ranks than that send fewer samples each, since the pipeline holds them all for a period.
_FEW_SAMPLES = 8
# A signal's handler may have interrupted the very thread that it would wait for.
_LONGEST_WAIT_SECONDS = 0.1


@dataclass(slots=True)
class _Sums:
    """Of one rank, in one period."""

    host: str
    steps: int = 0
    own_micros: int = 0
    data_micros: int = 0
    # A heap of `(draw, step, own_micros)`. Every rank keeps the steps with the highest draws.
    samples: list[tuple[int, int, int]] = field(default_factory=list)


class RankSummaries:
    """Any thread or signal handler may call any method. Only `send_all` may wait, and briefly.

    Args:
        publish: is given each summary.
        count_ranks: says how many ranks the job has, or zero if that is not known.

    Attributes:
        are_given: the loop gives the times itself, so nothing else is to measure them.
    """

    def __init__(self, publish: Callable[[Event], None], count_ranks: Callable[[], int]) -> None:
        self._publish, self._count_ranks = publish, count_ranks
        self.are_given = False
        self._added: deque[tuple[int, int, int, str, int, int]] = deque()
        # Whoever holds it works for all. It guards everything below.
        self._lock = threading.Lock()
        self._period_seconds = self._most_samples = self._ranks = 0
        self._cell = self._first_micros = self._last_micros = 0
        self._sums: dict[int, _Sums] = {}
        # By the monotonic clock, when the newest step was added.
        self._added_at = 0.0
        # Summaries of the period that is over, and when they are due by that clock.
        self._waiting: deque[Event] = deque()
        self._due_at = 0.0

    def add(
        self, time_micros: int, step: int, rank: int, host: str, own_micros: int, data_micros: int
    ) -> None:
        """Takes valid values. `time_micros` is when the step began."""
        self._added.append((time_micros, step, rank, host, own_micros, data_micros))
        self._work()

    def send_due(self) -> None:
        self._work(self._send_due)

    def send_ended(self) -> None:
        """Without waiting for this rank's turn."""
        self._work(self._send_waiting)

    def send_all(self) -> None:
        """With the period that is under way."""
        self._work(self._end_period, self._send_waiting, wait_seconds=_LONGEST_WAIT_SECONDS)

    def _work(self, *actions: Callable[[], None], wait_seconds: float = 0) -> None:
        """If another thread is at work, the steps are left for it or for the next call."""
        if self._lock.acquire(timeout=wait_seconds):
            try:
                while self._added:
                    self._sum(*self._added.popleft())
                for action in actions:
                    action()
            finally:
                self._lock.release()

    def _sum(
        self, time_micros: int, step: int, rank: int, host: str, own_micros: int, data_micros: int
    ) -> None:
        if not self._sums or time_micros // (self._period_seconds * _MICROS) != self._cell:
            self._end_period()
            self._begin_period(time_micros)
        self._added_at = time.monotonic()
        self._first_micros = min(self._first_micros, time_micros)
        self._last_micros = max(self._last_micros, time_micros)
        sums = self._sums.get(rank) or self._sums.setdefault(rank, _Sums(host))
        sums.steps += 1
        sums.own_micros += own_micros
        sums.data_micros += data_micros
        # Every so many steps would miss, or always meet, what a loop does every so many steps.
        sample = zlib.crc32(b"%d" % step), step, own_micros
        if len(sums.samples) < self._most_samples:
            heapq.heappush(sums.samples, sample)
        else:
            heapq.heappushpop(sums.samples, sample)

    def _begin_period(self, time_micros: int) -> None:
        self._ranks = max(self._count_ranks(), 1)
        minutes = math.ceil(self._ranks / _RANKS_A_MINUTE)
        self._period_seconds = 60 * minutes
        self._most_samples = MAX_RANK_SAMPLES if minutes == 1 else _FEW_SAMPLES
        self._cell = time_micros // (self._period_seconds * _MICROS)
        self._first_micros = self._last_micros = time_micros

    def _end_period(self) -> None:
        sums, self._sums = self._sums, {}
        if sums:
            self._send_waiting()
            # The ranks take turns, at sixteen a second.
            self._due_at = time.monotonic() + min(sums) % self._ranks * 30 / _RANKS_A_MINUTE
            # One process may speak for more ranks than any framework has told us of.
            most = self._most_samples if len(sums) <= _RANKS_A_MINUTE else _FEW_SAMPLES
            self._waiting.extend(self._summary(rank, each, most) for rank, each in sums.items())

    def _send_due(self) -> None:
        # In a hang or a long evaluation no step ends the period, and a kill may follow.
        if time.monotonic() >= self._added_at + self._period_seconds:
            self._end_period()
        if time.monotonic() >= self._due_at:
            self._send_waiting()

    def _send_waiting(self) -> None:
        while self._waiting:
            self._publish(self._waiting.popleft())

    def _summary(self, rank: int, sums: _Sums, most_samples: int) -> Event:
        samples = heapq.nlargest(most_samples, sums.samples)
        times = EventBatch.RankTimes(
            period_seconds=self._period_seconds,
            are_given=self.are_given,
            ranks=[rank],
            hosts=[sums.host],
            steps=[sums.steps],
            own_micros=[sums.own_micros],
            data_micros=[sums.data_micros],
            sample_counts=[len(samples)],
            sample_steps=[step for _, step, _ in samples],
            sample_micros=[micros for _, _, micros in samples],
        )
        return Event(
            kind=Event.RANK_TIMES,
            time_micros=self._first_micros,
            duration_micros=self._last_micros - self._first_micros,
            rank_times=times,
        )
