"""A Pub/Sub service with one topic and one subscription, for Google's own clients.

It keeps a message on disk until it is acknowledged, and delivers all that it has after a restart.
"""

import itertools
import sqlite3
import time
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import types

from goodstream.local.disk import Disk
from goodstream.local.service import PROJECT, StoredService

TOPIC = f"projects/{PROJECT}/topics/goodstream"
SUBSCRIPTION = f"projects/{PROJECT}/subscriptions/goodstream"

# Pub/Sub's own limits and default deadline.
_MAX_REQUEST_BYTES = 10_000_000
_MAX_MESSAGES = 1_000
_ACK_DEADLINE_SECONDS = 10
_MAX_PULL_BYTES = 3_000_000
_MAX_RESUMING_BYTES = 100_000_000
_MAX_LOG_BYTES = 2**31

_SCHEMA = """
CREATE TABLE IF NOT EXISTS messages_v1 (id INTEGER PRIMARY KEY AUTOINCREMENT, message BLOB)
"""


class Broker(StoredService):
    """Set PUBSUB_EMULATOR_HOST to `host`, publish to TOPIC and pull from SUBSCRIPTION."""

    def __init__(self, folder: Path, port: int = 0, disk: Disk | None = None) -> None:
        self._open(folder / "pubsub.sqlite", _SCHEMA)
        (page_bytes,) = self._database.execute("PRAGMA page_size").fetchone()
        self._database.execute(f"PRAGMA max_page_count = {_MAX_LOG_BYTES // page_bytes}")
        self._disk = disk or Disk(folder)
        self._was_held = False
        self._delivered_through = 0
        self._deadline_by_id: dict[int, float] = {}
        super().__init__(
            "Pub/Sub",
            port,
            {
                "google.pubsub.v1.Publisher": {
                    "Publish": (types.PublishRequest.pb(), self._publish),
                },
                "google.pubsub.v1.Subscriber": {
                    "GetSubscription": (types.GetSubscriptionRequest.pb(), _describe),
                    "Pull": (types.PullRequest.pb(), self._pull),
                    "Acknowledge": (types.AcknowledgeRequest.pb(), self._acknowledge),
                    "ModifyAckDeadline": (types.ModifyAckDeadlineRequest.pb(), self._extend),
                },
            },
        )

    def _publish(self, request: Any, context: grpc.ServicerContext) -> Any:
        _require(request.topic, TOPIC, context)
        if request.ByteSize() > _MAX_REQUEST_BYTES or len(request.messages) > _MAX_MESSAGES:
            context.abort(
                grpc.StatusCode.INVALID_ARGUMENT,
                f"A request holds at most {_MAX_MESSAGES} messages and {_MAX_REQUEST_BYTES} bytes.",
            )
        if not all(message.data or message.attributes for message in request.messages):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "A message needs data or an attribute.")
        response = types.PublishResponse.pb()()
        try:
            with self._database:
                for message in request.messages:
                    # Taken under the lock, so that the log is in order of publish time.
                    message.publish_time.FromMicroseconds(time.time_ns() // 1_000)
                    row = self._database.execute(
                        "INSERT INTO messages_v1 (message) VALUES (?)",
                        (message.SerializeToString(),),
                    )
                    response.message_ids.append(str(row.lastrowid))
        except sqlite3.OperationalError as error:
            # If the disk has room, the log has reached its own limit, and only pulls can help.
            self._disk.is_full(2 * request.ByteSize())
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"Cannot log the message: {error}")
        return response

    def _pull(self, request: Any, context: grpc.ServicerContext) -> Any:
        """Never waits for a message, since the local runner's timers would wait as long."""
        _require(request.subscription, SUBSCRIPTION, context)
        if request.max_messages <= 0:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "max_messages must be positive.")
        # Any answer would move the watermark, and the ticks would miss what trainers hold.
        if self._disk.lacks_events():
            self._was_held = True
            context.abort(grpc.StatusCode.UNAVAILABLE, "Waiting for room on the disk.")
        if self._was_held:
            # This answer lets all the ticks that waited fire, so it holds all that came late.
            self._was_held = False
            return self._lease(None, _MAX_RESUMING_BYTES)
        return self._lease(min(request.max_messages, _MAX_MESSAGES))

    def _lease(self, limit: int | None, max_bytes: int = _MAX_PULL_BYTES) -> Any:
        now = time.monotonic()
        overdue = [id_ for id_, deadline in self._deadline_by_id.items() if deadline <= now]
        select = "SELECT id, message FROM messages_v1 WHERE id"
        rows = itertools.chain(
            (self._database.execute(f"{select} = ?", (id_,)).fetchone() for id_ in overdue),
            self._database.execute(f"{select} > ? ORDER BY id", (self._delivered_through,)),
        )
        response = types.PullResponse.pb()()
        size_bytes = 0
        for id_, stored in itertools.islice(rows, limit):
            size_bytes += len(stored)
            if response.received_messages and size_bytes > max_bytes:
                break
            received = response.received_messages.add(ack_id=str(id_))
            received.message.ParseFromString(stored)
            received.message.message_id = str(id_)
            self._deadline_by_id[id_] = now + _ACK_DEADLINE_SECONDS
            self._delivered_through = max(self._delivered_through, id_)
        return response

    def _acknowledge(self, request: Any, context: grpc.ServicerContext) -> Empty:
        ids = self._leased(request, context)
        with self._database:
            self._database.executemany("DELETE FROM messages_v1 WHERE id = ?", zip(ids))
        for id_ in ids:
            del self._deadline_by_id[id_]
        return Empty()

    def _extend(self, request: Any, context: grpc.ServicerContext) -> Empty:
        for id_ in self._leased(request, context):
            self._deadline_by_id[id_] = time.monotonic() + request.ack_deadline_seconds
        return Empty()

    def _leased(self, request: Any, context: grpc.ServicerContext) -> set[int]:
        _require(request.subscription, SUBSCRIPTION, context)
        ids = {int(ack_id) for ack_id in request.ack_ids if ack_id.isdecimal()}
        return ids & self._deadline_by_id.keys()


def _describe(request: Any, context: grpc.ServicerContext) -> Any:
    _require(request.subscription, SUBSCRIPTION, context)
    return types.Subscription.pb()(
        name=SUBSCRIPTION, topic=TOPIC, ack_deadline_seconds=_ACK_DEADLINE_SECONDS
    )


def _require(given: str, known: str, context: grpc.ServicerContext) -> None:
    if given != known:
        context.abort(
            grpc.StatusCode.NOT_FOUND, f"Resource not found: {given!r}. Local mode has {known}."
        )
