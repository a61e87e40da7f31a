"""Keeps up with the jobs' snapshots. Cloud Storage charges by the request, so it is asked less."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from goodstream.accounting.states import OVER
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout
from goodstream.storage.bucket import PARALLEL_READS, Bucket
from goodstream.storage.snapshots import parse_snapshot

_FOLDER_POLL_SECONDS = 2
_CLOUD_POLL_SECONDS = 5
_LIST_SECONDS = 30
_LONGEST_REST_SECONDS = 60
# An older snapshot has stopped ticking, or ticks seldom.
_TICKING_SECONDS = 300


@dataclass
class _Followed:
    due_at: float = 0
    data: bytes | None = None
    snapshot: JobSnapshot | None = None


class Follower:
    def __init__(self, bucket: Bucket, warn: Callable[[str], None]) -> None:
        self._bucket, self._warn = bucket, warn
        self._is_metered = bucket.location.startswith("gs://")
        self.poll_seconds = _CLOUD_POLL_SECONDS if self._is_metered else _FOLDER_POLL_SECONDS
        self._list_due_at = 0.0
        self._followed: dict[str, _Followed] = {}

    def has(self, job: str) -> bool:
        """Whether the bucket has a snapshot of the job, be it damaged."""
        return layout.job_snapshot(job) in self._followed

    def jobs(self, now: float) -> list[JobSnapshot]:
        """Raises BucketError. A damaged snapshot is reported and skipped."""
        if now >= self._list_due_at or not self._is_metered:
            names = self._bucket.list(layout.JOBS)
            self._followed = {name: self._followed.get(name, _Followed()) for name in names}
            self._list_due_at = now + _LIST_SECONDS
        due = [name for name, each in self._followed.items() if now >= each.due_at]
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            for name, data in zip(due, pool.map(self._bucket.read, due), strict=True):
                self._update(name, data, now)
        return [each.snapshot for each in self._followed.values() if each.snapshot]

    def _update(self, name: str, data: bytes | None, now: float) -> None:
        followed = self._followed[name]
        before = followed.snapshot
        if data != followed.data:
            followed.data, followed.snapshot = data, None
            try:
                followed.snapshot = None if data is None else parse_snapshot(JobSnapshot, data)
            except ValueError as error:
                self._warn(f"cannot use {name} in {self._bucket.location}: {error}")
        if self._is_metered:
            followed.due_at = now + _rest_seconds(before, followed.snapshot, now)


def _rest_seconds(before: JobSnapshot | None, after: JobSnapshot | None, now: float) -> float:
    """A job that has just ticked is left alone until shortly before its next tick."""
    if after is None or after.state in OVER or now - after.as_of > _TICKING_SECONDS:
        return _LONGEST_REST_SECONDS
    period_seconds = after.as_of - before.as_of if before else 0
    if period_seconds > _TICKING_SECONDS:
        return 0
    return min(period_seconds, _LONGEST_REST_SECONDS) - 1.5 * _CLOUD_POLL_SECONDS
