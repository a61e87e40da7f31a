"""The time of an attempt whose cause is known, and rows for the time that is still free."""

from bisect import bisect_right

from goodstream.accounting.causes.stretches import Stretch, length_of, split_by_loading
from goodstream.accounting.rows import Row, exact
from goodstream.common.causes import Cause


class Coverage:
    """Known time, such as a span, is covered first. The rules then share out what is free."""

    def __init__(self, rows: list[Row]) -> None:
        """No two of them overlap."""
        self.rows = sorted(rows)
        self._ends = [row.end_ms for row in self.rows]

    @property
    def until_ms(self) -> int:
        return self._ends[-1] if self._ends else 0

    def free(self, start_ms: int, end_ms: int) -> list[Stretch]:
        free = []
        for index in range(bisect_right(self._ends, start_ms), len(self.rows)):
            covered = self.rows[index]
            if covered.start_ms >= end_ms:
                break
            if covered.start_ms > start_ms:
                free.append((start_ms, covered.start_ms))
            start_ms = covered.end_ms
        return [*free, (start_ms, end_ms)] if start_ms < end_ms else free

    def between(self, times: list[int]) -> dict[int, int]:
        """By the index of a sorted time, how much is covered until the next, where any is."""
        covered_ms: dict[int, int] = {}
        for row in self.rows:
            index = max(bisect_right(times, row.start_ms) - 1, 0)
            while index < len(times) - 1 and times[index] < row.end_ms:
                overlap_ms = min(row.end_ms, times[index + 1]) - max(row.start_ms, times[index])
                if overlap_ms:
                    covered_ms[index] = covered_ms.get(index, 0) + overlap_ms
                index += 1
        return covered_ms


def rows_for(stretches: list[Stretch], category: str) -> list[Row]:
    return [exact(start, end, str(category)) for start, end in stretches if start < end]


def stall_rows(stretches: list[Stretch], load_edges: list[int]) -> list[Row]:
    """The part that a load covers is a wait for data."""
    loading, others = split_by_loading(load_edges, stretches)
    return rows_for(loading, Cause.DATA_LOADING_SYNC) + rows_for(others, Cause.STALL)


def step_rows(
    stretches: list[Stretch], category: str, attempt: int, low: int, high: int
) -> list[Row]:
    """Spreads the positions from `low` to `high` evenly over the stretches."""
    rows, left_ms = [], length_of(stretches)
    for start_ms, end_ms in stretches:
        length_ms = end_ms - start_ms
        middle = high if length_ms == left_ms else low + (high - low) * length_ms // left_ms
        rows.append(Row(start_ms, end_ms, length_ms, category, attempt, low, middle))
        low, left_ms = middle, left_ms - length_ms
    return rows
