"""The objects of a job's archive in the bucket. This is the one place that knows their form."""

from collections.abc import Iterable, Iterator
from itertools import accumulate

from google.protobuf.message import DecodeError

from goodstream.accounting.cache.codec import deltas
from goodstream.accounting.events.compact import to_ms
from goodstream.accounting.events.gathered import PLAIN_KINDS, JobEvent, JobEvents, Part, Series
from goodstream.accounting.rows import DAY_MS
from goodstream.common.compression import GZIP, MAX_OBJECT_BYTES, deflate, inflate
from goodstream.common.validate import check_event, check_job_name
from goodstream.protos.archive_pb2 import ArchivedEvents
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_STEP, MAX_TIME_SECONDS, check_range
from goodstream.protos.versions import ARCHIVE_VERSION, require_version
from goodstream.storage import layout

FIRST_LINE = b"goodstream archive\n"
_EVENTS_AN_OBJECT = 1_000_000
_OLD_SECONDS = 600


def has_old_events(batch: EventBatch) -> bool:
    """Whether a published batch may be too late for its job's ledger."""
    oldest_micros = min((each.time_micros for each in batch.events), default=batch.published_micros)
    return batch.published_micros - oldest_micros > _OLD_SECONDS * 1e6


def objects_of(job: str, events: JobEvents) -> Iterator[tuple[str, bytes]]:
    """The names and contents of the objects that hold the events, oldest first."""
    for part in _parts_of(events):
        data = dump(job, part.series, part.others)
        yield layout.archived(job, part.until_ms / 1000, data), data


def _parts_of(events: JobEvents) -> Iterator[Part]:
    """One for each object. None is empty, and none spans two days."""
    last_ms = events.newest_ms
    days_end_ms = range(events.oldest_ms // DAY_MS * DAY_MS - 1, last_ms, DAY_MS)
    parts = events.parts(_EVENTS_AN_OBJECT, last_ms, [*days_end_ms, *_cuts_by_size(events)])
    return (part for part in parts if part.size)


def _cuts_by_size(events: JobEvents) -> Iterator[int]:
    """Times at which an object ends, so that large events leave it well under `load`'s limit."""
    size = 0
    for event in events.others:
        size += event.ByteSize()
        if size > MAX_OBJECT_BYTES // 2:
            size = 0
            yield to_ms(event.time_micros)


def dump(job: str, series: Iterable[Series], others: Iterable[EventBatch.Event]) -> bytes:
    """The same events give the same bytes."""
    stored = ArchivedEvents(version=ARCHIVE_VERSION, job=job, others=others)
    for kind, times_ms, steps, writer in series:
        stored.series.add(
            kind=kind, start_id=writer, time_deltas=deltas(times_ms), step_deltas=deltas(steps)
        )
    content = FIRST_LINE + stored.SerializeToString(deterministic=True)
    return deflate(content, GZIP)


def load(data: bytes) -> list[JobEvent]:
    """Raises ValueError if the object is damaged, or of a newer version."""
    try:
        content = inflate(data, GZIP)
    except ValueError as error:
        raise ValueError(f"it is damaged: {error}") from None
    return list(parse(content))


def parse(content: bytes) -> Iterator[JobEvent]:
    """As `load`, once it is decompressed."""
    try:
        stored = ArchivedEvents.FromString(content.removeprefix(FIRST_LINE))
    except DecodeError as error:
        raise ValueError(f"it is damaged: {error}") from None
    require_version("it", stored.version, ARCHIVE_VERSION)
    job = check_job_name(stored.job)
    for each in stored.series:
        times_ms, steps = list(accumulate(each.time_deltas)), list(accumulate(each.step_deltas))
        if each.kind not in PLAIN_KINDS or len(times_ms) != len(steps):
            raise ValueError("it is damaged: a series is not whole")
        for what, values, most in (
            ("a time", times_ms, MAX_TIME_SECONDS * 1000),
            ("a step", steps, MAX_STEP),
        ):
            for value in min(values, default=0), max(values, default=0):
                check_range(what, value, 0, most)
        if times_ms:
            yield job, Series(each.kind, times_ms, steps, each.start_id)
    for event in stored.others:
        check_event(event)
        yield job, event
