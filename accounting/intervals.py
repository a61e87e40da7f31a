"""The intervals between an attempt's step entries: how much is work, compilation or a stall."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import sub

from goodstream.accounting.attempts import AttemptLog
from goodstream.accounting.rows import MINUTE_MS, Row
from goodstream.protos.ledger_pb2 import Carry

# An attempt's first intervals may hold compilation.
WARM_UP = 5
# How many earlier intervals say what is usual, and how many later ones.
LOOK_BACK = 20
LOOK_AHEAD = 5
# An interval is a stall when it takes longer than this, and this many times what is due.
STALL_MS = MINUTE_MS
STALL_FACTOR = 3
_COMPILE_FACTOR = 1.25


def median(values: Sequence[float]) -> float:
    """Zero for no values. Importing `statistics` would cost `replay` more than all these calls."""
    if not values:
        return 0
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


class Intervals:
    """Interval `i` lasts from the log's step entry `i` to the next. Earlier ones are carried in."""

    def __init__(self, log: AttemptLog, span_rows: list[Row], carry: Carry) -> None:
        times, numbers = log.step_times, log.step_numbers
        self._carried = len(carry.interval_work_ms)
        self._work_ms = [*carry.interval_work_ms, *map(sub, times[1:], times)]
        self._steps = [*carry.interval_steps, *map(sub, numbers[1:], numbers)]
        self.count = len(self._steps) - self._carried
        self.warm_up = 0 if carry.mid_attempt else WARM_UP
        self._earlier_typical_ms = carry.typical_ms
        self.with_spans: set[int] = set()
        for row in span_rows:
            index = max(bisect_right(times, row.start_ms) - 1, 0)
            while index < self.count and times[index] < row.end_ms:
                overlap_ms = min(row.end_ms, times[index + 1]) - max(row.start_ms, times[index])
                self._work_ms[self._carried + index] -= overlap_ms
                self.with_spans.add(index)
                index += 1

    def work_ms(self, index: int) -> int:
        """The interval less its spans."""
        return self._work_ms[self._carried + index]

    def before(self, index: int) -> tuple[list[int], list[int]]:
        """The work and the steps of the intervals that say what is usual at that one."""
        window = slice(max(self._carried + index - LOOK_BACK, 0), self._carried + index)
        return self._work_ms[window], self._steps[window]

    def paces(self, first: int, last: int) -> list[float]:
        """Milliseconds a step in each of the intervals from `first` up to `last`."""
        window = slice(max(self._carried + first, 0), self._carried + last)
        return [
            ms / steps for ms, steps in zip(self._work_ms[window], self._steps[window], strict=True)
        ]

    def typical_ms(self) -> int:
        """The median of the newest intervals without compilation, else an earlier attempt's."""
        work_ms = self.before(self.count)[0]
        if self.count <= LOOK_BACK:
            for index, excess_ms in self.compilation_ms().items():
                work_ms[index] -= excess_ms
        return round(median(work_ms)) if work_ms else self._earlier_typical_ms

    def compilation_ms(self) -> dict[int, int]:
        """By interval: how far the first few exceed the steady pace."""
        if not self.warm_up or not self.count:
            return {}
        if self.count > WARM_UP:
            pace = median(self.paces(WARM_UP, WARM_UP + LOOK_BACK))
        elif self.count == 1 and self._earlier_typical_ms:
            pace = self._earlier_typical_ms / self._steps[0]
        else:
            # Of two intervals, the mean would be half a compilation.
            pace = sorted(self.paces(0, WARM_UP))[(self.count - 1) // 2]
        return {
            index: work_ms - round(steps * pace)
            for index, (work_ms, steps) in enumerate(
                zip(self._work_ms[:WARM_UP], self._steps, strict=False)
            )
            if work_ms > _COMPILE_FACTOR * steps * pace
        }

    def stall_ms(self) -> dict[int, int]:
        """By interval: how far the later ones that stalled exceed what was due."""
        stalls = {}
        first = self._carried + self.warm_up
        for offset in [n for n, ms in enumerate(self._work_ms[first:]) if ms > STALL_MS]:
            index = self.warm_up + offset
            # Looking ahead keeps a lasting slowdown from counting as a stall.
            pace = max(
                median(self.paces(index - LOOK_BACK, index)),
                median(self.paces(index + 1, index + 1 + LOOK_AHEAD)),
            )
            due_ms = self._steps[self._carried + index] * pace
            if self.work_ms(index) > STALL_FACTOR * due_ms:
                stalls[index] = self.work_ms(index) - round(due_ms)
        return stalls

    def missing_entries(self) -> Iterator[tuple[int, int]]:
        """Intervals that break a steady logging stride, with how many entries each lacks."""
        steps = self._steps
        if len(set(steps)) > 1:
            for index in range(max(self._carried, 2), len(steps)):
                stride = steps[index - 1]
                if steps[index] >= 2 * stride and steps[index - 2] == stride:
                    yield index - self._carried, steps[index] // stride - 1
