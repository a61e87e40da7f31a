"""Which attempts make up the job's present life, and which of their steps survive."""

import heapq
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from goodstream.accounting.events.compact import Event
from goodstream.accounting.rows import MINUTE_MS, PER_STEP
from goodstream.protos.ledger_pb2 import Attempt

_EVERYTHING = 2**62
# Stand-ins for attempts so old that their fate has been fixed.
KEPT_FOR_GOOD = -1
LOST_FOR_GOOD = -2
_ATTEMPTS_CHECKED = 100


class Lineage:
    def __init__(self, attempts: Sequence[Attempt]) -> None:
        attempts = list(attempts)
        first, self.is_life_certain = _find_life(attempts)
        self.attempts = attempts[first:]
        self.start_ms = self.attempts[0].start_ms
        self.with_steps = [attempt for attempt in self.attempts if attempt.HasField("first_step")]
        # By attempt: the position below which its step work survives. Zero for the rest.
        self.kept_below = {KEPT_FOR_GOOD: _EVERYTHING, **_trace(self.with_steps)}

    @cached_property
    def has_loads(self) -> bool:
        return any(attempt.has_loads for attempt in self.with_steps)

    @property
    def has_device_clock(self) -> bool:
        return bool(self.with_steps) and self.with_steps[-1].device_clock

    def unlogged_steps(self) -> int:
        """Steps that the newest attempts built on, and that no attempt logged."""
        unlogged = reached = 0
        for earlier, attempt in pairwise(self.with_steps[-_ATTEMPTS_CHECKED:]):
            reached = max(reached, _reach(earlier))
            # With sparse logging, the first entry comes up to a stride after the resumed step.
            unlogged += max(attempt.first_step - attempt.stride - reached, 0)
        return unlogged

    def is_interleaved(self) -> bool:
        """Whether steps go backwards more often than any job could roll back."""
        return any(
            one.trigger == other.trigger == Attempt.STEP
            and other.start_ms - one.start_ms < MINUTE_MS
            for one, other in pairwise(self.attempts)
        )

    def slices_since_ms(self) -> int | None:
        """When this life's slices were first counted, if they ever were."""
        for attempt in self.attempts:
            if not attempt.HasField("slices_since_ms"):
                return self.start_ms
            if attempt.slices_since_ms >= 0:
                return attempt.slices_since_ms
        return None


def _find_life(attempts: list[Attempt]) -> tuple[int, bool]:
    """The index of the life's first attempt, and whether a step has confirmed it.

    A start that may begin a new life is taken to, until its first step shows that it resumed.
    Otherwise a daily job would show yesterday's figures for as long as it takes to start.
    """
    first = 0
    candidate: int | None = None
    # The lowest first step of the life, which is what "from scratch" means for this job.
    scratch_step: int | None = None
    for index, attempt in enumerate(attempts):
        if index and attempts[index - 1].may_end_life:
            if scratch_step is None:
                first = index
            else:
                candidate = index
        if attempt.HasField("first_step"):
            if scratch_step is None or attempt.first_step <= scratch_step:
                scratch_step = attempt.first_step
                if candidate is not None:
                    first = candidate
            candidate = None
    # A second start that found nothing left to do did not train from scratch.
    if candidate is None or attempts[-1].outcome == Event.SUCCEEDED:
        return first, True
    return candidate, False


def _reach(attempt: Attempt) -> int:
    """The highest step from which a later attempt can have resumed its work."""
    return attempt.last_step + attempt.stride


def _trace(attempts: list[Attempt]) -> dict[int, int]:
    """Follows each attempt back to its parent: the newest that ran the step before its first.

    If no entry says that any did, entries were lost, and the parent is the one that came nearest.
    """
    if not attempts:
        return {}
    child = len(attempts) - 1
    newest = attempts[child]
    kept_below = {
        newest.number: newest.device_step * PER_STEP if newest.interrupted else _EVERYTHING
    }
    first_steps = [attempt.first_step for attempt in attempts]
    reaches = [_reach(attempt) for attempt in attempts]
    # The farthest first. Children only get older and lower, so what one rules out stays out.
    farthest = [(-reach, -index) for index, reach in enumerate(reaches)]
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
