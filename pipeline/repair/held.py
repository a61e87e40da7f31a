"""The events that a pipeline held for a ledger it could not read, and then moved to the rejects.

In the first two releases they never reached the archive.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from goodstream.accounting.events.gathered import JobEvent, events_in
from goodstream.ingest.decode import decode
from goodstream.protos.events_pb2 import EventBatch
from goodstream.storage import layout
from goodstream.storage.bucket import PARALLEL_READS, Bucket
from goodstream.storage.rejects import STUCK_ON, parse_reject


def find_held(bucket: Bucket) -> dict[str, list[str]]:
    """The names of those rejects, by job. It reads every reject."""

    def job_of(name: str) -> str | None:
        batch = _held_batch(bucket, name)
        return batch.job if batch else None

    names, by_job = bucket.list(layout.REJECTS), defaultdict(list)
    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        for name, job in zip(names, pool.map(job_of, names), strict=True):
            if job:
                by_job[job].append(name)
    return dict(by_job)


def held_events(bucket: Bucket, names: Iterable[str]) -> Iterator[JobEvent]:
    for name in names:
        if batch := _held_batch(bucket, name):
            yield from events_in(batch)


def _held_batch(bucket: Bucket, name: str) -> EventBatch | None:
    try:
        payload, cause, time_seconds = parse_reject(bucket.read(name) or b"")
    # A reject that is damaged cannot say whose it was.
    except ValueError:
        return None
    is_held = cause.startswith(STUCK_ON + layout.LEDGERS)
    return decode(payload, time_seconds).batch if is_held else None
