"""How a pipeline notices another, which would overwrite its objects or take half of its events.

Cloud Storage has no lock that a crash releases, so each looks for the other's heartbeat in the
bucket. Two on one subscription may share nothing else, and Pub/Sub does not say who reads it. So
each also announces its ID on the topic. Like the events, some of those messages go to the other.
"""

import logging
import random
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import orjson
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.pubsub_v1 import PublisherClient, SubscriberClient

from goodstream.pipeline.pubsub import ONE_TRY, TRANSIENT, connect
from goodstream.protos.health_pb2 import Health, HealthProgress
from goodstream.protos.limits import MAX_LAG_SECONDS

# Announcements reach the heartbeat among the rejects, under this name, which no object has.
ANNOUNCEMENT = "beacon"

_ANNOUNCEMENTS_PER_HEARTBEAT = 3
_MAX_PAUSE_SECONDS = 0.5
# A pipeline's last announcements can be published a moment after the next has started.
_HANDOVER_SECONDS = 10

_log = logging.getLogger(__name__)
# A Pub/Sub that hangs must not hold up the heartbeat.
_sender = ThreadPoolExecutor(1, thread_name_prefix="announce")
_refused: set[str] = set()


def take_identity(progress: HealthProgress, now: float) -> None:
    """For a pipeline whose `health` is still what an earlier one, or an earlier release, left."""
    progress.foreign_seconds = progress.health.as_of
    progress.health.pipeline_id = uuid.uuid4().hex
    progress.health.has_rival = progress.health.shares_subscription = False
    progress.started_seconds = now


def note_stored_heartbeat(progress: HealthProgress, stored: Health, now: float) -> None:
    """One from another pipeline may be its last, after a crash or in a drain. A second is not."""
    health = progress.health
    was_seen_lately = now - progress.foreign_seen_seconds <= MAX_LAG_SECONDS
    is_foreign = stored.pipeline_id != health.pipeline_id
    if is_foreign and stored.as_of > progress.foreign_seconds:
        progress.foreign_seconds = stored.as_of
        progress.foreign_seen_seconds = 0 if stored.stopped else now
        health.has_rival = not stored.stopped and (was_seen_lately or stored.has_rival)
    elif not was_seen_lately:
        health.has_rival = False


def note_announcements(
    progress: HealthProgress, received: Iterable[Health.Reject], subscription: str, now: float
) -> None:
    """An old one is from the pipeline that ran before this one."""
    health = progress.health
    for each in received:
        is_foreign = sender_of(each.cause, subscription) not in (None, health.pipeline_id)
        if is_foreign and each.time > progress.started_seconds + _HANDOVER_SECONDS:
            progress.announced_seconds = max(progress.announced_seconds, each.time)
    health.shares_subscription = now - progress.announced_seconds <= MAX_LAG_SECONDS
    health.has_rival |= health.shares_subscription


def is_announcement(data: bytes) -> bool:
    return data.startswith(b'{"goodstream_pipeline":')


def sender_of(announcement: str, subscription: str) -> str | None:
    """The pipeline's ID, if it reads that subscription and not another of the topic."""
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(announcement):
            case {"goodstream_pipeline": str(sender), "subscription": read} if read == subscription:
                return sender
    return None


def announce(subscription: str, pipeline_id: str) -> None:
    """Returns at once."""
    data = orjson.dumps({"goodstream_pipeline": pipeline_id, "subscription": subscription})
    _sender.submit(_publish, subscription, data)


def _publish(subscription: str, data: bytes) -> None:
    try:
        client, topic = _topic_of(subscription)
        for _ in range(_ANNOUNCEMENTS_PER_HEARTBEAT):
            # In step with the pulls, each could go to the same reader.
            time.sleep(random.uniform(0, _MAX_PAUSE_SECONDS))
            client.publish(topic=topic, messages=[{"data": data}], **ONE_TRY)
    except TRANSIENT:
        return  # The next heartbeat tries again.
    except (GoogleAPIError, GoogleAuthError) as error:
        if subscription not in _refused:
            _refused.add(subscription)
            _log.warning(
                "a second pipeline on %s would not notice this one. That needs roles/pubsub.viewer "
                "on the subscription and roles/pubsub.publisher on its topic: %s",
                subscription,
                error,
            )


@cache
def _topic_of(subscription: str) -> tuple[Any, str]:
    with connect(SubscriberClient) as client:
        topic = client.get_subscription(subscription=subscription, **ONE_TRY).topic
    return connect(PublisherClient), topic
