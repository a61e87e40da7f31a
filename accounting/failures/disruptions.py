"""What each disruption cost."""

from collections import Counter
from itertools import accumulate, pairwise

from goodstream.accounting.events.compact import Event
from goodstream.accounting.failures.costs import Setback, failure_of
from goodstream.accounting.failures.reports import MAX_EXPLAINED, Reports
from goodstream.accounting.rows import PER_STEP, SECOND_MS
from goodstream.accounting.runs.lineage import Lineage
from goodstream.accounting.windows.tally import Tally
from goodstream.common.reasons import NOTICES
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import Attempt
from goodstream.protos.snapshot_pb2 import Disruption

MAX_RECORDS = 100
# A process that sends at least this often takes next to nothing with it when it is killed.
_PROMPT_MICROS = 1_000_000

_KIND_BY_TRIGGER = {Attempt.SLICE_DOWN: "elastic_slice_down", Attempt.SCALE_UP: "elastic_scale_up"}
_KIND_BY_OUTCOME = {
    Event.FAILED: "failure",
    Event.PREEMPTED: "preemption",
    Event.STOPPED_SHORT: "early_exit",
}


def disruptions_of(
    lineage: Lineage, life: Tally, settings: EventBatch.JobSettings, reports: Reports, now_ms: int
) -> tuple[list[Disruption], list[Setback]]:
    """The newest disruptions' records, and the setbacks of all that still have their reason."""
    attempts = lineage.attempts[-MAX_EXPLAINED:]
    holds_events = settings.heartbeat_micros > _PROMPT_MICROS and not settings.sends_at_once
    steps_lost, ms_lost = _losses(lineage, life.wasted_ms_by_attempt, oldest=attempts[0].number)
    records, setbacks = [], []
    for stopped, started in pairwise(attempts):
        if not stopped.interrupted:
            continue
        # The next attempt may show that the last step was completed.
        worked_until_ms = stopped.stopped_ms + life.last_step_ms_by_attempt[stopped.number]
        down_ms = min(worked_until_ms, started.start_ms)
        # Nothing waited for a job that was cancelled.
        up_ms = max(down_ms, stopped.heard_ms) if stopped.cancelled else started.start_ms
        failure = failure_of(stopped, reports, down_ms)
        record = Disruption(
            at=down_ms / SECOND_MS,
            kind=_kind(stopped, started, failure.reason),
            was_training=stopped.HasField("first_step"),
            steps_lost=steps_lost[stopped.number],
            seconds_lost=ms_lost[stopped.number] / SECOND_MS,
            seconds_down=(up_ms - down_ms) / SECOND_MS,
            reason=failure.reason,
            evidence=failure.evidence,
            host=failure.host,
            attempt=stopped.number,
        )
        was_killed = not stopped.ended and started.trigger == Attempt.JOB_START
        record.lost_at_least = holds_events and was_killed and record.was_training
        if started.HasField("first_step"):
            record.seconds_to_first_step = (started.first_step_ms - started.start_ms) / SECOND_MS
            over_ms = started.first_step_ms
        else:
            over_ms = started.stopped_ms if started.ended or started.interrupted else now_ms
        records.append(record)
        over_ms = up_ms if stopped.cancelled else over_ms
        if started.trigger != Attempt.SCALE_UP:
            setbacks.append(Setback(stopped, failure, down_ms - ms_lost[stopped.number], over_ms))
    return _newest(records), setbacks


def _newest(records: list[Disruption]) -> list[Disruption]:
    """With the one that began the oldest outage among them, which says what that lost."""
    newest, older = records[-MAX_RECORDS:], records[:-MAX_RECORDS]
    if older and not newest[0].was_training:
        newest[0] = next((each for each in reversed(older) if each.was_training), older[0])
    return newest


def _kind(stopped: Attempt, started: Attempt, reason: str) -> str:
    if stopped.cancelled and not stopped.disrupted:
        return "cancellation"
    if started.trigger in _KIND_BY_TRIGGER:
        return _KIND_BY_TRIGGER[started.trigger]
    if stopped.outcome == Event.PREEMPTED and reason not in NOTICES:
        # The first rank was told to stop because the job had failed.
        return "failure"
    unended = "rollback" if started.trigger == Attempt.STEP else "restart"
    return _KIND_BY_OUTCOME.get(stopped.outcome, unended)


def _losses(
    lineage: Lineage, wasted_ms_by_attempt: Counter[int], oldest: int
) -> tuple[Counter[int], Counter[int]]:
    """Lost steps and milliseconds, by the attempt whose interruption lost them.

    A step is charged to the first disruption after which the job resumed at or below it, so a deep
    rollback pays for earlier attempts' work too.
    """
    attempts = lineage.with_steps
    steps_lost, ms_lost = Counter[int](), Counter[int]()
    # By index, the lowest step at which that attempt or a later one began.
    lowest_from = list(accumulate((each.first_step for each in reversed(attempts)), min))[::-1]
    for index, attempt in enumerate(attempts):
        if not wasted_ms_by_attempt[attempt.number]:
            continue
        floor = max(lineage.kept_below.get(attempt.number, 0) // PER_STEP, attempt.first_step)
        top = attempt.device_step
        shares = Counter[int]()
        for later in range(index + 1, len(attempts)):
            if top <= max(floor, lowest_from[later]):
                break
            resumed = max(attempts[later].first_step, floor)
            if resumed < top:
                shares[attempts[later - 1].number] += top - resumed
                top = resumed
        # What is left was never rolled back: the job jumped forwards to another attempt's work.
        shares[attempt.number] += max(top - floor, 0)
        for number, steps in shares.items():
            if steps and number >= oldest:
                steps_lost[number] += steps
                ms_lost[number] += round(
                    wasted_ms_by_attempt[attempt.number] * steps / shares.total()
                )
    return steps_lost, ms_lost
