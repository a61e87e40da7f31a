"""Splits a job's events into attempts: the stretches between one disruption and the next.

Events are ordered by their hosts' clocks, so a restart on a host whose clock is far behind
interleaves two attempts. The job then gets a warning.
"""

from itertools import dropwhile

from goodstream.accounting.attempts.epochs import comes_round_again, next_epoch, resumed_epoch
from goodstream.accounting.attempts.log import AttemptLog, Changing, Epochs, Writers
from goodstream.accounting.attempts.writers import OVERLAP_MS, Newcomers
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.events.compact import (
    KIND,
    LOAD_END,
    LOAD_START,
    STEP,
    STEP_DONE,
    TIME,
    CompactEvent,
    outcome_and_target,
)
from goodstream.accounting.rows import MINUTE_MS, SECOND_MS
from goodstream.protos.ledger_pb2 import Attempt, Context

# Once the main writer has logged no step for this long, another process's steps count.
_HAND_OVER_MS = MINUTE_MS
# Among peers, a step number that falls is a slower rank's, unless all were silent for this long.
_ECHO_MS = 10 * SECOND_MS
_SLICE_COUNTS = (kinds.ACTIVE_SLICES, kinds.AVAILABLE_SLICES)
# These begin no job.
_STOPS = (kinds.CANCEL, kinds.CLOSE)


def split_attempts(
    events: list[CompactEvent], context: Context, resumed: AttemptLog | None = None
) -> tuple[list[AttemptLog], list[tuple[int, int]]]:
    """A log for each attempt in the sorted events, and what the split depends on.

    That is the time of each job start and each fall in the step number, with the time until which
    events decide what it means. `resumed` is the attempt in the middle of which the events begin.
    """
    splitter = _Splitter(events, context, resumed)
    splitter.split()
    return splitter.logs, splitter.dependencies


