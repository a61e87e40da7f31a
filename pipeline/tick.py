"""A tick's policy, as pure functions.

A point in Cloud Monitoring cannot be corrected, so a tick would rather say nothing than something
false. Ticks follow publish time, so a backlog delays them instead of making every job look dead,
and one that is far too late reports nothing. One that is ahead of the clock belongs to a drain: it
saves the ledger and stops. Ticks also stop once a job has finished, or has been silent for a day.
"""

from dataclasses import dataclass
from enum import Enum, auto

from goodstream.pipeline.settings import Settings
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.protos.stream_pb2 import KeyProgress, Report

# Only a drain takes the watermark this far past the clock. The margin is for clocks that differ.
DRAIN_MARGIN_SECONDS = 30


class Timing(Enum):
    """How a timer's own time compares with the clock when it fires."""

    TIMELY = auto()
    # Far behind: there is a backlog, or the laptop slept.
    LATE = auto()
    # Ahead: the pipeline is being drained.
    DRAINING = auto()


def timing_of(
    due_seconds: float, now: float, margin_seconds: float = DRAIN_MARGIN_SECONDS
) -> Timing:
    if due_seconds - now > margin_seconds:
        return Timing.DRAINING
    return Timing.LATE if now - due_seconds > MAX_LAG_SECONDS else Timing.TIMELY


def tick_timing(progress: KeyProgress, now: float, settings: Settings) -> Timing:
    # A margin wider than the grace period would let a drain publish the future.
    margin_seconds = min(max(settings.grace_seconds / 2, 1), DRAIN_MARGIN_SECONDS)
    return timing_of(progress.due_ms / 1_000, now, margin_seconds)


def tick_as_of(progress: KeyProgress, settings: Settings) -> float:
    """The time that the tick's figures describe."""
    return progress.due_ms / 1_000 - settings.grace_seconds


@dataclass(frozen=True)
class Finding:
    """What the key's account said at this tick.

    Attributes:
        report: Its snapshot, if anything had happened by then.
        stopped: Its snapshot says something that missing events could make false.
        idle: Its figures stay as they are until another batch arrives.
        is_live: A new pipeline would resume its ticks, going by that snapshot.
        backup_seconds: The least time that it wants between two backups.
    """

    report: Report | None = None
    stopped: bool = False
    idle: bool = False
    is_live: bool = False
    backup_seconds: float = 0


@dataclass(frozen=True)
class Decision:
    """What a tick does.

    Attributes:
        publish: Send the snapshot to the sinks.
        back_up: Write the account to the bucket.
        last: Clear the key's state and stop ticking, once the account is backed up.
        next_after_seconds: Otherwise the next tick is the key's first after this time.
    """

    publish: bool
    back_up: bool
    last: bool
    next_after_seconds: float


def decide(progress: KeyProgress, now: float, finding: Finding, settings: Settings) -> Decision:
    """`progress` takes in this tick's batches, but its `fired_seconds` is the last tick's."""
    due_seconds = progress.due_ms / 1_000
    timing = tick_timing(progress, now, settings)
    # The grace period can hide the newest events, such as a job's end, from this tick.
    has_seen_all = tick_as_of(progress, settings) >= progress.newest_published_seconds
    # A drain abandons a backlog and fires the ticks in a rush, and running jobs then look dead.
    # So such a tick is never the first to say that a job has stopped.
    is_rushed = now - progress.fired_seconds < settings.tick_seconds / 2
    is_doubtful = is_rushed and has_seen_all and finding.stopped and not progress.stopped

    publish = timing is Timing.TIMELY and not is_doubtful
    last = timing is Timing.DRAINING or (publish and has_seen_all and finding.idle)
    is_backup_due = due_seconds - progress.backed_up_seconds >= finding.backup_seconds
    return Decision(
        publish=publish,
        back_up=progress.needs_backup and (is_backup_due or last),
        last=last,
        # Ticks that a backlog missed are not made up.
        next_after_seconds=now if timing is Timing.LATE else due_seconds,
    )
