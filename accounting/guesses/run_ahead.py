"""Infers the boundaries of a host that queues steps ahead of the device, from step events alone.

Such a host logs a burst of steps in moments. If the queue fills, it then keeps the device's pace,
a full queue ahead. At last it waits, for a loss say, until the device has caught up. So an event in
a burst is no boundary, and one at a full queue marks an earlier step than it names.

A kill during that wait splits wasted steps and outage wrongly, by one wait at most.
"""

from bisect import bisect_left
from dataclasses import replace
from itertools import groupby
from operator import sub

from goodstream.accounting.attempts.log import AttemptLog, Changing
from goodstream.accounting.causes.boundaries import (
    LONG_OPENING,
    Boundaries,
    less,
    median,
    opens_quickly,
)
from goodstream.accounting.rows import SECOND_MS
from goodstream.accounting.thresholds import (
    LOOK_BACK,
    MAX_DISPATCH_MS,
    MAX_QUEUED_STEPS,
    WARM_UP,
    fading,
)
from goodstream.protos.ledger_pb2 import Context

# A burst begins where the host takes this many times less than usual over a step, loads aside.
_QUICK_FACTOR = 10
# It goes on while steps take less than this share of the usual.
_HURRIED_SHARE = 0.75
# A longer series of quick steps is a fast job, and a long interval after it is a stall.
_MAX_BURST_MS = 2.5 * SECOND_MS
# One burst alone is believed only if it is this short, and its steps are this quick.
_LONE_BURST_STEPS = 64
_LONE_DISPATCH_MS = 5
# JAX lets a host run this far ahead.
_USUAL_QUEUE_STEPS = 32


def inferred_boundaries(
    logged: Boundaries, log: AttemptLog, context: Context, tail_ms: int
) -> Boundaries:
    """The boundaries, given one at each step event.

    Args:
        tail_ms: the time since the last of them, if the device may have been working in it.
    """
    return _Queue(logged, log, context, tail_ms).boundaries


def unseen_queue_ms(pace_before: float, pace_after: float, quick_ms: int) -> float:
    """How long a host may have waited for steps that it queued too slowly to show a burst.

    Args:
        pace_before: that of the steps before the long interval. Likewise `pace_after`.
        quick_ms: how long those before it had been coming.
    """
    longest_ms = max(_MAX_BURST_MS, _USUAL_QUEUE_STEPS * pace_before)
    # Steps that are this many times slower than their dispatch would have shown a burst.
    hurried_ms = fading(quick_ms / longest_ms, 1, 1.5) * _QUICK_FACTOR * quick_ms
    # A host that a full queue held back hurries once that is empty.
    drained_ms = _USUAL_QUEUE_STEPS * (pace_before - pace_after)
    is_dispatch = fading(min(pace_before, pace_after) / MAX_DISPATCH_MS, 1, 2)
    # Both are rough, so they are doubled.
    return 2 * is_dispatch * max(hurried_ms, drained_ms)


