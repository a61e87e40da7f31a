"""Pairs the starts of spans with their ends, and decides overlaps by precedence."""

import heapq
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from goodstream.accounting import facts as kinds
from goodstream.accounting.attempts import AttemptLog
from goodstream.accounting.categories import CUSTOM_PREFIX
from goodstream.accounting.facts import kind_of
from goodstream.accounting.rows import HOUR_MS, Row, exact
from goodstream.protos.causes import START_BY_END, Cause

NEVER_MS = 2**62
# A span may enclose steps, as a profile does. After this long we take its end to be lost.
_MAX_OVER_STEPS_MS = HOUR_MS
# The name of an elastic wait that is for more slices, and not for a lost one.
_SCALE_UP = "scale_up"

# The table of causes, in the kinds of facts.
_CAUSE_BY_KIND = {kind_of(cause.start): cause for cause in Cause if cause.start}
_START_BY_END = {kind_of(end): kind_of(start) for end, start in START_BY_END.items()}
_RANKS = {cause: rank for rank, cause in enumerate(Cause)}


class Span(NamedTuple):
    start_ms: int
    end_ms: int
    # That of the fact which opened it.
    kind: int
    name: str
    # No fact after this time can change the span.
    known_ms: int
    end_lost: bool = False

    @property
    def cause(self) -> Cause:
        if self.kind == kinds.WAIT_START and self.name == _SCALE_UP:
            return Cause.ELASTIC_SCALE_UP
        return _CAUSE_BY_KIND[self.kind]

    @property
    def category(self) -> str:
        return CUSTOM_PREFIX + self.name if self.kind == kinds.CUSTOM_START else str(self.cause)


def pair_spans(
    log: AttemptLog, carried: list[Span], unclosed_end_ms: int | None, over_ms: int
) -> list[Span]:
    """An attempt's spans, in order of their starts.

    Args:
        carried: spans that began before the log. Their ends are known already.
        unclosed_end_ms: where a span that is still open runs to, or None to leave it empty.
        over_ms: when the next attempt began, or NEVER_MS.
    """
    spans = list(carried)
    steps = log.step_times
    opened: dict[tuple[int, str], int] = {}
    awaited = {(span.kind, span.name) for span in carried}
    unmatched_end_ms: dict[tuple[int, str], int] = {}
    repeated_start_ms: dict[tuple[int, str], int] = {}

    def step_after(time_ms: int) -> int:
        index = bisect_right(steps, time_ms)
        return steps[index] if index < len(steps) else NEVER_MS

    def cut_short(kind: int, name: str, start_ms: int, known_ms: int) -> Span:
        """Steps went on, so it had ended by the first of them."""
        known_ms = min(known_ms, step_after(start_ms + _MAX_OVER_STEPS_MS))
        if kind == kinds.LOAD_START:
            # The first batch's load may well end after the first step has begun.
            return Span(start_ms, steps[0], kind, name, steps[0])
        return Span(start_ms, step_after(start_ms), kind, name, known_ms, end_lost=True)

    for time_ms, kind, value, name in log.others:
        if kind in (kinds.WAIT_START, kinds.WAIT_END) and value:
            name = _SCALE_UP
        if kind in (kinds.SAVE, kinds.RESTORE):
            spans.append(Span(time_ms, time_ms + value, kind, "", time_ms))
        elif kind in _START_BY_END:
            key = (_START_BY_END[kind], name)
            if repeated_start_ms.pop(key, None) == time_ms:
                # The next such span starts as this one ends, and its start was sorted first.
                continue
            if key in opened:
                start_ms = opened.pop(key)
                if step_after(start_ms + _MAX_OVER_STEPS_MS) < time_ms:
                    spans.append(cut_short(*key, start_ms, time_ms))
                else:
                    spans.append(Span(start_ms, time_ms, *key, time_ms))
            elif key not in awaited:
                unmatched_end_ms[key] = time_ms
            awaited.discard(key)
        elif kind in _CAUSE_BY_KIND:
            key = (kind, name)
            if key in opened and step_after(opened[key]) <= time_ms:
                spans.append(cut_short(*key, opened.pop(key), time_ms))
            if key in opened:
                repeated_start_ms[key] = time_ms
            # A span of under a millisecond has its end sorted before its start.
            elif unmatched_end_ms.get(key) != time_ms:
                opened[key] = time_ms

    for (kind, name), start_ms in opened.items():
        may_enclose_steps = (
            kind == kinds.CUSTOM_START and step_after(start_ms + _MAX_OVER_STEPS_MS) == NEVER_MS
        )
        if step_after(start_ms) != NEVER_MS and not may_enclose_steps:
            spans.append(cut_short(kind, name, start_ms, over_ms))
        else:
            spans.append(Span(start_ms, unclosed_end_ms or start_ms, kind, name, over_ms))
    return sorted(spans)


def paint(spans: Iterable[Span], start_ms: int, end_ms: int) -> list[Row]:
    """Rows for the time that spans cover between two times. The highest span wins each moment."""
    rows: list[Row] = []
    # Each is a rank, a category and an end.
    covering: list[tuple[int, str, int]] = []
    now_ms = start_ms

    def advance(to_ms: int) -> None:
        nonlocal now_ms
        while covering and now_ms < to_ms:
            _, category, until_ms = covering[0]
            if until_ms <= now_ms:
                heapq.heappop(covering)
                continue
            from_ms, now_ms = now_ms, min(until_ms, to_ms)
            if rows and rows[-1].end_ms == from_ms and rows[-1].category == category:
                from_ms = rows.pop().start_ms
            rows.append(exact(from_ms, now_ms, category))
        now_ms = max(now_ms, to_ms)

    for span in spans:
        advance(min(span.start_ms, end_ms))
        heapq.heappush(covering, (_RANKS[span.cause], span.category, span.end_ms))
    advance(end_ms)
    return rows
