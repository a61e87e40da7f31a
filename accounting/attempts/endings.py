"""How an attempt ended, and whether that may have been the end of its run."""

from typing import NamedTuple

from goodstream.accounting.attempts.log import AttemptLog
from goodstream.accounting.events.compact import Event, to_ms
from goodstream.accounting.rows import HOUR_MS, NEVER_MS, SECOND_MS
from goodstream.accounting.thresholds import ABANDON_MS, STEPS_AFTER_NOTICE_MS
from goodstream.protos.ledger_pb2 import Context, LedgerState

# The library's ends have no outcome. A job that starts again this soon after one had failed.
_RETRY_MS = HOUR_MS
# A process is dead once it has missed two heartbeats, and been silent for at least this long.
_MISSED_HEARTBEATS = 2
_MIN_SILENCE_MS = 15 * SECOND_MS
_DEFAULT_HEARTBEAT_MS = 30 * SECOND_MS
_NO_SUCCESS = (Event.FAILED, Event.PREEMPTED, Event.STOPPED_SHORT)


class Sequel(NamedTuple):
    """What follows an attempt: the next one, or the present."""

    time_ms: int
    is_restart: bool
    # What heartbeats say of the process at present; None if it sends none.
    alive: bool | None = None
    # When it was last heard from. Steps since then may only be waiting for the next batch.
    heard_ms: int = 0
    # The events were read from a log, where a stop is inferred until a restart confirms it.
    is_inferred: bool = False


class Ending(NamedTuple):
    sequel: Sequel
    # Where the attempt's time stops. From then to a restart is a pause.
    end_ms: int
    # The message `Attempt` explains the rest.
    outcome: int
    heard_ms: int
    ended: bool
    interrupted: bool
    disrupted: bool
    cancelled: bool
    may_end_run: bool


def sequel_at_present(stored: LedgerState, newest_event_ms: int, attempt_start_ms: int) -> Sequel:
    if not stored.heartbeat_ms or stored.heartbeat_ms < attempt_start_ms:
        is_inferred = bool(stored.settings.log_format)
        return Sequel(stored.as_of_ms, False, heard_ms=newest_event_ms, is_inferred=is_inferred)
    period_ms = to_ms(stored.settings.heartbeat_micros) or _DEFAULT_HEARTBEAT_MS
    heard_ms = max(stored.heartbeat_ms, newest_event_ms)
    alive = stored.as_of_ms - heard_ms <= max(_MISSED_HEARTBEATS * period_ms, _MIN_SILENCE_MS)
    return Sequel(stored.as_of_ms, is_restart=False, alive=alive, heard_ms=heard_ms)


def ending_of(log: AttemptLog, context: Context, sequel: Sequel) -> Ending:
    outcome, ended = _outcome(log, context), log.end_ms is not None
    busy_until_ms, _ = log.since_last_step(NEVER_MS)
    busy_until_ms = min(max(busy_until_ms, *log.load_edges[-1:], 0), log.end_ms or sequel.time_ms)
    heard_ms = max(log.heard_ms, busy_until_ms)
    end_ms, interrupted, may_end_run = _unless_cancelled(log, outcome, sequel)

    has_stopped = ended or not sequel.alive
    was_told_to_stop = has_stopped and _was_told_to_stop(log, context)
    is_seen = sequel.is_restart or not sequel.is_inferred
    disrupted = interrupted and is_seen and not was_told_to_stop
    is_closed = has_stopped and (interrupted or not ended) and log.closed_ms > log.heard_ms
    if cancelled := was_told_to_stop or is_closed:
        end_ms = log.end_ms or max(heard_ms, sequel.heard_ms)
        interrupted, may_end_run = True, sequel.is_restart
    return Ending(
        sequel, end_ms, outcome, heard_ms, ended, interrupted, disrupted, cancelled, may_end_run
    )


def _unless_cancelled(log: AttemptLog, outcome: int, sequel: Sequel) -> tuple[int, bool, bool]:
    """The ending's `end_ms`, `interrupted` and `may_end_run`."""
    if sequel.is_restart and log.end_ms is not None and outcome == Event.SUCCEEDED:
        return log.end_ms, False, True
    if sequel.is_restart:
        has_no_outcome = log.end_ms is not None and outcome == Event.OUTCOME_UNKNOWN
        longest_gap_ms = _RETRY_MS if has_no_outcome else ABANDON_MS
        return sequel.time_ms, True, sequel.time_ms - log.heard_ms > longest_gap_ms
    if log.end_ms is None:
        return min(sequel.time_ms, sequel.heard_ms + ABANDON_MS), sequel.alive is False, False
    interrupted = outcome in _NO_SUCCESS
    return min(sequel.time_ms, log.end_ms + (ABANDON_MS if interrupted else 0)), interrupted, False


def reached_step(log: AttemptLog, context: Context) -> int:
    """The step after the last one that this attempt logged, or else an earlier one."""
    return log.step_numbers[-1] + log.stride if log.step_numbers else context.reached_step


def _was_told_to_stop(log: AttemptLog, context: Context) -> bool:
    """Not if the job trained on regardless, or had done all its work."""
    if not log.cancelled_ms:
        return False
    if log.step_times and log.step_times[-1] > log.cancelled_ms + STEPS_AFTER_NOTICE_MS:
        return False
    if log.end_ms is None or log.outcome != Event.SUCCEEDED:
        return True
    return log.cancelled_ms <= log.end_ms and not 0 < log.target_steps <= reached_step(log, context)


def _outcome(log: AttemptLog, context: Context) -> int:
    if log.outcome in _NO_SUCCESS:
        return log.outcome
    if log.preempted_ms != NEVER_MS:
        return Event.PREEMPTED
    if reached_step(log, context) < log.target_steps:
        return Event.STOPPED_SHORT
    return log.outcome
