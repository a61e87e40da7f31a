"""Pulls from a subscription for the local runner, and says how far the stream has been read."""

import logging
import time
from contextlib import suppress
from typing import Any

from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MAX_TIMESTAMP, MIN_TIMESTAMP, Timestamp
from google.api_core import exceptions
from google.pubsub_v1 import SubscriberClient

from goodstream.local.leases import Leases
from goodstream.pipeline.pubsub import ONE_TRY, TRANSIENT, connect

_MESSAGES_PER_PULL = 500
_PULL_RETRY_SECONDS = 1
# A round of the graph costs about the same for one message or a hundred, so let them add up.
_PULL_EVERY_SECONDS = 0.5

_log = logging.getLogger(__name__)


class Reader:
    """Once it has read all that was published before `drain_at`, its watermark is infinite."""

    def __init__(self, subscription: str) -> None:
        self.watermark = MIN_TIMESTAMP
        self.drain_at = MAX_TIMESTAMP
        self._subscription = subscription
        self._next_pull_at = 0.0
        self._failing = False
        self._client = connect(SubscriberClient)
        self.leases = Leases(self._client, subscription)

    def pull(self) -> list[Any]:
        """Timed payloads. The watermark moves to the newest of them, or if none to the clock."""
        time.sleep(max(self._next_pull_at - time.monotonic(), 0))
        self._next_pull_at = time.monotonic() + _PULL_EVERY_SECONDS
        asked_at = Timestamp.now()
        try:
            received = self._received()
        except TRANSIENT as error:
            if not self._failing:
                _log.warning(
                    "cannot pull from %s: %s; trying again", self._subscription, error.message
                )
            self._failing = True
            time.sleep(_PULL_RETRY_SECONDS)
            return []
        was_failing, self._failing = self._failing, False
        if was_failing and not received:
            # Pub/Sub may have come back only after that Pull.
            return []
        self.leases.add(received)
        values = [
            GlobalWindows.windowed_value(
                each.message.data, Timestamp(micros=each.message.publish_time.ToMicroseconds())
            )
            for each in received
        ]
        # The service's clock may be ahead, and a watermark past ours would pass for a drain.
        reached = min(max((value.timestamp for value in values), default=asked_at), Timestamp.now())
        if values and float(asked_at - reached) > _PULL_EVERY_SECONDS:
            self._next_pull_at = 0.0  # A backlog.
        self.watermark = MAX_TIMESTAMP if reached >= self.drain_at else max(self.watermark, reached)
        return values

    def _received(self) -> Any:
        try:
            response = self._client.pull(
                subscription=self._subscription, max_messages=_MESSAGES_PER_PULL, **ONE_TRY
            )
        except exceptions.DeadlineExceeded:
            # An idle Pub/Sub holds a Pull as one that hangs does, but it answers other calls.
            with suppress(exceptions.PermissionDenied, exceptions.MethodNotImplemented):
                self._client.get_subscription(subscription=self._subscription, **ONE_TRY)
            return []
        return type(response).pb(response).received_messages
