"""Each run's disruptions, and what they cost."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from goodstream.accounting.categories import FAILURE_PREFIX, LAST_STEP, WASTED
from goodstream.accounting.events.compact import Event
from goodstream.accounting.failures.costs import FailureCost, failure_of
from goodstream.accounting.failures.reports import MAX_EXPLAINED, Reports
from goodstream.accounting.rows import PER_STEP, SECOND_MS, Row, exact
from goodstream.accounting.runs.owners import Ownership, owner_at
from goodstream.accounting.runs.run import Run
from goodstream.accounting.states import HALTED, State
from goodstream.common.reasons import NOTICES, Reason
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


class Failures(NamedTuple):
    """Of one run."""

    # The newest that a restart has followed.
    disruptions: list[Disruption]
    # Of all that still have their reason, and of a stop or a stall that goes on.
    costs: list[FailureCost]


def failures_of(
    runs: list[Run],
    judged_rows: list[Row],
    reports: Reports,
    settings: EventBatch.JobSettings,
    ownerships: list[Ownership],
) -> list[Failures]:
    # Each is by attempt.
    wasted_ms, last_step_ms = Counter[int](), Counter[int]()
    for row in judged_rows:
        if row.category in (WASTED, LAST_STEP):
            (wasted_ms if row.category == WASTED else last_step_ms)[row.attempt] += row.amount
    holds_events = settings.heartbeat_micros > _PROMPT_MICROS and not settings.sends_at_once
    found = []
    for run in runs:
        records, costs = _restarts(run, wasted_ms, last_step_ms, reports, holds_events)
        for record in records:
            halfway_ms = round((record.at + record.seconds_down / 2) * SECOND_MS)
            if not owner_at(ownerships, halfway_ms).is_released:
                record.chips = owner_at(ownerships, round(record.at * SECOND_MS) - 1).chips
        found.append(Failures(records, _with_last_stop(costs, run, reports)))
    return found


def cost_rows(failures: list[Failures]) -> list[Row]:
    return [
        exact(cost.start_ms, cost.end_ms, FAILURE_PREFIX + cost.failure.reason)
        for of_a_run in failures
        for cost in of_a_run.costs
        if cost.start_ms < cost.end_ms
    ]


def _restarts(
    run: Run,
    wasted_ms: Counter[int],
    last_step_ms: Counter[int],
    reports: Reports,
    holds_events: bool,
) -> Failures:
    attempts = run.attempts[-MAX_EXPLAINED:]
    steps_lost, ms_lost = _losses(run, wasted_ms, oldest=attempts[0].number)
    records, costs = [], []
    for stopped, started in pairwise(attempts):
        if not stopped.interrupted:
            continue
        # The next attempt may show that the last step was completed.
        down_ms = min(stopped.stopped_ms + last_step_ms[stopped.number], started.start_ms)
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
            rank=failure.rank if failure.HasField("rank") else None,
            attempt=stopped.number,
        )
        was_killed = not stopped.ended and started.trigger == Attempt.JOB_START
        record.lost_at_least = holds_events and was_killed and record.was_training
        if started.HasField("first_step"):
            record.seconds_to_first_step = (started.first_step_ms - started.start_ms) / SECOND_MS
            over_ms = started.first_step_ms
        else:
            over_ms = started.stopped_ms if started.ended or started.interrupted else run.end_ms
        records.append(record)
        over_ms = up_ms if stopped.cancelled else over_ms
        if started.trigger != Attempt.SCALE_UP:
            costs.append(FailureCost(stopped, failure, down_ms - ms_lost[stopped.number], over_ms))
    return Failures(_newest(records), costs)


def _with_last_stop(costs: list[FailureCost], run: Run, reports: Reports) -> list[FailureCost]:
    """The costs, and then the newest attempt's if it has stopped or stalled."""
    if run.state not in HALTED and run.state != State.CANCELLED:
        return costs
    attempt, is_stalled = run.attempts[-1], run.state == State.STALLED
    # A span that is still open reaches to the present.
    stopped_ms = max(attempt.last_step_ms, attempt.start_ms) if is_stalled else attempt.stopped_ms
    earlier = [replace(each, end_ms=min(each.end_ms, stopped_ms)) for each in costs[-1:]]
    failure = failure_of(attempt, reports, stopped_ms, is_stalled)
    end_ms = stopped_ms if failure.reason == Reason.CANCELLED else run.end_ms
    return [*costs[:-1], *earlier, FailureCost(attempt, failure, stopped_ms, end_ms)]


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


def _losses(run: Run, wasted_ms: Counter[int], oldest: int) -> tuple[Counter[int], Counter[int]]:
    """Lost steps and milliseconds, by the attempt whose interruption lost them.

    A step is charged to the first disruption after which the job resumed at or below it, so a deep
    rollback pays for earlier attempts' work too.
    """
    attempts = run.with_steps
    steps_lost, ms_lost = Counter[int](), Counter[int]()
    # By index, the lowest step at which that attempt or a later one began.
    lowest_from = list(accumulate((each.first_step for each in reversed(attempts)), min))[::-1]
    for index, attempt in enumerate(attempts):
        if not wasted_ms[attempt.number]:
            continue
        floor = max(run.kept_below.get(attempt.number, 0) // PER_STEP, attempt.first_step)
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
                ms_lost[number] += round(wasted_ms[attempt.number] * steps / shares.total())
    return steps_lost, ms_lost
