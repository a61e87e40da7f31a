"""What enters the branches: decoded messages, and the keys that an earlier pipeline left live."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import apache_beam as beam
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import TaggedOutput

from goodstream.ci.shard import feeds_baseline
from goodstream.ingest.decode import decode
from goodstream.pipeline.job_account import JobAccount
from goodstream.pipeline.scheduler_day import by_day
from goodstream.pipeline.second_pipeline import ANNOUNCEMENT, is_announcement
from goodstream.pipeline.storage import shared_bucket
from goodstream.pipeline.suites import SuiteHistory
from goodstream.pipeline.windows import WAKE
from goodstream.protos.stream_pb2 import BucketObject
from goodstream.storage.bucket import PARALLEL_READS, Bucket, BucketError
from goodstream.storage.rejects import reject

# Before each try at waking the keys. They cover an outage of ten minutes.
_PAUSES_SECONDS = (0, 1, 2, 4, 8, *[15] * 39)
# Objects that fail for half a minute in a bucket that answers must not hold up the other keys.
_MAX_LISTINGS = 6

_log = logging.getLogger(__name__)


class DecodeMessages(beam.PTransform):  # type: ignore[type-arg]
    """Payloads, timed by their publishing, in; keyed `jobs`, `suites` and `days`, and `rejects`."""

    def expand(self, messages: Any) -> Any:
        results = messages | "Parse" >> (
            beam.FlatMap(_decode)
            .with_output_types(tuple[str, bytes])
            .with_outputs("suites", "days", "rejects", main="jobs")
        )
        results.suites.element_type = results.days.element_type = results.jobs.element_type
        results.rejects.element_type = BucketObject
        return {tag: results[tag] for tag in ("suites", "days", "rejects")} | {"jobs": results.jobs}


def _decode(data: bytes, timestamp: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
    if is_announcement(data):
        announcement = BucketObject(name=ANNOUNCEMENT, data=data, stamp_seconds=float(timestamp))
        yield TaggedOutput("rejects", announcement)
        return
    decoded = decode(data, float(timestamp))
    if decoded.problem is not None:
        Metrics.counter("goodstream", "messages_rejected").inc()
        yield TaggedOutput("rejects", reject(data, decoded.problem, float(timestamp)))
    batch = decoded.batch
    if batch is not None:
        yield from (TaggedOutput("days", each) for each in by_day(batch))
        if batch.job:
            yield batch.job, batch.SerializeToString()
        elif batch.HasField("ci_shard") and feeds_baseline(batch.ci_shard):
            yield TaggedOutput("suites", (batch.ci_shard.flavor, batch.SerializeToString()))
    elif decoded.problem is None:
        Metrics.counter("goodstream", "log_entries_skipped").inc()


def wake_live_keys(_: bytes, kind: Any, location: str) -> Iterator[tuple[str, bytes]]:
    """A job that is down sends nothing, and would have no ticks after the pipeline's restart.

    It waits for a bucket that fails, since no key can start without its backup either.
    """
    bucket, done = shared_bucket(location), set[str]()
    listings = 0
    for pause_seconds in _PAUSES_SECONDS:
        time.sleep(pause_seconds)
        try:
            names = bucket.list(kind.SNAPSHOTS)
            listings += 1
            yield from _wake_each(bucket, kind, names, done)
            return
        except BucketError as error:
            _log.warning("not all silent jobs and flavors have been resumed yet: %s", error)
        if listings == _MAX_LISTINGS:
            break
    _log.error("gave up: the rest stay stale until their next message, or the next start")


def _wake_each(
    bucket: Bucket, kind: type[JobAccount | SuiteHistory], names: list[str], done: set[str]
) -> Iterator[tuple[str, bytes]]:
    """Tries all that are not done, and then raises the last BucketError if there was one."""

    def live_key(name: str) -> str | None:
        return kind.live_key(bucket.read(name) or b"")

    failure = None
    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        reads = {name: pool.submit(live_key, name) for name in names if name not in done}
    for name, read in reads.items():
        try:
            if (key := read.result()) is not None:
                yield key, WAKE
        except BucketError as error:
            failure = error
            continue
        except ValueError as error:
            _log.warning("cannot use %s: %s", name, error)
        done.add(name)
    if failure:
        raise failure
