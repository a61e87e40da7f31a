"""The messages that have been pulled, until they are saved and can be acknowledged."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError

from goodstream.local.background import in_background
from goodstream.pipeline.pubsub import ONE_TRY
from goodstream.pipeline.unsaved import UNSAVED

# This long after a crash, Pub/Sub delivers again what was not saved.
LEASE_SECONDS = 30
_RENEW_SECONDS = 10
# Well within a subscription's shortest deadline, which is 10 s.
_ROUND_SECONDS = 2
# A request holds 512 KB, and an ID takes about 200 bytes.
_IDS_PER_REQUEST = 1_000

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Lease:
    ack_id: str
    published_micros: int
    pulled_seconds: float
    renew_at: float = 0


class Leases:
    """It has a thread of its own, since a sink that hangs holds up the runner's."""

    def __init__(self, client: Any, subscription: str) -> None:
        self._client, self._subscription = client, subscription
        self._by_message: dict[str, _Lease] = {}
        self._lock = threading.Lock()
        self._is_failing = False

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """At the end it hands back what is not saved, so that the next pipeline gets it at once."""
        UNSAVED.start()
        try:
            with in_background(self._renew, threading.Event()):
                yield
        finally:
            self._acknowledge_saved()
            self._set_deadlines(list(self._leases().values()), 0)
            UNSAVED.is_started = False

    def add(self, received: Iterable[Any]) -> None:
        with self._lock:
            for each in received:
                # Only the ID of a message's last delivery is sure to work.
                self._by_message[each.message.message_id] = _Lease(
                    each.ack_id, each.message.publish_time.ToMicroseconds(), time.time()
                )

    def _leases(self) -> dict[str, _Lease]:
        with self._lock:
            return dict(self._by_message)

    def _renew(self, stop: threading.Event) -> None:
        while not stop.wait(_ROUND_SECONDS):
            self._acknowledge_saved()
            now = time.monotonic()
            due = [each for each in self._leases().values() if each.renew_at <= now]
            if self._set_deadlines(due, LEASE_SECONDS):
                for each in due:
                    each.renew_at = now + _RENEW_SECONDS

    def _acknowledge_saved(self) -> None:
        flushed_seconds, held = UNSAVED.now()
        saved = {
            message: lease
            for message, lease in self._leases().items()
            if lease.pulled_seconds < flushed_seconds and lease.published_micros not in held
        }
        if self._send(self._client.acknowledge, list(saved.values())):
            with self._lock:
                for message, lease in saved.items():
                    if self._by_message[message] is lease:
                        del self._by_message[message]

    def _set_deadlines(self, leases: list[_Lease], seconds: int) -> bool:
        call = partial(self._client.modify_ack_deadline, ack_deadline_seconds=seconds)
        return self._send(call, leases)

    def _send(self, call: Callable[..., object], leases: list[_Lease]) -> bool:
        try:
            for start in range(0, len(leases), _IDS_PER_REQUEST):
                ack_ids = [each.ack_id for each in leases[start : start + _IDS_PER_REQUEST]]
                call(subscription=self._subscription, ack_ids=ack_ids, **ONE_TRY)
                self._is_failing = False
        except (GoogleAPIError, GoogleAuthError) as error:
            if not self._is_failing:
                _log.warning("cannot reach Pub/Sub, so some messages may come twice: %s", error)
            self._is_failing = True
            return False
        return True
