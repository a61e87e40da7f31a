"""The events that the pipeline held for a ledger it could not read, and then moved to the rejects.

They never reached the archive.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import orjson

from goodstream.ingest.decode import decode
from goodstream.ingest.reader import JobEvent
from goodstream.protos.events_pb2 import EventBatch
from goodstream.transport import layout
from goodstream.transport.bucket import Bucket

_CAUSE = f"cannot go on from {layout.LEDGERS}"
# The storage client keeps ten connections.
PARALLEL_READS = 10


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
            for event in batch.events:
                event.start_id = event.start_id or batch.start_id
                yield batch.job, event


def _held_batch(bucket: Bucket, name: str) -> EventBatch | None:
    try:
        record = orjson.loads(bucket.read(name) or b"")
        if record["cause"].startswith(_CAUSE):
            return decode(base64.b64decode(record["payload_base64"]), record["time"]).batch
    # A reject that is damaged cannot say whose it was.
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        pass
    return None
