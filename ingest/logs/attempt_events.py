"""The events of one attempt, from a log that tells when steps were done.

Our events mark the start of a step. The line that says "step N is done" becomes the entry of step
N, which in a count from zero is the next one. The entry before the first line is worked out.
"""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import Item, Series
from goodstream.common.causes import EVAL
from goodstream.common.divergence import Divergence
from goodstream.common.reasons import NOTICES
from goodstream.common.step_mean import StepMean
from goodstream.ingest.logs.step_sizes import StepSize, StepSizes
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_SPAN_SECONDS, MAX_STEP

# Within this time of the newest step, a lower one is a slower rank's.
_RANK_LAG_MS = 2_000
_STEPS_AT_ONCE = 50_000


class AttemptEvents:
    """Attributes:

    clock_ms: the time of its newest sign of progress.
    last_step: the newest step that was done, at `last_step_ms`, `interval_ms` after the one before.
    first_logged: the first step that was done, at `first_step_ms`.
    from_step: the step after which it began, as far as the log shows.
    resumed: the same, if the log has said.
    first_step: the number that a run from scratch logs first.
    target: the number of steps that the run is to take, or zero.
    sizes: what the log has said of the size of a step.
    """

    def __init__(
        self, log_format: str, unseen: Sequence[str], first_step: int = 1, writer: int = 0
    ) -> None:
        self.log_format, self.first_step = log_format, first_step
        self._settings = EventBatch.JobSettings(log_format=log_format, unseen=unseen)
        self._writer = writer
        self._events: list[Event] = []
        self._times, self._steps = array("q"), array("q")

        self.start_ms: int | None = None
        self.first_step_ms: int | None = None
        self.clock_ms: int | None = None
        self.last_step: int | None = None
        self.last_step_ms = self.interval_ms = self.first_logged = self.from_step = 0
        self.resumed: int | None = None
        self.target = 0
        self.has_ended = self.has_succeeded = self.is_closed = False

        self._is_announced = self._is_preparing = self._is_evaluating = False
        self._begin_ms: int | None = None
        # The first step is held until it is known what came before it.
        self._is_holding = False
        self._saved_until_ms = self._restored_until_ms = self._eval_start_ms = 0
        # The steps in `interval_ms`.
        self._stride = self._announced_ms = 0
        self._divergence: Divergence | None = None
        self._was_finite = False
        self.sizes, self._counted = StepSizes(), StepMean()
        self._size: StepSize | None = None

    @property
    def first_ms(self) -> int | None:
        return self.start_ms or self.first_step_ms

    @property
    def has_reached_target(self) -> bool:
        last = self.last_step
        return last is not None and 0 < self.target <= last + 1 - self.first_step

    @property
    def has_resumed(self) -> bool:
        return self.from_step > 1

    @property
    def has_given_steps(self) -> bool:
        """By then it is known where they began."""
        return self.last_step is not None and not self._is_holding

    def is_rolled_back_by(self, time_ms: int, number: int) -> bool:
        last = self.last_step
        return last is not None and number < last and time_ms > self.last_step_ms + _RANK_LAG_MS

    def take(self) -> Iterator[Item]:
        """The events since the last call. Steps go in pieces, so that none are held twice."""
        events, self._events = self._events, []
        yield from events
        while self._steps:
            times, steps = self._times[:_STEPS_AT_ONCE], self._steps[:_STEPS_AT_ONCE]
            del self._times[:_STEPS_AT_ONCE], self._steps[:_STEPS_AT_ONCE]
            yield Series(Event.STEP_START, times, steps, self._writer)

    def advance(self, time_ms: int) -> int:
        """Moves the clock, though never backwards, and returns it."""
        self.clock_ms = max(time_ms, self.clock_ms or 0)
        return self.clock_ms

    def start(self, time_ms: int, is_preparing: bool = False) -> None:
        """`is_preparing` says that the log will tell when the first step begins."""
        self.start_ms, self._is_preparing = time_ms, is_preparing
        self.advance(time_ms)
        self._add(Event.JOB_START, self.start_ms)
        if is_preparing:
            self._add(Event.TRAINING_PREP_START, self.start_ms)
        self._announce(self.start_ms)

    def set_scheduler_id(self, scheduler_id: str) -> None:
        self._settings.scheduler_id = scheduler_id

    def set_target(self, steps: int) -> None:
        if steps != self.target and steps <= MAX_STEP:
            self.target, self._is_announced = steps, False

    def begin(self, time_ms: int) -> None:
        if self.last_step is None and self._begin_ms is None:
            self._begin_ms = self.advance(time_ms)
            self._stop_preparing(self._begin_ms)

    def step(self, time_ms: int, number: int) -> None:
        last = self.last_step
        if last is None:
            self._is_holding, self.first_step_ms, self.first_logged = True, time_ms, number
        elif number <= last and not self.is_rolled_back_by(time_ms, number):
            return
        else:
            self.interval_ms, self._stride = time_ms - self.last_step_ms, number - last
            if self.interval_ms < 0:
                # Ranks' clocks differ, and the numbers would seem to fall.
                time_ms, self.interval_ms = self.last_step_ms, 0
            if self._is_holding:
                self._release(max(number - last, 0))
            if number < self.target or not self.target:
                self._times.append(time_ms)
                self._steps.append(number)
        self.last_step, self.last_step_ms = number, time_ms
        if self.clock_ms is None or time_ms > self.clock_ms:
            self.clock_ms = time_ms
        if self._is_holding and self.resumed is not None and self._begin_ms is not None:
            self._release(0)

    def note_loss(self, time_ms: int, number: int, is_finite: bool) -> None:
        """Of the newest step, or of one that is about to be given."""
        if self.last_step is None or number < self.last_step or (is_finite and self._was_finite):
            return
        self._was_finite = is_finite
        since_ms, steps, entry_ms = self._steps_up_to(time_ms, number)
        if self.first_step:
            # It is the step that has just ended. Counted from zero, it is the one with this entry.
            entry_ms = since_ms + (entry_ms - since_ms) * (steps - 1) // steps
        # With no start, the log may carry on from another file.
        self._divergence = self._divergence or Divergence(is_carried_on=self.start_ms is None)
        entry = max(number - self.first_step, 0)
        if change := self._divergence.observe(entry, entry_ms * 1000, is_finite):
            self._add(change.kind, change.time_micros // 1000).step = change.step

    def note_size(
        self, figures: Mapping[str, str | None], time_ms: int = 0, number: int = 0
    ) -> None:
        """As for `StepSizes.note`. With a time, they are of the steps up to that one."""
        size = self.sizes.note(figures)
        # With none, and after steps, they are of the next attempt, whose start was not seen.
        if size == self._size or (self.last_step is not None and not time_ms):
            return
        if self._size is not None or any(size):
            self._is_announced = False
        self._size = size
        for name, value in size._asdict().items():
            setattr(self._settings, name, value)
        if self.has_given_steps:
            self._announce(self._steps_up_to(time_ms, number)[0])

    def count_tokens(self, per_step: float, time_ms: int, number: int) -> bool:
        """The mean of the steps up to that one. True if `note_size` then has a change to tell."""
        steps = self._steps_up_to(time_ms, number)[1]
        has_changed = self._counted.add(per_step * steps, steps)
        self.sizes.counted_tokens = self._counted.per_step
        return has_changed

    def save(self, start_ms: int, end_ms: int) -> None:
        # Each rank may tell of the same one.
        if start_ms >= self._saved_until_ms:
            self._saved_until_ms = self._checkpoint(Event.CHECKPOINT_SAVE, start_ms, end_ms)

    def restore(self, start_ms: int, end_ms: int) -> None:
        if start_ms >= self._restored_until_ms:
            self._restored_until_ms = self._checkpoint(Event.CHECKPOINT_RESTORE, start_ms, end_ms)

    def start_evaluating(self, time_ms: int) -> None:
        if not self._is_evaluating:
            self._is_evaluating, self._eval_start_ms = True, time_ms
            self._add(Event.CUSTOM_START, time_ms).name = EVAL
            self.advance(time_ms)

    def stop_evaluating(self, time_ms: int) -> None:
        if self._is_evaluating:
            self._is_evaluating = False
            # An end in the millisecond of the start would be sorted before it.
            end_ms = self.advance(max(time_ms, self._eval_start_ms + 1))
            self._add(Event.CUSTOM_END, end_ms).name = EVAL

    def evaluate(self, start_ms: int, end_ms: int) -> None:
        self.start_evaluating(start_ms)
        self.stop_evaluating(end_ms)

    def take_back_entry(self) -> None:
        """The step after the newest was never begun, so the newest gets its own entry instead."""
        self.close()
        if len(self._steps) > 1 and self._steps[-1] == self.last_step:
            # The quickest of the last few intervals is the least likely to hold a pause.
            newest = pairwise(zip(self._times[-4:], self._steps[-4:], strict=True))
            step_ms = min(((t - s) // (b - a) for (s, a), (t, b) in newest if b > a), default=0)
            time_ms, number = self._times.pop(), self._steps.pop()
            if number - self._steps[-1] > 1:
                self._times.append(time_ms - step_ms)
                self._steps.append(number - 1)

    def finish(self, time_ms: int, steps: int) -> None:
        """It has succeeded after so many steps, whatever its target was."""
        self.close()
        self.set_target(steps)
        self._announce(time_ms)
        self.end(time_ms, Event.SUCCEEDED)

    def end(
        self, time_ms: int, outcome: Event.Outcome, failure: EventBatch.Failure | None = None
    ) -> None:
        self.close()
        self.has_ended, self.has_succeeded = True, outcome == Event.SUCCEEDED
        # An end in the millisecond of the start would be taken for the last attempt's.
        end_ms = self.advance(max(time_ms, (self.start_ms or 0) + 1))
        self._stop_preparing(end_ms)
        self._add(Event.JOB_END, end_ms).outcome = outcome
        if failure:
            self._add(Event.FAILURE, end_ms).failure.CopyFrom(failure)

    def end_with(self, time_ms: int, failure: EventBatch.Failure) -> None:
        """It was preempted if it was told to stop, and has failed otherwise."""
        outcome = Event.PREEMPTED if failure.reason in NOTICES else Event.FAILED
        self.end(time_ms, outcome, failure)

    def close(self) -> None:
        """No more steps are coming."""
        self.is_closed = True
        if self._is_holding:
            self._release(0)
        elif self.last_step is None and self.start_ms is not None:
            self._announce(self.start_ms)

    def _steps_up_to(self, time_ms: int, number: int) -> tuple[int, int, int]:
        """Since the step that was logged before: when they began, how many, and when they ended."""
        last, last_ms = self.last_step or 0, self.last_step_ms
        if number > last:
            return last_ms, number - last, max(time_ms, last_ms)
        if self._stride > 0:
            return last_ms - self.interval_ms, self._stride, last_ms
        if self._begin_ms is not None:
            return min(self._begin_ms, last_ms), max(last - (self.resumed or 0), 1), last_ms
        return last_ms, 1, last_ms

    def _release(self, stride: int) -> None:
        """Gives the first step, and the entry before it if the log has the attempt's start."""
        assert self.last_step is not None
        self._is_holding = False
        number, done_ms = self.last_step, self.last_step_ms
        if self.resumed is not None:
            first = min(self.resumed, number)
        elif stride or self._begin_ms is None:
            first = max(number - stride, 0)
        else:
            first = 0
        self.from_step, first_ms = first, done_ms
        if self._begin_ms is not None:
            first_ms = min(self._begin_ms, done_ms)
        elif self.start_ms is not None and first < number:
            first_ms = min(max(done_ms - self.interval_ms, self.start_ms), done_ms)
        else:
            first = number
        self._stop_preparing(first_ms)
        self._times.append(first_ms)
        self._steps.append(first)
        if first < number and (number < self.target or not self.target):
            self._times.append(done_ms)
            self._steps.append(number)
        self._announce(first_ms)

    def _announce(self, time_ms: int) -> None:
        if not self._is_announced:
            self._is_announced = True
            self._settings.target_steps = self.target
            # The newest settings win, and the accounting tells times apart by the millisecond.
            self._announced_ms = max(time_ms, self._announced_ms + 1)
            self._add(Event.SETTINGS, self._announced_ms).settings.CopyFrom(self._settings)

    def _stop_preparing(self, time_ms: int) -> None:
        if self._is_preparing:
            self._is_preparing = False
            self._add(Event.TRAINING_PREP_END, time_ms)

    def _checkpoint(self, kind: Event.Kind, start_ms: int, end_ms: int) -> int:
        start_ms = max(start_ms, self.start_ms or 0)
        if 0 <= end_ms - start_ms <= MAX_SPAN_SECONDS * 1000:
            self._add(kind, start_ms).checkpoint.blocking_micros = (end_ms - start_ms) * 1000
            self.advance(end_ms)
        return end_ms

    def _add(self, kind: Event.Kind, time_ms: int) -> Event:
        event = Event(kind=kind, time_micros=time_ms * 1000, start_id=self._writer)
        self._events.append(event)
        return event
