"""Measured marks, for a trainer that says when the device finishes each step.

A step's work lasts from its dispatch or the end of the step before, whichever is later, to its own
end. In the rest of the time the device was idle.
"""

from bisect import bisect_left, bisect_right

from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.loading import split_by_loading
from goodstream.accounting.causes.marks import opening_end_ms
from goodstream.accounting.causes.sheet import Sheet, rows_for
from goodstream.accounting.causes.spans import Span
from goodstream.accounting.causes.stretches import length_of, take
from goodstream.accounting.rows import NEVER_MS, Row
from goodstream.accounting.thresholds import MAX_QUEUED_STEPS, STALL_MS, beyond_tolerance
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Carry

# Idle time that is this short, and this small a share of its interval, is within the clock's error.
_LEAST_IDLE_MS = 2
_LEAST_IDLE_SHARE = 0.02


def has_device_clock(log: AttemptLog, carry: Carry) -> bool:
    """It takes a result in the attempt's opening, and step numbers that count single steps."""
    if carry.mid_attempt:
        return carry.device_clock
    if not log.done_times or log.done_times[0] > opening_end_ms(log):
        return False
    first_numbers = log.step_numbers[:2]
    return first_numbers[-1] - first_numbers[0] <= 1


def measured_marks(log: AttemptLog, carry: Carry) -> tuple[list[int], list[int]]:
    """The marks' times and steps: the first step entry, and then each step's end."""
    if carry.mid_attempt:
        times, steps = [log.start_ms], [carry.step]
    else:
        times, steps = log.step_times[:1], log.step_numbers[:1]
    entry_times, entry_numbers = log.step_times, log.step_numbers
    for done_ms, number in [*zip(log.done_times, log.done_numbers, strict=True), (NEVER_MS, -1)]:
        # If results stop coming, a step entry now and then stands in for them.
        while entry_numbers[-1] > steps[-1] + MAX_QUEUED_STEPS:
            index = bisect_right(entry_numbers, steps[-1] + MAX_QUEUED_STEPS)
            if entry_times[index] > done_ms:
                break
            times.append(max(entry_times[index], times[-1]))
            steps.append(entry_numbers[index])
        if number >= steps[-1]:
            times.append(done_ms)
            steps.append(number + 1)
    return times, steps


def after_queued_work(span: Span, log: AttemptLog, times: list[int], steps: list[int]) -> Span:
    """The span from when the device had finished the steps that were queued before it."""
    entries = bisect_right(log.step_times, span.start_ms)
    if not entries or span.start_ms < log.start_ms:
        return span
    # The span may lie inside the host's present step. The steps before that have been dispatched.
    present = log.step_numbers[entries - 1]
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


def idle_rows(
    log: AttemptLog, times: list[int], steps: list[int], sheet: Sheet, end_ms: int
) -> tuple[list[Row], dict[int, int]]:
    """The free time in which the device waited for its next step, and by mark how much that was."""
    rows: list[Row] = []
    idle_ms = {}
    entry_times = dict(zip(log.step_numbers, log.step_times, strict=True))
    for index, (done_ms, step) in enumerate(zip(times, steps, strict=True)):
        next_ms = times[index + 1] if index + 1 < len(times) else end_ms
        entry_ms = min(max(entry_times.get(step, 0), done_ms), next_ms)
        dispatch_ms = log.dispatch_times.get(step, 0)
        if not entry_ms <= dispatch_ms <= next_ms:
            dispatch_ms = entry_ms
        if dispatch_ms - done_ms <= min(_LEAST_IDLE_MS, _LEAST_IDLE_SHARE * (next_ms - done_ms)):
            continue
        loading, others = split_by_loading(log.load_edges, sheet.free(done_ms, entry_ms))
        loading += split_by_loading(log.load_edges, sheet.free(entry_ms, dispatch_ms))[0]
        rows += rows_for(loading, Cause.DATA_LOADING_SYNC)
        stalled, brief = take(others, beyond_tolerance(length_of(others), STALL_MS / 2))
        rows += rows_for(stalled, Cause.STALL) + rows_for(brief, Cause.OTHER)
        idle_ms[index] = length_of(loading) + length_of(others)
    return rows, idle_ms
