"""A job's figures over time, for drawing. Past work is judged by what is known now."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate, pairwise

from goodstream.accounting.rows import SECOND_MS
from goodstream.accounting.runs.lineage import Lineage
from goodstream.accounting.windows.figures import figures_of
from goodstream.accounting.windows.tally import Tally, tally_bands
from goodstream.accounting.windows.timeline import Timeline
from goodstream.protos.snapshot_pb2 import Figures


@dataclass(frozen=True)
class Sample:
    """The stretch between two times, in epoch seconds, and the figures as of its end."""

    start: float
    end: float
    stretch: Figures
    cumulative: Figures
    # By size. One that reaches back beyond the detailed history is left out.
    windows: dict[int, Figures]
    surviving_step: int


def sample_curves(
    timeline: Timeline,
    lineage: Lineage,
    windows_seconds: Collection[int],
    excluded: Collection[str],
    count: int,
    since_ms: int,
) -> list[Sample]:
    """At most `count` equal stretches that cover the detailed history from a time on."""
    life_ms = lineage.start_ms
    first_ms, last_ms = timeline.detailed_stretch()
    first_ms = max(first_ms, life_ms)
    from_ms = max(first_ms, since_ms)
    if last_ms <= from_ms:
        return []
    grid = sorted({from_ms + (last_ms - from_ms) * n // count for n in range(count + 1)})

    def window_starts_at(end_ms: int) -> dict[int, int]:
        """By size, for the windows that lie in the detailed history or hold the whole life."""
        starts = {size: max(end_ms - size * SECOND_MS, life_ms) for size in windows_seconds}
        return {size: ms for size, ms in starts.items() if ms >= first_ms or ms == life_ms}

    window_starts = {end_ms: window_starts_at(end_ms) for end_ms in grid}
    all_starts = [ms for starts in window_starts.values() for ms in starts.values()]
    edges = sorted({life_ms, *grid, *all_starts})
    bands = tally_bands(timeline.rows(edges, lineage.kept_below), edges, lineage.kept_below)
    until = dict(zip(edges, accumulate(bands[:-1], initial=Tally()), strict=True))

    def between(start_ms: int, end_ms: int) -> Figures:
        return figures_of(until[end_ms] - until[start_ms], excluded)

    first_step = min((attempt.first_step for attempt in lineage.with_steps), default=0)
    samples = []
    for start_ms, end_ms in pairwise(grid):
        cumulative = between(life_ms, end_ms)
        samples.append(
            Sample(
                start_ms / SECOND_MS,
                end_ms / SECOND_MS,
                between(start_ms, end_ms),
                cumulative,
                {size: between(ms, end_ms) for size, ms in window_starts[end_ms].items()},
                first_step + cumulative.steps_completed,
            )
        )
    return samples
