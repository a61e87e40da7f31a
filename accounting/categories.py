"""What a row can hold, beside the causes of badput. The strings are stored."""

# Followed by the event's name.
CUSTOM_PREFIX = "custom:"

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
MEASURES = frozenset(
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
