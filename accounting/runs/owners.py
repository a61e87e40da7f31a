"""Whose time a job's was, and on how many chips, as that changed over its run."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from goodstream.accounting.rows import MINUTE_MS
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import Attempt, LedgerState, Owner

_MAX_OWNERS = 200
# A process may announce its chips this long after its first step.
_LATE_MS = MINUTE_MS


class Allocation(NamedTuple):
    """An owner, from a time until the next allocation. The first holds from the beginning."""

    start_ms: int
    owner: Owner


def note_owner(state: LedgerState, time_ms: int, settings: EventBatch.JobSettings) -> bool:
    """Unlike the other settings, chips and labels hold from their time on. True if it is news."""
    owners, owner = state.history.owners, _owner(settings, time_ms)
    if owner in owners:
        return False
    owners.append(owner)
    owners.sort(key=lambda each: (each.since_ms, each.SerializeToString(deterministic=True)))
    return True


def allocations_of(state: LedgerState) -> list[Allocation]:
    """At least one, oldest first."""
    return _allocations(list(state.history.owners) or [_owner(state.settings, 0)], state.attempts)


def owner_at(allocations: Sequence[Allocation], time_ms: int) -> Owner:
    return allocations[bisect_right(allocations, time_ms, key=attrgetter("start_ms")) - 1].owner


def forget_owners(state: LedgerState, horizon_ms: int) -> None:
    """Of those before the horizon, keeps one for each allocation. Late ones may come after it."""
    owners = state.history.owners
    count = bisect_left(owners, horizon_ms, key=attrgetter("since_ms"))
    if count > 1:
        kept = [each.owner for each in _allocations(owners[:count], state.attempts)]
        del owners[:count]
        for owner in reversed(kept):
            owners.insert(0, owner)
    del owners[:-_MAX_OWNERS]


def forget_owners_before(state: LedgerState, run_start_ms: int) -> None:
    """Keeps the last, as the earlier attempts left it. Call this before they are deleted."""
    owners = state.history.owners
    if count := bisect_left(owners, run_start_ms, key=attrgetter("since_ms")):
        last = _allocations(owners[:count], state.attempts)[-1].owner
        del owners[:count]
        owners.insert(0, last)


def _allocations(owners: Sequence[Owner], attempts: Sequence[Attempt]) -> list[Allocation]:
    """Chips are detected only once the framework is up. So what an attempt announces while it
    starts holds from its start, and one that died before then had the chips of the one before.
    """
    allocations: list[Allocation] = []
    for (start_ms, has_steps), group in groupby(owners, lambda each: _start(each, attempts)):
        announced, owner = list(group), Owner()
        if allocations and all(_is_same(each, allocations[-1].owner) for each in announced):
            continue
        owner.CopyFrom(announced[-1])
        if allocations and not has_steps:
            announced.insert(0, allocations[-1].owner)
        if known := next((each for each in reversed(announced) if each.chips), None):
            owner.chips, owner.accelerator_type = known.chips, known.accelerator_type
        if not allocations or not _is_same(owner, allocations[-1].owner):
            allocations.append(Allocation(start_ms if allocations else 0, owner))
    return allocations


def _start(owner: Owner, attempts: Sequence[Attempt]) -> tuple[int, bool]:
    """From when it holds, and whether the attempt of that time took a step."""
    count = bisect_right(attempts, owner.since_ms, key=attrgetter("start_ms"))
    if not count:
        return 0, False
    attempt = attempts[count - 1]
    has_steps = attempt.HasField("first_step")
    up_ms = (attempt.first_step_ms if has_steps else attempt.heard_ms) + _LATE_MS
    is_starting = owner.since_ms <= (min(up_ms, attempt.heard_ms) if attempt.ended else up_ms)
    return attempt.start_ms if is_starting else owner.since_ms, has_steps


def _owner(settings: EventBatch.JobSettings, since_ms: int) -> Owner:
    return Owner(
        since_ms=since_ms,
        chips=settings.chips,
        accelerator_type=settings.accelerator_type,
        labels=settings.labels,
    )


def _is_same(one: Owner, other: Owner) -> bool:
    fields = attrgetter("chips", "accelerator_type", "labels")
    return bool(fields(one) == fields(other))
