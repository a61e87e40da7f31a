"""What a job start means while the attempt before it has not ended.

Usually that process was killed. But the newcomer may be another rank or an unrelated job under
the same name, or a replacement that began before the old process was gone. What follows tells.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.events import compact as kinds
from goodstream.accounting.events.compact import CompactEvent, Event, outcome_and_target
from goodstream.accounting.rows import MINUTE_MS, NEVER_MS, SECOND_MS

# How far the rules look, back and ahead, for signs that the old process lives.
OVERLAP_MS = 10 * MINUTE_MS

# For unknown writers: ranks start within moments of each other, or within a minute if they then
# repeat each other's steps. A process that is being replaced ends within a minute.
_MOMENTS_MS = 5 * SECOND_MS
_MOMENTS_AFTER_STEPS_MS = 2 * SECOND_MS
_UNKNOWN_OVERLAP_MS = MINUTE_MS


class Newcomers:
    """Judges the job starts among sorted events, each by its index."""

    def __init__(self, events: list[CompactEvent]) -> None:
        self._events = events

    def is_bystander(self, index: int, log: AttemptLog) -> bool:
        """Of a known writer: whether the attempt's main writer carries on beside it."""
        start_ms, _, _, _, newcomer = self._events[index]
        old, new = self._by_writer[log.writers.now.main], self._by_writer[newcomer]
        until_ms = start_ms + OVERLAP_MS
        old_is_preempted = _first_after(old.preempted_times, start_ms - 1) <= until_ms
        if old_is_preempted and _first_after(new.preempted_times, start_ms - 1) > until_ms:
            return False
        if not log.step_times and _first_after(old.event_times, start_ms - 1) <= until_ms:
            return True
        return _first_after(old.step_times, _first_after(new.step_times, start_ms - 1)) <= until_ms

    def is_peer(self, index: int, log: AttemptLog) -> bool:
        """Of an unknown writer: whether it is another rank of the attempt."""
        start_ms, _, _, _, _ = self._events[index]
        later_ms = start_ms - log.attempt.start_ms
        if log.step_times:
            return later_ms <= _MOMENTS_AFTER_STEPS_MS
        if later_ms <= _MOMENTS_MS:
            return True
        if later_ms > _UNKNOWN_OVERLAP_MS:
            return False
        first: tuple[int, int] | None = None
        for _, (time_ms, kind, step, _, _) in self._following(index, OVERLAP_MS):
            if kind == kinds.JOB_START and time_ms - log.attempt.start_ms > _UNKNOWN_OVERLAP_MS:
                return False
            if kind != kinds.STEP:
                continue
            if first is None:
                first = (time_ms, step)
            else:
                first_ms, first_step = first
                return step == first_step and time_ms - first_ms <= _MOMENTS_MS
        return False

    def late_end(self, index: int, log: AttemptLog) -> int | None:
        """Of an unknown writer: the index of an end that the old process logs after this start."""
        if not log.step_times:
            return None
        step_ms, step = log.step_times[-1], log.step_numbers[-1] - log.epochs.now.offset
        longest_gap_ms = 3 * (step_ms - log.step_times[-2:][0])
        has_stepped = False
        for later, (time_ms, kind, value, _, _) in self._following(index, _UNKNOWN_OVERLAP_MS):
            if kind == kinds.JOB_START:
                return None
            if kind == kinds.STEP:
                # The old process may take a few more, without a break.
                if value < step or time_ms - step_ms > longest_gap_ms:
                    return None
                step_ms, step, has_stepped = time_ms, value, True
            elif kind == kinds.JOB_END:
                outcome, _ = outcome_and_target(value)
                is_unexplained = outcome == Event.OUTCOME_UNKNOWN and not has_stepped
                return later if outcome == Event.PREEMPTED or is_unexplained else None
        return None

    def _following(self, index: int, within_ms: int) -> Iterator[tuple[int, CompactEvent]]:
        until_ms = self._events[index][kinds.TIME] + within_ms
        for later in range(index + 1, bisect_right(self._events, (until_ms + 1,))):
            yield later, self._events[later]

    @cached_property
    def _by_writer(self) -> dict[int, "_Activity"]:
        activities: dict[int, _Activity] = defaultdict(_Activity)
        for time_ms, kind, value, _, writer in self._events:
            activity = activities[writer]
            if kind == kinds.JOB_END:
                outcome, _ = outcome_and_target(value)
                if outcome == Event.PREEMPTED:
                    activity.preempted_times.append(time_ms)
            elif kind not in (kinds.PREEMPTION, kinds.CANCEL):
                activity.event_times.append(time_ms)
                if kind == kinds.STEP:
                    activity.step_times.append(time_ms)
        return activities


class _Activity:
    """What one writer did."""

    def __init__(self) -> None:
        self.event_times: list[int] = []
        self.step_times: list[int] = []
        self.preempted_times: list[int] = []


def _first_after(times: list[int], time_ms: int) -> int:
    index = bisect_right(times, time_ms)
    return times[index] if index < len(times) else NEVER_MS