class _Queue:
    """Follows the step events in order. Indices are those of the intervals between them."""

    def __init__(self, logged: Boundaries, log: AttemptLog, context: Context, tail_ms: int) -> None:
        self._logged, self._context = logged, context
        times = logged.times
        self._lengths_ms = logged.free_ms.copy()
        for index in logged.with_covered:
            self._lengths_ms[index] = times[index + 1] - times[index]
        # What the host spent on each interval, loads aside.
        self._host_ms = less(self._lengths_ms, logged.load_ms)
        self._queued = context.queued_steps
        self.boundaries = Boundaries([times[0]], [logged.steps[0] - self._queued], [], [], set())
        usual = context.usual_pace_ms, context.usual_host_pace_ms
        self.boundaries.usual = Changing(
            usual if context.intervals_seen else self._opening_paces(log, tail_ms)
        )

        earlier = log.earlier_steps
        before_ms = times[0] - log.step_times[earlier - 1] if earlier else 2**62
        drops = [
            index
            for index, host_ms in enumerate(self._host_ms)
            if host_ms <= MAX_DISPATCH_MS
            and _QUICK_FACTOR * host_ms < (self._lengths_ms[index - 1] if index else before_ms)
        ]
        if drops or self._queued:
            self._follow(drops)
        else:
            opening_pace_ms, usual_paces = self.boundaries.opening_pace_ms, self.boundaries.usual
            self.boundaries = replace(logged, opening_pace_ms=opening_pace_ms, usual=usual_paces)

    def _follow(self, drops: list[int]) -> None:
        """A burst can begin only at a drop: an interval far quicker than the one before."""
        count, index = len(self._lengths_ms), 0
        while index < count:
            place = bisect_left(drops, index)
            next_drop = drops[place] if place < len(drops) else count
            if not self._queued and next_drop > index:
                self._keep(index, next_drop)
                index = next_drop
                continue
            pace_ms, host_pace_ms = self._usual_paces(self._logged.times[index])
            last = self._burst_end(index, pace_ms, host_pace_ms) if index == next_drop else index
            if last == count:
                return
            if last > index:
                # The device works on while the host loads the burst's batches.
                times, steps = self._logged.times, self._logged.steps
                done = round((times[last] - times[index]) / pace_ms)
                self._queued = max(steps[last] - steps[index] - done, 0)
            is_wait = self._queued > 0 and 2 * self._lengths_ms[last] >= self._queued * pace_ms
            if is_wait:
                self._queued = 0
            self._join(index, last, is_wait)
            index = last + 1

    def _burst_end(self, first: int, pace_ms: float, host_pace_ms: float) -> int:
        """The first interval after the burst that begins at `first`, or that one if none does."""
        steps, count = self._logged.steps, len(self._lengths_ms)
        quick_ms = host_pace_ms / _QUICK_FACTOR
        if quick_ms < 1 or self._host_ms[first] > quick_ms * (steps[first + 1] - steps[first]):
            return first
        index = spent_ms = 0
        for index in range(first, count):
            if self._lengths_ms[index] >= _HURRIED_SHARE * pace_ms * (
                steps[index + 1] - steps[index]
            ):
                return index
            spent_ms += min(self._host_ms[index], MAX_DISPATCH_MS)
            if spent_ms > _MAX_BURST_MS or index - first >= MAX_QUEUED_STEPS:
                times = self._logged.times
                self.boundaries.dependencies.append((times[first], times[index + 1]))
                return first
        return count

    def _keep(self, first: int, end: int) -> None:
        """Takes over intervals as they are."""
        boundaries, logged = self.boundaries, self._logged
        shift = len(boundaries.free_ms) - first
        boundaries.with_covered.update(
            i + shift for i in logged.with_covered.intersection(range(first, end))
        )
        boundaries.times += logged.times[first + 1 : end + 1]
        boundaries.steps += logged.steps[first + 1 : end + 1]
        boundaries.free_ms += logged.free_ms[first:end]
        boundaries.load_ms += logged.load_ms[first:end]

    def _join(self, first: int, last: int, is_wait: bool) -> None:
        """Makes one interval of several."""
        boundaries, logged = self.boundaries, self._logged
        index = len(boundaries.free_ms)
        if not logged.with_covered.isdisjoint(range(first, last + 1)):
            boundaries.with_covered.add(index)
        if is_wait or last > first:
            boundaries.waits.add(index)
        if self._queued:
            boundaries.queued[index + 1] = self._queued
        boundaries.times.append(logged.times[last + 1])
        boundaries.steps.append(logged.steps[last + 1] - self._queued)
        boundaries.free_ms.append(sum(logged.free_ms[first : last + 1]))
        boundaries.load_ms.append(sum(logged.load_ms[first : last + 1]))

    def _usual_paces(self, time_ms: int) -> tuple[float, float]:
        """The medians of the newest intervals: with their loads, and without.

        A host that does nothing but load shows nothing of the device, so the last ones then stay.
        """
        boundaries, context = self.boundaries, self._context
        if not context.intervals_seen and len(boundaries.free_ms) < WARM_UP + LOOK_BACK:
            return boundaries.usual.now
        newest_steps = boundaries.steps[-LOOK_BACK - 1 :]
        steps = list(map(sub, newest_steps[1:], newest_steps))
        work_ms, load_ms = boundaries.free_ms[-LOOK_BACK:], boundaries.load_ms[-LOOK_BACK:]
        if missing := LOOK_BACK - len(steps):
            steps = context.interval_steps[-missing:] + steps
            work_ms = context.interval_free_ms[-missing:] + work_ms
            load_ms = (context.interval_load_ms[-missing:] or [0] * missing) + load_ms
        telling = [
            (work / count, (work - load) / count)
            for work, load, count in zip(work_ms, load_ms, steps, strict=False)
            if _QUICK_FACTOR * (work - load) > work
        ]
        if 2 * len(telling) > LOOK_BACK:
            paces, host_paces = zip(*telling, strict=True)
            boundaries.usual.set(time_ms, (median(paces), median(host_paces)))
        return boundaries.usual.now

    def _opening_paces(self, log: AttemptLog, tail_ms: int) -> tuple[float, float]:
        """As `_usual_paces`, by looking ahead. They need only be of the right size."""
        logged = self._logged
        window = slice(WARM_UP, LONG_OPENING if opens_quickly(log) else WARM_UP + LOOK_BACK)
        work_ms = logged.free_ms[window]
        host_ms = list(map(sub, work_ms, logged.load_ms[window]))
        if not work_ms:
            return 0, 0
        numbers = logged.steps[WARM_UP : WARM_UP + LOOK_BACK + 1]
        stride = median(list(map(sub, numbers[1:], numbers)))
        plain = median(work_ms[:LOOK_BACK]), median(host_ms[:LOOK_BACK])
        _, dispatch_ms = plain
        if len(logged.free_ms) < LONG_OPENING:
            host_ms.append(tail_ms)
        mean_ms = _mean_of_bursts(host_ms, dispatch_ms) if opens_quickly(log) else 0
        if not mean_ms:
            return plain[0] / stride, dispatch_ms / stride
        self.boundaries.opening_pace_ms = (mean_ms + plain[0] - dispatch_ms) / stride
        return self.boundaries.opening_pace_ms, mean_ms / stride


def _mean_of_bursts(host_ms: list[int], dispatch_ms: float) -> float:
    """The mean of the intervals if they come in bursts with waits between them, else zero."""
    # The longest is left out, as it may be a stall.
    mean_ms = (sum(host_ms) - max(host_ms)) / len(host_ms)
    least_ms = _QUICK_FACTOR * max(dispatch_ms, 1)
    if (
        mean_ms < least_ms
        and len(host_ms) <= _LONE_BURST_STEPS
        and dispatch_ms <= _LONE_DISPATCH_MS
    ):
        mean_ms = sum(host_ms) / len(host_ms)
    if mean_ms < least_ms:
        return 0
    series = groupby(host_ms, key=lambda ms: ms < mean_ms * _HURRIED_SHARE)
    longest = max((len(list(group)) for is_hurried, group in series if is_hurried), default=0)
    is_burst = longest <= MAX_QUEUED_STEPS and longest * dispatch_ms <= _MAX_BURST_MS
    return mean_ms if is_burst else 0
