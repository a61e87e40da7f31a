"""The events' version, and the limits that senders and readers share. It imports nothing."""

EVENTS_VERSION = 1

# Dataflow's Streaming Engine reads Pub/Sub messages of up to 7 MB.
MAX_MESSAGE_BYTES = 5_000_000
# Jobs, flavors, custom events, and the keys and values of labels.
MAX_NAME_CHARS = 200
MAX_EVIDENCE_CHARS = 200
MAX_STEP = 10**12
MAX_CHIPS = 10**7
MAX_RANK = 2**20 - 1
# Of a rank's own time, in one summary.
MAX_RANK_SAMPLES = 32
MAX_TOKENS_PER_STEP = 10**11
MAX_FLOPS = 10**30
MAX_WINDOWS = 16
MAX_LABELS = 16
MAX_EXCLUDED = 16
# The year 2200. A later time is milliseconds given as seconds, or garbage.
MAX_TIME_SECONDS = 7_258_118_400
# The pipeline takes no older event. It is Pub/Sub's longest retention.
MAX_EVENT_AGE_SECONDS = 31 * 86_400
# Of one row of `sacct`: its hosts, the characters that name them, and an array's waiting tasks.
MAX_LISTED = 100_000
# From a job's submission to its end.
MAX_ALLOCATION_SECONDS = 5 * 365 * 86_400
# A save, a restore, a compilation, or a rank's own time in a step.
MAX_SPAN_SECONDS = 86_400

MAX_TEST_SECONDS = 30 * 86_400
MAX_SHARDS = 10_000
MAX_BASELINE_BYTES = 500_000_000
# Dataflow holds a value of up to 80 MB, and one flavor's baseline travels as one.
MAX_FLAVOR_BYTES = 75_000_000
# How far ahead of the clock a CI run may be dated.
MAX_RUN_AHEAD_SECONDS = 86_400

# A job whose name starts so is `goodstream probe`'s. It dies on purpose, and alarms no one.
PROBE_PREFIX = "goodstream-probe-"

# A pipeline further behind the clock than this is in a backlog, and its figures are stale.
MAX_LAG_SECONDS = 300

# How long the bucket keeps events and totals, unless it is told otherwise.
DEFAULT_ARCHIVE_DAYS = 90
DEFAULT_TOTALS_DAYS = 730

DEFAULT_WINDOWS_SECONDS = (3_600, 86_400, 259_200, 432_000)


def check_range(what: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:
        raise ValueError(f"{what} must be from {least} to {most}, not {value}")
