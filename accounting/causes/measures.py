"""The rows that lie beside an attempt's time: counts, overlapped loading and slices in use."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise
from operator import sub

from goodstream.accounting import categories
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.classify import ClassifiedAttempt
from goodstream.accounting.causes.loading import loading_between
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.rows import Row, count
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Carry


def counts(classified: ClassifiedAttempt) -> list[Row]:
    """Disruptions, saves, recompilations, and events that did not arrive."""
    log = classified.log
    rows = [
        count(time_ms, categories.DROPPED_EVENTS, dropped)
        for time_ms, dropped in log.timed_values(kinds.DROPPED)
    ]
    carry = classified.carry
    is_uncounted = not (carry.mid_attempt or carry.after_pause or carry.disruption_counted)
    if classified.attempt.number and is_uncounted:
        rows.append(count(log.start_ms, categories.DISRUPTIONS))
    if classified.disrupted_ms is not None:
        rows.append(count(classified.disrupted_ms, categories.DISRUPTIONS))
    rows += _missing_entries(log)
    saving_until_ms = -1
    for span in classified.spans:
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


def _missing_entries(log: AttemptLog) -> Iterator[Row]:
    """Counts the entries that a break in a steady stride lacks, at the entry after it."""
    strides = list(map(sub, log.step_numbers[1:], log.step_numbers))
    if len(set(strides)) > 1:
        for index in range(max(log.carried_entries - 1, 2), len(strides)):
            steady = strides[index - 1]
            if strides[index] >= 2 * steady and strides[index - 2] == steady:
                missing = strides[index] // steady - 1
                yield count(log.step_times[index + 1], categories.LOST_EVENTS, missing)


def async_loading(
    classified: ClassifiedAttempt, start_ms: int, end_ms: int, rows: list[Row]
) -> list[Row]:
    """The loading between two times that held nothing up, given the rows between them."""
    edges = classified.log.load_edges
    # A load that never ended counts only for as long as steps show that it overlapped them.
    end_ms = min(end_ms, classified.attempt.last_step_ms)
    if not edges or start_ms >= end_ms:
        return []
    first_step_ms = classified.attempt.first_step_ms
    waiting_ms = sum(
        row.amount
        for row in rows
        if row.category == Cause.DATA_LOADING_SYNC and first_step_ms <= row.start_ms < end_ms
    )
    hidden_ms = sum(loading_between(edges, [start_ms, end_ms])) - waiting_ms
    return [Row(start_ms, end_ms, hidden_ms, categories.ASYNC_LOADING)] if hidden_ms > 0 else []


class SliceShares:
    """The shares of slices that were active and available over an attempt."""

    _SERIES = (
        (kinds.ACTIVE_SLICES, categories.ACTIVE_SLICES),
        (kinds.AVAILABLE_SLICES, categories.AVAILABLE_SLICES),
    )

    def __init__(self, classified: ClassifiedAttempt) -> None:
        # Each category is also the name of its field in Carry.
        self._changes: dict[str, list[tuple[int, int]]] = {}
        for kind, category in self._SERIES:
            changes = classified.log.timed_values(kind)
            if classified.carry.HasField(category):
                changes.insert(0, (-1, getattr(classified.carry, category)))
            if changes:
                self._changes[category] = changes
        self._count_times = [ms for ms, _ in classified.log.timed_values(kinds.ACTIVE_SLICES)]
        self._note_first_count(classified)

    def _note_first_count(self, classified: ClassifiedAttempt) -> None:
        attempt, carry = classified.attempt, classified.carry
        if carry.mid_attempt:
            was_counted = 0 <= attempt.slices_since_ms < classified.log.start_ms
            if was_counted or not attempt.HasField("slices_since_ms"):
                return
        if carry.slices_counted_ahead:
            attempt.slices_since_ms = attempt.start_ms
        else:
            # A count that comes after the attempt has ended is for the next one.
            own = (ms for ms in self._count_times if ms <= (classified.log.end_ms or ms))
            attempt.slices_since_ms = next(own, -1)

    def is_counted_after(self, time_ms: int) -> bool:
        return bool(self._count_times) and self._count_times[-1] > time_ms

    def rows(self, start_ms: int, end_ms: int) -> list[Row]:
        rows: list[Row] = []
        for category, changes in self._changes.items():
            first, last = bisect_left(changes, (start_ms,)), bisect_left(changes, (end_ms,))
            held = [*changes[max(first - 1, 0) : last], (end_ms, 0)]
            for (from_ms, share), (to_ms, _) in pairwise(held):
                if (from_ms := max(from_ms, start_ms)) < to_ms:
                    amount = round((to_ms - from_ms) * share / kinds.MILLION)
                    rows.append(Row(from_ms, to_ms, amount, category))
        return rows

    def carry_into(self, carry: Carry, time_ms: int) -> None:
        for category, changes in self._changes.items():
            if index := bisect_left(changes, (time_ms,)):
                _, share = changes[index - 1]
                setattr(carry, category, share)
