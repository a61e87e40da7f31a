"""The time after an attempt's last mark, and so the job's state."""

from dataclasses import dataclass, replace

from goodstream.accounting import categories
from goodstream.accounting.attempts.endings import Ending
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes.sheet import Sheet
from goodstream.accounting.causes.stretches import length_of, take
from goodstream.accounting.events.compact import Event
from goodstream.accounting.rows import PER_STEP
from goodstream.accounting.states import State
from goodstream.accounting.thresholds import PATIENCE_MS, STALL_MS, beyond_tolerance
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Attempt

# The last wait for queued steps may exceed what was due by this share, and still be all work.
_LAST_WAIT_TOLERANCE = 0.5


@dataclass(frozen=True)
class Outlook:
    """What was to come after the last mark.

    Attributes:
        steps: those that the device had been given and had not finished.
        due_ms: how long they should take. Zero if nothing says.
        is_queue: the host was ahead, so it is known that there were that many.
        silence_ms: how long the next sign of progress may take.
        gap_ms: how much longer, if a gap that recurs is due here.
        may_compile: it is one of the attempt's first steps.
    """

    mark_ms: int
    step: int
    steps: int
    due_ms: int
    is_queue: bool
    silence_ms: int
    gap_ms: int
    may_compile: bool

    @property
    def patience_ms(self) -> int:
        """How much free time without a step is no stall."""
        compiling_ms = PATIENCE_MS if self.may_compile else 0
        return max(STALL_MS, self.silence_ms, self.due_ms + self.gap_ms, compiling_ms)


@dataclass(frozen=True)
class Present:
    """Fills the sheet up to `end_ms`. Each public method returns the job's state."""

    sheet: Sheet
    log: AttemptLog
    attempt: Attempt
    ending: Ending
    end_ms: int

    def after_steps(self, outlook: Outlook) -> State:
        attempt = self.attempt
        if not (attempt.interrupted or attempt.ended):
            return self._while_running(outlook)
        if attempt.cancelled and not (attempt.disrupted or self.ending.is_restart):
            # It keeps the figures that it had.
            alive = Ending(self.end_ms, is_restart=False, alive=True, heard_ms=self.end_ms)
            replace(self, ending=alive)._while_running(outlook)
        else:
            self._add_last_steps(outlook)
        return self._stopped_state()

    def _while_running(self, outlook: Outlook) -> State:
        sheet, ending = self.sheet, self.ending
        free = sheet.free(outlook.mark_ms, self.end_ms)
        # While heartbeats come, steps since the last one may only be waiting for the next batch.
        known_until_ms = ending.heard_ms if ending.alive else self.end_ms
        silent_ms = length_of(sheet.free(self.attempt.last_step_ms, known_until_ms))
        longest_ms = max(STALL_MS, outlook.silence_ms)
        if silent_ms <= longest_ms:
            sheet.add(free, categories.UNDER_WAY)
            return self._unless_silent(State.TRAINING, longest_ms)
        if silent_ms <= outlook.due_ms + outlook.gap_ms and outlook.gap_ms:
            working, waiting = take(free, outlook.due_ms)
            sheet.add(working, categories.UNDER_WAY)
            sheet.add_stall(waiting)
            return State.TRAINING
        if outlook.may_compile and length_of(free) <= PATIENCE_MS:
            sheet.add(free, Cause.PROGRAM_STARTUP)
            return self._unless_silent(State.STARTING, longest_ms)
        # A queue of steps is known to have been run, if the process lives.
        working, rest = take(free, outlook.due_ms if outlook.is_queue else 0)
        if ending.alive:
            sheet.add(working, categories.UNDER_WAY)
            sheet.add_stall(rest)
            return State.STALLED
        sheet.add(free, Cause.RECOVERY)
        return State.DOWN

    def without_steps(self) -> State:
        sheet, attempt = self.sheet, self.attempt
        down_ms = min(attempt.stopped_ms, self.end_ms) if attempt.interrupted else self.end_ms
        sheet.add(sheet.free(self.log.start_ms, down_ms), Cause.OTHER)
        sheet.add(sheet.free(down_ms, self.end_ms), Cause.RECOVERY)
        if attempt.interrupted or attempt.ended:
            return self._stopped_state()
        return self._unless_silent(State.STARTING, 0)

    def _add_last_steps(self, outlook: Outlook) -> None:
        sheet, interrupted = self.sheet, self.attempt.interrupted
        rest = sheet.free(outlook.mark_ms, self.end_ms)
        if steps := outlook.steps:
            work_ms = outlook.due_ms
            if self.log.end_ms is not None:
                until_end_ms = length_of(sheet.free(outlook.mark_ms, self.log.end_ms))
                # With no interval to go by, the steps last until the job's end.
                if not work_ms:
                    work_ms = until_end_ms
                elif outlook.is_queue:
                    idle_ms = beyond_tolerance(
                        until_end_ms - work_ms, _LAST_WAIT_TOLERANCE * work_ms
                    )
                    work_ms = until_end_ms - idle_ms
            working, rest = take(rest, work_ms)
            if not (interrupted or outlook.is_queue) and outlook.due_ms:
                # A job that logs every Nth step may finish part of the way to its next entry.
                steps = max(1, round(steps * length_of(working) / outlook.due_ms))
            sheet.add_steps(
                working or [(outlook.mark_ms, outlook.mark_ms)],
                categories.LAST_STEP if interrupted else categories.WORK,
                outlook.step * PER_STEP,
                (outlook.step + steps) * PER_STEP,
            )
        sheet.add(rest, Cause.RECOVERY if interrupted else Cause.OTHER)

    def _stopped_state(self) -> State:
        if self.attempt.cancelled:
            return State.CANCELLED
        if not self.attempt.interrupted:
            return State.FINISHED
        return State.FAILED if self.attempt.outcome == Event.FAILED else State.DOWN

    def _unless_silent(self, state: State, longest_ms: int) -> State:
        """An unclosed span would otherwise keep a dead job looking busy for ever."""
        if self.end_ms - self.log.heard_ms <= max(PATIENCE_MS, longest_ms):
            return state
        return State.STALLED if self.ending.alive else State.DOWN
