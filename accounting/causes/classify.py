"""Gives every millisecond of one attempt a category. docs/goodput.md states the rules."""

from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

from goodstream.accounting import categories
from goodstream.accounting.attempts.endings import Ending, reached_step
from goodstream.accounting.attempts.log import AttemptLog, Changing
from goodstream.accounting.causes import measures, recurring_gaps
from goodstream.accounting.causes.coverage import rows_for, stall_rows, step_rows
from goodstream.accounting.causes.intervals import Timing, compilation_ms, stall_ms, typical_ms
from goodstream.accounting.causes.stretches import (
    first_in_each_cell,
    length_of,
    split_by_loading,
    take,
)
from goodstream.accounting.causes.tail import Tail, expected_after
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.rows import FINE_MS, MINUTE_MS, NEVER_MS, PER_STEP, Row, as_row
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import LOOK_BACK, SILENCE_TIMEOUT_MS, WARM_UP
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Attempt, Context


class Classified(NamedTuple):
    """The rows of one attempt, or of its remainder, and what they say of it."""

    attempt: Attempt
    rows: list[Row]
    # The job's, if this is its newest attempt.
    state: State
    # The first boundary of each minute. No row crosses one.
    minutes: list[int]

    # What they were made from, and what later events need to know of it.
    log: AttemptLog
    context: Context
    timing: Timing
    typical_ms: int
    gaps: recurring_gaps.Gaps
    saved_ms: Changing[int]
    slices: measures.SliceShares
    has_disruption: bool


def classify(log: AttemptLog, context: Context, ending: Ending, timing: Timing) -> Classified:
    coverage, times = timing.coverage, timing.boundaries.times
    compiling_ms, stalled_ms = compilation_ms(timing, context), stall_ms(timing)
    typical = typical_ms(timing.intervals, compiling_ms, context)
    gaps = recurring_gaps.gaps_of(timing, stalled_ms, context)
    expected = expected_after(log, timing, typical, gaps.now) if times else None
    timeout_ms = expected.timeout_ms if expected else SILENCE_TIMEOUT_MS
    attempt = _attempt(log, context, ending, timing, timeout_ms)

    tail = Tail(log, attempt, ending, coverage)
    rows, state = tail.after_steps(expected) if expected else tail.without_steps()
    if times:
        rows += rows_for(coverage.free(log.start_ms, times[0]), Cause.OTHER)
        rows += _interval_rows(log, timing, compiling_ms, stalled_ms)
    if ending.sequel.is_restart:
        rows += rows_for([(ending.end_ms, ending.sequel.time_ms)], categories.PAUSE)

    disrupted_ms = measures.disrupted_ms(log, attempt, ending, times)
    rows += coverage.rows + measures.counts(log, context, timing.spans, disrupted_ms)
    # An attempt's first intervals are judged together, so no minute begins among them.
    first = 1 if context.intervals_seen else WARM_UP + LOOK_BACK
    minutes = [index for index in first_in_each_cell(times, MINUTE_MS) if index >= first]
    slices = measures.slice_shares(log, context)
    starts_ms = [log.start_ms, *(times[index] for index in minutes)]
    rows = measures.by_minute(rows, starts_ms, ending.end_ms, log, attempt, slices)
    saved_ms = Changing(context.saved_ms, [(ms, ms) for ms, _ in log.timed_values(kinds.SAVE)])
    is_counted = disrupted_ms is not None
    return Classified(
        attempt,
        rows,
        state,
        minutes,
        log,
        context,
        timing,
        typical,
        gaps,
        saved_ms,
        slices,
        is_counted,
    )


def context_before(classified: Classified, index: int, time_ms: int) -> Context:
    """What outlasts an attempt, as of an interval and its start."""
    log, timing = classified.log, classified.timing
    writers, epochs = log.writers.before(time_ms), log.epochs.before(time_ms)
    context = Context(
        saved_ms=classified.saved_ms.before(time_ms),
        gaps=classified.gaps.before(index),
        writer=writers.main,
        has_peers=writers.has_peers,
        epoch_offset=epochs.offset,
        epoch_length=epochs.length,
    )
    context.reference_pace_ms, context.reference_load_ms = timing.reference.before(index)
    for category, changes in classified.slices.items():
        if count := bisect_left(changes, (time_ms,)):
            _, share = changes[count - 1]
            setattr(context, category, share)
    return context


