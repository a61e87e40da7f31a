"""Gives every millisecond of one attempt a category. docs/goodput.md states the rules."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise

from goodstream.accounting import categories
from goodstream.accounting import facts as kinds
from goodstream.accounting.attempts import AttemptLog
from goodstream.accounting.facts import Event
from goodstream.accounting.intervals import (
    LOOK_BACK,
    STALL_FACTOR,
    STALL_MS,
    WARM_UP,
    Intervals,
    median,
)
from goodstream.accounting.rows import DAY_MS, FINE_MS, MINUTE_MS, PER_STEP, Row, exact
from goodstream.accounting.spans import NEVER_MS, Span, paint, pair_spans
from goodstream.accounting.states import State
from goodstream.accounting.stretches import Stretch, first_in_each_cell, length_of, take
from goodstream.protos.causes import Cause
from goodstream.protos.ledger_pb2 import Attempt, Carry

# A job that has been silent for this long is abandoned.
ABANDON_MS = DAY_MS
# A compile, a restore or an evaluation may be silent for this long before it alarms anyone.
_PATIENCE_MS = 30 * MINUTE_MS


@dataclass(frozen=True)
class Ending:
    """Where the rows of an attempt stop: at the next attempt, or at the present."""

    time_ms: int
    is_restart: bool
    # What heartbeats say of the process at present; None if it sends none.
    alive: bool | None = None
    # When it was last heard from. Steps since then may only be waiting for the next batch.
    heard_ms: int = 0


class ClassifiedAttempt:
    """The rows of one attempt, or of its remainder, and what they say of it."""

    def __init__(self, log: AttemptLog, attempt: Attempt, carry: Carry, ending: Ending) -> None:
        """Also completes `attempt`, whose number and beginning are set."""
        self.log, self.attempt, self.carry, self._ending = log, attempt, carry, ending
        self._settle_outcome()
        self.spans = self._find_spans()
        self._span_rows = paint(self.spans, log.start_ms, self.end_ms)
        self._span_row_ends = [row.end_ms for row in self._span_rows]
        self.intervals = Intervals(log, self._span_rows, carry)
        self.typical_ms = self.intervals.typical_ms()
        _, last_steps = self.intervals.before(self.intervals.count)
        self._note_steps(stride=int(median(last_steps)) or 1)

        self.rows = list(self._span_rows)
        if log.step_times:
            self._add(self._free(log.start_ms, log.step_times[0]), Cause.OTHER)
            self._classify_intervals()
            self.state = self._classify_after_last_step()
        else:
            self.state = self._classify_without_steps()

    @property
    def recent_paces_ms(self) -> list[float]:
        """The newest step times that cannot hold compilation."""
        count = self.intervals.count
        first = count - LOOK_BACK
        first = first if self.carry.mid_attempt else max(first, WARM_UP)
        return [pace_ms for pace_ms in self.intervals.paces(first, count) if pace_ms]

    def _settle_outcome(self) -> None:
        log, attempt, ending = self.log, self.attempt, self._ending
        outcome = log.outcome
        was_preempted = self.carry.preempted or bool(log.timed_values(kinds.PREEMPTION))
        if outcome == Event.OUTCOME_UNKNOWN and was_preempted:
            outcome = Event.PREEMPTED
        attempt.outcome = outcome  # type: ignore[assignment]
        self.end_ms = ending.time_ms
        if ending.is_restart:
            attempt.interrupted = True
        elif log.end_ms is None:
            attempt.interrupted = ending.alive is False
        else:
            attempt.interrupted = outcome in (Event.FAILED, Event.PREEMPTED)
            outage_ms = ABANDON_MS if attempt.interrupted else 0
            self.end_ms = min(self.end_ms, log.end_ms + outage_ms)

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
            Span(log.start_ms - 1, span.end_ms, span.kind, span.name, known_ms=0)
            for span in self.carry.spans
        ]
        over_ms = self._ending.time_ms if self._ending.is_restart else NEVER_MS
        return pair_spans(log, carried, unclosed_end_ms, over_ms)

    def _note_steps(self, stride: int) -> None:
        log, attempt = self.log, self.attempt
        if log.step_times:
            if not self.carry.mid_attempt:
                attempt.first_step, attempt.first_step_ms = log.step_numbers[0], log.step_times[0]
            attempt.last_step, attempt.last_step_ms = log.step_numbers[-1], log.step_times[-1]
            attempt.stride = stride
            last_entry_ms = attempt.last_step_ms
        else:
            last_entry_ms = max(log.newest_other_ms, log.end_ms or 0)
        attempt.stopped_ms = max(last_entry_ms, *self._span_row_ends[-1:], 0)

    def _classify_intervals(self) -> None:
        times, numbers, intervals = self.log.step_times, self.log.step_numbers, self.intervals
        compilation_ms, stall_ms = intervals.compilation_ms(), intervals.stall_ms()
        singles = {*intervals.with_spans, *compilation_ms, *stall_ms}
        # Plain intervals share a row, which assumes an even pace, for a few seconds at most.
        breaks = {0, intervals.count, *singles, *(index + 1 for index in singles)}
        for index in first_in_each_cell(times, FINE_MS):
            breaks.add(index)
            if times[index] - times[index - 1] > FINE_MS:
                breaks.add(index - 1)
        number = self.attempt.number
        for first, last in pairwise(sorted(breaks)):
            start_ms, end_ms = times[first], times[last]
            low, high = numbers[first] * PER_STEP, numbers[last] * PER_STEP
            if first not in singles:
                self.rows.append(
                    Row(start_ms, end_ms, end_ms - start_ms, categories.WORK, number, low, high)
                )
                continue
            compiling, rest = take(self._free(start_ms, end_ms), compilation_ms.get(first, 0))
            working, stalled = take(rest, length_of(rest) - stall_ms.get(first, 0))
            self._add(compiling, Cause.PROGRAM_STARTUP)
            self._add_steps(working or [(start_ms, start_ms)], categories.WORK, low, high)
            self._add_stall(stalled)

    def _classify_after_last_step(self) -> State:
        attempt = self.attempt
        free = self._free(attempt.last_step_ms, self.end_ms)
        job_end_ms = self.log.end_ms
        if attempt.interrupted or job_end_ms is not None:
            # With no interval to go by, a job's only step lasts until the job's end.
            only_step_ms = 0 if job_end_ms is None else job_end_ms - attempt.last_step_ms
            step, rest = take(free, self.typical_ms or only_step_ms)
            steps = attempt.stride
            if not attempt.interrupted and self.typical_ms:
                # A job that logs every Nth step may finish part of the way to its next entry.
                steps = max(1, round(steps * length_of(step) / self.typical_ms))
            self._add_steps(
                step or [(attempt.last_step_ms, attempt.last_step_ms)],
                categories.LAST_STEP if attempt.interrupted else categories.WORK,
                attempt.last_step * PER_STEP,
                (attempt.last_step + steps) * PER_STEP,
            )
            self._add(rest, Cause.RECOVERY if attempt.interrupted else Cause.OTHER)
            return self._stopped_state()
        known = (
            self._free(attempt.last_step_ms, self._ending.heard_ms) if self._ending.alive else free
        )
        if length_of(known) <= max(STALL_MS, STALL_FACTOR * self.typical_ms):
            self._add(free, categories.UNDER_WAY)
            return self._unless_silent(State.TRAINING)
        if self.intervals.count < self.intervals.warm_up and length_of(free) <= _PATIENCE_MS:
            self._add(free, Cause.PROGRAM_STARTUP)
            return self._unless_silent(State.STARTING)
        if self._ending.alive:
            self._add_stall(free)
            return State.STALLED
        self._add(free, Cause.RECOVERY)
        return State.DOWN

    def _classify_without_steps(self) -> State:
        attempt = self.attempt
        down_ms = min(attempt.stopped_ms, self.end_ms) if attempt.interrupted else self.end_ms
        self._add(self._free(self.log.start_ms, down_ms), Cause.OTHER)
        self._add(self._free(down_ms, self.end_ms), Cause.RECOVERY)
        if attempt.interrupted or self.log.end_ms is not None:
            return self._stopped_state()
        return self._unless_silent(State.STARTING)

    def _stopped_state(self) -> State:
        if not self.attempt.interrupted:
            return State.FINISHED
        return State.FAILED if self.attempt.outcome == Event.FAILED else State.DOWN

    def _unless_silent(self, state: State) -> State:
        """An unclosed span would otherwise keep a dead job looking busy for ever."""
        log = self.log
        heard_ms = max(log.newest_other_ms, *log.step_times[-1:], 0)
        if self.end_ms - heard_ms <= max(_PATIENCE_MS, STALL_FACTOR * self.typical_ms):
            return state
        return State.STALLED if self._ending.alive else State.DOWN

    def _free(self, start_ms: int, end_ms: int) -> list[Stretch]:
        """The parts between two times that no span covers."""
        free = []
        for index in range(bisect_right(self._span_row_ends, start_ms), len(self._span_rows)):
            covered = self._span_rows[index]
            if covered.start_ms >= end_ms:
                break
            if covered.start_ms > start_ms:
                free.append((start_ms, covered.start_ms))
            start_ms = covered.end_ms
        return [*free, (start_ms, end_ms)] if start_ms < end_ms else free

    def _add(self, stretches: list[Stretch], category: str) -> None:
        self.rows += [exact(start, end, str(category)) for start, end in stretches if start < end]

    def _add_steps(self, stretches: list[Stretch], category: str, low: int, high: int) -> None:
        left_ms = length_of(stretches)
        for start_ms, end_ms in stretches:
            length_ms = end_ms - start_ms
            middle = high if length_ms == left_ms else low + (high - low) * length_ms // left_ms
            self.rows.append(
                Row(start_ms, end_ms, length_ms, category, self.attempt.number, low, middle)
            )
            low, left_ms = middle, left_ms - length_ms

    def _add_stall(self, stretches: list[Stretch]) -> None:
        edges = self.log.load_edges
        for start_ms, end_ms in stretches:
            first, last = bisect_right(edges, start_ms), bisect_left(edges, end_ms)
            for index, part in enumerate(pairwise([start_ms, *edges[first:last], end_ms]), first):
                self._add([part], Cause.DATA_LOADING_SYNC if index % 2 else Cause.STALL)
