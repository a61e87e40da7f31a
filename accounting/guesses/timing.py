"""All the guesses, in order."""

from dataclasses import replace

from goodstream.accounting.attempts.endings import Ending
from goodstream.accounting.attempts.log import AttemptLog, Changing
from goodstream.accounting.causes.boundaries import Boundaries
from goodstream.accounting.causes.coverage import Coverage
from goodstream.accounting.causes.intervals import Intervals, Timing
from goodstream.accounting.causes.spans import Span, paint
from goodstream.accounting.causes.stretches import length_of
from goodstream.accounting.guesses.input_waits import Pace, input_waits
from goodstream.accounting.guesses.run_ahead import inferred_boundaries, unseen_queue_ms
from goodstream.accounting.thresholds import TOLERANCE_MS
from goodstream.protos.ledger_pb2 import Context


def guessed_timing(log: AttemptLog, context: Context, ending: Ending, spans: list[Span]) -> Timing:
    coverage = Coverage(paint(spans, log.start_ms, ending.end_ms))
    if not log.step_times:
        none = Boundaries([], [], [], [], set())
        return Timing(False, spans, coverage, none, Intervals.between(none, context))

    # Where the host ran ahead, the device's steps began later than they were logged.
    own = slice(log.earlier_steps, None)
    logged = Boundaries.at(log.step_times[own], log.step_numbers[own], log, coverage)
    lived_ms = log.end_ms or (0 if ending.sequel.is_restart else ending.end_ms)
    tail_ms = length_of(coverage.free(log.step_times[-1], lived_ms))
    boundaries = inferred_boundaries(logged, log, context, tail_ms)
    intervals = Intervals.between(boundaries, context)

    # The pace of earlier attempts counts only if this one carries on from them.
    resumes = context.mid_attempt or log.step_numbers[0] > 1
    reference = Pace(context.reference_pace_ms, context.reference_load_ms) if resumes else Pace()
    waits_ms, references = input_waits(intervals, context.intervals_seen, reference)
    # A host that is ahead of the device is not keeping it waiting.
    waits_ms = {index: ms for index, ms in waits_ms.items() if index not in boundaries.waits}
    if waits_ms:
        own_ms = [waits_ms.get(index, 0) for index in range(intervals.count)]
        intervals = replace(intervals, wait_ms=intervals.wait_ms[: intervals.earlier] + own_ms)

    times = boundaries.times
    quick_since_ms = Changing(context.quick_since_ms if context.mid_attempt else times[0])
    for index, free_ms in enumerate(boundaries.free_ms):
        if free_ms > TOLERANCE_MS:
            quick_since_ms.set(index, times[index + 1])
    queue_ms = {
        index: unseen_queue_ms(*paces, times[index] - quick_since_ms.before(index))
        for index, paces in intervals.slow.items()
    }
    return Timing(
        False,
        spans,
        coverage,
        boundaries,
        intervals,
        {},
        waits_ms,
        queue_ms,
        references,
        quick_since_ms,
    )
