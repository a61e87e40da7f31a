"""Splits a series of step times where their level changes."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise
from operator import sub
from statistics import fmean, median
from typing import NamedTuple

# A change is this large at least, and so many standard errors. A level has so many points.
_LEAST_CHANGE = 1.05
_LEAST_ERRORS = 4
LEAST_POINTS = 6
# A level that came and went leaves the two sides of any split alike, so less is worth a look.
_SUSPECT_ERRORS = 2.5
# The median difference of two normal values, in their standard deviations.
_MEDIAN_DIFFERENCE = 0.954


class Level(NamedTuple):
    """A step time, and its standard error."""

    ms: float
    error_ms: float

    def is_above(self, other: "Level") -> bool:
        is_sure = self.ms - other.ms > _LEAST_ERRORS * math.hypot(self.error_ms, other.error_ms)
        return is_sure and self.ms >= _LEAST_CHANGE * other.ms


class Paces:
    """Step times in milliseconds, oldest first."""

    def __init__(self, values: list[float]) -> None:
        self._values = values
        # Steps that are quick and slow in turn are not noisy.
        difference = min(_median_difference(values, apart) for apart in (1, 2))
        # As a share of the step time.
        self._noise = difference / _MEDIAN_DIFFERENCE / median(values)

    def level(self, start: int, end: int) -> Level:
        """The highest and the lowest tenth count as the values next to them."""
        ordered, outliers = sorted(self._values[start:end]), (end - start) // 10
        middle = ordered[outliers : len(ordered) - outliers]
        tamed = middle[:1] * outliers + middle + middle[-1:] * outliers
        mean, count = fmean(tamed), len(tamed)
        own_deviation = math.dist(tamed, [mean] * count) / math.sqrt(count)
        # A few points can lie close together by chance.
        return Level(mean, max(own_deviation, self._noise * mean) / math.sqrt(count))

    def changes(self) -> list[int]:
        """The indices at which new levels begin, in order."""
        count = len(self._values)
        if count < 2 * LEAST_POINTS or _is_flat(self._values):
            return []
        smooth = self._without_spikes()
        edges = [0, *self._suspects(smooth, 0, count), count]
        levels = [self.level(start, end) for start, end in pairwise(edges)]
        # Neighbours that do not differ enough are joined, the most alike first.
        while alike := [
            (abs(math.log(one.ms / other.ms)), index)
            for index, (one, other) in enumerate(pairwise(levels))
            if not (one.is_above(other) or other.is_above(one))
        ]:
            _, index = min(alike)
            del edges[index + 1]
            levels[index : index + 2] = [self.level(edges[index], edges[index + 1])]
        return edges[1:-1]

    def _suspects(self, smooth: list[float], start: int, end: int) -> Iterator[int]:
        count = end - start
        if count < 2 * LEAST_POINTS or _is_flat(smooth[start:end]):
            return
        sums = [0, *accumulate(smooth[start:end])]
        mean = sums[-1] / count
        contrast, index = max(
            (abs(sums[n] - n * mean) / math.sqrt(n * (count - n) / count), start + n)
            for n in range(LEAST_POINTS, count - LEAST_POINTS + 1)
        )
        if contrast > _SUSPECT_ERRORS * self._noise * mean:
            yield from self._suspects(smooth, start, index)
            yield index
            yield from self._suspects(smooth, index, end)

    def _without_spikes(self) -> list[float]:
        """Each is held near its two neighbours."""
        values, reach = self._values, 1 + 2 * self._noise
        before, after = [values[2], *values[:-1]], [*values[1:], values[-3]]
        ceilings = [reach * each for each in map(max, before, after)]
        floors = [each / reach for each in map(min, before, after)]
        return list(map(max, floors, map(min, ceilings, values)))


def _median_difference(values: list[float], apart: int) -> float:
    differences: list[float] = list(map(abs, map(sub, values[apart:], values)))
    return median(differences or [0])


def _is_flat(values: list[float]) -> bool:
    """Whether no few of them are far enough from the others to be a level."""
    ordered, few = sorted(values), LEAST_POINTS // 2
    return ordered[-few] < _LEAST_CHANGE * ordered[few - 1]
