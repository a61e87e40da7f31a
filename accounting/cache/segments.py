"""Runs the first stages from the start of a segment, and finds where a later tick can resume.

A segment holds the events of about a minute of steps, and the context that the rules need of the
time before it. Resuming is what keeps a tick cheap: it starts from the newest segment, or from the
one into which a late event fell. The segments depend on the events alone, never on when they
arrived, so a stream and a replay come to the same rows.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from goodstream.accounting.attempts.endings import Sequel
from goodstream.accounting.attempts.log import STRIDE_STEPS, AttemptLog, Changing, Epochs, Writers
from goodstream.accounting.attempts.split import split_attempts
from goodstream.accounting.causes.boundaries import opening_end_ms
from goodstream.accounting.causes.classify import Classified, context_before
from goodstream.accounting.events.compact import CompactEvent
from goodstream.accounting.rows import NEVER_MS, Row
from goodstream.accounting.stages import attempts_to_causes
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import LOOK_AHEAD, LOOK_BACK
from goodstream.protos.ledger_pb2 import Attempt, Context, Segment


class SegmentStart(NamedTuple):
    time_ms: int
    depends_until_ms: int
    # Called only for the segments that are kept: most of a replay's are settled at once.
    context: Callable[[], Context]


@dataclass
class Classification:
    """What became of the time from the start of a segment to the present."""

    rows: list[Row] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    segment_starts: list[SegmentStart] = field(default_factory=list)
    # These describe the present.
    state: State = State.STARTING
    saved_ms: int = 0
    recent_paces_ms: list[float] = field(default_factory=list)


def classify_from(
    segment: Segment,
    events: list[CompactEvent],
    resumed: Attempt | None,
    present: Callable[[int], Sequel],
) -> Classification:
    """
    Args:
        events: all from the segment's start on, sorted and without repeats.
        resumed: the attempt in the middle of which the segment starts, if it does.
        present: as in `attempts_to_causes`.
    """
    resumed_log = None if resumed is None else _resumed_log(segment, resumed)
    logs, dependencies = split_attempts(events, segment.context, resumed_log)
    of_the_split = _Dependencies(dependencies)
    result, known_ms = Classification(), segment.depends_until_ms
    for classified in attempts_to_causes(logs, segment.context, present):
        for start_ms, until_ms, context in _segment_starts(classified, of_the_split):
            # A segment is no surer than the one before it.
            known_ms = max(known_ms, until_ms)
            result.segment_starts.append(SegmentStart(start_ms, known_ms, context))
        result.rows += classified.rows
        result.attempts.append(classified.attempt)
        intervals = classified.timing.intervals
        result.recent_paces_ms = [ms for ms in intervals.paces_before(intervals.count) if ms]
        result.state, result.saved_ms = classified.state, classified.saved_ms.now
    return result


class _Dependencies:
    """Pairs of a time, and the time until which events decide what happened then."""

    def __init__(self, pairs: list[tuple[int, int]]) -> None:
        self._times = [time_ms for time_ms, _ in pairs]
        self._until_ms = [0, *accumulate((until_ms for _, until_ms in pairs), max)]

    def settled_ms(self, time_ms: int) -> int:
        """When all that happened up to that time is decided."""
        return max(time_ms, self._until_ms[bisect_right(self._times, time_ms)])


def _segment_starts(classified: Classified, of_the_split: _Dependencies) -> Iterator[SegmentStart]:
    """The attempt's beginning, and its minutes."""
    log, boundaries, spans = classified.log, classified.timing.boundaries, classified.timing.spans
    if log.starts_cleanly:
        before = classified.context
        yield SegmentStart(log.start_ms, of_the_split.settled_ms(log.start_ms), lambda: before)
    opening = [] if classified.context.intervals_seen else [(log.start_ms, opening_end_ms(log))]
    of_boundaries = _Dependencies(opening + boundaries.dependencies)
    of_spans = _Dependencies([(span.start_ms, span.known_ms) for span in spans])
    span_reach_ms = list(accumulate((span.end_ms for span in spans), max))
    for index in classified.minutes:
        if index + LOOK_AHEAD >= len(boundaries.times):
            return
        # The intervals before the segment are judged by a few after it. Those rest on the
        # boundaries, the boundaries on the spans, and all on whose events count.
        until_ms = boundaries.times[index + LOOK_AHEAD]
        for dependencies in of_boundaries, of_spans, of_the_split:
            until_ms = dependencies.settled_ms(until_ms)
        if until_ms != NEVER_MS:
            context = partial(_context_at, classified, index, span_reach_ms)
            yield SegmentStart(boundaries.times[index], until_ms, context)


