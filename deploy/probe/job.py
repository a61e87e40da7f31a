"""The synthetic job: its events, and the objects that it leaves in the bucket."""

import secrets
import time

from goodstream.common.causes import Cause
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import PROBE_PREFIX
from goodstream.storage import layout
from goodstream.storage.bucket import Bucket
from goodstream.trainers.delivery.destination import Destination, DestinationError

Event = EventBatch.Event

_RUN_SECONDS = 10
_HEARTBEAT_SECONDS = 5
_END_AHEAD_SECONDS = 5
_END_TRIES = 4


def new_name() -> str:
    return f"{PROBE_PREFIX}{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def publish_start(topic: Destination, job: str, timeout_seconds: float) -> None:
    """It started a moment ago and promised heartbeats, and this is its last."""
    now = time.time()
    # With no step and every cause left out, it has no elapsed time for totals or a fleet to count.
    settings = EventBatch.JobSettings(
        heartbeat_micros=_micros(_HEARTBEAT_SECONDS), excluded=Cause, skip_windows=True
    )
    started_micros = _micros(now - _RUN_SECONDS)
    events = [
        Event(kind=Event.SETTINGS, time_micros=started_micros, settings=settings),
        Event(kind=Event.JOB_START, time_micros=started_micros),
        Event(kind=Event.HEARTBEAT, time_micros=_micros(now)),
    ]
    topic.send(EventBatch(job=job, events=events), timeout_seconds)


def publish_end(topic: Destination, job: str) -> float:
    """Returns the end's time. Raises DestinationError.

    A job ticks until its figures are as of its newest message. The end is dated after its own
    publishing, so the first tick that reaches it is the last, and nothing is written afterwards.
    """
    tries = 0
    while True:
        # A ledger keeps no finer time than milliseconds.
        end_at = round(time.time() + _END_AHEAD_SECONDS, 1)
        end = Event(kind=Event.JOB_END, time_micros=_micros(end_at), outcome=Event.SUCCEEDED)
        try:
            topic.send(EventBatch(job=job, events=[end]), _END_AHEAD_SECONDS)
            return end_at
        except DestinationError:
            tries += 1
            if tries == _END_TRIES:
                raise


def jobs_in(bucket: Bucket) -> list[str]:
    names = bucket.list(layout.JOBS + PROBE_PREFIX)
    return [name.removeprefix(layout.JOBS).removesuffix(".json") for name in names]


def delete_objects(bucket: Bucket, job: str) -> None:
    """The snapshot goes last, since that is how a job is found to try again."""
    bucket.write(layout.removed(job), b"", time.time())
    for name in *bucket.list(layout.archive_of(job)), layout.ledger(job), layout.job_snapshot(job):
        bucket.delete(name)


def _micros(seconds: float) -> int:
    return round(seconds * 1_000_000)
