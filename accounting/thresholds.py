"""The numbers that several rules share."""

from goodstream.accounting.rows import DAY_MS, MINUTE_MS, SECOND_MS

# An attempt's first intervals may hold compilation.
WARM_UP = 5
# How many earlier intervals say what is usual, and how many later ones.
LOOK_BACK = 20
LOOK_AHEAD = 5
# A job is stalled once a step has taken longer than this, and this many times what is due.
STALL_MS = MINUTE_MS
STALL_FACTOR = 3
# However quick the steps, so much of an excess is work. The second is with the device's clock.
TOLERANCE_MS = 5 * SECOND_MS
MEASURED_TOLERANCE_MS = STALL_MS // 2
# A host takes no longer than this to hand a step to the device, and queues no more steps.
MAX_DISPATCH_MS = 250
MAX_QUEUED_STEPS = 500
# A compile, a restore or an evaluation may be silent for this long before it alarms anyone.
SILENCE_TIMEOUT_MS = 30 * MINUTE_MS
# Steps may go on for this long after a notice to stop.
STEPS_AFTER_NOTICE_MS = 15 * MINUTE_MS
# A clock that is further off is warned of: the default grace period no longer covers it.
MAX_SKEW_MS = MINUTE_MS
# A job that has been silent for this long is abandoned.
ABANDON_MS = DAY_MS


def beyond_tolerance(excess_ms: float, tolerance_ms: float) -> int:
    """None of an excess that is within the tolerance, and all of one that is twice as large.

    In between the share rises evenly, so that no figure jumps where a threshold is crossed.
    """
    return round(max(min(2 * (excess_ms - tolerance_ms), excess_ms), 0))


def fading(value: float, full: float, none: float) -> float:
    """A weight that falls evenly from one to zero as the value goes from `full` to `none`."""
    weight = (value - none) / (full - none)
    return 1 if weight > 1 else 0 if weight < 0 else weight
