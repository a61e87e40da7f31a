"""The rows of one attempt as they are written, and the time that is still free."""

from bisect import bisect_right

from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.loading import split_by_loading
from goodstream.accounting.causes.stretches import Stretch, length_of
from goodstream.accounting.rows import Row, exact
from goodstream.common.causes import Cause


class Sheet:
    """Known time, such as a span, is covered first. The rules then share out what is free."""

    def __init__(self, log: AttemptLog, attempt_number: int) -> None:
        self.rows: list[Row] = []
        self._load_edges, self._attempt_number = log.load_edges, attempt_number
        self._covered: list[Row] = []
        self._covered_ends: list[int] = []

    def cover(self, rows: list[Row]) -> None:
        """Adds rows that lie in free time, which is then free no more."""
        self.rows += rows
        self._covered = sorted(self._covered + rows)
        self._covered_ends = [row.end_ms for row in self._covered]

    @property
    def covered_until_ms(self) -> int:
        return self._covered_ends[-1] if self._covered else 0

    def free(self, start_ms: int, end_ms: int) -> list[Stretch]:
        free = []
        for index in range(bisect_right(self._covered_ends, start_ms), len(self._covered)):
            covered = self._covered[index]
            if covered.start_ms >= end_ms:
                break
            if covered.start_ms > start_ms:
                free.append((start_ms, covered.start_ms))
            start_ms = covered.end_ms
        return [*free, (start_ms, end_ms)] if start_ms < end_ms else free

    def covered_between(self, times: list[int]) -> dict[int, int]:
        """By the index of a sorted time, how much is covered until the next, where any is."""
        covered_ms: dict[int, int] = {}
        for row in self._covered:
            index = max(bisect_right(times, row.start_ms) - 1, 0)
            while index < len(times) - 1 and times[index] < row.end_ms:
                overlap_ms = min(row.end_ms, times[index + 1]) - max(row.start_ms, times[index])
                if overlap_ms:
                    covered_ms[index] = covered_ms.get(index, 0) + overlap_ms
                index += 1
        return covered_ms

    def add(self, stretches: list[Stretch], category: str) -> None:
        self.rows += rows_for(stretches, category)

    def add_stall(self, stretches: list[Stretch]) -> None:
        """The part that a load covers is a wait for data."""
        loading, others = split_by_loading(self._load_edges, stretches)
        self.add(loading, Cause.DATA_LOADING_SYNC)
        self.add(others, Cause.STALL)

    def add_steps(self, stretches: list[Stretch], category: str, low: int, high: int) -> None:
        """Spreads the positions from `low` to `high` evenly over the stretches."""
        left_ms = length_of(stretches)
        for start_ms, end_ms in stretches:
            length_ms = end_ms - start_ms
            middle = high if length_ms == left_ms else low + (high - low) * length_ms // left_ms
            self.rows.append(
                Row(start_ms, end_ms, length_ms, category, self._attempt_number, low, middle)
            )
            low, left_ms = middle, left_ms - length_ms


def rows_for(stretches: list[Stretch], category: str) -> list[Row]:
    return [exact(start, end, str(category)) for start, end in stretches if start < end]
