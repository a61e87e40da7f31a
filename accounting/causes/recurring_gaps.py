"""Long gaps between steps that come round again, as an evaluation that nobody marked does."""

from collections.abc import Sequence
from itertools import combinations

from goodstream.accounting.attempts.log import Changing
from goodstream.accounting.causes.intervals import Timing
from goodstream.accounting.thresholds import STALL_MS
from goodstream.protos.ledger_pb2 import Context

# So many are remembered, so that a real stall among them hides no pattern.
_REMEMBERED = 4
# Two gaps are alike within this factor, and one is overdue at this many times the usual.
_ALIKE_FACTOR = 2
_OVERDUE_FACTOR = 2
# An evaluation that goes by the clock comes a few steps early or late.
_DRIFT_SHARE = 0.02

# The newest, after each interval.
Gaps = Changing[list[Context.Gap]]


def gaps_of(timing: Timing, stall_ms: dict[int, int], context: Context) -> Gaps:
    """The intervals with over a minute of no work that no span explains."""
    parts, gaps = (stall_ms, timing.input_wait_ms, timing.idle_ms), Changing(list(context.gaps))
    for index in sorted({index for part in parts for index in part}):
        length_ms = sum(part.get(index, 0) for part in parts)
        if length_ms > STALL_MS and index < timing.intervals.count:
            gap = Context.Gap(step=timing.boundaries.steps[index], length_ms=length_ms)
            gaps.set(index, [*gaps.now, gap][-_REMEMBERED:])
    return gaps


def longest_expected_ms(gaps: Sequence[Context.Gap], step: int) -> int:
    """How long a gap at that step may last before it is a stall. Zero if none is due."""
    longest_ms = 0
    for earlier, later in combinations(gaps, 2):
        period = abs(later.step - earlier.step)
        shorter_ms, longer_ms = sorted((earlier.length_ms, later.length_ms))
        if period > 1 and longer_ms <= _ALIKE_FACTOR * shorter_ms:
            past = (step - later.step) % period
            if min(past, period - past) <= _DRIFT_SHARE * period:
                longest_ms = max(longest_ms, _OVERDUE_FACTOR * longer_ms)
    return longest_ms
