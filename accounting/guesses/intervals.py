"""The intervals between marks: how much is work, a wait for data, compilation or a stall."""

from functools import cached_property
from operator import sub, truediv

from goodstream.accounting.causes.marks import Marks, median
from goodstream.accounting.guesses.input_waits import InputWaits, Pace
from goodstream.accounting.thresholds import (
    LOOK_AHEAD,
    LOOK_BACK,
    STALL_FACTOR,
    STALL_MS,
    WARM_UP,
)
from goodstream.protos.ledger_pb2 import Carry

_COMPILE_FACTOR = 1.25
# A wait for queued steps is long by nature, so less is asked of a stall in it.
_WAIT_STALL_FACTOR = 2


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
        return {
            index: work_ms - round(steps * pace)
            for index, (work_ms, steps) in enumerate(first_few)
            if work_ms > _COMPILE_FACTOR * steps * pace
        }

    @cached_property
    def stall_ms(self) -> dict[int, int]:
        """By interval: how far the later ones that stalled exceed what was due."""
        stalls = {}
        for place in [place for place, ms in enumerate(self._work_ms) if ms > STALL_MS]:
            index, work_ms = place - self._carried, self._work_ms[place]
            if index < self.warm_up:
                continue
            is_wait = index in self._marks.waits
            # Looking ahead keeps a lasting slowdown from counting as a stall.
            around = [self._paces_before(index), self.paces(index + 1, index + 1 + LOOK_AHEAD)]
            if not any(around):
                if is_wait:
                    continue
                around = [self.paces(0, index)]
            due_ms = self._steps[place] * max(map(median, around))
            longest_ms = STALL_FACTOR * due_ms
            if is_wait:
                longest_ms = max(_WAIT_STALL_FACTOR * due_ms, due_ms + STALL_MS)
            if work_ms > longest_ms:
                stalls[index] = work_ms - round(due_ms)
        return stalls
