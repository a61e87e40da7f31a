"""Finds lasting rises of the step time, in work that comes oldest first."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from goodstream.accounting.categories import SLOW, WORK
from goodstream.accounting.rows import (
    FINE_MS,
    HOUR_MS,
    MINUTE_MS,
    PER_STEP,
    SECOND_MS,
    Row,
    by_cell,
)
from goodstream.accounting.speed.levels import LEAST_POINTS, Level, Paces
from goodstream.protos.ledger_pb2 import PaceState

# So many points are searched at a time. A change among the last few waits for more.
_WINDOW = 240
_TOO_NEW = 30
# A level lasts if it holds for a tenth of the time before it, within these bounds.
_LASTING_SHARE = 0.1
_LASTING_MS = (MINUTE_MS, 15 * MINUTE_MS)
# A slowdown is over when steps are within this of their usual time.
_RECOVERED = 1.03
_MOST_SLOWDOWNS = 20


def points_of(rows: Iterable[Row], since_ms: int) -> list[Row]:
    """The work from that time on, with that of each few seconds joined. None crosses an hour."""
    cells: dict[tuple[int, int], list[Row]] = {}
    work = [row for row in rows if row.category == WORK and row.end_ms >= since_ms]
    for _, row in by_cell(work, HOUR_MS):
        start_ms, _, amount, _, attempt, low, high = row
        if start_ms >= since_ms and amount and high > low:
            cells.setdefault((start_ms // FINE_MS, attempt), []).append(row)
    return [cell[0] if len(cell) == 1 else _joined(cell) for _, cell in sorted(cells.items())]


def _joined(rows: list[Row]) -> Row:
    """Steps that a span encloses lie between some rows, and have no time."""
    starts, ends, amounts, _, attempts, lows, highs = zip(*rows, strict=True)
    low, width = min(lows), sum(highs) - sum(lows)
    return Row(min(starts), max(ends), sum(amounts), WORK, attempts[0], low, low + width)


class Search:
    """Its methods give the rows of the time that slowdowns cost.

    Attributes:
        waiting: the points that it has taken in, and not judged yet.
    """

    def __init__(self, state: PaceState, waiting: list[Row]) -> None:
        self.state, self.waiting = state, waiting

    def take_in(self, points: list[Row]) -> Iterator[Row]:
        self.waiting = self.waiting + points
        while len(self.waiting) >= _WINDOW:
            paces = _paces_of(self.waiting[:_WINDOW])
            sure = [index for index in paces.changes() if index <= _WINDOW - _TOO_NEW]
            yield from self._judge_up_to(sure or [_WINDOW - 2 * _TOO_NEW], paces)

    def judge_all(self) -> Iterator[Row]:
        if self.waiting:
            paces = _paces_of(self.waiting)
            yield from self._judge_up_to([*paces.changes(), len(self.waiting)], paces)

    def start_afresh(self, since_ms: int) -> Iterator[Row]:
        """From that time, steps are not compared with earlier ones."""
        yield from self.judge_all()
        state = self.state
        self._close(state.until_ms)
        state.since_ms, state.usual_ms, state.judged_ms = since_ms, 0, 0

    def _judge_up_to(self, ends: list[int], paces: Paces) -> Iterator[Row]:
        points, self.waiting = self.waiting, self.waiting[ends[-1] :]
        for start, end in pairwise([0, *ends]):
            yield from self._judge(points[start:end], paces.level(start, end))

    def _judge(self, points: list[Row], level: Level) -> Iterator[Row]:
        state, work_ms = self.state, sum(point.amount for point in points)
        least_ms, most_ms = _LASTING_MS
        lasting_ms = min(max(_LASTING_SHARE * state.judged_ms, least_ms), most_ms)
        # Points fall a little short of the time that they stand for.
        if len(points) >= LEAST_POINTS and work_ms + FINE_MS >= lasting_ms:
            self._compare(level, points[0])
        state.judged_ms, state.until_ms = state.judged_ms + work_ms, points[-1].end_ms
        if not self._is_open():
            return
        steps = sum(point.width for point in points) / PER_STEP
        state.slow_ms, state.slow_steps = state.slow_ms + work_ms, state.slow_steps + steps
        lost_share = max(1 - state.usual_ms * steps / work_ms, 0)
        rows = [Row(p.start_ms, p.end_ms, round(lost_share * p.amount), SLOW) for p in points]
        slowdown = state.slowdowns[-1]
        slowdown.after_seconds = round(state.slow_ms / state.slow_steps / SECOND_MS, 6)
        lost_ms = SECOND_MS * slowdown.lost_seconds + sum(row.amount for row in rows)
        slowdown.lost_seconds = round(lost_ms) / SECOND_MS
        yield from rows

    def _compare(self, level: Level, first: Row) -> None:
        state = self.state
        usual = Level(state.usual_ms, state.usual_error_ms)
        if self._is_open():
            if level.is_above(Level(state.slow_ms / state.slow_steps, level.error_ms)):
                self._open(first)
            elif level.ms < _RECOVERED * usual.ms:
                self._close(first.start_ms)
        elif usual.ms and level.is_above(usual):
            self._open(first)
        # The lowest of many levels owes something to luck, which the errors make up for.
        is_lower = level.ms + 2 * level.error_ms < usual.ms + 2 * usual.error_ms
        if (is_lower or not usual.ms) and not self._is_open():
            state.usual_ms, state.usual_error_ms = level

    def _is_open(self) -> bool:
        return bool(self.state.slowdowns) and not self.state.slowdowns[-1].HasField("until")

    def _open(self, first: Row) -> None:
        self._close(first.start_ms)
        self.state.slowdowns.add(
            since=first.start_ms / SECOND_MS,
            step=first.low // PER_STEP,
            before_seconds=round(self.state.usual_ms / SECOND_MS, 6),
        )
        del self.state.slowdowns[:-_MOST_SLOWDOWNS]

    def _close(self, time_ms: int) -> None:
        if self._is_open():
            self.state.slowdowns[-1].until = time_ms / SECOND_MS
        self.state.slow_ms = self.state.slow_steps = 0


def _paces_of(points: list[Row]) -> Paces:
    return Paces([PER_STEP * amount / (high - low) for _, _, amount, _, _, low, high in points])
