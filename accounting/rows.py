"""Rows: amounts spread over time, which can be split and merged without losing any."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from goodstream.accounting.categories import DISRUPTIONS, is_measure

# Positions in one step.
PER_STEP = 1000

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
NEVER_MS = 2**62
# How finely the newest hours are resolved when there is too much to keep exactly.
FINE_MS = 10 * SECOND_MS


class Row(NamedTuple):
    start_ms: int
    end_ms: int
    # Milliseconds or a count, spread evenly from the start to the end.
    amount: int
    category: str
    # Step work names its attempt and the positions that it went from and to, so that a rollback
    # can change its verdict.
    attempt: int = 0
    low: int = 0
    high: int = 0

    @property
    def width(self) -> int:
        """How many positions it covers."""
        return self.high - self.low


# From all seven fields. Rows are made by the thousand, and their constructor is far slower.
as_row: Callable[[tuple[int, int, int, str, int, int, int]], Row] = partial(tuple.__new__, Row)


def exact(start_ms: int, end_ms: int, category: str) -> Row:
    """A row that fills its stretch."""
    return Row(start_ms, end_ms, end_ms - start_ms, category)


def count(time_ms: int, category: str, amount: int = 1) -> Row:
    return Row(time_ms, time_ms, amount, category)


def split(row: Row, time_ms: int) -> tuple[Row, Row]:
    """The parts before and after a time strictly inside the row."""
    share = (time_ms - row.start_ms) / (row.end_ms - row.start_ms)
    return _halves(row, share, time_ms, row.low + round(row.width * share))


def split_at_position(row: Row, position: int) -> tuple[Row, Row]:
    """The parts before and after a position strictly inside the row."""
    share = (position - row.low) / row.width
    return _halves(row, share, row.start_ms + round((row.end_ms - row.start_ms) * share), position)


def _halves(row: Row, share: float, time_ms: int, position: int) -> tuple[Row, Row]:
    start_ms, end_ms, amount, category, attempt, low, high = row
    part = round(amount * share)
    return (
        as_row((start_ms, time_ms, part, category, attempt, low, position)),
        as_row((time_ms, end_ms, amount - part, category, attempt, position, high)),
    )


def divide(
    rows: Iterable[Row], times_ms: list[int], run_starts_ms: Collection[int] = ()
) -> list[list[Row]]:
    """What lies up to each of the sorted times in turn, and then the rest.

    A count at one of the times belongs before it, unless a run starts then. It then belongs to that
    run, except for a disruption: a run's own start is none.
    """
    if not (times_ms or run_starts_ms):
        return [list(rows)]
    parts: list[list[Row]] = [[] for _ in range(len(times_ms) + 1)]
    for row in rows:
        last = bisect_left(times_ms, row.end_ms)
        if last and row.start_ms < times_ms[last - 1]:
            for index in range(bisect_right(times_ms, row.start_ms), last):
                part, row = split(row, times_ms[index])
                parts[index].append(part)
        elif row.start_ms in run_starts_ms:
            if row.category == DISRUPTIONS and row.end_ms == row.start_ms:
                continue
            last = bisect_right(times_ms, row.start_ms)
        parts[last].append(row)
    return parts


def by_cell(rows: Iterable[Row], cell_ms: int) -> Iterator[tuple[int, Row]]:
    """The rows cut at multiples of `cell_ms`, each part with the start of its cell."""
    for row in rows:
        cell = row.start_ms - row.start_ms % cell_ms
        while row.end_ms > cell + cell_ms:
            part, row = split(row, cell + cell_ms)
            yield cell, part
            cell += cell_ms
        yield cell, row


def join(rows: list[Row]) -> Row:
    """Rows of the same category and attempt as one."""
    if len(rows) == 1:
        return rows[0]
    starts, ends, amounts, categories, attempts, lows, highs = zip(*rows, strict=True)
    return as_row(
        (min(starts), max(ends), sum(amounts), categories[0], attempts[0], min(lows), max(highs))
    )


def merge(rows: list[Row], cell_ms: int) -> list[Row]:
    """One row for each cell, category and attempt. Rows as long as a cell stay as they are."""
    merged = [row for row in rows if row.end_ms - row.start_ms >= cell_ms]
    short = [row for row in rows if row.end_ms - row.start_ms < cell_ms]
    groups: dict[tuple[int, str, int], list[Row]] = defaultdict(list)
    for cell, row in by_cell(short, cell_ms):
        groups[cell, row.category, row.attempt].append(row)
    joined = [(cell, join(group)) for (cell, _, _), group in groups.items()]

    # A cell's categories share one extent, so that any part of it still adds up to its length.
    extents: dict[int, tuple[int, int]] = {}
    for cell, row in joined:
        if not is_measure(row.category):
            start_ms, end_ms = extents.get(cell, (row.start_ms, row.end_ms))
            extents[cell] = (min(start_ms, row.start_ms), max(end_ms, row.end_ms))
    for cell, row in joined:
        if not is_measure(row.category):
            row = as_row(extents[cell] + row[2:])
        merged.append(row)
    return merged
