"""Sorts a job's facts into attempts: the stretches between one disruption and the next."""

from dataclasses import dataclass, field

from goodstream.accounting import facts as kinds
from goodstream.accounting.facts import LOAD_END, LOAD_START, STEP, TIME, Event, Fact
from goodstream.protos.ledger_pb2 import Attempt


@dataclass
class AttemptLog:
    """One attempt's facts, from its beginning or from the start of a page."""

    start_ms: int
    trigger: Attempt.Trigger
    # No other attempt has a fact in its first millisecond, so a page may start there.
    starts_cleanly: bool = False
    step_times: list[int] = field(default_factory=list)
    step_numbers: list[int] = field(default_factory=list)
    # When data loading switched on and off in turn, after the first step.
    load_edges: list[int] = field(default_factory=list)
    # All but the steps, those loads and the end.
    others: list[Fact] = field(default_factory=list)
    # When the job ended and how, if it said so.
    end_ms: int | None = None
    outcome: int = Event.OUTCOME_UNKNOWN

    def timed_values(self, wanted_kind: int) -> list[tuple[int, int]]:
        """The time and the value of each of `others` that is of that kind."""
        return [(time_ms, value) for time_ms, kind, value, _ in self.others if kind == wanted_kind]

    @property
    def newest_other_ms(self) -> int:
        return self.others[-1][TIME] if self.others else self.start_ms


def split_attempts(
    facts: list[Fact], resumed: AttemptLog | None, is_first: bool
) -> list[AttemptLog]:
    """The attempts in sorted facts.

    Args:
        resumed: the attempt that they continue, if they start in the middle of one.
        is_first: nothing of the job's comes before them.
    """
    if is_first:
        facts = _without_preamble(facts)
    if not facts:
        return []
    log = resumed or _begin(facts[0], starts_cleanly=False, is_first=is_first)
    logs = [log]
    times, numbers, edges = log.step_times, log.step_numbers, log.load_edges
    has_steps = resumed is not None
    previous_ms = idle_end_ms = -1
    for fact in facts:
        time_ms, kind, value, _ = fact
        # Steps and their loads are nearly all of a log, so they come first.
        if kind == STEP and numbers and value >= numbers[-1] and log.end_ms is None:
            # A repeated number is another microbatch or another host.
            if value > numbers[-1]:
                times.append(time_ms)
                numbers.append(value)
        elif kind == LOAD_END and has_steps:
            if len(edges) % 2:
                edges.append(time_ms)
            else:
                idle_end_ms = time_ms
        elif kind == LOAD_START and has_steps:
            # A load of under a millisecond has its end sorted before its start.
            if not len(edges) % 2 and time_ms != idle_end_ms:
                edges.append(time_ms)
        else:
            if fact is not facts[0] and _begins_attempt(kind, log):
                log = _begin(fact, starts_cleanly=time_ms > previous_ms, is_first=False)
                logs.append(log)
                times, numbers, edges = log.step_times, log.step_numbers, log.load_edges
                has_steps = False
            if kind == STEP:
                times.append(time_ms)
                numbers.append(value)
                has_steps = True
            elif kind == kinds.JOB_END:
                _note_end(time_ms, value, logs)
            else:
                log.others.append(fact)
        previous_ms = time_ms
    return logs


def _without_preamble(facts: list[Fact]) -> list[Fact]:
    """Life begins at the first job start, unless steps before it show that an earlier was lost."""
    for index, (_, kind, _, _) in enumerate(facts):
        if kind == kinds.JOB_START:
            return facts[index:]
        if kind == STEP:
            break
    return facts


def _begins_attempt(kind: int, log: AttemptLog) -> bool:
    if kind == STEP:
        # The caller has taken the steps that go forwards in a running attempt.
        return bool(log.step_numbers) or log.end_ms is not None
    if kind == kinds.REINIT_START:
        return bool(log.step_numbers)
    return kind in (kinds.JOB_START, kinds.WAIT_START)


def _begin(fact: Fact, starts_cleanly: bool, is_first: bool) -> AttemptLog:
    time_ms, kind, value, _ = fact
    if kind == kinds.JOB_START:
        trigger = Attempt.JOB_START
    elif is_first:
        trigger = Attempt.FIRST_ENTRY
    elif kind == STEP:
        trigger = Attempt.STEP
    else:
        trigger = Attempt.SCALE_UP if value else Attempt.SLICE_DOWN
    return AttemptLog(time_ms, trigger, starts_cleanly)


def _note_end(time_ms: int, outcome: int, logs: list[AttemptLog]) -> None:
    log = logs[-1]
    if time_ms == log.start_ms and len(logs) > 1 and logs[-2].end_ms is None:
        # The job ended and started again within one millisecond.
        log.starts_cleanly = False
        log = logs[-2]
    log.end_ms = time_ms
    # An outer `finally` may record a second end that knows nothing of the failure.
    log.outcome = max(outcome, log.outcome)
