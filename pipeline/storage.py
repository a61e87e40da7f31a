"""The bucket as the pipeline's transforms share it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from goodstream.protos.limits import PROBE_PREFIX
from goodstream.storage import layout
from goodstream.storage.bucket import Bucket, BucketError, open_bucket

_SLOW_SECONDS = 2
_REST_SECONDS = 20


@cache
def shared_bucket(location: str) -> Bucket:
    """One client a process. The local runner would run a DoFn's `setup` for every bundle."""
    return _FailFast(open_bucket(location))


def is_removed(bucket: Bucket, job: str) -> bool:
    """Whether it is a probe's job that has been cleaned up, and must not come back."""
    return job.startswith(PROBE_PREFIX) and bucket.read(layout.removed(job)) is not None


class _FailFast:
    """After a slow failure, fails at once for a while.

    In an outage, each key would otherwise wait for its own timeout, and hold up the others' ticks.
    """

    def __init__(self, bucket: Bucket) -> None:
        self.location = bucket.location
        self._bucket = bucket
        self._resting_until = 0.0
        self._cause = ""

    def read(self, name: str) -> bytes | None:
        with self._guarded():
            return self._bucket.read(name)

    def list(self, prefix: str) -> list[str]:
        with self._guarded():
            return self._bucket.list(prefix)

    def folders(self, prefix: str) -> Sequence[str]:
        with self._guarded():
            return self._bucket.folders(prefix)

    def write(self, name: str, data: bytes, stamp_seconds: float | None = None) -> bool:
        with self._guarded():
            return self._bucket.write(name, data, stamp_seconds)

    def delete(self, name: str) -> None:
        with self._guarded():
            self._bucket.delete(name)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        started = time.monotonic()
        if started < self._resting_until:
            raise BucketError(f"the bucket failed a moment ago: {self._cause}")
        try:
            yield
        except BucketError as error:
            if time.monotonic() - started > _SLOW_SECONDS:
                self._resting_until = time.monotonic() + _REST_SECONDS
                self._cause = str(error)
            raise
