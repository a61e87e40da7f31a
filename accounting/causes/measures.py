"""The rows that lie beside an attempt's time: counts, overlapped loading and slices in use."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from goodstream.accounting import categories
from goodstream.accounting.attempts.endings import Ending
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.boundaries import strides_of
from goodstream.accounting.causes.spans import Span
from goodstream.accounting.causes.stretches import loading_between
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.rows import FINE_MS, NEVER_MS, Row, count, divide, merge
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Attempt, Context

# A minute with more rows than this, as when every step holds a span, has them merged.
_MAX_EXACT_ROWS = 36
# Each category is also the name of its field in Context.
_SLICE_KINDS = {
    categories.ACTIVE_SLICES: kinds.ACTIVE_SLICES,
    categories.AVAILABLE_SLICES: kinds.AVAILABLE_SLICES,
}
# By category, the times at which the share of slices changed, each with the new share.
SliceShares = dict[str, list[tuple[int, int]]]


def disrupted_ms(log: AttemptLog, attempt: Attempt, ending: Ending, times: list[int]) -> int | None:
    """When the stop counts as a disruption. If it has no time for that, the next start does."""
    first_ms = max(attempt.start_ms + 1, log.start_ms, *times[-1:])
    last_ms = ending.sequel.time_ms - 1 if ending.sequel.is_restart else ending.end_ms
    if not attempt.disrupted or first_ms > last_ms:
        return None
    return max(min(attempt.stopped_ms, attempt.heard_ms, last_ms), first_ms)


def counts(log: AttemptLog, context: Context, spans: list[Span], stop_ms: int | None) -> list[Row]:
    """Disruptions, saves, recompilations, and events that did not arrive."""
    rows = [
        count(time_ms, categories.DROPPED_EVENTS, dropped)
        for time_ms, dropped in log.timed_values(kinds.DROPPED)
    ]
    is_uncounted = not (context.mid_attempt or context.after_pause or context.disruption_counted)
    if log.attempt.number and is_uncounted:
        rows.append(count(log.start_ms, categories.DISRUPTIONS))
    if stop_ms is not None:
        rows.append(count(stop_ms, categories.DISRUPTIONS))
    rows += _missing_steps(log)
    saving_until_ms = -1
    for span in spans:
        if span.end_lost:
            rows.append(count(span.start_ms, categories.LOST_EVENTS))
        if span.kind == kinds.COMPILATION and span.name and span.start_ms >= log.start_ms:
            rows.append(count(span.start_ms, categories.RECOMPILATIONS_PREFIX + span.name))
        if span.kind == kinds.SAVE:
            # Overlapping saves are several hosts' copies of one.
            if span.start_ms >= max(saving_until_ms, log.start_ms):
                rows.append(count(span.start_ms, categories.SAVES))
            saving_until_ms = max(saving_until_ms, span.end_ms)
    return rows


def _missing_steps(log: AttemptLog) -> Iterator[Row]:
    """Counts the step events that a break in a steady stride lacks, at the one after it."""
    strides = strides_of(log.step_numbers)
    if strides and strides.count(strides[0]) < len(strides):
        for index in range(max(log.earlier_steps - 1, 2), len(strides)):
            steady = strides[index - 1]
            if strides[index] >= 2 * steady and strides[index - 2] == steady:
                missing = strides[index] // steady - 1
                yield count(log.step_times[index + 1], categories.LOST_EVENTS, missing)


def by_minute(
    rows: list[Row],
    starts_ms: list[int],
    end_ms: int,
    log: AttemptLog,
    attempt: Attempt,
    slices: SliceShares,
) -> list[Row]:
    """The rows cut at the starts of the minutes, with each minute's loading and slices."""
    newest_first, found = sorted(rows, reverse=True), []
    for start_ms, next_ms in pairwise([*starts_ms, NEVER_MS]):
        minute = []
        while newest_first and newest_first[-1].start_ms < next_ms:
            minute.append(newest_first.pop())
        # Only a span that encloses steps has to be split.
        minute, overhang = divide(minute, [next_ms])
        newest_first += overhang
        minute += _async_loading(log.load_edges, attempt, start_ms, min(next_ms, end_ms), minute)
        minute += _slice_rows(slices, start_ms, min(next_ms, end_ms))
        found += minute if len(minute) <= _MAX_EXACT_ROWS else merge(minute, FINE_MS)
    return found


def _async_loading(
    edges: list[int], attempt: Attempt, start_ms: int, end_ms: int, rows: list[Row]
) -> list[Row]:
    """The loading between two times that held nothing up, given the rows between them."""
    # A load that never ended counts only for as long as steps show that it overlapped them.
    end_ms = min(end_ms, attempt.last_step_ms)
    if not edges or start_ms >= end_ms:
        return []
    first_step_ms = attempt.first_step_ms
    waiting_ms = sum(
        row.amount
        for row in rows
        if row.category == Cause.DATA_LOADING_SYNC and first_step_ms <= row.start_ms < end_ms
    )
    hidden_ms = sum(loading_between(edges, [start_ms, end_ms])) - waiting_ms
    return [Row(start_ms, end_ms, hidden_ms, categories.ASYNC_LOADING)] if hidden_ms > 0 else []


def slice_shares(log: AttemptLog, context: Context) -> SliceShares:
    shares = {}
    for category, kind in _SLICE_KINDS.items():
        earlier = [(-1, getattr(context, category))] if context.HasField(category) else []
        if changes := earlier + log.timed_values(kind):
            shares[category] = changes
    return shares


def slices_since_ms(log: AttemptLog, context: Context) -> int | None:
    """When the attempt's slices were first counted, or -1. None if that was known before."""
    attempt = log.attempt
    was_counted = 0 <= attempt.slices_since_ms < log.start_ms
    if context.mid_attempt and (was_counted or not attempt.HasField("slices_since_ms")):
        return None
    if context.slices_counted_ahead:
        return attempt.start_ms
    # A count that comes after the attempt has ended is for the next one.
    return next(
        (ms for ms, _ in log.timed_values(kinds.ACTIVE_SLICES) if ms <= (log.end_ms or ms)), -1
    )


def _slice_rows(slices: SliceShares, start_ms: int, end_ms: int) -> Iterator[Row]:
    for category, changes in slices.items():
        first, last = bisect_left(changes, (start_ms,)), bisect_left(changes, (end_ms,))
        held = [*changes[max(first - 1, 0) : last], (end_ms, 0)]
        for (from_ms, share), (to_ms, _) in pairwise(held):
            if (from_ms := max(from_ms, start_ms)) < to_ms:
                amount = round((to_ms - from_ms) * share / kinds.MILLION)
                yield Row(from_ms, to_ms, amount, category)
