"""The intervals between step boundaries, and how much of a slow one is compilation or a stall."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import truediv
from typing import Self

from goodstream.accounting.attempts.log import Changing
from goodstream.accounting.causes.boundaries import Boundaries, less, median, strides_of
from goodstream.accounting.causes.coverage import Coverage
from goodstream.accounting.causes.spans import Span
from goodstream.accounting.thresholds import (
    LOOK_AHEAD,
    LOOK_BACK,
    MEASURED_TOLERANCE_MS,
    TOLERANCE_MS,
    WARM_UP,
    beyond_tolerance,
)
from goodstream.protos.ledger_pb2 import Context

# Each is the excess that is still work, as a share of what is due.
_COMPILE_TOLERANCE = 0.125
_STALL_TOLERANCE = 1
# A wait for queued steps is long by nature, so less is asked of a stall in it.
_WAIT_TOLERANCE = 0.5


@dataclass(frozen=True)
class Intervals:
    """Indices count from the log's first boundary. The lists begin with `earlier` ones."""

    earlier: int
    steps: list[int]
    # The time that nothing covers, how long data was loaded, and how long the device waited for it.
    free_ms: list[int]
    load_ms: list[int]
    wait_ms: list[int]
    # So many of the first may hold compilation.
    warm_up: int

    @classmethod
    def between(cls, boundaries: Boundaries, context: Context) -> Self:
        earlier = len(context.interval_free_ms)
        return cls(
            earlier,
            [*context.interval_steps, *strides_of(boundaries.steps)],
            [*context.interval_free_ms, *boundaries.free_ms],
            [*(context.interval_load_ms or [0] * earlier), *boundaries.load_ms],
            [*(context.interval_wait_ms or [0] * earlier), *[0] * len(boundaries.free_ms)],
            # A host that runs ahead has compiled by its first burst.
            0 if context.mid_attempt else min({WARM_UP, *boundaries.waits}),
        )

    @property
    def count(self) -> int:
        return len(self.steps) - self.earlier

    @cached_property
    def work_ms(self) -> list[int]:
        return less(self.free_ms, self.wait_ms)

    def paces(self, first: int, last: int) -> list[float]:
        """Milliseconds a step in each of the intervals from `first` up to `last`."""
        window = slice(max(self.earlier + first, 0), self.earlier + last)
        return list(map(truediv, self.work_ms[window], self.steps[window]))

    def paces_before(self, index: int) -> list[float]:
        """The newest that cannot hold compilation."""
        return self.paces(max(index - LOOK_BACK, self.warm_up - self.earlier), index)

    @cached_property
    def slow(self) -> dict[int, tuple[float, float]]:
        """By each that is long enough to hold a stall, the usual paces before it and after it."""
        own_ms = self.work_ms[self.earlier :]
        long = [i for i, ms in enumerate(own_ms) if ms > TOLERANCE_MS and i >= self.warm_up]
        least_pace = min(self.paces(-self.earlier, self.count)) if long else 0
        found = {}
        for index in long:
            if (
                own_ms[index]
                > (1 + _WAIT_TOLERANCE) * self.steps[self.earlier + index] * least_pace
            ):
                # Looking ahead keeps a lasting slowdown from counting as a stall.
                before, after = (
                    self.paces_before(index),
                    self.paces(index + 1, index + 1 + LOOK_AHEAD),
                )
                before = before or after or self.paces(0, index)
                found[index] = median(before), median(after or before)
        return found


@dataclass(frozen=True)
class Timing:
    """What the device did when. `device_clock` measures it, or `guesses` infers it."""

    is_measured: bool
    spans: list[Span]
    # The spans, and any time in which the device was idle.
    coverage: Coverage
    boundaries: Boundaries
    intervals: Intervals
    # These are by interval: how long the device was idle, if that is measured. Otherwise, how long
    # it waited for data, and how long the host may have waited for steps that it had queued.
    idle_ms: dict[int, int] = field(default_factory=dict)
    input_wait_ms: dict[int, int] = field(default_factory=dict)
    queue_ms: dict[int, float] = field(default_factory=dict)
    # What the guesses had learned after each interval. The message `Context` explains them.
    reference: Changing[tuple[float, float]] = field(default_factory=lambda: Changing((0, 0)))
    quick_since_ms: Changing[int] = field(default_factory=lambda: Changing(0))


def compilation_ms(timing: Timing, context: Context) -> dict[int, int]:
    """By interval: how far an attempt's first few exceed the steady pace."""
    intervals = timing.intervals
    count, warm_up = intervals.count, intervals.warm_up
    if not warm_up or not count:
        return {}
    if count > warm_up:
        pace = median(intervals.paces(warm_up, warm_up + LOOK_BACK))
    elif timing.boundaries.opening_pace_ms:
        pace = timing.boundaries.opening_pace_ms
    elif count == 1 and context.typical_ms:
        pace = context.typical_ms / intervals.steps[0]
    else:
        # Of two intervals, the mean would be half a compilation.
        pace = sorted(intervals.paces(0, count))[(count - 1) // 2]
    excess_ms = (
        beyond_tolerance(work_ms - round(steps * pace), _COMPILE_TOLERANCE * steps * pace)
        for work_ms, steps in zip(intervals.work_ms[:warm_up], intervals.steps, strict=False)
    )
    return {index: ms for index, ms in enumerate(excess_ms) if ms}


def stall_ms(timing: Timing) -> dict[int, int]:
    """By interval: how far the later ones that stalled exceed what was due."""
    intervals, stalls = timing.intervals, {}
    least_ms = MEASURED_TOLERANCE_MS if timing.is_measured else TOLERANCE_MS
    for index, paces in intervals.slow.items():
        place, is_wait = intervals.earlier + index, index in timing.boundaries.waits
        # Nothing says how long an attempt's only wait should have been.
        if is_wait and len(intervals.steps) == intervals.warm_up + 1:
            continue
        due_ms = intervals.steps[place] * max(paces)
        share = _WAIT_TOLERANCE if is_wait else _STALL_TOLERANCE
        tolerance_ms = max(share * due_ms, least_ms, timing.queue_ms.get(index, 0))
        if ms := beyond_tolerance(intervals.work_ms[place] - round(due_ms), tolerance_ms):
            stalls[index] = ms
    return stalls


def typical_ms(intervals: Intervals, compiling_ms: dict[int, int], context: Context) -> int:
    """The median of the newest intervals without compilation, else an earlier attempt's."""
    work_ms = intervals.work_ms[-LOOK_BACK:]
    if len(intervals.work_ms) <= LOOK_BACK:
        work_ms = [ms - compiling_ms.get(index, 0) for index, ms in enumerate(work_ms)]
    return round(median(work_ms)) if work_ms else context.typical_ms
