"""The numbers that several rules share."""

from goodstream.accounting.rows import DAY_MS, MINUTE_MS

# An attempt's first intervals may hold compilation.
WARM_UP = 5
# How many earlier intervals say what is usual, and how many later ones.
LOOK_BACK = 20
LOOK_AHEAD = 5
# An interval is a stall when it takes longer than this, and this many times what is due.
STALL_MS = MINUTE_MS
STALL_FACTOR = 3
# A host takes no longer than this to hand a step to the device, and queues no more steps.
MAX_DISPATCH_MS = 250
MAX_QUEUED_STEPS = 500
# A compile, a restore or an evaluation may be silent for this long before it alarms anyone.
PATIENCE_MS = 30 * MINUTE_MS
# Steps may go on for this long after a notice to stop.
STEPS_AFTER_NOTICE_MS = 15 * MINUTE_MS
# A clock that is further off is warned of: the default grace period no longer covers it.
MAX_SKEW_MS = MINUTE_MS
# A job that has been silent for this long is abandoned.
ABANDON_MS = DAY_MS
