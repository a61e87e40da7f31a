"""Two pipelines on one bucket overwrite each other, and on one subscription share its events.

A folder is locked, so the second does not start. Cloud Storage has no lock that a crash releases,
so there each pipeline looks for the other's heartbeat.
"""

import fcntl
import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from goodstream.protos.health_pb2 import Health, HealthProgress
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.results.health import RIVAL_WORDS
from goodstream.transport.bucket import BucketError

# Hidden, so that it is no object of the bucket.
_LOCK_NAME = ".pipeline-lock"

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


def take_identity(progress: HealthProgress) -> None:
    """For a pipeline whose `health` is still what an earlier one, or an earlier release, left."""
    progress.foreign_seconds = progress.health.as_of
    progress.health.pipeline_id = uuid.uuid4().hex
    progress.health.has_rival = False


def look_for_rival(progress: HealthProgress, stored: Health, now: float) -> None:
    """`stored` is the bucket's heartbeat.

    One from a stranger may be the last of a pipeline that crashed or is draining. A second is not.
    """
    health, had_rival = progress.health, progress.health.has_rival
    was_seen_lately = now - progress.foreign_seen_seconds <= MAX_LAG_SECONDS
    is_foreign = stored.pipeline_id != health.pipeline_id
    if is_foreign and stored.as_of > progress.foreign_seconds:
        progress.foreign_seconds = stored.as_of
        progress.foreign_seen_seconds = 0 if stored.stopped else now
        health.has_rival = not stored.stopped and (was_seen_lately or stored.has_rival)
    elif not was_seen_lately:
        health.has_rival = False
    if health.has_rival and not had_rival:
        _log.error(RIVAL_WORDS)
    elif had_rival and not health.has_rival:
        _log.warning("the other pipeline has stopped; `goodstream rebuild` mends a job's figures")
