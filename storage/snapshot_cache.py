"""Keeps up with snapshots. Cloud Storage charges by the request, so it is asked less."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic

from goodstream.accounting.states import OVER
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage.bucket import PARALLEL_READS, Bucket
from goodstream.storage.snapshots import Snapshot, parse_snapshot

_FOLDER_POLL_SECONDS = 2
_CLOUD_POLL_SECONDS = 5
_LIST_SECONDS = 30
_MAX_AGE_SECONDS = 60
# An older snapshot has stopped ticking, or ticks seldom.
_TICKING_SECONDS = 300


@dataclass
class _Entry(Generic[Snapshot]):
    expires_at: float = 0
    data_hash: int | None = None
    snapshot: Snapshot | None = None
    damage: str | None = None


class SnapshotCache(Generic[Snapshot]):
    """Of those under a prefix. A folder is read whole at each refresh, but only changes are parsed.

    Attributes:
        poll_seconds: How often to refresh it.
    """

    def __init__(self, bucket: Bucket, prefix: str, kind: type[Snapshot]) -> None:
        self._bucket, self._prefix = bucket, prefix
        self._kind: type[Snapshot] = kind
        self.is_remote = bucket.location.startswith("gs://")
        self.poll_seconds = _CLOUD_POLL_SECONDS if self.is_remote else _FOLDER_POLL_SECONDS
        self._list_expires_at = 0.0
        self._entries: dict[str, _Entry[Snapshot]] = {}

    def __contains__(self, name: str) -> bool:
        """Whether the bucket has that object, be it damaged."""
        return name in self._entries

    def damage(self) -> set[str]:
        """What is wrong with each object that the last refresh left out."""
        return {entry.damage for entry in self._entries.values() if entry.damage}

    def refresh(self, now: float) -> list[Snapshot]:
        """Raises BucketError. The snapshots are the cache's own, so do not change them."""
        if now >= self._list_expires_at or not self.is_remote:
            names = self._bucket.list(self._prefix)
            self._entries = {name: self._entries.get(name, _Entry()) for name in names}
            self._list_expires_at = now + _LIST_SECONDS
        expired = [name for name, entry in self._entries.items() if now >= entry.expires_at]
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            # Threads would only slow a folder down.
            read = pool.map if self.is_remote else map
            for name, data in zip(expired, read(self._bucket.read, expired), strict=True):
                self._update(name, data, now)
        return [entry.snapshot for entry in self._entries.values() if entry.snapshot]

    def _update(self, name: str, data: bytes | None, now: float) -> None:
        entry = self._entries[name]
        before = entry.snapshot
        if hash(data) != entry.data_hash:
            entry = self._entries[name] = _Entry(data_hash=hash(data))
            try:
                entry.snapshot = None if data is None else parse_snapshot(self._kind, data)
            except ValueError as error:
                entry.damage = f"cannot use {name} in {self._bucket.location}: {error}"
        if self.is_remote:
            entry.expires_at = now + _seconds_to_keep(before, entry.snapshot, now)


def _seconds_to_keep(before: Snapshot | None, after: Snapshot | None, now: float) -> float:
    """A job that has just ticked is left alone until shortly before its next tick."""
    if not isinstance(after, JobSnapshot):
        return _MAX_AGE_SECONDS
    if after.state in OVER or now - after.as_of > _TICKING_SECONDS:
        return _MAX_AGE_SECONDS
    period_seconds = after.as_of - before.as_of if before else 0
    if period_seconds > _TICKING_SECONDS:
        return 0
    return min(period_seconds, _MAX_AGE_SECONDS) - 1.5 * _CLOUD_POLL_SECONDS
