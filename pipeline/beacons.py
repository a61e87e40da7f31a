"""The messages by which two pipelines on one subscription find each other.

Pub/Sub does not say who else reads a subscription, and the two may share nothing else. So each
publishes its ID to the topic. Like the events, some of those then go to the other.
"""

import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import orjson
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.pubsub_v1 import PublisherClient, SubscriberClient

from goodstream.pipeline.pubsub import ONE_TRY, TRANSIENT, connect

# Beacons reach the heartbeat among the rejects, under this name, which no object has.
BEACON = "beacon"

# An earlier release takes it for someone else's log entry, and skips it.
_LEAD = b'{"goodstream_pipeline":'
_PER_HEARTBEAT = 3
_MAX_PAUSE_SECONDS = 0.5

_log = logging.getLogger(__name__)
# A Pub/Sub that hangs must not hold up the heartbeat.
_sender = ThreadPoolExecutor(1, thread_name_prefix="beacons")
_refused: set[str] = set()


def is_beacon(data: bytes) -> bool:
    return data.startswith(_LEAD)


def sender_of(beacon: str, subscription: str) -> str | None:
    """The pipeline's ID, if it reads that subscription and not another of the topic."""
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(beacon):
            case {"goodstream_pipeline": str(sender), "subscription": read} if read == subscription:
                return sender
    return None


def send_beacons(subscription: str, pipeline_id: str) -> None:
    """Returns at once."""
    data = orjson.dumps({"goodstream_pipeline": pipeline_id, "subscription": subscription})
    _sender.submit(_publish, subscription, data)


def _publish(subscription: str, data: bytes) -> None:
    try:
        client, topic = _topic_of(subscription)
        for _ in range(_PER_HEARTBEAT):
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
