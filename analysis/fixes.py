"""What to fix first in a fleet: its largest losses, each with one job or one host to look at."""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from goodstream.analysis.grouping import Filters, usage_by
from goodstream.analysis.hosts import HostRow
from goodstream.analysis.prices import Prices
from goodstream.analysis.usage import Hours, JobDay, Usage
from goodstream.analysis.words import in_words
from goodstream.common.causes import Cause
from goodstream.common.reasons import Reason

_FIXES_SHOWN = 3
_ACTIONS: dict[str, str] = {
    Cause.WASTED_PROGRESS: "Save checkpoints more often, or fail less",
    Cause.RECOVERY: "Restart sooner after a failure",
    Cause.DATA_LOADING_SYNC: "Speed up the input pipeline",
    Cause.PROGRAM_STARTUP: "Cache compilation",
    Cause.SAVE: "Save checkpoints in the background, or less often",
    Cause.RESTORE: "Restore checkpoints faster",
    Cause.TRAINING_PREP: "Shorten the start-up",
    Cause.TPU_INITIALIZATION: "Shorten the start-up",
    Cause.CUSTOM: "Spend less time on evaluations and other custom events",
    Cause.STALL: "Find out why steps stall",
    Cause.DIVERGED: "Stop the job when its loss diverges",
}
_ANY_ACTION = "Find out where the time goes"


class Fix(NamedTuple):
    """Attributes:

    subject: the job or the host.
    loss: in words.
    usage: its total is what was lost.
    filters: select that loss.
    """

    action: str
    subject: str
    loss: str
    usage: Usage
    filters: Filters


def first_fixes(days: Sequence[JobDay], hosts: Sequence[HostRow], prices: Prices) -> list[Fix]:
    """The dearest first if all have a price, and else those with the most chip-hours."""
    losing = [day for day in days if day.usage.main_hours.lost or day.usage.main_hours.slow]
    fixes = [*_of_causes(losing, prices), *_of_speed(losing, prices), *_of_hosts(hosts, prices)]
    with_chips = [each.usage for each in fixes if each.usage.chip_hours.total]
    by_money = bool(prices) and not any(math.isnan(each.cost) for each in with_chips)

    def size(fix: Fix) -> tuple[float, ...]:
        usage = fix.usage
        return usage.cost if by_money else 0, usage.chip_hours.total, usage.main_hours.total

    return heapq.nlargest(_FIXES_SHOWN, (e for e in fixes if e.usage.main_hours.total), key=size)


def _of_causes(days: Sequence[JobDay], prices: Prices) -> Iterator[Fix]:
    for usage in usage_by(days, ("job", "cause"), prices):
        job, cause = usage.key
        if usage.main_hours.lost:
            action = _ACTIONS.get(cause, _ANY_ACTION)
            yield Fix(action, job, in_words(cause), usage, {"job": job, "cause": cause})


def _of_speed(days: Sequence[JobDay], prices: Prices) -> Iterator[Fix]:
    for usage in usage_by(days, ("job", "part"), prices):
        job, part = usage.key
        if part == "slow":
            hours = usage.main_hours
            blamed = (host for host, own in hours.by_straggler.items() if own > hours.total / 2)
            host = next(blamed, "")
            action = f"Find out why {host} is slow" if host else "Find out what slowed its steps"
            yield Fix(action, job, "Slow steps", usage, {"job": job, "part": part})


def _of_hosts(hosts: Sequence[HostRow], prices: Prices) -> Iterator[Fix]:
    """The same time is in the wasted steps and the outages of the jobs that they failed."""
    for row in hosts:
        if row.fails_too_often:
            host = row.usage.group
            losses = [
                (each.lost_chip_hours or 0, each.accelerator_type)
                for each in row.usage.interruptions
                if each.reason == Reason.HARDWARE
            ]
            usage = Usage(chip_hours=Hours(sum(hours for hours, _ in losses)))
            usage.cost = sum(prices.cost(*each) for each in losses)
            action = "Take the host out of service"
            yield Fix(action, host, "Hardware failures", usage, {"host": host})
