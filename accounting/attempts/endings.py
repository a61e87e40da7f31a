"""How an attempt ended, and what that means for the job's life."""

from dataclasses import dataclass

from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.events.compact import Event
from goodstream.accounting.rows import HOUR_MS, NEVER_MS
from goodstream.accounting.thresholds import ABANDON_MS, STEPS_AFTER_NOTICE_MS
from goodstream.protos.ledger_pb2 import Attempt, Carry

# The library's ends have no outcome. A job that starts again this soon after one had failed.
_RETRY_MS = HOUR_MS
_NO_SUCCESS = (Event.FAILED, Event.PREEMPTED, Event.STOPPED_SHORT)


@dataclass(frozen=True)
class Ending:
    """What follows an attempt: the next one, or the present."""

    time_ms: int
    is_restart: bool
    # What heartbeats say of the process at present; None if it sends none.
    alive: bool | None = None
    # When it was last heard from. Steps since then may only be waiting for the next batch.
    heard_ms: int = 0
    # The events were read from a log, where a stop is inferred until a restart confirms it.
    is_inferred: bool = False


def conclude(attempt: Attempt, log: AttemptLog, carry: Carry, ending: Ending) -> int:
    """Sets how the attempt ended. Returns where its time stops, unless a pause follows."""
    attempt.outcome = _outcome(log, carry)  # type: ignore[assignment]
    attempt.ended = log.end_ms is not None
    busy_until_ms, _ = log.since_last_step(NEVER_MS)
    busy_until_ms = min(max(busy_until_ms, *log.load_edges[-1:], 0), log.end_ms or ending.time_ms)
    attempt.heard_ms = max(log.heard_ms, busy_until_ms)
    attempt.may_end_run = False
    end_ms = _follow(attempt, log, ending)

    has_stopped = attempt.ended or not ending.alive
    was_told_to_stop = has_stopped and _was_told_to_stop(log, carry)
    is_seen = ending.is_restart or not ending.is_inferred
    attempt.disrupted = attempt.interrupted and is_seen and not was_told_to_stop
    is_unfinished = attempt.interrupted or not attempt.ended
    is_closed = has_stopped and is_unfinished and log.closed_ms > log.heard_ms
    attempt.cancelled = was_told_to_stop or is_closed
    if not attempt.cancelled:
        return end_ms
    attempt.interrupted, attempt.may_end_run = True, ending.is_restart
    return log.end_ms or max(attempt.heard_ms, ending.heard_ms)


def _follow(attempt: Attempt, log: AttemptLog, ending: Ending) -> int:
    """As `conclude`, for an attempt that nobody cancelled."""
    outcome = attempt.outcome
    if ending.is_restart and log.end_ms is not None and outcome == Event.SUCCEEDED:
        attempt.interrupted, attempt.may_end_run = False, True
        return log.end_ms
    if ending.is_restart:
        has_no_outcome = attempt.ended and outcome == Event.OUTCOME_UNKNOWN
        longest_gap_ms = _RETRY_MS if has_no_outcome else ABANDON_MS
        attempt.interrupted = True
        attempt.may_end_run = ending.time_ms - log.heard_ms > longest_gap_ms
        return ending.time_ms
    if log.end_ms is None:
        attempt.interrupted = ending.alive is False
        return min(ending.time_ms, ending.heard_ms + ABANDON_MS)
    attempt.interrupted = outcome in _NO_SUCCESS
    return min(ending.time_ms, log.end_ms + (ABANDON_MS if attempt.interrupted else 0))


def reached_step(log: AttemptLog, carry: Carry) -> int:
    """The step after the last one that this attempt logged, or else an earlier one."""
    return log.step_numbers[-1] + log.stride if log.step_numbers else carry.reached_step


def _was_told_to_stop(log: AttemptLog, carry: Carry) -> bool:
    """Not if the job trained on regardless, or had done all its work."""
    if not log.cancelled_ms:
        return False
    if log.step_times and log.step_times[-1] > log.cancelled_ms + STEPS_AFTER_NOTICE_MS:
        return False
    if log.end_ms is None or log.outcome != Event.SUCCEEDED:
        return True
    return log.cancelled_ms <= log.end_ms and not 0 < log.target_steps <= reached_step(log, carry)


def _outcome(log: AttemptLog, carry: Carry) -> int:
    if log.outcome in _NO_SUCCESS:
        return log.outcome
    if log.preempted_ms != NEVER_MS:
        return Event.PREEMPTED
    if reached_step(log, carry) < log.target_steps:
        return Event.STOPPED_SHORT
    return log.outcome
