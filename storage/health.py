"""Whether the pipeline's figures are fresh, and each job's, going by the heartbeat."""

from contextlib import suppress

from goodstream.accounting.states import OVER
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.common.formatting import format_duration
from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.protos.snapshot_pb2 import DataWarning, JobSnapshot
from goodstream.storage import layout
from goodstream.storage.bucket import Bucket
from goodstream.storage.snapshots import parse_snapshot

# The kind of a frozen snapshot's warning, and the word that views show for its state.
STALE = "stale"

# The tick and the grace period of a pipeline whose heartbeat does not give them.
_USUAL_SECONDS = 60
# For a write to get through the sink's longest back-off.
_DELIVERY_SECONDS = 60


def last_heartbeat(bucket: Bucket) -> Health | None:
    """None if it is missing or damaged. Raises BucketError."""
    with suppress(ValueError):
        return parse_snapshot(Health, bucket.read(layout.HEALTH) or b"")
    return None


def is_stale(health: Health, now_seconds: float) -> bool:
    off_seconds = max(_silence(health, now_seconds), health.lag_seconds, health.as_of - now_seconds)
    return health.stopped or health.has_rival or off_seconds > MAX_LAG_SECONDS


def freshness(health: Health, now_seconds: float) -> str:
    ago, lag = format_duration(_silence(health, now_seconds)), format_duration(health.lag_seconds)
    if health.stopped:
        return f"Pipeline: stopped {ago} ago. The figures are not being updated."
    line = f"Pipeline: last heartbeat {ago} ago, {lag} behind the stream."
    if health.as_of - now_seconds > MAX_LAG_SECONDS:
        ahead = format_duration(health.as_of - now_seconds)
        line = f"Pipeline: its heartbeat is dated {ahead} ahead of this machine's clock."
    if health.has_rival:
        return f"{line} {second_pipeline_words(health)}"
    return f"{line} The figures are stale." if is_stale(health, now_seconds) else line


def second_pipeline_words(health: Health) -> str:
    if health.shares_subscription:
        return (
            f"Two pipelines are reading the subscription {health.subscription}. Each sees only "
            "part of the events, so no figure can be trusted. Stop one."
        )
    return (
        "Two pipelines are writing to this bucket. Each sees only part of the events and "
        "overwrites the other's figures, so none can be trusted. Stop one."
    )


def given_up_at(snapshot: JobSnapshot) -> float:
    """When its ticks stop, if it stays silent."""
    return snapshot.last_event_at + ABANDON_MS / 1_000


def is_ticking(snapshot: JobSnapshot) -> bool:
    """Whether another snapshot is due. None is for a job that is over or was given up on."""
    return snapshot.state not in OVER and snapshot.as_of < given_up_at(snapshot)


def tick_timeout_seconds(health: Health) -> float:
    """The longest that a sound pipeline leaves a job's snapshot as it is. It may skip one tick."""
    tick_seconds = health.tick_seconds if health.HasField("tick_seconds") else _USUAL_SECONDS
    return 2 * tick_seconds + _DELIVERY_SECONDS


def is_frozen(snapshot: JobSnapshot, health: Health, now_seconds: float) -> bool:
    """Whether a newer snapshot should have come. Read the heartbeat before the snapshot."""
    grace_seconds = health.grace_seconds if health.HasField("grace_seconds") else _USUAL_SECONDS
    reached_seconds = now_seconds if is_stale(health, now_seconds) else health.as_of
    return is_ticking(snapshot) and (
        reached_seconds - snapshot.as_of > grace_seconds + tick_timeout_seconds(health)
        or snapshot.as_of - now_seconds > MAX_LAG_SECONDS
    )


def mark_if_frozen(snapshot: JobSnapshot, health: Health, now_seconds: float) -> None:
    """It also gets a warning, unless the whole pipeline is stale, which views say once."""
    snapshot.stale = is_frozen(snapshot, health, now_seconds)
    if is_stale(health, now_seconds):
        # A job that had stopped ticking may have started again, unseen.
        silence = _silence(health, now_seconds) + health.lag_seconds
        snapshot.stale |= not is_ticking(snapshot) and silence > tick_timeout_seconds(health)
        return
    if not snapshot.stale:
        return
    age = format_duration(abs(now_seconds - snapshot.as_of))
    if snapshot.as_of > now_seconds:
        words = f"it is dated {age} ahead of this machine's clock."
    else:
        words = f"it is {age} old, though the pipeline is running. The rejects or its log say why."
    snapshot.warnings.insert(0, DataWarning(kind=STALE, message=f"stale snapshot: {words}"))


def stale_warning(snapshot: JobSnapshot) -> str | None:
    return next((each.message for each in snapshot.warnings if each.kind == STALE), None)


def _silence(health: Health, now_seconds: float) -> float:
    return max(now_seconds - health.as_of - health.lag_seconds, 0)