def _context_at(classified: Classified, index: int, span_reach_ms: list[int]) -> Context:
    """For a segment that starts at that boundary. `span_reach_ms` is the latest end so far."""
    log, timing = classified.log, classified.timing
    boundaries, intervals = timing.boundaries, timing.intervals
    time_ms, step = boundaries.times[index], boundaries.steps[index]
    spans = timing.spans[
        bisect_left(span_reach_ms, time_ms) : bisect_left(timing.spans, (time_ms,))
    ]
    count, place = bisect_left(log.step_times, time_ms), intervals.earlier + index
    steps, newest = (
        slice(max(count - STRIDE_STEPS, 0), count),
        slice(max(place - LOOK_BACK, 0), place),
    )
    context = Context(
        attempt=classified.attempt.number,
        mid_attempt=True,
        step=step,
        queued_steps=boundaries.queued.get(index, 0),
        device_clock=timing.is_measured,
        intervals_seen=classified.context.intervals_seen + index,
        interval_free_ms=intervals.free_ms[newest],
        interval_steps=intervals.steps[newest],
        interval_load_ms=intervals.load_ms[newest] if any(intervals.load_ms[newest]) else (),
        interval_wait_ms=intervals.wait_ms[newest] if any(intervals.wait_ms[newest]) else (),
        quick_since_ms=timing.quick_since_ms.before(index),
        step_time_offsets=[ms - time_ms for ms in log.step_times[steps]],
        step_number_offsets=[number - step for number in log.step_numbers[steps]],
        spans=[
            Context.Span(
                kind=span.kind,
                name=span.name,
                start_ms=span.idle_ms if span.idle_ms > time_ms else 0,
                end_ms=span.end_ms,
            )
            for span in spans
            if span.end_ms >= time_ms
        ],
        loading=bisect_left(log.load_edges, time_ms) % 2 == 1,
        has_loads=log.has_loads_before(time_ms),
        preempted=log.preempted_ms < time_ms,
        cancelled_ms=log.cancelled_ms if log.cancelled_ms < time_ms else 0,
        other_writer=log.writers.before(time_ms).other,
        epoch_start_ms=log.epochs.before(time_ms).start_ms,
    )
    context.usual_pace_ms, context.usual_host_pace_ms = boundaries.usual.before(time_ms)
    context.busy_until_ms, context.restored = log.since_last_step(time_ms)
    context.MergeFrom(context_before(classified, index, time_ms))
    return context


def _resumed_log(segment: Segment, attempt: Attempt) -> AttemptLog:
    """The attempt's log as `_context_at` left it."""
    start_ms, context = segment.start_ms, segment.context
    return AttemptLog(
        start_ms,
        attempt,
        Changing(Writers(context.writer, context.other_writer, context.has_peers)),
        Changing(Epochs(context.epoch_offset, context.epoch_length, context.epoch_start_ms)),
        step_times=[start_ms + offset for offset in context.step_time_offsets],
        step_numbers=[context.step + offset for offset in context.step_number_offsets],
        earlier_steps=len(context.step_time_offsets),
        load_edges=[start_ms - 1] if context.loading else [],
        first_load_ms=start_ms - 1 if context.has_loads else NEVER_MS,
        preempted_ms=start_ms - 1 if context.preempted else NEVER_MS,
        cancelled_ms=context.cancelled_ms,
        at_start=(context.busy_until_ms, context.restored),
    )