class _Splitter:
    def __init__(
        self, events: list[CompactEvent], context: Context, resumed: AttemptLog | None
    ) -> None:
        self._context = context
        self._is_first = resumed is None and not context.attempt
        self._events = _without_preamble(events) if self._is_first else events
        self._newcomers = Newcomers(self._events)
        self.logs = [resumed] if resumed else []
        self.dependencies: list[tuple[int, int]] = []
        # The step after the last one that an earlier attempt logged.
        self._reached_step = context.reached_step
        # The main writer before the present attempt, and until when an end of its is awaited.
        self._replaced, self._awaited_until_ms = 0, 0
        # Up to this index, steps and the end are those of an unknown writer that was replaced.
        self._strays_until = -1
        # A load of under a millisecond has its end sorted before its start.
        self._idle_end_ms = -1
        self._is_loading_early = False

    def split(self) -> None:
        """Steps and their loads are nearly all of a log, so the usual ones are taken here."""
        is_plain, main, offset, last_logged = False, 0, 0, 0
        times: list[int] = []
        numbers: list[int] = []
        edges: list[int] = []
        for index, (time_ms, kind, value, _, writer) in enumerate(self._events):
            if is_plain and writer == main:
                if kind == STEP and value > last_logged:
                    last_logged = value
                    times.append(time_ms)
                    numbers.append(value + offset if offset else value)
                    continue
                if kind == LOAD_END and len(edges) % 2:
                    edges.append(time_ms)
                    continue
                if kind == LOAD_START and not len(edges) % 2 and time_ms != self._idle_end_ms:
                    edges.append(time_ms)
                    continue
            self._take(index)
            log = self.logs[-1]
            times, numbers, edges = log.step_times, log.step_numbers, log.load_edges
            main, _, has_peers = log.writers.now
            offset = log.epochs.now.offset
            last_logged = numbers[-1] - offset if numbers else 0
            is_plain = bool(numbers) and log.end_ms is None and not has_peers

    def _take(self, index: int) -> None:
        event = time_ms, kind, value, _, writer = self._events[index]
        if not self.logs:
            self._begin(index)
        elif kind == kinds.JOB_START:
            if not self._take_start(index):
                return
        elif not self._counts(index):
            return
        elif kind == kinds.WAIT_START or (kind == kinds.REINIT_START and self.logs[-1].step_times):
            self._begin(index)
        log = self.logs[-1]
        if kind == STEP:
            self._take_step(index)
        elif kind in kinds.ABOUT_STEPS:
            _take_progress(log, time_ms, kind, value)
        elif kind == kinds.JOB_END:
            self._take_end(time_ms, value, writer)
        elif kind in (LOAD_START, LOAD_END):
            self._take_load(event)
        elif kind == kinds.CLOSE:
            log.closed_ms = time_ms
        else:
            log.others.append(event)
            if kind == kinds.PREEMPTION:
                log.preempted_ms = min(log.preempted_ms, time_ms)
            # Each process that heard it reports it, and a launcher may do so after the end.
            elif kind == kinds.CANCEL and not (log.cancelled_ms and log.end_ms is not None):
                log.cancelled_ms = time_ms

    def _take_start(self, index: int) -> bool:
        """Says whether the job start began an attempt."""
        time_ms, _, _, _, writer = self._events[index]
        log = self.logs[-1]
        main = log.writers.now.main
        if log.end_ms is not None or time_ms - log.heard_ms > OVERLAP_MS:
            self._begin(index)
            return True
        self.dependencies.append((time_ms, time_ms + OVERLAP_MS))
        if writer and main and writer != main:
            if self._newcomers.is_bystander(index, log):
                return False
            self._begin(index)
            self._awaited_until_ms = time_ms + OVERLAP_MS
        elif not (writer and main) and self._newcomers.is_peer(index, log):
            log.writers.set(time_ms, log.writers.now._replace(has_peers=True))
            return False
        else:
            late_end = self._newcomers.late_end(index, log)
            self._begin(index)
            if late_end is not None:
                self._strays_until = late_end
                self.logs[-1].starts_cleanly = False
        return True

    def _counts(self, index: int) -> bool:
        """Whether an event is the present attempt's. The end of the one before is noted there."""
        time_ms, kind, value, _, writer = self._events[index]
        log = self.logs[-1]
        if index == self._strays_until:
            _note_end(self.logs[-2], log.start_ms, value)
            return False
        if index < self._strays_until and (kind in kinds.ABOUT_STEPS or kind == kinds.PREEMPTION):
            return False
        writers = log.writers.now
        if not writer or writers.main in (0, writer) or kind in _SLICE_COUNTS:
            return True
        was_replaced = writer == self._replaced and time_ms <= log.attempt.start_ms + OVERLAP_MS
        if kind == kinds.JOB_END and was_replaced and time_ms <= self._awaited_until_ms:
            _note_end(self.logs[-2], log.start_ms, value)
        if kind != STEP or (was_replaced and not log.step_times):
            return False
        if time_ms - max(log.attempt.start_ms, *log.step_times[-1:], 0) > _HAND_OVER_MS:
            log.writers.set(time_ms, writers._replace(main=writer))
            return True
        if log.step_times and not writers.other and time_ms > log.attempt.start_ms:
            log.writers.set(time_ms, writers._replace(other=writer))
        return False

    def _take_step(self, index: int) -> None:
        time_ms, _, logged, _, _ = self._events[index]
        log = self.logs[-1]
        if log.step_times:
            epochs, has_peers = log.epochs.now, log.writers.now.has_peers
            ahead = logged + epochs.offset - log.step_numbers[-1]
            is_echo = has_peers and time_ms - log.step_times[-1] < _ECHO_MS
            if log.end_ms is not None:
                if is_echo:
                    return
                self._begin(index)
            elif ahead < 0 and (renumbered := self._next_epoch(index)):
                log.epochs.set(time_ms, renumbered)
            elif ahead < 0 and not is_echo:
                self._begin(index)
            # Another microbatch or rank repeats a number. That rank may still be in the last epoch.
            elif ahead <= 0 or (is_echo and 0 < epochs.length < 2 * ahead):
                return
        elif log.end_ms is not None:
            self._begin(index)
        log = self.logs[-1]
        if not log.step_times:
            log.epochs.set(time_ms, resumed_epoch(log, time_ms, logged, self._reached_step))
        log.step_times.append(time_ms)
        log.step_numbers.append(logged + log.epochs.now.offset)

    def _next_epoch(self, index: int) -> Epochs | None:
        """The first fall to the beginning is a rollback, unless what follows shows epochs."""
        time_ms, _, logged, _, _ = self._events[index]
        log = self.logs[-1]
        renumbered = next_epoch(log, time_ms, logged)
        if renumbered is None or log.epochs.now.length:
            return renumbered
        is_epoch, known_ms = comes_round_again(self._events, index, log, renumbered.length)
        self.dependencies.append((time_ms, known_ms))
        return renumbered if is_epoch else None

    def _take_load(self, event: CompactEvent) -> None:
        """Before the first step a load is a span. After it, it may well overlap the steps."""
        time_ms, kind, _, _, _ = event
        log = self.logs[-1]
        was_loading = len(log.load_edges) % 2 == 1 if log.step_times else self._is_loading_early
        is_loading = kind == LOAD_START and (was_loading or time_ms != self._idle_end_ms)
        if kind == LOAD_END and not was_loading:
            self._idle_end_ms = time_ms
        if not log.step_times:
            log.others.append(event)
            self._is_loading_early = is_loading
            return
        log.first_load_ms = min(log.first_load_ms, time_ms)
        if is_loading != was_loading:
            log.load_edges.append(time_ms)

    def _take_end(self, time_ms: int, value: int, writer: int) -> None:
        log = self.logs[-1]
        if time_ms == log.start_ms and len(self.logs) > 1 and self.logs[-2].end_ms is None:
            # The job ended and started again within one millisecond.
            is_the_same_writer = writer == self.logs[-2].writers.now.main
            if is_the_same_writer or not writer:
                log.starts_cleanly = False
                log = self.logs[-2]
        _note_end(log, time_ms, value)

    def _begin(self, index: int) -> None:
        time_ms, kind, value, _, writer = self._events[index]
        if kind == kinds.JOB_START:
            trigger = Attempt.JOB_START
        elif self._is_first and not self.logs:
            trigger = Attempt.FIRST_EVENT
        elif kind == STEP:
            trigger = Attempt.STEP
        else:
            trigger = Attempt.SCALE_UP if value else Attempt.SLICE_DOWN
        context = self._context
        before = Writers(context.writer, has_peers=context.has_peers)
        epochs = Epochs(context.epoch_offset, context.epoch_length)
        if self.logs:
            previous = self.logs[-1]
            before, epochs = previous.writers.now, previous.epochs.now._replace(start_ms=0)
            if previous.step_numbers:
                self._reached_step = previous.step_numbers[-1] + previous.stride
        writers = Writers(writer)
        if kind != kinds.JOB_START:
            writers = Writers(writer or before.main, has_peers=before.has_peers)
        self._replaced, self._awaited_until_ms = before.main, 0
        self._strays_until, self._is_loading_early = -1, False
        starts_cleanly = index > 0 and time_ms > self._events[index - 1][TIME]
        attempt = Attempt(
            number=context.attempt + len(self.logs), start_ms=time_ms, trigger=trigger
        )
        self.logs.append(
            AttemptLog(time_ms, attempt, Changing(writers), Changing(epochs), starts_cleanly)
        )


