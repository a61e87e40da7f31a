"""The time after an attempt's last step boundary, and so the job's state."""

from collections.abc import Sequence
from typing import NamedTuple

from goodstream.accounting import categories
from goodstream.accounting.attempts.endings import Ending, Sequel
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.boundaries import median
from goodstream.accounting.causes.coverage import Coverage, rows_for, stall_rows, step_rows
from goodstream.accounting.causes.intervals import Timing
from goodstream.accounting.causes.recurring_gaps import longest_expected_ms
from goodstream.accounting.causes.stretches import Stretch, length_of, take
from goodstream.accounting.events.compact import Event
from goodstream.accounting.rows import PER_STEP, Row
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import (
    SILENCE_TIMEOUT_MS,
    STALL_FACTOR,
    STALL_MS,
    beyond_tolerance,
)
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Attempt, Context

# The last wait for queued steps may exceed what was due by this share, and still be all work.
_LAST_WAIT_TOLERANCE = 0.5


class Expected(NamedTuple):
    """What was to come after the last boundary.

    Attributes:
        steps: those that the device had been given and had not finished.
        due_ms: how long they should take. Zero if nothing says.
        is_queue: the host was ahead, so it is known that there were that many.
        silence_ms: how long the next sign of progress may take.
        gap_ms: how much longer, if a gap that recurs is due here.
        may_compile: it is one of the attempt's first steps.
    """

    since_ms: int
    steps: int
    due_ms: int
    is_queue: bool
    silence_ms: int
    gap_ms: int
    may_compile: bool

    @property
    def timeout_ms(self) -> int:
        """How much free time without a step is no stall."""
        compiling_ms = SILENCE_TIMEOUT_MS if self.may_compile else 0
        return max(self.silence_ms, self.due_ms + self.gap_ms, compiling_ms)


def expected_after(
    log: AttemptLog, timing: Timing, typical_ms: int, gaps: Sequence[Context.Gap]
) -> Expected:
    boundaries, intervals, is_measured = timing.boundaries, timing.intervals, timing.is_measured
    ahead = log.step_numbers[-1] - boundaries.steps[-1]
    is_queue = ahead > 0 or is_measured
    steps = ahead + 1 if is_measured else ahead + log.stride
    due_ms, silence_ms = typical_ms, max(STALL_FACTOR * typical_ms, STALL_MS)
    if is_queue and (paces := intervals.paces_before(intervals.count)):
        due_ms = round(steps * median(paces))
    elif is_queue:
        due_ms = 0 if boundaries.opening_pace_ms else steps * typical_ms
    if is_queue and not is_measured:
        # The host says nothing until the device has caught up.
        silence_ms = max(silence_ms, STALL_FACTOR * due_ms if due_ms else SILENCE_TIMEOUT_MS)
    gap_ms = longest_expected_ms(gaps, boundaries.steps[-1])
    may_compile = intervals.count < intervals.warm_up and (is_measured or not ahead)
    return Expected(boundaries.times[-1], steps, due_ms, is_queue, silence_ms, gap_ms, may_compile)


