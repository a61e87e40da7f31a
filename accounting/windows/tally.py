"""Adds rows up between given times, with step work judged by lineage."""

import operator
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from goodstream.accounting.categories import (
    DISRUPTIONS,
    LAST_STEP,
    PAUSE,
    POSITIONED,
    UNDER_WAY,
    WORK,
    is_measure,
)
from goodstream.accounting.rows import Row, split, split_at_position
from goodstream.common.causes import Cause


@dataclass
class Tally:
    """Amounts are in milliseconds, or counts; steps are in positions."""

    productive_ms: int = 0
    # Causes of badput, custom events and measures.
    by_category: Counter[str] = field(default_factory=Counter)
    wasted_ms_by_attempt: Counter[int] = field(default_factory=Counter)
    last_step_ms_by_attempt: Counter[int] = field(default_factory=Counter)
    kept_steps: int = 0
    lost_steps: int = 0
    # Between one step entry and the next, whether or not the work survived.
    timed_ms: int = 0
    timed_steps: int = 0

    @property
    def wall_ms(self) -> int:
        """Elapsed time, with what the job leaves out of it. A pause is not part of it."""
        badput_ms = sum(
            amount
            for category, amount in self.by_category.items()
            if category != PAUSE and not is_measure(category)
        )
        return self.productive_ms + badput_ms

    def __add__(self, other: "Tally") -> "Tally":
        return self._combined(other, operator.add)

    def __sub__(self, other: "Tally") -> "Tally":
        return self._combined(other, operator.sub)

    def _combined(self, other: "Tally", combine: Callable[[Any, Any], Any]) -> "Tally":
        return Tally(*map(combine, vars(self).values(), vars(other).values()))


def _tally_of(rows: list[Row], kept_below: dict[int, int]) -> Tally:
    tally = Tally()
    # Nearly all step work survives. It is summed in locals, as this loop is most of a tick.
    kept_ms = kept_steps = timed_ms = timed_steps = 0
    amounts: dict[str, int] = defaultdict(int)
    waiting = list(rows)
    for row in waiting:
        _, _, amount, category, attempt, low, high = row
        if category not in POSITIONED:
            amounts[category] += amount
            continue
        position = kept_below.get(attempt, 0)
        if low < position < high:
            waiting += split_at_position(row, position)
            continue
        # Steps that a span encloses say nothing of the step time.
        if category == WORK and amount:
            timed_ms += amount
            timed_steps += high - low
        # A row without width counts as kept if it stands right at the position.
        is_kept = position > 0 and high <= position
        if is_kept:
            kept_ms += amount
            kept_steps += high - low
            if category == LAST_STEP:
                tally.last_step_ms_by_attempt[attempt] += amount
        elif category == WORK:
            amounts[Cause.WASTED_PROGRESS] += amount
            tally.wasted_ms_by_attempt[attempt] += amount
            tally.lost_steps += high - low
        else:
            amounts[Cause.RECOVERY] += amount
    tally.productive_ms = kept_ms + amounts.pop(UNDER_WAY, 0)
    tally.kept_steps, tally.timed_ms, tally.timed_steps = kept_steps, timed_ms, timed_steps
    tally.by_category.update(amounts)
    return tally


def tally_bands(
    rows: Iterable[Row], edges_ms: list[int], kept_below: dict[int, int]
) -> list[Tally]:
    """A tally from each of the sorted times to the next, the last one open-ended.

    A count at an edge belongs to the band that ends there. At the first edge it belongs to
    the first band, unless it is a disruption: a life's own start is none.
    """
    bands: list[list[Row]] = [[] for _ in range(len(edges_ms) + 1)]
    for row in rows:
        # Band `n` ends at edge `n`. Band 0 takes what lies before the first edge, and is dropped.
        last = bisect_left(edges_ms, row.end_ms)
        if last and row.start_ms < edges_ms[last - 1]:
            for index in range(bisect_right(edges_ms, row.start_ms), last):
                part, row = split(row, edges_ms[index])
                bands[index].append(part)
        elif not last and row.start_ms == edges_ms[0] and row.category != DISRUPTIONS:
            last = 1
        bands[last].append(row)
    return [_tally_of(band, kept_below) for band in bands[1:]]


def tally_since(
    rows: Iterable[Row], edges_ms: list[int], kept_below: dict[int, int]
) -> dict[int, Tally]:
    """By each of the sorted times, the tally from then on."""
    newest_first = reversed(tally_bands(rows, edges_ms, kept_below))
    return dict(zip(reversed(edges_ms), accumulate(newest_first), strict=True))
