"""Spans: time that the trainer marked with a cause, such as a save. Precedence decides overlaps."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from goodstream.accounting.attempts.endings import Ending
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.categories import CUSTOM_PREFIX, RECOMPILING_PREFIX
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.events.compact import kind_of
from goodstream.accounting.rows import HOUR_MS, NEVER_MS, Row, exact
from goodstream.common.causes import START_BY_END, Cause
from goodstream.protos.ledger_pb2 import Context

# A span may enclose steps, as a profile does. After this long we take its end to be lost.
_MAX_OVER_STEPS_MS = HOUR_MS
# The name of an elastic wait that is for more slices, and not for a lost one.
_SCALE_UP = "scale_up"

# The table of causes, by the kinds of `compact`.
_CAUSE_BY_KIND = {kind_of(cause.start): cause for cause in Cause if cause.start}
_CAUSE_BY_KIND[kinds.DATA_WAIT] = Cause.DATA_LOADING_SYNC
_START_BY_END = {kind_of(end): kind_of(start) for end, start in START_BY_END.items()}
# These say how long they took, and have no end.
_TIMED = {kind for kind, cause in _CAUSE_BY_KIND.items() if cause.end is None} | {kinds.DATA_WAIT}
_RANKS = {cause: rank for rank, cause in enumerate(Cause)}

_Key = tuple[int, str]


class Span(NamedTuple):
    start_ms: int
    end_ms: int
    # That of the event which opened it.
    kind: int
    name: str
    # No event after this time can change the span.
    known_ms: int
    end_lost: bool = False
    # If the device was still busy at its start, the span counts only from this time.
    idle_ms: int = 0

    @property
    def cause(self) -> Cause:
        if self.kind == kinds.WAIT_START and self.name == _SCALE_UP:
            return Cause.ELASTIC_SCALE_UP
        return _CAUSE_BY_KIND[self.kind]

    @property
    def category(self) -> str:
        if self.kind == kinds.CUSTOM_START:
            return CUSTOM_PREFIX + self.name
        if self.kind == kinds.COMPILATION and self.name:
            return RECOMPILING_PREFIX + self.name
        return str(self.cause)


def spans_of(log: AttemptLog, context: Context, ending: Ending) -> list[Span]:
    """An attempt's spans, by their starts."""
    # Those that began before the log. Their ends are known already.
    earlier = [
        Span(log.start_ms - 1, span.end_ms, span.kind, span.name, 0, idle_ms=span.start_ms)
        for span in context.spans
    ]
    pairing = _Pairing(log.step_times, earlier)
    for time_ms, kind, value, name, _ in log.others:
        if kind in (kinds.WAIT_START, kinds.WAIT_END) and value:
            name = _SCALE_UP
        if kind in _TIMED:
            # What is compiled again before the second step is still part of starting up.
            is_training = len(log.step_times) > 1 and log.step_times[1] <= time_ms
            name = name if is_training else ""
            pairing.spans.append(Span(time_ms, time_ms + value, kind, name, time_ms))
        elif kind in _START_BY_END:
            pairing.end((_START_BY_END[kind], name), time_ms)
        elif kind in _CAUSE_BY_KIND:
            pairing.start((kind, name), time_ms)
    running_until_ms = None if ending.ended or ending.interrupted else ending.end_ms
    # Nothing says how long a process lived that was killed, so its open spans are given no time.
    unclosed_end_ms = log.end_ms if ending.ended else running_until_ms
    pairing.close(unclosed_end_ms, ending.sequel.time_ms if ending.sequel.is_restart else NEVER_MS)
    return sorted(pairing.spans + _unmarked_compilation(log, running_until_ms))


