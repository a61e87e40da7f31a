"""Corrects a job's owners by its scheduler, which says how many chips it held, and when none."""

from bisect import bisect_left
from operator import attrgetter

from goodstream.accounting.allocations.join import SLACK_SECONDS
from goodstream.accounting.allocations.store import Allocation, version_of
from goodstream.accounting.rows import NEVER_MS, SECOND_MS
from goodstream.accounting.runs.owners import MAX_OWNERS, Ownership, announced, is_same, owner_at
from goodstream.accounting.runs.run import last_sign_of_life_ms
from goodstream.protos.ledger_pb2 import LedgerState, Owner

_SLACK_MS = SLACK_SECONDS * SECOND_MS


def note_allocation(state: LedgerState, told: Allocation) -> bool:
    """Keeps the account of it that knows most. True if it is news."""
    stored = state.allocations
    for index, each in enumerate(stored):
        if (each.id, each.part, each.started) == (told.id, told.part, told.started):
            if _knowledge(each) >= _knowledge(told):
                return False
            del stored[index]
            break
    stored.append(told)
    stored.sort(key=attrgetter("started", "id", "part"))
    del stored[:-MAX_OWNERS]
    return True


def ownerships_of(state: LedgerState) -> list[Ownership]:
    """At least one, oldest first."""
    given, attempts = announced(state), state.attempts
    if not attempts or not (state.allocations or state.settings.scheduler_attempt):
        return given
    starts_ms = [each.start_ms for each in attempts]
    changes_ms = {max(each.start_ms, starts_ms[0]) for each in given}
    for each in state.allocations:
        for since_ms in each.started * SECOND_MS - _SLACK_MS, each.started * SECOND_MS:
            changes_ms.update(starts_ms[bisect_left(starts_ms, since_ms) :][:1])
    ownerships: list[Ownership] = []
    before: Allocation | None = None
    for time_ms in sorted(changes_ms):
        allocation = _allocation_at(state, time_ms)
        owner = _corrected(owner_at(given, time_ms), allocation)
        if not ownerships:
            ownerships.append(Ownership(0, owner))
        elif not is_same(owner, last := ownerships[-1].owner):
            index = bisect_left(starts_ms, time_ms)
            is_known = bool(allocation or last.scheduler_attempt)
            if index and is_known and last.scheduler_attempt != owner.scheduler_attempt:
                ended_ms = before.ended * SECOND_MS if before else 0
                heard_ms = last_sign_of_life_ms(attempts[index - 1], state)
                released_ms = max(heard_ms, ended_ms, ownerships[-1].start_ms + 1)
                if allocation:
                    time_ms = min(max(allocation.started * SECOND_MS, released_ms), time_ms)
                if released_ms < time_ms:
                    ownerships.append(Ownership(released_ms, _released(last, owner)))
            ownerships.append(Ownership(time_ms, owner))
        before = allocation
    return ownerships


def _knowledge(told: Allocation) -> tuple[object, ...]:
    return told.trainers, told.ended, told.chips, version_of(told)


def _allocation_at(state: LedgerState, time_ms: int) -> Allocation | None:
    def distance_ms(each: Allocation) -> int:
        ended_ms = each.ended * SECOND_MS or NEVER_MS
        return max(each.started * SECOND_MS - time_ms, time_ms - ended_ms, 0)

    count = bisect_left(state.allocations, time_ms / SECOND_MS, key=attrgetter("started"))
    around = [each for each in state.allocations[max(count - 1, 0) : count + 1] if each.started]
    nearest = min(reversed(around), key=distance_ms, default=None)
    return nearest if nearest and distance_ms(nearest) <= _SLACK_MS else None


def _corrected(given: Owner, allocation: Allocation | None) -> Owner:
    if allocation is None:
        return given
    owner = Owner(labels=allocation.labels)
    owner.MergeFrom(given)
    owner.chips = allocation.chips or given.chips
    owner.accelerator_type = allocation.accelerator_type or given.accelerator_type
    owner.scheduler_attempt = f"{allocation.id}/{allocation.part}/{allocation.started}"
    return owner


def _released(owner: Owner, following: Owner) -> Owner:
    released = Owner(is_released=True, is_queued=owner.scheduler_id == following.scheduler_id)
    released.MergeFrom(owner)
    released.scheduler_attempt = ""
    return released