class Tail(NamedTuple):
    """Each public method gives the rows up to the attempt's end, and the job's state."""

    log: AttemptLog
    attempt: Attempt
    ending: Ending
    coverage: Coverage

    def after_steps(self, expected: Expected) -> tuple[list[Row], State]:
        ending = self.ending
        if not (ending.interrupted or ending.ended):
            return self._while_running(expected, ending.sequel)
        if ending.cancelled and not (ending.disrupted or ending.sequel.is_restart):
            # It keeps the figures that it had.
            alive = Sequel(ending.end_ms, is_restart=False, alive=True, heard_ms=ending.end_ms)
            rows, _ = self._while_running(expected, alive)
            return rows, State.CANCELLED
        return self._last_steps(expected), self._stopped_state()

    def without_steps(self) -> tuple[list[Row], State]:
        ending, free = self.ending, self.coverage.free
        down_ms = (
            min(self.attempt.stopped_ms, ending.end_ms) if ending.interrupted else ending.end_ms
        )
        rows = rows_for(free(self.log.start_ms, down_ms), Cause.OTHER)
        rows += rows_for(free(down_ms, ending.end_ms), Cause.RECOVERY)
        if ending.interrupted or ending.ended:
            return rows, self._stopped_state()
        return rows, self._unless_silent(State.STARTING, 0)

    def _while_running(self, expected: Expected, sequel: Sequel) -> tuple[list[Row], State]:
        free = self.coverage.free(expected.since_ms, self.ending.end_ms)
        # While heartbeats come, steps since the last one may only be waiting for the next batch.
        known_until_ms = sequel.heard_ms if sequel.alive else self.ending.end_ms
        silent_ms = length_of(self.coverage.free(self.attempt.last_step_ms, known_until_ms))
        if silent_ms <= expected.silence_ms:
            state = self._unless_silent(State.TRAINING, expected.silence_ms)
            return rows_for(free, categories.UNDER_WAY), state
        if silent_ms <= expected.due_ms + expected.gap_ms and expected.gap_ms:
            return self._stalled_after(free, expected.due_ms), State.TRAINING
        if expected.may_compile and length_of(free) <= SILENCE_TIMEOUT_MS:
            state = self._unless_silent(State.STARTING, expected.silence_ms)
            return rows_for(free, Cause.PROGRAM_STARTUP), state
        if not sequel.alive:
            return rows_for(free, Cause.RECOVERY), State.DOWN
        # A queue of steps is known to have been run, since the process lives.
        return self._stalled_after(free, expected.due_ms if expected.is_queue else 0), State.STALLED

    def _stalled_after(self, free: list[Stretch], work_ms: int) -> list[Row]:
        working, rest = take(free, work_ms)
        return rows_for(working, categories.UNDER_WAY) + stall_rows(rest, self.log.load_edges)

    def _last_steps(self, expected: Expected) -> list[Row]:
        since_ms, steps, work_ms = expected.since_ms, expected.steps, expected.due_ms
        attempt, rows = self.attempt, []
        rest = self.coverage.free(since_ms, self.ending.end_ms)
        if steps:
            if self.log.end_ms is not None:
                until_end_ms = length_of(self.coverage.free(since_ms, self.log.end_ms))
                # With no interval to go by, the steps last until the job's end.
                if not work_ms:
                    work_ms = until_end_ms
                elif expected.is_queue:
                    tolerance_ms = _LAST_WAIT_TOLERANCE * work_ms
                    work_ms = until_end_ms - beyond_tolerance(until_end_ms - work_ms, tolerance_ms)
            working, rest = take(rest, work_ms)
            if not (attempt.interrupted or expected.is_queue) and expected.due_ms:
                # A job that logs every Nth step may finish part of the way to its next event.
                steps = max(1, round(steps * length_of(working) / expected.due_ms))
            rows = step_rows(
                working or [(since_ms, since_ms)],
                categories.LAST_STEP if attempt.interrupted else categories.WORK,
                attempt.number,
                attempt.device_step * PER_STEP,
                (attempt.device_step + steps) * PER_STEP,
            )
        return rows + rows_for(rest, Cause.RECOVERY if attempt.interrupted else Cause.OTHER)

    def _stopped_state(self) -> State:
        if self.ending.cancelled:
            return State.CANCELLED
        if not self.ending.interrupted:
            return State.FINISHED
        return State.FAILED if self.ending.outcome == Event.FAILED else State.DOWN

    def _unless_silent(self, state: State, longest_ms: int) -> State:
        """An unclosed span would otherwise keep a dead job looking busy for ever."""
        if self.ending.end_ms - self.log.heard_ms <= max(SILENCE_TIMEOUT_MS, longest_ms):
            return state
        return State.STALLED if self.ending.sequel.alive else State.DOWN
