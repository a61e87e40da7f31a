"""What a row or a tally can hold, beside the causes of badput. The strings are stored."""

from goodstream.common.causes import Cause

# Followed by the event's name.
CUSTOM_PREFIX = "custom:"
# Followed by the name of a function that was compiled again.
RECOMPILING_PREFIX = "recompiling:"
# From the end of a job that nothing waited for to the next start. It is outside elapsed time.
PAUSE = "pause"

# Step work: productive if those steps survive, else WASTED.
WORK = "work"
WASTED = Cause.WASTED_PROGRESS.value
# What follows an interrupted attempt's last step event: productive if it survives, else outage.
LAST_STEP = "last_step"
# The step that a running job is in.
UNDER_WAY = "under_way"
POSITIONED = frozenset({WORK, LAST_STEP})
# In a tally, what is left of those three.
PRODUCTIVE = "productive"

# The causes and the categories above cover every millisecond once. These measures lie beside them.
ASYNC_LOADING = "async_loading"
ACTIVE_SLICES = "active_slices"
AVAILABLE_SLICES = "available_slices"
DISRUPTIONS = "disruptions"
SAVES = "saves"
DROPPED_EVENTS = "dropped_events"
LOST_EVENTS = "lost_events"
# Followed by the function's name.
RECOMPILATIONS_PREFIX = "recompilations:"
# Followed by the reason.
FAILURE_PREFIX = "failure:"
# What the mean rank waited for the slowest, and what steps took beyond their usual time.
IMBALANCE = "imbalance"
SLOW = "slow"
# Followed by a rank, a space and its host: what that straggler cost.
STRAGGLER_PREFIX = "straggler:"

# Only tallies have these measures. Steps are counted in positions.
KEPT_STEPS = "kept_steps"
LOST_STEPS = "lost_steps"
# From one step to the next, whether or not the work survived.
TIMED_MS = "timed_ms"
TIMED_STEPS = "timed_steps"
# The elapsed time of a run that has no goodput.
NO_GOODPUT = "no_goodput"
# The productive time of a run that records no loads, and loading that the device may have awaited.
WITHOUT_LOADS = "without_loads"
UNMEASURED_LOADING = "unmeasured_loading"
# Surviving tokens, in thousandths. The time in which a step's are known, and the other steps.
TOKENS = "tokens"
WITH_TOKENS = "with_tokens"
STEPS_WITHOUT_TOKENS = "steps_without_tokens"
# The TIMED_MS for which FLOPs and the chips' peak are known, and what it would be at that peak.
WITH_FLOPS = "with_flops"
AT_PEAK_MICROS = "at_peak_micros"
# Followed by a category: how much of it is left out of elapsed time.
EXCLUDED_PREFIX = "excluded:"
# Followed by a field of `Hours`: milliseconds times chips, or milliseconds on an unknown number.
CHIPS_PREFIX = "chips:"
NO_CHIPS_PREFIX = "no_chips:"

_MEASURES = frozenset(
    {ASYNC_LOADING, ACTIVE_SLICES, AVAILABLE_SLICES, DISRUPTIONS, SAVES, DROPPED_EVENTS}
    | {LOST_EVENTS, KEPT_STEPS, LOST_STEPS, TIMED_MS, TIMED_STEPS, NO_GOODPUT, WITHOUT_LOADS}
    | {UNMEASURED_LOADING, IMBALANCE, SLOW, TOKENS, WITH_TOKENS, STEPS_WITHOUT_TOKENS, WITH_FLOPS}
    | {AT_PEAK_MICROS}
)
_MEASURE_PREFIXES = (
    RECOMPILATIONS_PREFIX,
    FAILURE_PREFIX,
    STRAGGLER_PREFIX,
    EXCLUDED_PREFIX,
    CHIPS_PREFIX,
    NO_CHIPS_PREFIX,
)


def is_measure(category: str) -> bool:
    return category in _MEASURES or category.startswith(_MEASURE_PREFIXES)


def is_of_speed(category: str) -> bool:
    return category in (IMBALANCE, SLOW) or category.startswith(STRAGGLER_PREFIX)


def cause_of(category: str) -> str:
    """Of a category of badput."""
    if category.startswith(CUSTOM_PREFIX):
        return Cause.CUSTOM.value
    return Cause.PROGRAM_STARTUP.value if category.startswith(RECOMPILING_PREFIX) else category
