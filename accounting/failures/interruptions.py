"""Each failure as the hourly totals keep it, which is for longer than any snapshot does."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from goodstream.accounting.failures.costs import FailureCost
from goodstream.accounting.rows import HOUR_MS, SECOND_MS
from goodstream.accounting.runs.owners import Ownership
from goodstream.accounting.runs.run import Run
from goodstream.accounting.states import State
from goodstream.common.reasons import Reason
from goodstream.protos.ledger_pb2 import HourTotal, Interruption


def add_interruptions(
    totals: list[HourTotal], run: Run, costs: Sequence[FailureCost], ownerships: list[Ownership]
) -> None:
    """Each goes with the last moment of its attempt's work, if the totals have that."""
    # A stall may yet pass.
    for cost in costs[:-1] if run.state == State.STALLED else costs:
        attempt, at_ms = cost.attempt, round(cost.failure.at * SECOND_MS)
        time_ms = max(min(at_ms, attempt.heard_ms) - 1, attempt.start_ms)
        index = bisect_right(totals, time_ms, key=attrgetter("start_ms")) - 1
        if cost.failure.reason == Reason.CANCELLED or index < 0 or totals[index].end_ms <= time_ms:
            continue
        end_ms = max(min(cost.end_ms, run.heard_ms), cost.start_ms)
        interruption = Interruption(
            failure=cost.failure,
            lost_seconds=(end_ms - cost.start_ms) / SECOND_MS,
            lost_chip_hours=_chip_hours(cost.start_ms, end_ms, ownerships),
        )
        later = bisect_right(run.with_steps, attempt.number, key=attrgetter("number"))
        began_outage = attempt.HasField("first_step") or attempt is run.attempts[0]
        if began_outage and later < len(run.with_steps):
            recovery_ms = run.with_steps[later].first_step_ms - at_ms
            interruption.recovery_seconds = max(recovery_ms, 0) / SECOND_MS
        totals[index].interruptions.append(interruption)


def _chip_hours(start_ms: int, end_ms: int, ownerships: list[Ownership]) -> float | None:
    chip_ms, index = 0, bisect_right(ownerships, end_ms, key=attrgetter("start_ms"))
    for since_ms, owner in reversed(ownerships[:index]):
        if not owner.chips:
            return None
        if not owner.is_released:
            chip_ms += owner.chips * (end_ms - max(since_ms, start_ms))
        if (end_ms := since_ms) <= start_ms:
            break
    return chip_ms / HOUR_MS
