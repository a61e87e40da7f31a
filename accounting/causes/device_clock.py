"""What the device did, for a trainer that says when the device finishes each step.

A step's work lasts from its dispatch or the end of the step before, whichever is later, to its own
end. In the rest of the time the device was idle.
"""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import pairwise

from goodstream.accounting.attempts.endings import Ending
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.boundaries import Boundaries, opening_end_ms
from goodstream.accounting.causes.coverage import Coverage, rows_for
from goodstream.accounting.causes.intervals import Intervals, Timing
from goodstream.accounting.causes.spans import Span, paint
from goodstream.accounting.causes.stretches import length_of, split_by_loading, take
from goodstream.accounting.rows import NEVER_MS, Row
from goodstream.accounting.thresholds import (
    MAX_QUEUED_STEPS,
    MEASURED_TOLERANCE_MS,
    beyond_tolerance,
)
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Context

# Idle time that is this short, and this small a share of its interval, is within the clock's error.
_LEAST_IDLE_MS = 2
_LEAST_IDLE_SHARE = 0.02


def has_device_clock(log: AttemptLog, context: Context) -> bool:
    """It takes a result in the attempt's opening, and step numbers that count single steps."""
    if context.mid_attempt:
        return context.device_clock
    if not log.done_times or log.done_times[0] > opening_end_ms(log):
        return False
    first_numbers = log.step_numbers[:2]
    return first_numbers[-1] - first_numbers[0] <= 1


def measured_timing(log: AttemptLog, context: Context, ending: Ending, spans: list[Span]) -> Timing:
    times, steps = _boundaries(log, context)
    spans = [_after_queued_work(span, log, times, steps) for span in spans]
    by_spans = Coverage(paint(spans, log.start_ms, ending.end_ms))
    idle, idle_ms = _idle_rows(log, times, steps, by_spans, ending.end_ms)
    coverage = Coverage(by_spans.rows + idle)
    waits = [index for index, (step, after) in enumerate(pairwise(steps)) if after > step + 1]
    boundaries = replace(Boundaries.at(times, steps, log, coverage), waits=set(waits))
    return Timing(
        True, spans, coverage, boundaries, Intervals.between(boundaries, context), idle_ms
    )


def _boundaries(log: AttemptLog, context: Context) -> tuple[list[int], list[int]]:
    """The boundaries' times and steps: the first step event, and then each step's end."""
    if context.mid_attempt:
        times, steps = [log.start_ms], [context.step]
    else:
        times, steps = log.step_times[:1], log.step_numbers[:1]
    logged_times, logged_numbers = log.step_times, log.step_numbers
    for done_ms, number in [*zip(log.done_times, log.done_numbers, strict=True), (NEVER_MS, -1)]:
        # If results stop coming, a step event now and then stands in for them.
        while logged_numbers[-1] > steps[-1] + MAX_QUEUED_STEPS:
            index = bisect_right(logged_numbers, steps[-1] + MAX_QUEUED_STEPS)
            if logged_times[index] > done_ms:
                break
            times.append(max(logged_times[index], times[-1]))
            steps.append(logged_numbers[index])
        if number >= steps[-1]:
            times.append(done_ms)
            steps.append(number + 1)
    return times, steps


def _after_queued_work(span: Span, log: AttemptLog, times: list[int], steps: list[int]) -> Span:
    """The span from when the device had finished the steps that were queued before it."""
    count = bisect_right(log.step_times, span.start_ms)
    if not count or span.start_ms < log.start_ms:
        return span
    # The span may lie inside the host's present step. The steps before that have been dispatched.
    present = log.step_numbers[count - 1]
    reached = bisect_left(steps, present)
    if reached == len(steps):
        return span._replace(known_ms=NEVER_MS)
    idle_ms = times[reached] if steps[reached] == present else 0
    if steps[reached : reached + 2] == [present, present + 1] and times[reached + 1] <= span.end_ms:
        idle_ms = times[reached + 1]
    return span._replace(
        idle_ms=min(idle_ms, span.end_ms),
        known_ms=max(span.known_ms, span.end_ms, times[reached]),
    )


def _idle_rows(
    log: AttemptLog, times: list[int], steps: list[int], coverage: Coverage, end_ms: int
) -> tuple[list[Row], dict[int, int]]:
    """The free time in which the device waited for its next step, and how much by interval."""
    rows: list[Row] = []
    idle_ms = {}
    logged_times = dict(zip(log.step_numbers, log.step_times, strict=True))
    for index, (done_ms, step) in enumerate(zip(times, steps, strict=True)):
        next_ms = times[index + 1] if index + 1 < len(times) else end_ms
        logged_ms = min(max(logged_times.get(step, 0), done_ms), next_ms)
        dispatch_ms = log.dispatch_times.get(step, 0)
        if not logged_ms <= dispatch_ms <= next_ms:
            dispatch_ms = logged_ms
        if dispatch_ms - done_ms <= min(_LEAST_IDLE_MS, _LEAST_IDLE_SHARE * (next_ms - done_ms)):
            continue
        loading, others = split_by_loading(log.load_edges, coverage.free(done_ms, logged_ms))
        loading += split_by_loading(log.load_edges, coverage.free(logged_ms, dispatch_ms))[0]
        rows += rows_for(loading, Cause.DATA_LOADING_SYNC)
        stalled, brief = take(others, beyond_tolerance(length_of(others), MEASURED_TOLERANCE_MS))
        rows += rows_for(stalled, Cause.STALL) + rows_for(brief, Cause.OTHER)
        idle_ms[index] = length_of(loading) + length_of(others)
    return rows, idle_ms
