"""The stretches in which a job's loss was NaN or infinite."""

from bisect import bisect_right

from goodstream.accounting.causes.stretches import Stretch
from goodstream.accounting.rows import NEVER_MS
from goodstream.protos.ledger_pb2 import Attempt, LedgerState, LossChange

_MOST_CHANGES = 400


def note_loss_change(state: LedgerState, change: LossChange) -> None:
    changes = state.loss_changes
    if change not in changes:
        changes.append(change)
        changes.sort(key=lambda each: (each.time_ms, each.has_diverged))
        del changes[:-_MOST_CHANGES]


def forget_loss_changes(state: LedgerState, before_ms: int) -> None:
    del state.loss_changes[: sum(each.time_ms < before_ms for each in state.loss_changes)]


def diverged_stretches(state: LedgerState) -> list[Stretch]:
    """Each lasts until the loss recovers or a new process starts, and the last may have no end."""
    changes = [each for each in state.loss_changes if each.time_ms <= state.as_of_ms]
    if not changes:
        return []
    restarts_ms = (each.start_ms for each in state.attempts if each.trigger == Attempt.JOB_START)
    recoveries_ms = (each.time_ms for each in changes if not each.has_diverged)
    ends_ms = sorted([*restarts_ms, *recoveries_ms, NEVER_MS])
    starts_by_end = {
        ends_ms[bisect_right(ends_ms, each.time_ms)]: each.time_ms
        for each in reversed(changes)
        if each.has_diverged
    }
    return sorted((start_ms, end_ms) for end_ms, start_ms in starts_by_end.items())
