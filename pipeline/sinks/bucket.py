"""Snapshots and rejects to the bucket."""

import logging
import math
import time
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import filterfalse, zip_longest

from goodstream.pipeline.second_pipeline import ANNOUNCEMENT
from goodstream.pipeline.sinks.sink import MAX_DELIVERY_SECONDS, Delivery
from goodstream.pipeline.storage import shared_bucket
from goodstream.pipeline.unsaved import UNSAVED
from goodstream.protos.stream_pb2 import BucketObject
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError

# This many failures in a row are an outage. Fewer may be the fault of those objects.
_OUTAGE_FAILURES = 3
# What may wait in one shard. Snapshots need no limit: only the newest of each waits.
MAX_WAITING_REJECTS = 10_000
MAX_WAITING_REJECT_BYTES = 32_000_000
_REPORT_AGAIN_SECONDS = 3_600

_log = logging.getLogger(__name__)
# By bucket and name: when this process last said that it skipped a write.
_reported_at: dict[tuple[str, str], float] = {}


@dataclass(frozen=True)
class BucketSink:
    location: str
    name = "objects"
    lasting = True

    def pack(self, element: BucketObject) -> tuple[str, bytes] | None:
        return None if element.name == ANNOUNCEMENT else (element.name, element.SerializeToString())

    def deliver(self, items: list[bytes], memory: bytes, failures: int) -> Delivery:
        newest: dict[str, BucketObject] = {}
        for each in map(BucketObject.FromString, items):
            if each.stamp_seconds >= newest.get(each.name, each).stamp_seconds:
                newest[each.name] = each
        waiting = deque(_in_turns(newest.values()))
        failed = []
        bucket, delivery = shared_bucket(self.location), Delivery()
        failures_in_a_row = 0
        deadline = time.monotonic() + MAX_DELIVERY_SECONDS
        while waiting and failures_in_a_row < _OUTAGE_FAILURES and time.monotonic() < deadline:
            each = waiting.popleft()
            try:
                is_written = bucket.write(each.name, each.data, each.stamp_seconds)
            except BucketError as error:
                delivery.failure = str(error)
                failures_in_a_row += 1
                failed.append(each)
            else:
                failures_in_a_row = 0
                if is_written:
                    delivery.written += 1
                else:
                    delivery.dropped += 1
                    self._report_skipped(each.name)
        # What failed goes last, so that it cannot keep the others from their turn.
        delivery.left = [each.SerializeToString() for each in _within_limits([*waiting, *failed])]
        if dropped := len(waiting) + len(failed) - len(delivery.left):
            delivery.dropped += dropped
            _log.warning("dropped %d rejects, as too many are waiting for the bucket", dropped)
        if layout.HEALTH in newest and not delivery.left:
            # A heartbeat follows through the graph all that was read before its time.
            UNSAVED.flush(newest[layout.HEALTH].stamp_seconds)
        return delivery

    def _report_skipped(self, name: str) -> None:
        now = time.monotonic()
        if now - _reported_at.get((self.location, name), -math.inf) > _REPORT_AGAIN_SECONDS:
            _reported_at[self.location, name] = now
            _log.warning(
                "did not write %s in %s, as the one there is dated later. If a wrong clock or a "
                "copy dated it ahead, it stays stale until that time, or until you delete it.",
                name,
                self.location,
            )


def _is_reject(each: BucketObject) -> bool:
    return each.name.startswith(layout.REJECTS)


def _in_turns(objects: Collection[BucketObject]) -> Iterator[BucketObject]:
    """Snapshots and rejects alternate, so that neither a flood nor a fault of one stops both."""
    pairs = zip_longest(filterfalse(_is_reject, objects), filter(_is_reject, objects))
    return (each for pair in pairs for each in pair if each is not None)


def _within_limits(objects: list[BucketObject]) -> Iterator[BucketObject]:
    rejects = size_bytes = 0
    for each in objects:
        if _is_reject(each):
            more_bytes = size_bytes + len(each.data)
            if rejects == MAX_WAITING_REJECTS or more_bytes > MAX_WAITING_REJECT_BYTES:
                continue
            rejects, size_bytes = rejects + 1, more_bytes
        yield each
