"""The intervals between marks: how much is work, a wait for data, compilation or a stall."""

from bisect import bisect_left
from functools import cached_property
from operator import sub, truediv

from goodstream.accounting.causes.marks import Marks, median
from goodstream.accounting.guesses.input_waits import InputWaits, Pace
from goodstream.accounting.guesses.run_ahead import unseen_queue_ms
from goodstream.accounting.rows import SECOND_MS
from goodstream.accounting.thresholds import (
    LOOK_AHEAD,
    LOOK_BACK,
    STALL_MS,
    WARM_UP,
    beyond_tolerance,
)
from goodstream.protos.ledger_pb2 import Carry

# Each is the excess that is still work, as a share of what is due.
_COMPILE_TOLERANCE = 0.125
_STALL_TOLERANCE = 1
# A wait for queued steps is long by nature, so less is asked of a stall in it.
_WAIT_TOLERANCE = 0.5
# However quick the steps, so much is work. The device's clock shows that it was in the step.
_TOLERANCE_MS = 5 * SECOND_MS
_MEASURED_TOLERANCE_MS = STALL_MS // 2


class Intervals:
    """Indices count from the log's first mark. Intervals before it are carried in."""

    def __init__(self, marks: Marks, carry: Carry, infers_input: bool, resumes: bool) -> None:
        """`resumes` says that the attempt carries on from earlier ones, whose pace then counts."""
        self._marks, self._carry = marks, carry
        self.count = len(marks.work_ms)
        self._carried = carried = len(carry.interval_work_ms)
        self._steps = [*carry.interval_steps, *map(sub, marks.steps[1:], marks.steps)]
        self._load_ms = [*(carry.interval_load_ms or [0] * carried), *marks.load_ms]
        self._whole_ms = [*carry.interval_work_ms, *marks.work_ms]

        self._input: InputWaits | None = None
        self._wait_ms = [*(carry.interval_wait_ms or [0] * carried), *[0] * self.count]
        self.input_wait_ms: dict[int, int] = {}
        if infers_input:
            reference = (
                Pace(carry.reference_pace_ms, carry.reference_load_ms) if resumes else Pace()
            )
            self._input = InputWaits(
                self._whole_ms, self._load_ms, self._steps, carried, carry.intervals_seen, reference
            )
            for place, wait_ms in self._input.wait_ms.items():
                # A host that is ahead of the device is not keeping it waiting.
                if place - carried not in marks.waits:
                    self._wait_ms[place] = self.input_wait_ms[place - carried] = wait_ms
        self._work_ms = list(map(sub, self._whole_ms, self._wait_ms))

        self._long = [index for index, ms in enumerate(marks.work_ms) if ms > _TOLERANCE_MS]

        # A host that runs ahead has compiled by its first burst.
        self.warm_up = 0 if carry.mid_attempt else min({WARM_UP, *marks.waits})

    def carry_into(self, carry: Carry, index: int) -> None:
        """Sets what a page that starts with that interval needs, or the next attempt."""
        place = self._carried + index
        if self._input:
            carry.reference_pace_ms, carry.reference_load_ms = self._input.reference_at(place)
        if carry.mid_attempt:
            newest = slice(max(place - LOOK_BACK, 0), place)
            carry.intervals_seen = self._carry.intervals_seen + index
            carry.quick_since_ms = self._quick_since_ms(index)
            carry.interval_work_ms.extend(self._whole_ms[newest])
            carry.interval_steps.extend(self._steps[newest])
            if any(self._load_ms[newest]):
                carry.interval_load_ms.extend(self._load_ms[newest])
            if any(self._wait_ms[newest]):
                carry.interval_wait_ms.extend(self._wait_ms[newest])

    def paces(self, first: int, last: int) -> list[float]:
        """Milliseconds a step in each of the intervals from `first` up to `last`."""
        window = slice(max(self._carried + first, 0), self._carried + last)
        return list(map(truediv, self._work_ms[window], self._steps[window]))

    def recent_paces(self) -> list[float]:
        return self._paces_before(self.count)

    def _paces_before(self, index: int) -> list[float]:
        """The newest that cannot hold compilation."""
        first = index - LOOK_BACK
        return self.paces(first if self._carry.mid_attempt else max(first, self.warm_up), index)

    def typical_ms(self) -> int:
        """The median of the newest intervals without compilation, else an earlier attempt's."""
        work_ms = self._work_ms[-LOOK_BACK:]
        if len(self._work_ms) <= LOOK_BACK:
            for index, excess_ms in self.compilation_ms.items():
                work_ms[index] -= excess_ms
        return round(median(work_ms)) if work_ms else self._carry.typical_ms

    @cached_property
    def compilation_ms(self) -> dict[int, int]:
        """By interval: how far the first few exceed the steady pace. Nothing is carried then."""
        if not self.warm_up or not self.count:
            return {}
        if self.count > self.warm_up:
            pace = median(self.paces(self.warm_up, self.warm_up + LOOK_BACK))
        elif self._marks.opening_pace_ms:
            pace = self._marks.opening_pace_ms
        elif self.count == 1 and self._carry.typical_ms:
            pace = self._carry.typical_ms / self._steps[0]
        else:
            # Of two intervals, the mean would be half a compilation.
            pace = sorted(self.paces(0, self.count))[(self.count - 1) // 2]
        first_few = zip(self._work_ms[: self.warm_up], self._steps, strict=False)
        excess_ms = (
            beyond_tolerance(work_ms - round(steps * pace), _COMPILE_TOLERANCE * steps * pace)
            for work_ms, steps in first_few
        )
        return {index: ms for index, ms in enumerate(excess_ms) if ms}

    @cached_property
    def stall_ms(self) -> dict[int, int]:
        """By interval: how far the later ones that stalled exceed what was due."""
        stalls = {}
        least_pace = min(self.paces(-self._carried, self.count), default=0) if self._long else 0
        for index in self._long:
            place = self._carried + index
            work_ms, steps = self._work_ms[place], self._steps[place]
            if index < self.warm_up or work_ms <= (1 + _WAIT_TOLERANCE) * steps * least_pace:
                continue
            is_wait = index in self._marks.waits
            # Looking ahead keeps a lasting slowdown from counting as a stall.
            before, after = self._paces_before(index), self.paces(index + 1, index + 1 + LOOK_AHEAD)
            if not (before or after):
                if is_wait:
                    continue
                before = self.paces(0, index)
            pace_before, pace_after = median(before or after), median(after or before)
            due_ms = steps * max(pace_before, pace_after)
            least_ms: float = _MEASURED_TOLERANCE_MS
            if self._input:
                quick_ms = self._marks.times[index] - self._quick_since_ms(index)
                least_ms = max(_TOLERANCE_MS, unseen_queue_ms(pace_before, pace_after, quick_ms))
            share = _WAIT_TOLERANCE if is_wait else _STALL_TOLERANCE
            if stall_ms := beyond_tolerance(work_ms - round(due_ms), max(share * due_ms, least_ms)):
                stalls[index] = stall_ms
        return stalls

    def _quick_since_ms(self, index: int) -> int:
        """When the last long interval before that one ended, or else the steps began."""
        if count := bisect_left(self._long, index):
            return self._marks.times[self._long[count - 1] + 1]
        return self._carry.quick_since_ms if self._carry.mid_attempt else self._marks.times[0]
