"""A job's newest hours, in which every event is kept so that order and repeats cannot matter.

Events up to the first segment's `depends_until_ms` come too late, and rows before it are final.
"""

from bisect import bisect_left
from functools import partial
from itertools import compress
from operator import ne
from typing import NamedTuple

from goodstream.accounting.attempts.endings import sequel_at_present
from goodstream.accounting.cache.codec import decode_events, encode_events
from goodstream.accounting.cache.segments import Classification, SegmentStart, classify_from
from goodstream.accounting.events.compact import CLOSE, KIND, TIME, CompactEvent
from goodstream.accounting.rows import HOUR_MS
from goodstream.protos.ledger_pb2 import LedgerState

HORIZON_MS = 2 * HOUR_MS
# Enough for ten steps a second, each with a data load. Faster jobs get a shorter horizon.
_MAX_BYTES = 280_000
# Only a flood of events without steps makes a segment this long. Its middle is then shed.
_MAX_SEGMENT_EVENTS = 200_000


class Update(NamedTuple):
    """The rows from `from_ms` on are to be replaced by those of the classification."""

    from_ms: int
    classification: Classification
    newest_event_ms: int


def take_in(state: LedgerState, new: list[CompactEvent], last_ms: int = 0) -> Update:
    """Adds sorted events to the segments, and classifies anew what they or the clock changed.

    Args:
        last_ms: if later events are sure to come, and in order, the time of the last.
    """
    segments = state.segments
    index = len(segments) - 1
    while new and segments[index].depends_until_ms >= new[0][TIME]:
        index -= 1
    segment = segments[index]
    stored = [event for later in segments[index:] for event in decode_events(later.events)]
    is_in_order = not (stored and new) or stored[-1] < new[0]
    events = _without_repeats(stored + new if is_in_order else sorted(stored + new))
    # To close a job is no sign of its life.
    newest_ms = next((event[TIME] for event in reversed(events) if event[KIND] != CLOSE), 0)

    position = bisect_left(state.attempts, segment.context.attempt, key=lambda a: a.number)
    resumed = state.attempts[position] if segment.context.mid_attempt else None
    classification = classify_from(
        segment, events, resumed, partial(sequel_at_present, state, newest_ms)
    )
    del state.attempts[position:]
    state.attempts.extend(classification.attempts)
    from_ms = segment.start_ms
    del segments[index + 1 :]
    _store(state, events, classification.segment_starts, newest_ms, last_ms)
    return Update(from_ms, classification, newest_ms)


def _store(
    state: LedgerState,
    events: list[CompactEvent],
    starts: list[SegmentStart],
    newest_ms: int,
    last_ms: int,
) -> None:
    """Spreads events over the last segment and the new ones, and drops the settled segments.

    The horizon trails the newest event, not the clock, so that silence settles nothing: a
    trainer that was only cut off can still fill it in.
    """
    segments, horizon_ms = state.segments, newest_ms - HORIZON_MS
    # Of the segments that are settled at once, only the last is worth keeping.
    if settled := _count_known_before(starts, horizon_ms):
        del segments[:]
        starts = starts[settled - 1 :]
    first_written = max(len(segments) - 1, 0)
    # No tick will resume at a segment that the events to come will settle, so it stays empty.
    if passed := _count_known_before(starts, min(newest_ms, last_ms - HORIZON_MS)):
        for start in starts[: passed - 1]:
            segments.add(start_ms=start.time_ms, depends_until_ms=start.depends_until_ms)
        first_written, starts = len(segments), starts[passed - 1 :]
    for start in starts:
        segments.add(
            start_ms=start.time_ms, depends_until_ms=start.depends_until_ms, context=start.context()
        )
    end = len(events)
    for segment in reversed(segments[first_written:]):
        begin = bisect_left(events, (segment.start_ms,))
        segment.events = encode_events(_bounded(state, events[begin:end]))
        end = begin

    size = sum(len(segment.events) for segment in segments)
    # A segment that awaits events cannot be the first, or they would count as late.
    while len(segments) > 1 and segments[1].depends_until_ms < newest_ms:
        if segments[1].depends_until_ms >= horizon_ms and size <= _MAX_BYTES:
            break
        size -= len(segments[0].events)
        del segments[0]


def _count_known_before(starts: list[SegmentStart], time_ms: int) -> int:
    return bisect_left(starts, time_ms, key=lambda start: start.depends_until_ms)


def _bounded(state: LedgerState, events: list[CompactEvent]) -> list[CompactEvent]:
    if len(events) <= _MAX_SEGMENT_EVENTS:
        return events
    each_end = _MAX_SEGMENT_EVENTS // 4
    state.shed_events += len(events) - 2 * each_end
    state.shed_ms = max(state.shed_ms, events[-each_end - 1][TIME])
    return events[:each_end] + events[-each_end:]


def _without_repeats(events: list[CompactEvent]) -> list[CompactEvent]:
    """Of sorted events. Comparing neighbours is several times faster than hashing them."""
    return list(compress(events, map(ne, events, [None, *events])))
