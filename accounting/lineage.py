"""Which attempts make up the job's present life, and which of their steps survive."""

from collections.abc import Sequence
from itertools import pairwise

from goodstream.accounting.facts import Event
from goodstream.accounting.rows import MINUTE_MS, PER_STEP
from goodstream.protos.ledger_pb2 import Attempt

_EVERYTHING = 2**62
# Stand-ins for attempts so old that their fate has been fixed.
KEPT_FOR_GOOD = -1
LOST_FOR_GOOD = -2
_ATTEMPTS_CHECKED = 100


class Lineage:
    def __init__(self, attempts: Sequence[Attempt]) -> None:
        first, self.is_life_certain = _find_life(attempts)
        self.attempts = list(attempts[first:])
        self.with_steps = [attempt for attempt in self.attempts if attempt.HasField("first_step")]
        # By attempt: the position below which its step work survives. Zero for the rest.
        self.kept_below = {KEPT_FOR_GOOD: _EVERYTHING, **_trace(self.with_steps)}

    @property
    def start_ms(self) -> int:
        return self.attempts[0].start_ms

    def unlogged_steps(self) -> int:
        """Steps that the newest attempts built on, and that no attempt logged."""
        with_steps = self.with_steps[-_ATTEMPTS_CHECKED:]
        unlogged = reached = 0
        for earlier, attempt in pairwise(with_steps):
            reached = max(reached, earlier.last_step + earlier.stride)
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


def _find_life(attempts: Sequence[Attempt]) -> tuple[int, bool]:
    """The index of the life's first attempt, and whether a step has confirmed it.

    After a success, a start is taken for a new life until its first step shows that it resumed.
    Otherwise a daily job would report a day of downtime for as long as it takes to start.
    """
    first, candidate, lowest_step = 0, None, None
    for index, attempt in enumerate(attempts):
        if index and attempts[index - 1].outcome == Event.SUCCEEDED:
            if lowest_step is None:
                first = index
            else:
                candidate = index
        if attempt.HasField("first_step"):
            if lowest_step is None or attempt.first_step <= lowest_step:
                first, lowest_step = candidate or first, attempt.first_step
            candidate = None
    # A second start that found nothing left to do did not train from scratch.
    if attempts[-1].outcome == Event.SUCCEEDED:
        candidate = None
    return candidate or first, candidate is None


def _trace(with_steps: list[Attempt]) -> dict[int, int]:
    if not with_steps:
        return {}
    index = len(with_steps) - 1
    newest = with_steps[index]
    kept_below = {newest.number: newest.last_step * PER_STEP if newest.interrupted else _EVERYTHING}
    while (parent := _parent(with_steps, index)) is not None:
        kept_below[with_steps[parent].number] = with_steps[index].first_step * PER_STEP
        index = parent
    return kept_below


def _parent(with_steps: list[Attempt], child: int) -> int | None:
    """The newest earlier attempt that ran the step before the child's first.

    If no entry says that any did, entries were lost, and it is the one that came nearest.
    """
    first_step = with_steps[child].first_step
    nearest = None
    for index in reversed(range(child)):
        attempt = with_steps[index]
        if attempt.first_step < first_step:
            if first_step <= attempt.last_step + attempt.stride:
                return index
            if nearest is None or attempt.last_step > with_steps[nearest].last_step:
                nearest = index
    return nearest
