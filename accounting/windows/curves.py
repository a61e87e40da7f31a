"""A job's figures over time, for drawing. Past work is judged by what is known now."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from goodstream.accounting.rows import SECOND_MS
from goodstream.accounting.windows.periods import Periods
from goodstream.protos.snapshot_pb2 import Figures


@dataclass(frozen=True)
class Sample:
    """The stretch between two times, in epoch seconds, and the figures as of its end."""

    start: float
    end: float
    stretch: Figures
    # Of the present run, and so empty before its start.
    cumulative: Figures
    # By size. One that reaches back beyond the detailed history is left out.
    windows: dict[int, Figures]
    surviving_step: int


def samples_of(
    periods: Periods, window_starts: Mapping[int, Mapping[int, int]]
) -> Iterator[Sample]:
    """`window_starts` has the times of the samples in order, each with its windows' starts."""
    run = periods.run
    first_step = min((attempt.first_step for attempt in run.with_steps), default=0)
    for start_ms, end_ms in pairwise(window_starts):
        cumulative = periods.figures(run.start_ms, max(end_ms, run.start_ms))
        yield Sample(
            start_ms / SECOND_MS,
            end_ms / SECOND_MS,
            periods.figures(start_ms, end_ms),
            cumulative,
            {size: periods.figures(ms, end_ms) for size, ms in window_starts[end_ms].items()},
            first_step + cumulative.steps_completed,
        )
