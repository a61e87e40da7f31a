"""The events of logs as batches for a topic or a file."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import JobEvents
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_MESSAGE_BYTES

_EVENTS_A_BATCH = 10_000
# The rest of a message is for the fields around the events.
_MAX_EVENT_BYTES = MAX_MESSAGE_BYTES // 2


def batches_of(
    job: str, events: JobEvents, since_ms: int = 0, until_ms: int | None = None
) -> Iterator[EventBatch]:
    """Oldest first, since the pipeline does not count what lies hours behind its newest event."""
    for part in events.parts(_EVENTS_A_BATCH, until_ms or events.newest_ms, since_ms=since_ms):
        plain = [
            Event(kind=kind, time_micros=time_ms * 1000, step=step, start_id=writer)
            for kind, times_ms, steps, writer in part.series
            for time_ms, step in zip(times_ms, steps, strict=True)
        ]
        batch, size = EventBatch(job=job), 0
        for event in sorted([*part.others, *plain], key=attrgetter("time_micros")):
            if size > _MAX_EVENT_BYTES:
                yield batch
                batch, size = EventBatch(job=job), 0
            batch.events.append(event)
            size += event.ByteSize()
        if batch.events:
            yield batch


def allocation_batches(allocations: Iterable[EventBatch.Allocation]) -> Iterator[EventBatch]:
    batch, size = EventBatch(), 0
    for each in allocations:
        if size > _MAX_EVENT_BYTES // 4:
            yield batch
            batch, size = EventBatch(), 0
        batch.allocations.append(each)
        size += each.ByteSize()
    if batch.allocations:
        yield batch
