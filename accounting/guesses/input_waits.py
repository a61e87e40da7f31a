"""Infers waits for data without the device's clock.

A load that overlaps a step costs nothing. But where an interval is longer than the job's earlier
ones, its load has grown by as much and the rest of it has not, the device waited for the load.
"""

import math
from bisect import bisect_right
from operator import itemgetter, truediv
from typing import NamedTuple

from goodstream.accounting.causes.marks import median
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
        pairs = zip(reference, self, strict=True)
        return Pace(*(stays * old_ms + (1 - stays) * new_ms for old_ms, new_ms in pairs))


class InputWaits:
    """Judges intervals against a reference, which is reviewed after every block of them.

    Attributes:
        wait_ms: by interval, how long the device waited, where it did.
    """

    def __init__(
        self,
        work_ms: list[int],
        load_ms: list[int],
        steps: list[int],
        carried: int,
        seen: int,
        reference: Pace,
    ) -> None:
        """The first `carried` intervals are from before the page, the last of `seen` so far."""
        self._work_ms, self._load_ms, self._steps = work_ms, load_ms, steps
        self._totals_ms = list(map(truediv, work_ms, steps))
        self.wait_ms: dict[int, int] = {}
        # Blocks follow the attempt's warm-up.
        first, end = carried, carried + LOOK_BACK - (seen - WARM_UP) % LOOK_BACK
        if not seen:
            # The opening looks ahead for its reference. Input may turn slow early in it.
            end = carried + WARM_UP + LOOK_BACK
            for pace in (
                self._pace(first + 1, first + 2 * WARM_UP),
                self._pace(end - LOOK_BACK, end),
            ):
                reference = pace.succeeding(reference) if pace.total_ms else reference
        self._references = [(0, reference)]
        while first < len(steps):
            self._judge(first, min(end, len(steps)), reference)
            if end <= len(steps):
                reference = self._pace(end - LOOK_BACK, end).succeeding(reference)
                self._references.append((end, reference))
            first, end = end, end + LOOK_BACK

    def reference_at(self, index: int) -> Pace:
        place = bisect_right(self._references, index, key=itemgetter(0))
        _, reference = self._references[place - 1]
        return reference

    def _pace(self, first: int, end: int) -> Pace:
        """The middle one of those intervals, with the usual load of those that are like it."""
        totals_ms, loads_ms = self._totals_ms[first:end], self._load_ms[first:end]
        if not totals_ms:
            return Pace()
        middle_ms = sorted(totals_ms)[(len(totals_ms) - 1) // 2]
        if not any(loads_ms):
            return Pace(middle_ms)
        least_ms, most_ms = middle_ms / _ALIKE_FACTOR, middle_ms * _ALIKE_FACTOR
        alike_ms = [
            load_ms / count
            for total_ms, load_ms, count in zip(
                totals_ms, loads_ms, self._steps[first:end], strict=True
            )
            if least_ms <= total_ms <= most_ms
        ]
        return Pace(middle_ms, median(alike_ms))

    def _judge(self, first: int, end: int, reference: Pace) -> None:
        if not reference.total_ms or not any(self._load_ms[first:end]):
            return
        tolerance_ms = _TOLERANCE * reference.total_ms + _NOISE_MS / 2
        could_wait = (
            max(self._totals_ms[first:end]) > reference.total_ms + tolerance_ms
            or max(self._load_ms[first:end]) > reference.total_ms
        )
        for index in range(first, end) if could_wait else ():
            work_ms, steps = self._work_ms[index], self._steps[index]
            load_ms, due_ms = min(self._load_ms[index], work_ms), round(steps * reference.total_ms)
            # What a load takes beyond a whole step cannot have been hidden.
            unhidden_ms = beyond_tolerance(load_ms - due_ms, _NOISE_MS)
            excess_ms = max(beyond_tolerance(work_ms - due_ms, steps * tolerance_ms), unhidden_ms)
            if excess_ms and load_ms:
                share = Pace(work_ms / steps, load_ms / steps).explained_by_load(reference)
                if wait_ms := round(share * min(excess_ms, load_ms)):
                    self.wait_ms[index] = wait_ms
