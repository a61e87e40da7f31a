"""Whose time a job's was, and on how many chips, as that changed over its run."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from goodstream.accounting.rows import MINUTE_MS
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import Attempt, LedgerState, Owner

MAX_OWNERS = 500
# A process may announce its chips this long after its first step.
_LATE_MS = MINUTE_MS
# A process learns these as it starts, each in its own time.
_SIZES = ("batch_size", "tokens_per_step", "flops_per_step", "peak_flops_per_chip")
_FIELDS = ("chips", "accelerator_type", "labels", "scheduler_id", "scheduler_attempt", *_SIZES)


class Ownership(NamedTuple):
    """An owner, from a time until the next ownership. The first holds from the beginning."""

    start_ms: int
    owner: Owner


def note_owner(state: LedgerState, time_ms: int, settings: EventBatch.JobSettings) -> bool:
    """Unlike the other settings, these hold from their time on. True if it is news."""
    owners, owner = state.history.owners, _owner(settings, time_ms)
    if owner in owners:
        return False
    owners.append(owner)
    owners.sort(key=lambda each: (each.since_ms, each.SerializeToString(deterministic=True)))
    return True


def announced(state: LedgerState) -> list[Ownership]:
    """What the trainer said. At least one, oldest first."""
    return _ownerships(list(state.history.owners) or [_owner(state.settings, 0)], state.attempts)


def owner_at(ownerships: Sequence[Ownership], time_ms: int) -> Owner:
    return ownerships[bisect_right(ownerships, time_ms, key=attrgetter("start_ms")) - 1].owner


def forget_owners(state: LedgerState, horizon_ms: int) -> None:
    """Of those before the horizon, keeps one for each ownership. Late ones may come after it."""
    owners = state.history.owners
    count = bisect_left(owners, horizon_ms, key=attrgetter("since_ms"))
    if count > 1:
        kept = [each.owner for each in _ownerships(owners[:count], state.attempts)]
        del owners[:count]
        for owner in reversed(kept):
            owners.insert(0, owner)
    del owners[:-MAX_OWNERS]


def forget_owners_before(state: LedgerState, run_start_ms: int) -> None:
    """Keeps the last, as the earlier attempts left it. Call this before they are deleted."""
    owners = state.history.owners
    if count := bisect_left(owners, run_start_ms, key=attrgetter("since_ms")):
        last = _ownerships(owners[:count], state.attempts)[-1].owner
        del owners[:count]
        owners.insert(0, last)


def _ownerships(owners: Sequence[Owner], attempts: Sequence[Attempt]) -> list[Ownership]:
    """Chips are detected only once the framework is up. So what an attempt announces while it
    starts holds from its start, and one that died before then had the chips of the one before.
    What is left unsaid later in an attempt, as by a rotated log, stays as it was.
    """
    ownerships: list[Ownership] = []
    for (start_ms, is_afresh), group in groupby(owners, lambda each: _start(each, attempts)):
        given, owner = list(group), Owner()
        if ownerships and all(is_same(each, ownerships[-1].owner) for each in given):
            continue
        owner.CopyFrom(given[-1])
        if ownerships and not is_afresh:
            given.insert(0, ownerships[-1].owner)
        if known := next((each for each in reversed(given) if each.chips), None):
            owner.chips, owner.accelerator_type = known.chips, known.accelerator_type
        _fill_in_sizes(owner, given)
        if not ownerships or not is_same(owner, ownerships[-1].owner):
            ownerships.append(Ownership(start_ms if ownerships else 0, owner))
    return ownerships


def _fill_in_sizes(owner: Owner, oldest_first: list[Owner]) -> None:
    """From the newest that knows each, unless that had another batch size."""
    for earlier in reversed(oldest_first):
        if len({owner.batch_size, earlier.batch_size} - {0}) > 1:
            return
        for name in _SIZES:
            setattr(owner, name, getattr(owner, name) or getattr(earlier, name))


def _start(owner: Owner, attempts: Sequence[Attempt]) -> tuple[int, bool]:
    """From when it holds, and whether that is the start of an attempt that took a step."""
    count = bisect_right(attempts, owner.since_ms, key=attrgetter("start_ms"))
    if not count:
        return 0, False
    attempt = attempts[count - 1]
    has_steps = attempt.HasField("first_step")
    up_ms = (attempt.first_step_ms if has_steps else attempt.heard_ms) + _LATE_MS
    is_starting = owner.since_ms <= (min(up_ms, attempt.heard_ms) if attempt.ended else up_ms)
    return (attempt.start_ms, has_steps) if is_starting else (owner.since_ms, False)


def _owner(settings: EventBatch.JobSettings, since_ms: int) -> Owner:
    return Owner(since_ms=since_ms, **{name: getattr(settings, name) for name in _FIELDS})


def is_same(one: Owner, other: Owner) -> bool:
    fields = attrgetter(*_FIELDS)
    return bool(fields(one) == fields(other))