def context_after(classified: Classified) -> Context:
    """That of the next attempt."""
    log, attempt = classified.log, classified.attempt
    context = context_before(classified, classified.timing.intervals.count, NEVER_MS)
    context.attempt, context.typical_ms = attempt.number + 1, classified.typical_ms
    context.reached_step = reached_step(log, classified.context)
    context.after_pause = not attempt.interrupted
    context.disruption_counted = classified.has_disruption
    counts = log.timed_values(kinds.ACTIVE_SLICES)
    context.slices_counted_ahead = any(
        ms > (log.end_ms or attempt.last_step_ms) for ms, _ in counts
    )
    return context


def _attempt(
    log: AttemptLog, context: Context, ending: Ending, timing: Timing, timeout_ms: int
) -> Attempt:
    """All that the later stages know of it, apart from its rows."""
    attempt, boundaries = Attempt(), timing.boundaries
    attempt.CopyFrom(log.attempt)
    for name in "outcome", "heard_ms", "ended", "interrupted", "disrupted", "cancelled":
        setattr(attempt, name, getattr(ending, name))
    attempt.may_end_run, attempt.device_clock = ending.may_end_run, timing.is_measured
    attempt.writer, attempt.other_writer, _ = log.writers.now
    attempt.has_loads = log.has_loads_before(NEVER_MS)
    attempt.renumbered = log.epochs.now.length > 0
    if (slices_since_ms := measures.slices_since_ms(log, context)) is not None:
        attempt.slices_since_ms = slices_since_ms
    stopped_ms = log.heard_ms
    if log.step_times:
        if not context.mid_attempt:
            attempt.first_step, attempt.first_step_ms = log.step_numbers[0], log.step_times[0]
        attempt.last_step, attempt.stride = log.step_numbers[-1], log.stride
        attempt.last_step_ms = max(log.step_times[-1], boundaries.times[-1])
        attempt.device_step, stopped_ms = boundaries.steps[-1], boundaries.times[-1]
    attempt.stopped_ms = max(stopped_ms, timing.coverage.until_ms)
    attempt.stalled_ms = attempt.stopped_ms + timeout_ms
    return attempt


def _interval_rows(
    log: AttemptLog, timing: Timing, compiling_ms: dict[int, int], stalled_ms: dict[int, int]
) -> list[Row]:
    times, steps, number = timing.boundaries.times, timing.boundaries.steps, log.attempt.number
    mixed = {*timing.boundaries.with_covered, *compiling_ms, *timing.input_wait_ms, *stalled_ms}
    # Plain intervals share a row, which assumes an even pace, for a few seconds at most.
    breaks = {0, len(times) - 1, *mixed, *(index + 1 for index in mixed)}
    for index in first_in_each_cell(times, FINE_MS):
        breaks.add(index)
        if times[index] - times[index - 1] > FINE_MS:
            breaks.add(index - 1)
    rows = []
    for first, last in pairwise(sorted(breaks)):
        start_ms, end_ms = times[first], times[last]
        low, high = steps[first] * PER_STEP, steps[last] * PER_STEP
        if first not in mixed:
            rows.append(
                as_row((start_ms, end_ms, end_ms - start_ms, categories.WORK, number, low, high))
            )
            continue
        free = timing.coverage.free(start_ms, end_ms)
        if wait_ms := timing.input_wait_ms.get(first):
            # A load is hidden for as long as the step before it runs.
            loading, others = split_by_loading(log.load_edges, free)
            hidden, waiting = take(loading, max(length_of(loading) - wait_ms, 0))
            rows += rows_for(waiting, Cause.DATA_LOADING_SYNC)
            free = sorted(hidden + others)
        if first in compiling_ms:
            compiling, free = take(free, compiling_ms[first])
            rows += rows_for(compiling, Cause.PROGRAM_STARTUP)
        if first in stalled_ms:
            free, stalled = take(free, length_of(free) - stalled_ms[first])
            rows += stall_rows(stalled, log.load_edges)
        rows += step_rows(free or [(start_ms, start_ms)], categories.WORK, number, low, high)
    return rows
