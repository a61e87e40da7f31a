"""Jobs' events to the archive, which is the record that every other object is computed from."""

import time
import zlib
from collections import defaultdict
from dataclasses import dataclass

from goodstream.accounting.events.gathered import events_in, gather
from goodstream.pipeline.sinks.sink import MAX_DELIVERY_SECONDS, Delivery
from goodstream.pipeline.storage import is_removed, shared_bucket
from goodstream.pipeline.unsaved import UNSAVED
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.stream_pb2 import BucketObject
from goodstream.storage import archive
from goodstream.storage.bucket import BucketError

# After these a job may send nothing more, and people look at it.
_LAST_WORDS = (EventBatch.Event.JOB_END, EventBatch.Event.FAILURE, EventBatch.Event.CLOSE)
_DELIVERIES_A_PERIOD = 20
# So that a flood for one job is written in turns with the others.
_MAX_OBJECT_BYTES = 1_000_000


@dataclass(frozen=True)
class ArchiveSink:
    """Each write is billed, so a job's events wait until its own moment in each period.

    An item is a BucketObject with the job's name, one batch, and the time at which it is due.
    """

    location: str
    period_seconds: float
    name = "archived_batches"
    lasting = True

    def pack(self, element: tuple[str, bytes]) -> tuple[str, bytes]:
        job, data = element
        batch, due_seconds = EventBatch.FromString(data), time.time()
        if not (
            archive.has_old_events(batch) or any(each.kind in _LAST_WORDS for each in batch.events)
        ):
            due_seconds += (zlib.crc32(job.encode()) / 1_000 - due_seconds) % self.period_seconds
        UNSAVED.hold(_unsaved_name(batch), batch.published_micros)
        return job, BucketObject(name=job, data=data, stamp_seconds=due_seconds).SerializeToString()

    def deliver(self, items: list[bytes], memory: bytes, failures: int) -> Delivery:
        by_job: dict[str, list[BucketObject]] = defaultdict(list)
        for item in map(BucketObject.FromString, items):
            by_job[item.name].append(item)
        delivery = Delivery(pause_seconds=self.period_seconds / _DELIVERIES_A_PERIOD)
        deadline = time.monotonic() + MAX_DELIVERY_SECONDS
        for job, waiting in by_job.items():
            if self._is_due(waiting):
                if not delivery.failure and time.monotonic() < deadline:
                    waiting = self._write(job, waiting, delivery)
                if waiting:
                    delivery.pause_seconds = 0
            delivery.left += [item.SerializeToString() for item in waiting]
        return delivery

    def _is_due(self, waiting: list[BucketObject]) -> bool:
        return not self.period_seconds or min(each.stamp_seconds for each in waiting) <= time.time()

    def _write(
        self, job: str, waiting: list[BucketObject], delivery: Delivery
    ) -> list[BucketObject]:
        """Writes the oldest, and gives the rest."""
        batches, size = [], 0
        for item in waiting:
            if size < _MAX_OBJECT_BYTES:
                batches.append(EventBatch.FromString(item.data))
                size += len(item.data)
        bucket = shared_bucket(self.location)
        try:
            if not is_removed(bucket, job):
                for events in gather(each for b in batches for each in events_in(b)).values():
                    for name, data in archive.objects_of(job, events):
                        bucket.write(name, data)
        except BucketError as error:
            delivery.failure = str(error)
            return waiting
        for batch in batches:
            UNSAVED.release(_unsaved_name(batch))
        delivery.written += len(batches)
        return waiting[len(batches) :]


def _unsaved_name(batch: EventBatch) -> str:
    return f"{batch.published_micros} {batch.job}"
