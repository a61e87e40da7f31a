"""Why each of a run's failures came, and whether they are going round in a loop."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from goodstream.accounting.events.compact import Event
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.rows import PER_STEP, SECOND_MS
from goodstream.accounting.runs.run import Run
from goodstream.common.reasons import Reason
from goodstream.protos.ledger_pb2 import Attempt
from goodstream.protos.snapshot_pb2 import Failure

# For a trainer that does not say why. Only an exception made those end in failure.
_REASON_BY_OUTCOME = {Event.PREEMPTED: Reason.PREEMPTED, Event.FAILED: Reason.EXCEPTION}
# What differs each time that the same failure comes: a place in a log, and any number but a line
# of code.
_INCIDENTAL = re.compile(r" \([^()]*, line \d+\)$|0x[0-9a-f]+|(?<!\.py:)(?<!\d)\d+")


@dataclass(frozen=True)
class FailureCost:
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
    failure = Failure(at=at_ms / SECOND_MS, reason=told.reason, evidence=told.evidence)
    if reports.is_to_blame(attempt, report):
        failure.host = told.host
        if told.HasField("rank"):
            failure.rank = told.rank
        if told.HasField("local_rank"):
            failure.local_rank = told.local_rank
    return failure


def crash_loop(costs: Sequence[FailureCost], run: Run, saved_ms: int) -> list[FailureCost]:
    """The newest failures, as far back as they are alike and the job got no further."""
    if not costs:
        return []
    newest, last = run.attempts[-1], costs[-1]
    if last.attempt.cancelled or (newest.number != last.attempt.number and newest.ended):
        return []
    if run.with_steps:
        stepped = run.with_steps[-1]
        earlier = (each.last_step for each in run.with_steps[-10:-1])
        is_past_them = stepped.number > last.attempt.number and stepped.last_step > max(
            earlier, default=-1
        )
        if is_past_them:
            return []
    loop = []
    for each in reversed(costs):
        if _likeness(each.failure) != _likeness(last.failure):
            break
        loop.append(each)
        if _made_progress(each.attempt, run, saved_ms):
            break
    return loop[::-1]


def _made_progress(attempt: Attempt, run: Run, saved_ms: int) -> bool:
    """Whether a later attempt resumed from its steps, or could."""
    if not attempt.HasField("first_step"):
        return False
    if attempt.number == run.with_steps[-1].number:
        return saved_ms > attempt.first_step_ms
    return run.kept_below.get(attempt.number, 0) > attempt.first_step * PER_STEP


def _likeness(failure: Failure) -> tuple[str, str]:
    return failure.reason, _INCIDENTAL.sub("", failure.evidence)
