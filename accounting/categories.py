"""What a row can hold, beside the causes of badput. The strings are stored."""

# Followed by the event's name.
CUSTOM_PREFIX = "custom:"
# Followed by the name of a function that was compiled again.
RECOMPILING_PREFIX = "recompiling:"
# From a success to the next start.
PAUSE = "pause"

# Step work: productive if lineage keeps those steps, else wasted progress.
WORK = "work"
# What follows an interrupted attempt's last step entry: productive if kept, else recovery.
LAST_STEP = "last_step"
# The step that a running job is in.
UNDER_WAY = "under_way"
POSITIONED = frozenset({WORK, LAST_STEP})

# The causes and the categories above cover every millisecond once. These lie beside them.
ASYNC_LOADING = "async_loading"
ACTIVE_SLICES = "active_slices"
AVAILABLE_SLICES = "available_slices"
DISRUPTIONS = "disruptions"
SAVES = "saves"
DROPPED_EVENTS = "dropped_events"
LOST_EVENTS = "lost_events"
# Followed by the function's name.
RECOMPILATIONS_PREFIX = "recompilations:"
_MEASURES = frozenset(
    {
        ASYNC_LOADING,
        ACTIVE_SLICES,
        AVAILABLE_SLICES,
        DISRUPTIONS,
        SAVES,
        DROPPED_EVENTS,
        LOST_EVENTS,
    }
)


def is_measure(category: str) -> bool:
    return category in _MEASURES or category.startswith(RECOMPILATIONS_PREFIX)