class _Pairing:
    """Starts and ends are matched by a key: the start's kind, and a name."""

    def __init__(self, step_times: list[int], earlier: list[Span]) -> None:
        self.spans = list(earlier)
        self._step_times = step_times
        self._opened_ms: dict[_Key, int] = {}
        # The ends of these are yet to come, but have been counted.
        self._earlier = {(span.kind, span.name) for span in earlier}
        # Within one millisecond, the order of a start and an end says nothing. These hold the
        # last end that had no start, and the last start that came while its span was open.
        self._stray_end_ms: dict[_Key, int] = {}
        self._stray_start_ms: dict[_Key, int] = {}

    def start(self, key: _Key, time_ms: int) -> None:
        if key in self._opened_ms and self._step_after(self._opened_ms[key]) <= time_ms:
            self._cut_short(key, self._opened_ms.pop(key), time_ms)
        if key in self._opened_ms:
            self._stray_start_ms[key] = time_ms
        elif self._stray_end_ms.get(key) != time_ms:
            self._opened_ms[key] = time_ms

    def end(self, key: _Key, time_ms: int) -> None:
        if self._stray_start_ms.pop(key, None) == time_ms:
            # The next such span starts as this one ends, so they make one.
            return
        if key in self._opened_ms:
            start_ms = self._opened_ms.pop(key)
            if self._step_after(start_ms + _MAX_OVER_STEPS_MS) < time_ms:
                self._cut_short(key, start_ms, time_ms)
            else:
                self.spans.append(Span(start_ms, time_ms, *key, time_ms))
        elif key not in self._earlier:
            self._stray_end_ms[key] = time_ms
        self._earlier.discard(key)

    def close(self, unclosed_end_ms: int | None, over_ms: int) -> None:
        """`over_ms` is when the next attempt began, or NEVER_MS."""
        for (kind, name), start_ms in self._opened_ms.items():
            is_overdue = self._step_after(start_ms + _MAX_OVER_STEPS_MS) != NEVER_MS
            may_enclose_steps = kind == kinds.CUSTOM_START and not is_overdue
            if self._step_after(start_ms) != NEVER_MS and not may_enclose_steps:
                self._cut_short((kind, name), start_ms, over_ms)
            else:
                self.spans.append(Span(start_ms, unclosed_end_ms or start_ms, kind, name, over_ms))

    def _cut_short(self, key: _Key, start_ms: int, known_ms: int) -> None:
        """Steps went on, so the span had ended by the first of them."""
        kind, name = key
        if kind == kinds.LOAD_START:
            # The first batch's load may well end after the first step has begun.
            first_step_ms = self._step_times[0]
            self.spans.append(Span(start_ms, first_step_ms, kind, name, first_step_ms))
        else:
            known_ms = min(known_ms, self._step_after(start_ms + _MAX_OVER_STEPS_MS))
            end_ms = self._step_after(start_ms)
            self.spans.append(Span(start_ms, end_ms, kind, name, known_ms, end_lost=True))

    def _step_after(self, time_ms: int) -> int:
        index = bisect_right(self._step_times, time_ms)
        return self._step_times[index] if index < len(self._step_times) else NEVER_MS


def _unmarked_compilation(log: AttemptLog, running_until_ms: int | None) -> list[Span]:
    """MaxText compiles between its preparation and its first load, and logs nothing of it.

    Args:
        running_until_ms: the present, if the attempt is still running.
    """
    if log.earlier_steps:
        return []
    first_step_ms = log.step_times[0] if log.step_times else NEVER_MS
    prepared = [ms for ms, _ in log.timed_values(kinds.PREP_END) if ms <= first_step_ms]
    is_measured = any(ms <= first_step_ms for ms, _ in log.timed_values(kinds.COMPILATION))
    if not prepared or is_measured:
        return []
    load_edges = log.timed_values(kinds.LOAD_START) + log.timed_values(kinds.LOAD_END)
    loads = [ms for ms, _ in load_edges if ms >= prepared[-1]]
    end_ms = min(first_step_ms, *loads, running_until_ms or NEVER_MS)
    return [] if end_ms == NEVER_MS else [Span(prepared[-1], end_ms, kinds.COMPILATION, "", end_ms)]


def paint(spans: Iterable[Span], start_ms: int, end_ms: int) -> list[Row]:
    """Rows for the time that spans cover between two times. The highest span wins each moment."""
    rows: list[Row] = []
    # Each is a rank, whether it lacks a name, a category and an end.
    covering: list[tuple[int, bool, str, int]] = []
    now_ms = start_ms

    def advance(to_ms: int) -> None:
        nonlocal now_ms
        while covering and now_ms < to_ms:
            _, _, category, until_ms = covering[0]
            if until_ms <= now_ms:
                heapq.heappop(covering)
                continue
            from_ms, now_ms = now_ms, min(until_ms, to_ms)
            if rows and rows[-1].end_ms == from_ms and rows[-1].category == category:
                from_ms = rows.pop().start_ms
            rows.append(exact(from_ms, now_ms, category))
        now_ms = max(now_ms, to_ms)

    for from_ms, span in sorted((max(span.start_ms, span.idle_ms), span) for span in spans):
        advance(min(from_ms, end_ms))
        heapq.heappush(covering, (_RANKS[span.cause], not span.name, span.category, span.end_ms))
    advance(end_ms)
    return rows
