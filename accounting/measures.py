"""The rows that lie beside an attempt's time: counts, overlapped loading and slices in use."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from goodstream.accounting import categories
from goodstream.accounting import facts as kinds
from goodstream.accounting.classify import ClassifiedAttempt
from goodstream.accounting.rows import Row, count
from goodstream.protos.causes import Cause
from goodstream.protos.ledger_pb2 import Carry


def counts(classified: ClassifiedAttempt) -> list[Row]:
    """Disruptions, saves, and events that did not arrive."""
    log = classified.log
    rows = [
        count(time_ms, categories.DROPPED_EVENTS, dropped)
        for time_ms, dropped in log.timed_values(kinds.DROPPED)
    ]
    if classified.attempt.number and not classified.carry.mid_attempt:
        rows.append(count(log.start_ms, categories.DISRUPTIONS))
    for index, missing in classified.intervals.missing_entries():
        rows.append(count(log.step_times[index], categories.LOST_EVENTS, missing))
    saving_until_ms = -1
    for span in classified.spans:
        if span.end_lost:
            rows.append(count(span.start_ms, categories.LOST_EVENTS))
        if span.kind == kinds.SAVE:
            # Overlapping saves are several hosts' copies of one.
            if span.start_ms >= max(saving_until_ms, log.start_ms):
                rows.append(count(span.start_ms, categories.SAVES))
            saving_until_ms = max(saving_until_ms, span.end_ms)
    return rows


def async_loading(
    classified: ClassifiedAttempt, start_ms: int, end_ms: int, rows: list[Row]
) -> list[Row]:
    """The loading between two times that held nothing up, given the rows between them."""
    edges = classified.log.load_edges
    # A load that never ended counts only for as long as steps show that it overlapped them.
    end_ms = min(end_ms, classified.attempt.last_step_ms)
    if not edges or start_ms >= end_ms:
        return []
    waiting_ms = sum(
        row.amount
        for row in rows
        if row.category == Cause.DATA_LOADING_SYNC and edges[0] <= row.start_ms < end_ms
    )
    hidden_ms = _loading_ms(edges, start_ms, end_ms) - waiting_ms
    return [Row(start_ms, end_ms, hidden_ms, categories.ASYNC_LOADING)] if hidden_ms > 0 else []


def _loading_ms(edges: list[int], start_ms: int, end_ms: int) -> int:
    """How long loading was on between two times. The edges switch it on and off in turn."""
    first, last = bisect_right(edges, start_ms), bisect_left(edges, end_ms)
    inside = edges[first:last]
    # After an odd number of edges a load is under way, and the stretch cuts it.
    if first % 2:
        inside.insert(0, start_ms)
    if last % 2:
        inside.append(end_ms)
    starts, ends = inside[::2], inside[1::2]
    return sum(ends) - sum(starts)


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
