"""Infers waits for data without the device's clock.

A load that overlaps a step costs nothing. But where an interval is longer than the job's earlier
ones, its load has grown by as much and the rest of it has not, the device waited for the load.
"""

import math
from collections.abc import Sequence
from operator import truediv
from typing import NamedTuple

from goodstream.accounting.attempts.log import Changing
from goodstream.accounting.causes.boundaries import median
from goodstream.accounting.causes.intervals import Intervals
from goodstream.accounting.thresholds import LOOK_BACK, WARM_UP, beyond_tolerance, fading

# An interval may exceed the reference by this share and hold no wait, unless its load is longer.
_TOLERANCE = 0.1
# Paces within this factor are alike.
_ALIKE_FACTOR = 1.2
# A load explains an excess if it has grown by this share of it, and not at all at the second.
_LOAD_SHARES = 0.75, 0.5
# Paces differ by this share, and by this many milliseconds, without meaning anything.
_NOISE_SHARE = 0.03
_NOISE_MS = 2
# The rest of an interval varies by this factor anyway.
_REST_FACTOR = 1.1
# At this many times what it may grow to, a load explains nothing.
_REST_LIMIT = 1.25
# With loads running nearly all the time, nothing shows whether the rest grew.
_MAX_REFERENCE_LOAD_SHARE = 0.95


class Pace(NamedTuple):
    """In milliseconds a step. Zeros stand for one that is not known."""

    total_ms: float = 0
    load_ms: float = 0

    @property
    def tolerance_ms(self) -> float:
        return _TOLERANCE * self.total_ms + _NOISE_MS / 2

    def explained_by_load(self, reference: "Pace") -> float:
        """From 0 to 1: how surely nothing but its load makes it slower than the reference."""
        if reference.load_ms >= _MAX_REFERENCE_LOAD_SHARE * reference.total_ms:
            return 0
        growth_ms = self.load_ms - reference.load_ms + _NOISE_SHARE * reference.total_ms
        excess_ms = self.total_ms - reference.total_ms
        # A larger batch makes the rest grow as the whole does. A slow load barely moves it.
        rest_factor = max(math.sqrt(self.total_ms / reference.total_ms), _REST_FACTOR)
        usual_rest_ms = rest_factor * (reference.total_ms - reference.load_ms) + _NOISE_MS
        has_grown = (
            fading(growth_ms / excess_ms, *_LOAD_SHARES) if excess_ms > 0 else growth_ms >= 0
        )
        return has_grown * fading((self.total_ms - self.load_ms) / usual_rest_ms, 1, _REST_LIMIT)

    def succeeding(self, reference: "Pace") -> "Pace":
        """The reference from now on. It stays for as long as slow input lasts."""
        if self.total_ms < (1 - _NOISE_SHARE) * reference.total_ms:
            return self
        stays = self.explained_by_load(reference)
        if stays == 1:
            return reference
        return Pace(
            stays * reference.total_ms + (1 - stays) * self.total_ms,
            stays * reference.load_ms + (1 - stays) * self.load_ms,
        )


def input_waits(
    intervals: Intervals, seen: int, reference: Pace
) -> tuple[dict[int, int], Changing[tuple[float, float]]]:
    """By interval, how long the device waited, and the reference, which each block of them reviews.

    `seen` is how many intervals the attempt had before these.
    """
    totals_ms: Sequence[float] = intervals.free_ms
    if intervals.steps.count(1) < len(totals_ms):
        totals_ms = list(map(truediv, totals_ms, intervals.steps))
    earlier, waits_ms = intervals.earlier, {}
    # Blocks follow the attempt's warm-up.
    first, end = earlier, earlier + LOOK_BACK - (seen - WARM_UP) % LOOK_BACK
    if not seen:
        # The opening looks ahead for its reference. Input may turn slow early in it.
        end = earlier + WARM_UP + LOOK_BACK
        for block in slice(first + 1, first + 2 * WARM_UP), slice(end - LOOK_BACK, end):
            pace = _usual_pace(intervals, totals_ms, block)
            reference = pace.succeeding(reference) if pace.total_ms else reference
    references = Changing[tuple[float, float]](reference)
    has_loads = any(intervals.load_ms)
    while first < len(totals_ms):
        own = slice(first, end)
        if has_loads and _may_hold_waits(totals_ms[own], intervals.load_ms[own], reference):
            for place in range(first, min(end, len(totals_ms))):
                if wait_ms := _wait_ms(intervals, place, reference):
                    waits_ms[place - earlier] = wait_ms
        if end <= len(totals_ms):
            pace = _usual_pace(intervals, totals_ms, slice(end - LOOK_BACK, end))
            if (successor := pace.succeeding(reference)) is not reference:
                reference = successor
                references.set(end - 1 - earlier, reference)
        first, end = end, end + LOOK_BACK
    return waits_ms, references


def _usual_pace(intervals: Intervals, totals_ms: Sequence[float], block: slice) -> Pace:
    """The middle one of the block, with the usual load of those that are like it."""
    totals_ms, loads_ms = totals_ms[block], intervals.load_ms[block]
    if not totals_ms:
        return Pace()
    middle_ms = sorted(totals_ms)[(len(totals_ms) - 1) // 2]
    if not any(loads_ms):
        return Pace(middle_ms)
    least_ms, most_ms = middle_ms / _ALIKE_FACTOR, middle_ms * _ALIKE_FACTOR
    alike_ms = [
        load_ms / steps
        for total_ms, load_ms, steps in zip(
            totals_ms, loads_ms, intervals.steps[block], strict=True
        )
        if least_ms <= total_ms <= most_ms
    ]
    return Pace(middle_ms, median(alike_ms))


def _may_hold_waits(totals_ms: Sequence[float], loads_ms: list[int], reference: Pace) -> bool:
    """Few blocks do, and this is far quicker than a look at each interval."""
    if not reference.total_ms or not any(loads_ms):
        return False
    is_slow = max(totals_ms) > reference.total_ms + reference.tolerance_ms
    return is_slow or max(loads_ms) > reference.total_ms


def _wait_ms(intervals: Intervals, place: int, reference: Pace) -> int:
    free_ms, steps = intervals.free_ms[place], intervals.steps[place]
    load_ms, due_ms = min(intervals.load_ms[place], free_ms), round(steps * reference.total_ms)
    # What a load takes beyond a whole step cannot have been hidden.
    unhidden_ms = beyond_tolerance(load_ms - due_ms, _NOISE_MS)
    excess_ms = max(beyond_tolerance(free_ms - due_ms, steps * reference.tolerance_ms), unhidden_ms)
    if not (excess_ms and load_ms):
        return 0
    share = Pace(free_ms / steps, load_ms / steps).explained_by_load(reference)
    return round(share * min(excess_ms, load_ms))
