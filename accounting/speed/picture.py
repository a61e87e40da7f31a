"""The picture of a run's ranks against time, in a bounded number of columns."""

from collections.abc import Iterable
from itertools import pairwise

from goodstream.protos.ledger_pb2 import RankColumn, RankPeriod

_MOST_COLUMNS = 120


def with_periods(picture: Iterable[RankColumn], periods: Iterable[RankPeriod]) -> list[RankColumn]:
    """When there are too many columns, the two neighbours that are shortest together become one."""
    columns = list(picture)
    for period in (each for each in periods if each.steps):
        columns.append(
            RankColumn(
                start_ms=period.first_ms,
                end_ms=period.last_ms,
                steps=period.steps,
                ranks=period.ranks,
                excess_percents=period.excess_percents,
            )
        )
        if len(columns) > _MOST_COLUMNS:
            lengths = [b.end_ms - a.start_ms for a, b in pairwise(columns)]
            index = lengths.index(min(lengths))
            columns[index : index + 2] = [_joined(columns[index], columns[index + 1])]
    return columns


def _joined(first: RankColumn, second: RankColumn) -> RankColumn:
    """Of two with different ranks, that with more steps stands for both."""
    joined = RankColumn()
    joined.CopyFrom(max(first, second, key=lambda column: column.steps))
    joined.start_ms, joined.end_ms = first.start_ms, second.end_ms
    joined.steps = first.steps + second.steps
    if first.ranks == second.ranks:
        joined.excess_percents = bytes(
            round((one * first.steps + other * second.steps) / joined.steps)
            for one, other in zip(first.excess_percents, second.excess_percents, strict=True)
        )
    return joined
