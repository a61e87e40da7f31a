"""Step boundaries: the times at which it is known which step the device begins.

For a plain loop each step event is one. A host that runs ahead logs steps long before the device
gets to them, so `device_clock` measures the boundaries where it can and `run_ahead` infers them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import sub
from typing import Self

from goodstream.accounting.attempts.log import AttemptLog, Changing
from goodstream.accounting.causes.coverage import Coverage
from goodstream.accounting.causes.stretches import loading_between
from goodstream.accounting.rows import NEVER_MS
from goodstream.accounting.thresholds import LOOK_BACK, MAX_DISPATCH_MS, MAX_QUEUED_STEPS, WARM_UP

# Enough to see two waits of a host that queues all that it can.
LONG_OPENING = WARM_UP + 2 * MAX_QUEUED_STEPS


@dataclass
class Boundaries:
    """Interval `i` lasts from boundary `i` to the next."""

    times: list[int]
    # The step that the device begins at each.
    steps: list[int]
    # By interval: its length less the covered time, and how long data was being loaded in it.
    free_ms: list[int]
    load_ms: list[int]
    # The intervals that hold covered time, and those in which the host waited for queued steps.
    with_covered: set[int]
    waits: set[int] = field(default_factory=set)
    # By boundary, how many steps the host was ahead, where it was.
    queued: dict[int, int] = field(default_factory=dict)
    # The pace of an attempt that opens with bursts, for until its intervals give one.
    opening_pace_ms: float = 0
    # The usual pace, with loads and without, by which bursts are told.
    usual: Changing[tuple[float, float]] = field(default_factory=lambda: Changing((0, 0)))
    # Pairs of a time, and the time until which events decide the boundaries that follow it.
    dependencies: list[tuple[int, int]] = field(default_factory=list)

    @classmethod
    def at(cls, times: list[int], steps: list[int], log: AttemptLog, coverage: Coverage) -> Self:
        free_ms = list(map(sub, times[1:], times))
        covered_ms = coverage.between(times)
        for index, overlap_ms in covered_ms.items():
            free_ms[index] -= overlap_ms
        return cls(times, steps, free_ms, loading_between(log.load_edges, times), set(covered_ms))


def less(values: list[int], parts: list[int]) -> list[int]:
    """Each value less its part. Most jobs have no such parts, and get the same list back."""
    return list(map(sub, values, parts)) if any(parts) else values


def strides_of(steps: list[int]) -> list[int]:
    """From each of some rising step numbers to the next. Most jobs log every step."""
    if steps and steps[-1] - steps[0] == len(steps) - 1:
        return [1] * (len(steps) - 1)
    return list(map(sub, steps[1:], steps))


def median(values: Sequence[float]) -> float:
    """Zero for no values. Importing `statistics` would cost `replay` more than all these calls."""
    if not values:
        return 0
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def opens_quickly(log: AttemptLog) -> bool:
    """Whether, loads aside, the first step events come as fast as a host dispatches steps."""
    first = log.earlier_steps + WARM_UP
    times = log.step_times[first : first + LOOK_BACK + 1]
    if len(times) < 2:
        return False
    lengths_ms = map(sub, times[1:], times)
    host_ms = list(map(sub, lengths_ms, loading_between(log.load_edges, times)))
    return median(host_ms) <= MAX_DISPATCH_MS


def opening_end_ms(log: AttemptLog) -> int:
    """The end of the opening: the first steps, which show how an attempt's boundaries are found."""
    last = log.earlier_steps + (LONG_OPENING if opens_quickly(log) else WARM_UP + LOOK_BACK)
    return log.step_times[last] if last < len(log.step_times) else NEVER_MS
