"""How an attempt ended, when its output does not say so in a line of its own."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto

from goodstream.accounting.events.compact import Event
from goodstream.accounting.thresholds import SILENCE_TIMEOUT_MS, STALL_FACTOR, STALL_MS
from goodstream.common.reasons import NOTICES, Reason
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.text.fatal_errors import FatalError, FatalErrors, the_cause
from goodstream.ingest.logs.text.formats import TextFormat
from goodstream.ingest.logs.times import Calendar

# An error is no earlier than the last progress, as far as clocks agree. A notice to stop may be.
_BEFORE_PROGRESS_MS = 5_000
_NOTICE_BEFORE_PROGRESS_MS = 900_000
# These come of a save, which may still be running in the background when the trainer is done.
_LOSE_A_SAVE = {Reason.CHECKPOINT, Reason.DISK_FULL, Reason.OUT_OF_MEMORY}
# How long a followed log is given for such an error, once the trainer has said that it is done.
_SHUTDOWN_MS = 5_000


class Stage(Enum):
    """What the output has shown since its last step."""

    TRAINING = auto()
    SAVING = auto()
    SAVED = auto()
    SHUTTING_DOWN = auto()


class TextAttempt(AttemptEvents):
    """An attempt in a trainer's own output."""

    def __init__(self, text_format: TextFormat, calendar: Calendar) -> None:
        super().__init__(text_format.name, text_format.unseen, text_format.first_step)
        self._calendar = calendar
        # What its own file has after its last progress.
        self.errors = FatalErrors()
        self.stage = Stage.TRAINING
        # A line has said that no more steps will come.
        self.is_past_steps = False
        # Its start has no time yet. It is this long before the next.
        self.start_before_ms: int | None = None
        self.save_start_ms: int | None = None
        # The start of a save whose last line is not known to be the last, and that line's time.
        self.open_save: tuple[int, int] | None = None

    @property
    def has_taken_all_steps(self) -> bool:
        return self.is_past_steps or self.has_reached_target

    def start_if_untimed(self, time_ms: int) -> None:
        """For the first time that the output shows after a start that had none."""
        if self.start_before_ms is not None:
            self.start(time_ms - self.start_before_ms, is_preparing=True)
            self.start_before_ms = None

    def take_steps(self, times_ms: list[int], numbers: list[int]) -> None:
        """As `step` for each, if they follow on in order from steps that it has given."""
        self._times.fromlist(times_ms[:-1])
        self._steps.fromlist(numbers[:-1])
        self.last_step_ms, self.last_step = times_ms[-2], numbers[-2]
        self.step(times_ms[-1], numbers[-1])

    def close_open_save(self) -> None:
        if self.open_save and self.open_save[0] < self.open_save[1]:
            self.save(*self.open_save)
        self.open_save = None

    def close(self) -> None:
        self.close_open_save()
        super().close()

    def conclude(self, beside: Sequence[FatalError], until_ms: int | None, quiet_ms: float) -> None:
        """Ends it, if the output tells how and it is surely over.

        Args:
            beside: the errors in files that have no steps, such as standard error.
            until_ms: when the file's next attempt started, if there is one.
            quiet_ms: how long the output has not grown. Infinite if nothing more will be read.
        """
        if self.has_ended:
            return
        own = list(self._own_errors())
        others = list(self._among(beside, until_ms))
        errors = own + others
        if quiet_ms < self._timeout_ms(errors):
            return
        is_complete = self.has_taken_all_steps and self.stage is not Stage.SAVING
        if is_complete:
            # An error without a time in another file may be from the start, unless a rank died.
            has_died = any(error.is_vague for error in errors)
            errors = [
                *(each for each in own if self._spoils_success(each, is_late=True)),
                *(e for e in others if self._spoils_success(e, e.is_own_stamp or has_died)),
            ]
        cause = the_cause(errors)
        told_ms = None
        if cause and cause.stamp and cause.is_own_stamp:
            told_ms = self._calendar.to_ms(cause.stamp, self.clock_ms)
        if self.clock_ms is None and told_ms is not None:
            self.start(told_ms)
        if self.clock_ms is None:
            return
        if is_complete and not cause:
            if self.is_past_steps and self.first_step:
                self.take_back_entry()
            self.end(self.clock_ms, Event.SUCCEEDED)
        elif cause:
            end_ms = told_ms or self.clock_ms
            if until_ms is not None:
                end_ms = min(end_ms, until_ms - 1)
            self.end_with(end_ms, cause.as_failure(is_on_first_host=cause in own))

    def _spoils_success(self, error: FatalError, is_late: bool) -> bool:
        """`is_late` says that it surely came after the last step."""
        if error.reason in _LOSE_A_SAVE:
            return is_late or self.stage is Stage.TRAINING
        return is_late and self.stage is not Stage.SHUTTING_DOWN and not error.may_be_of_shutdown

    def _timeout_ms(self, errors: list[FatalError]) -> int:
        """A harmless error may be followed by a long step, or by a compilation."""
        if self.stage is Stage.SHUTTING_DOWN:
            return _SHUTDOWN_MS
        if any(error.is_slurms for error in errors):
            return STALL_MS
        if not self.interval_ms:
            return SILENCE_TIMEOUT_MS
        return max(STALL_MS, STALL_FACTOR * self.interval_ms)

    def _own_errors(self) -> Iterator[FatalError]:
        clock_ms = self.clock_ms
        for error in self.errors.found:
            if clock_ms and error.stamp and error.precedes_progress:
                time_ms = self._calendar.to_ms(error.stamp, clock_ms) or 0
                if time_ms < clock_ms - _NOTICE_BEFORE_PROGRESS_MS:
                    continue
            yield error

    def _among(self, errors: Sequence[FatalError], until_ms: int | None) -> Iterator[FatalError]:
        """Those of another file that came after its last progress."""
        clock_ms = self.clock_ms or 0
        for error in errors:
            if error.stamp is None:
                if until_ms is None:
                    yield error
                continue
            time_ms = self._calendar.to_ms(error.stamp, clock_ms) or 0
            is_notice = error.reason in NOTICES
            since_ms = clock_ms - (_NOTICE_BEFORE_PROGRESS_MS if is_notice else _BEFORE_PROGRESS_MS)
            if time_ms >= since_ms and (until_ms is None or time_ms < until_ms):
                yield error