def _without_preamble(events: list[CompactEvent]) -> list[CompactEvent]:
    """A run begins at the first job start, unless steps before it show that an earlier was lost.

    Slices that were counted before it hold from then on.
    """
    if events and events[0][KIND] in _STOPS:
        events = list(dropwhile(lambda event: event[KIND] in _STOPS, events))
    for index, (start_ms, kind, _, _, _) in enumerate(events):
        if kind == STEP:
            break
        if kind == kinds.JOB_START:
            shares = {
                kind: share for _, kind, share, _, _ in events[:index] if kind in _SLICE_COUNTS
            }
            counts = [(start_ms, kind, share, "", 0) for kind, share in shares.items()]
            return [events[index], *counts, *events[index + 1 :]] if index else events
    return events


def _take_progress(log: AttemptLog, time_ms: int, kind: int, logged: int) -> None:
    """Notes that a step which the log has was dispatched, or is done."""
    if not log.step_numbers or time_ms > (log.end_ms or time_ms):
        return
    number = logged + log.epochs.now.offset
    if number > log.step_numbers[-1]:
        # The device may still be in the last epoch.
        number -= log.epochs.now.length
    if number > log.step_numbers[-1]:
        return
    if kind == STEP_DONE:
        log.done_times.append(time_ms)
        log.done_numbers.append(number)
    else:
        log.dispatch_times.setdefault(number, time_ms)


def _note_end(log: AttemptLog, time_ms: int, value: int) -> None:
    outcome, target_steps = outcome_and_target(value)
    log.end_ms = time_ms
    # An outer `finally` may record a second end that knows nothing of the failure.
    log.outcome = max(outcome, log.outcome)
    log.target_steps = max(target_steps, log.target_steps)
