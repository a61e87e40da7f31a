"""A job's time as intervals, each with its cause. They add up to its figures."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from goodstream.accounting import categories
from goodstream.accounting.rows import PER_STEP, Row
from goodstream.accounting.runs.run import Run
from goodstream.accounting.windows.figures import mean_step_ms
from goodstream.accounting.windows.tally import Band, Rules, bands_of
from goodstream.common.causes import Cause

_WITH_STEPS = (categories.PRODUCTIVE, categories.WASTED, Cause.DIVERGED.value)


class Interval(NamedTuple):
    """
    Attributes:
        ms: less than its length where causes alternate too quickly to be kept apart.
        run: counted from one, and so is `attempt` within it.
        step: the first of the `steps` that it worked on. A part of a step is a fraction.
    """

    start_ms: int
    end_ms: int
    ms: int
    category: str
    run: int
    attempt: int
    step: int | None = None
    steps: float | None = None
    step_ms: float | None = None


def intervals_of(runs: list[Run], rows: list[Row], rules: Rules) -> Iterator[Interval]:
    """Of judged rows, oldest first. Neighbours with one cause and no steps are joined."""
    held = None
    for interval in _pieces(runs, rows, rules):
        if held and _continues(held, interval):
            held = held._replace(end_ms=interval.end_ms, ms=held.ms + interval.ms)
            continue
        if held:
            yield held
        held = interval
    if held:
        yield held


def _continues(earlier: Interval, later: Interval) -> bool:
    kind = attrgetter("category", "run", "attempt")
    is_next = earlier.end_ms == later.start_ms and kind(earlier) == kind(later)
    return is_next and earlier.steps is None and later.steps is None


def _pieces(runs: list[Run], rows: list[Row], rules: Rules) -> Iterator[Interval]:
    rows = [row for row in rows if not categories.is_measure(row.category)]
    work = sorted(row for row in rows if row.width)
    numbers = {run.start_ms: number for number, run in enumerate(runs, 1)}
    for band in bands_of(runs, rows, {row.start_ms for row in rows}, rules):
        attempt = bisect_right(band.run.attempts, band.start_ms, key=attrgetter("start_ms"))
        run = numbers[band.run.start_ms]
        for category, ms in band.tally.items():
            if not categories.is_measure(category):
                piece = Interval(band.start_ms, band.end_ms, ms, category, run, attempt)
                yield _with_steps(piece, band, work) if category in _WITH_STEPS else piece


def _with_steps(piece: Interval, band: Band, work: list[Row]) -> Interval:
    kept, lost = band.tally[categories.KEPT_STEPS], band.tally[categories.LOST_STEPS]
    positions = {categories.PRODUCTIVE: kept, categories.WASTED: lost}.get(
        piece.category, kept + lost
    )
    if not positions:
        return piece
    row = work[max(bisect_right(work, band.start_ms, key=attrgetter("start_ms")) - 1, 0)]
    # The row may have been cut, as where the loss diverged.
    share = (band.start_ms - row.start_ms) / max(row.end_ms - row.start_ms, 1)
    step = round(row.low + max(share, 0) * row.width) // PER_STEP
    return piece._replace(step=step, steps=positions / PER_STEP, step_ms=mean_step_ms(band.tally))
