"""Two pipelines on one bucket overwrite each other, and on one subscription share its events.

A folder is locked, so the second does not start. Cloud Storage has no lock that a crash releases,
so there each pipeline looks for the other's heartbeat. On a subscription it looks for its beacons.
"""

import fcntl
import logging
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from goodstream.protos.health_pb2 import Health, HealthProgress
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.storage.bucket import BucketError

# Hidden, so that it is no object of the bucket.
_LOCK_NAME = ".pipeline-lock"
# A pipeline's last beacons can be published a moment after the next has started.
_HANDOVER_SECONDS = 10

_log = logging.getLogger(__name__)


@contextmanager
def sole_writer(bucket: str) -> Iterator[None]:
    """Raises BucketError if the bucket is a folder that another pipeline is using."""
    with ExitStack() as stack:
        if "://" not in bucket:
            try:
                lock = stack.enter_context((Path(bucket) / _LOCK_NAME).open("a"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BucketError(
                    f"another pipeline (`goodstream up` or `run`) is writing to {bucket}, and two "
                    "would overwrite each other's figures: stop that one first"
                ) from None
            except OSError as error:
                _log.warning("cannot lock %s against a second pipeline: %s", bucket, error.strerror)
        yield


def take_identity(progress: HealthProgress, now: float) -> None:
    """For a pipeline whose `health` is still what an earlier one, or an earlier release, left."""
    progress.foreign_seconds = progress.health.as_of
    progress.health.pipeline_id = uuid.uuid4().hex
    progress.health.has_rival = progress.health.shares_subscription = False
    progress.started_seconds = now


def look_for_rival(progress: HealthProgress, stored: Health, now: float) -> None:
    """`stored` is the bucket's heartbeat.

    One from a stranger may be the last of a pipeline that crashed or is draining. A second is not.
    """
    health = progress.health
    was_seen_lately = now - progress.foreign_seen_seconds <= MAX_LAG_SECONDS
    is_foreign = stored.pipeline_id != health.pipeline_id
    if is_foreign and stored.as_of > progress.foreign_seconds:
        progress.foreign_seconds = stored.as_of
        progress.foreign_seen_seconds = 0 if stored.stopped else now
        health.has_rival = not stored.stopped and (was_seen_lately or stored.has_rival)
    elif not was_seen_lately:
        health.has_rival = False


def note_beacons(
    progress: HealthProgress, senders: Iterable[tuple[str, float]], now: float
) -> None:
    """`senders` has each beacon's pipeline and publish time. An old one is a predecessor's."""
    health = progress.health
    for sender, seconds in senders:
        if sender != health.pipeline_id and seconds > progress.started_seconds + _HANDOVER_SECONDS:
            progress.foreign_beacon_seconds = max(progress.foreign_beacon_seconds, seconds)
    health.shares_subscription = now - progress.foreign_beacon_seconds <= MAX_LAG_SECONDS
    health.has_rival |= health.shares_subscription
