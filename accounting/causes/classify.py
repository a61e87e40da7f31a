"""Gives every millisecond of one attempt a category. docs/goodput.md states the rules."""

from bisect import bisect_left
from itertools import pairwise

from goodstream.accounting import categories
from goodstream.accounting.attempts.endings import Ending, conclude
from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.causes import device_clock
from goodstream.accounting.causes.loading import split_by_loading
from goodstream.accounting.causes.marks import Marks, median, opening_end_ms
from goodstream.accounting.causes.present import Outlook, Present
from goodstream.accounting.causes.sheet import Sheet
from goodstream.accounting.causes.spans import Span, paint, pair_spans, unmarked_compilation
from goodstream.accounting.causes.stretches import first_in_each_cell, length_of, take
from goodstream.accounting.guesses import gaps
from goodstream.accounting.guesses.intervals import Intervals
from goodstream.accounting.guesses.run_ahead import inferred_marks
from goodstream.accounting.rows import FINE_MS, NEVER_MS, PER_STEP, Row
from goodstream.accounting.thresholds import PATIENCE_MS, STALL_FACTOR, STALL_MS
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Attempt, Carry


class ClassifiedAttempt:
    """The rows of one attempt, or of its remainder, and what they say of it."""

    def __init__(self, log: AttemptLog, attempt: Attempt, carry: Carry, ending: Ending) -> None:
        """Also completes `attempt`, whose number and beginning are set."""
        self.log, self.attempt, self.carry, self._ending = log, attempt, carry, ending
        self.end_ms = conclude(attempt, log, carry, ending)
        attempt.owner, attempt.rival, _ = log.writers.now
        attempt.has_loads = log.has_loads_before(NEVER_MS)
        attempt.renumbered = log.epochs.now.length > 0
        attempt.device_clock = device_clock.has_device_clock(log, carry)
        self.sheet = Sheet(log, attempt.number)
        self.spans = self._find_spans()
        # By interval, the time in which the device is known to have had nothing to do.
        self._idle_ms: dict[int, int] = {}
        self.marks = self._find_marks()
        resumes = carry.mid_attempt or bool(log.step_numbers and log.step_numbers[0] > 1)
        self.intervals = Intervals(self.marks, carry, not attempt.device_clock, resumes)
        self.typical_ms = self.intervals.typical_ms()
        self._gaps = self._find_gaps()
        self._note_steps()

        present = Present(self.sheet, log, attempt, ending, self.end_ms)
        if log.step_times:
            self.sheet.add(self.sheet.free(log.start_ms, self.marks.times[0]), Cause.OTHER)
            self._classify_intervals()
            outlook = self._outlook()
            self.state = present.after_steps(outlook)
            attempt.stalled_ms = attempt.stopped_ms + outlook.patience_ms
        else:
            attempt.stalled_ms = attempt.stopped_ms + PATIENCE_MS
            self.state = present.without_steps()
        if ending.is_restart:
            self.sheet.add([(self.end_ms, ending.time_ms)], categories.PAUSE)

    @property
    def disrupted_ms(self) -> int | None:
        """When its stop counts as a disruption. If it has no time for that, the next start does."""
        attempt, ending = self.attempt, self._ending
        first_ms = max(attempt.start_ms + 1, self.log.start_ms, *self.marks.times[-1:])
        last_ms = ending.time_ms - 1 if ending.is_restart else self.end_ms
        if not attempt.disrupted or first_ms > last_ms:
            return None
        return max(min(attempt.stopped_ms, attempt.heard_ms, last_ms), first_ms)

    def gaps_before(self, index: int) -> list[Carry.Gap]:
        """The newest long gaps before that interval."""
        count = bisect_left(self._gaps, (index,))
        newest = self._gaps[max(count - gaps.REMEMBERED, 0) : count]
        own = [Carry.Gap(step=self.marks.steps[at], length_ms=ms) for at, ms in newest]
        return [*self.carry.gaps, *own][-gaps.REMEMBERED :]

    def _find_spans(self) -> list[Span]:
        log = self.log
        if log.end_ms is not None:
            unclosed_end_ms = log.end_ms
        elif self.attempt.interrupted:
            # Nothing says how long the process lived, so an open span is given no time.
            unclosed_end_ms = None
        else:
            unclosed_end_ms = self.end_ms
        carried = [
            Span(log.start_ms - 1, span.end_ms, span.kind, span.name, 0, idle_ms=span.start_ms)
            for span in self.carry.spans
        ]
        over_ms = self._ending.time_ms if self._ending.is_restart else NEVER_MS
        spans = pair_spans(log, carried, unclosed_end_ms, over_ms)
        running_until_ms = None if self.attempt.ended or self.attempt.interrupted else self.end_ms
        return sorted(spans + unmarked_compilation(log, running_until_ms))

    def _find_marks(self) -> Marks:
        """Also covers the time that is known: spans, and the device's idle time."""
        log, carry, sheet = self.log, self.carry, self.sheet
        if self.attempt.device_clock:
            times, steps = device_clock.measured_marks(log, carry)
            self.spans = [device_clock.after_queued_work(s, log, times, steps) for s in self.spans]
            sheet.cover(paint(self.spans, log.start_ms, self.end_ms))
            idle, self._idle_ms = device_clock.idle_rows(log, times, steps, sheet, self.end_ms)
            sheet.cover(idle)
            marks = Marks.at(times, steps, log, sheet)
            marks.waits = {i for i, (step, after) in enumerate(pairwise(steps)) if after > step + 1}
        else:
            sheet.cover(paint(self.spans, log.start_ms, self.end_ms))
            if not log.step_times:
                return Marks([], [], [], [], set())
            own = slice(log.carried_entries, None)
            entries = Marks.at(log.step_times[own], log.step_numbers[own], log, sheet)
            marks = inferred_marks(entries, log, carry, self._tail_ms())
        if not carry.intervals_seen:
            marks.doubts.insert(0, (log.start_ms, opening_end_ms(log)))
        return marks

    def _tail_ms(self) -> int:
        """The free time since the last step entry, as far as the process is known to have lived."""
        if self.log.end_ms is not None:
            until_ms = self.log.end_ms
        else:
            until_ms = 0 if self._ending.is_restart else self.end_ms
        return length_of(self.sheet.free(self.log.step_times[-1], until_ms))

    def _find_gaps(self) -> list[tuple[int, int]]:
        """The intervals with over a minute of no work that no span explains, and how much."""
        parts = self.intervals.stall_ms, self.intervals.input_wait_ms, self._idle_ms
        indices = sorted(
            {index for part in parts for index in part if index < self.intervals.count}
        )
        lengths = ((index, sum(part.get(index, 0) for part in parts)) for index in indices)
        return [(index, length_ms) for index, length_ms in lengths if length_ms > STALL_MS]

    def _note_steps(self) -> None:
        log, attempt, marks = self.log, self.attempt, self.marks
        stopped_ms = log.heard_ms
        if log.step_times:
            if not self.carry.mid_attempt:
                attempt.first_step, attempt.first_step_ms = log.step_numbers[0], log.step_times[0]
            attempt.last_step, attempt.stride = log.step_numbers[-1], log.stride
            attempt.last_step_ms = max(log.step_times[-1], marks.times[-1])
            attempt.device_step, stopped_ms = marks.steps[-1], marks.times[-1]
        attempt.stopped_ms = max(stopped_ms, self.sheet.covered_until_ms)

    def _classify_intervals(self) -> None:
        times, steps, intervals = self.marks.times, self.marks.steps, self.intervals
        singles = {
            *self.marks.with_covered,
            *intervals.compilation_ms,
            *intervals.input_wait_ms,
            *intervals.stall_ms,
        }
        # Plain intervals share a row, which assumes an even pace, for a few seconds at most.
        breaks = {0, intervals.count, *singles, *(index + 1 for index in singles)}
        for index in first_in_each_cell(times, FINE_MS):
            breaks.add(index)
            if times[index] - times[index - 1] > FINE_MS:
                breaks.add(index - 1)
        rows, number = self.sheet.rows, self.attempt.number
        for first, last in pairwise(sorted(breaks)):
            start_ms, end_ms = times[first], times[last]
            low, high = steps[first] * PER_STEP, steps[last] * PER_STEP
            if first in singles:
                self._classify_single(first, low, high)
            else:
                length_ms = end_ms - start_ms
                rows.append(Row(start_ms, end_ms, length_ms, categories.WORK, number, low, high))

    def _classify_single(self, index: int, low: int, high: int) -> None:
        sheet, intervals = self.sheet, self.intervals
        start_ms, end_ms = self.marks.times[index : index + 2]
        free = sheet.free(start_ms, end_ms)
        if wait_ms := intervals.input_wait_ms.get(index):
            # A load is hidden for as long as the step before it runs.
            loading, others = split_by_loading(self.log.load_edges, free)
            hidden, waiting = take(loading, max(length_of(loading) - wait_ms, 0))
            sheet.add(waiting, Cause.DATA_LOADING_SYNC)
            free = sorted(hidden + others)
        if compilation_ms := intervals.compilation_ms.get(index):
            compiling, free = take(free, compilation_ms)
            sheet.add(compiling, Cause.PROGRAM_STARTUP)
        if stall_ms := intervals.stall_ms.get(index):
            free, stalled = take(free, length_of(free) - stall_ms)
            sheet.add_stall(stalled)
        sheet.add_steps(free or [(start_ms, start_ms)], categories.WORK, low, high)

    def _outlook(self) -> Outlook:
        attempt, intervals, marks = self.attempt, self.intervals, self.marks
        ahead = attempt.last_step - attempt.device_step
        is_queue = ahead > 0 or attempt.device_clock
        steps = ahead + 1 if attempt.device_clock else ahead + attempt.stride
        due_ms = self.typical_ms
        silence_ms = STALL_FACTOR * self.typical_ms
        if is_queue and (paces := intervals.recent_paces()):
            due_ms = round(steps * median(paces))
        elif is_queue:
            due_ms = 0 if marks.opening_pace_ms else steps * self.typical_ms
        if is_queue and not attempt.device_clock:
            # The host says nothing until the device has caught up.
            silence_ms = max(silence_ms, STALL_FACTOR * due_ms if due_ms else PATIENCE_MS)
        return Outlook(
            mark_ms=marks.times[-1],
            step=attempt.device_step,
            steps=steps,
            due_ms=due_ms,
            is_queue=is_queue,
            silence_ms=silence_ms,
            gap_ms=gaps.longest_expected_ms(self.gaps_before(intervals.count), attempt.device_step),
            may_compile=intervals.count < intervals.warm_up and (attempt.device_clock or not ahead),
        )
