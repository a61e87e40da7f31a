"""Which of a run's steps survive: those that its newest attempt builds on."""

import heapq
from collections.abc import Iterable, Mapping

from goodstream.accounting.categories import POSITIONED, WASTED, WORK
from goodstream.accounting.rows import PER_STEP, Row, split_at_position
from goodstream.common.causes import Cause
from goodstream.protos.ledger_pb2 import Attempt

EVERYTHING = 2**62
# Stand-ins for attempts so old that no rollback may reach them any more.
KEPT_FOR_GOOD = -1
LOST_FOR_GOOD = -2


def reach(attempt: Attempt) -> int:
    """The highest step from which a later attempt can have resumed its work."""
    return attempt.last_step + attempt.stride


def surviving_positions(attempts: list[Attempt]) -> dict[int, int]:
    """By the number of an attempt with steps, the position below which its work survives.

    Follows each attempt back to its parent: the newest that ran the step before its first.
    If no event says that any did, events were lost, and the parent is the one that came nearest.
    """
    kept_below = {KEPT_FOR_GOOD: EVERYTHING}
    if not attempts:
        return kept_below
    child = len(attempts) - 1
    newest = attempts[child]
    kept_below[newest.number] = newest.device_step * PER_STEP if newest.interrupted else EVERYTHING
    first_steps = [attempt.first_step for attempt in attempts]
    reaches = list(map(reach, attempts))
    # The farthest first. Children only get older and lower, so what one rules out stays out.
    farthest = [(-step, -index) for index, step in enumerate(reaches)]
    heapq.heapify(farthest)
    while farthest:
        parent, resumed = -farthest[0][1], first_steps[child]
        if parent >= child or first_steps[parent] >= resumed:
            heapq.heappop(farthest)
            continue
        if reaches[parent] >= resumed:
            parent = next(
                index
                for index in reversed(range(child))
                if first_steps[index] < resumed <= reaches[index]
            )
        kept_below[attempts[parent].number] = resumed * PER_STEP
        child = parent
    return kept_below


def by_survival(rows: Iterable[Row], kept_below: Mapping[int, int]) -> tuple[list[Row], list[Row]]:
    """The rows of the steps that were lost, and all others."""
    lost, others = [], []
    for row in rows:
        if row.category not in POSITIONED:
            others.append(row)
            continue
        position = kept_below.get(row.attempt, 0)
        # A row without width survives if it stands right at the position.
        if position > 0 and row.high <= position:
            others.append(row)
        elif row.low < position:
            kept, rest = split_at_position(row, position)
            others.append(kept)
            lost.append(rest)
        else:
            lost.append(row)
    return lost, others


def judged(rows: Iterable[Row], kept_below: Mapping[int, int]) -> list[Row]:
    """The rows, with lost work as wasted steps, and a last step that was lost as outage."""
    lost, others = by_survival(rows, kept_below)
    for start_ms, end_ms, amount, category, attempt, low, high in lost:
        if category == WORK:
            others.append(Row(start_ms, end_ms, amount, WASTED, attempt, low, high))
        else:
            others.append(Row(start_ms, end_ms, amount, Cause.RECOVERY.value))
    return others
