"""A life's failures: why each came, what it cost, and whether they are going round in a loop."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from goodstream.accounting.events.compact import Event
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.rows import PER_STEP, SECOND_MS
from goodstream.accounting.runs.lineage import Lineage
from goodstream.accounting.states import HALTED, State
from goodstream.common.reasons import Reason
from goodstream.protos.ledger_pb2 import Attempt
from goodstream.protos.snapshot_pb2 import Failure

# For a trainer that does not say why. Only an exception made those end in failure.
_REASON_BY_OUTCOME = {Event.PREEMPTED: Reason.PREEMPTED, Event.FAILED: Reason.EXCEPTION}
# What differs each time that the same failure comes: a place in a log, and any number but a line
# of code.
_INCIDENTAL = re.compile(r" \([^()]*, line \d+\)$|0x[0-9a-f]+|(?<!\.py:)(?<!\d)\d+")


@dataclass(frozen=True)
class Setback:
    """An attempt's failure, and the time from the first work that it lost to the next step."""

    attempt: Attempt
    failure: Failure
    start_ms: int
    end_ms: int


def failure_of(
    attempt: Attempt, reports: Reports, stopped_ms: int, is_stalled: bool = False
) -> Failure:
    """`stopped_ms` is when the attempt stopped making progress."""
    report = reports.cause_of(attempt, is_stalled)
    if report is None:
        reason = Reason.HANG if is_stalled else _REASON_BY_OUTCOME.get(attempt.outcome)
        return Failure(at=stopped_ms / SECOND_MS, reason=(reason or Reason.UNKNOWN).value)
    told = report.failure
    at_ms = min(stopped_ms, report.time_ms) if told.reason == Reason.HANG else report.time_ms
    return Failure(at=at_ms / SECOND_MS, reason=told.reason, evidence=told.evidence, host=told.host)


def with_present(
    setbacks: list[Setback], attempt: Attempt, state: State, reports: Reports, now_ms: int
) -> list[Setback]:
    """The setbacks, and then the newest attempt's if it has stopped or stalled."""
    if state not in HALTED and state != State.CANCELLED:
        return setbacks
    stopped_ms = attempt.stopped_ms
    if state == State.STALLED:
        # A span that is still open reaches to the present.
        stopped_ms = max(attempt.last_step_ms, attempt.start_ms)
    earlier = [replace(each, end_ms=min(each.end_ms, stopped_ms)) for each in setbacks[-1:]]
    failure = failure_of(attempt, reports, stopped_ms, state == State.STALLED)
    end_ms = stopped_ms if failure.reason == Reason.CANCELLED else now_ms
    return [*setbacks[:-1], *earlier, Setback(attempt, failure, stopped_ms, end_ms)]


def seconds_by_reason(setbacks: Sequence[Setback], since_ms: int) -> dict[str, float]:
    lost_ms = Counter[str]()
    for each in setbacks:
        lost_ms[each.failure.reason] += max(each.end_ms - max(each.start_ms, since_ms), 0)
    return {reason: ms / SECOND_MS for reason, ms in lost_ms.items() if ms}


def crash_loop(setbacks: Sequence[Setback], lineage: Lineage, saved_ms: int) -> list[Setback]:
    """The newest failures, as far back as they are alike and the job got no further."""
    if not setbacks:
        return []
    newest, last = lineage.attempts[-1], setbacks[-1]
    if last.attempt.cancelled or (newest.number != last.attempt.number and newest.ended):
        return []
    if lineage.with_steps:
        stepped = lineage.with_steps[-1]
        earlier = (each.last_step for each in lineage.with_steps[-10:-1])
        is_past_them = stepped.number > last.attempt.number and stepped.last_step > max(
            earlier, default=-1
        )
        if is_past_them:
            return []
    loop = []
    for each in reversed(setbacks):
        if _likeness(each.failure) != _likeness(last.failure):
            break
        loop.append(each)
        if _made_progress(each.attempt, lineage, saved_ms):
            break
    return loop[::-1]


def _made_progress(attempt: Attempt, lineage: Lineage, saved_ms: int) -> bool:
    """Whether a later attempt resumed from its steps, or could."""
    if not attempt.HasField("first_step"):
        return False
    if attempt.number == lineage.with_steps[-1].number:
        return saved_ms > attempt.first_step_ms
    return lineage.kept_below.get(attempt.number, 0) > attempt.first_step * PER_STEP


def _likeness(failure: Failure) -> tuple[str, str]:
    return failure.reason, _INCIDENTAL.sub("", failure.evidence)
