"""Keeps a folder from filling the disk, as lifecycle rules do a bucket in Cloud Storage."""

import logging
import math
import shutil
import threading
import time
from pathlib import Path

from goodstream.storage import layout
from goodstream.storage.retention import EXPIRING, EXPIRY_DAYS, oldest_kept

MAX_REJECTS = 10_000
MAX_REJECT_BYTES = 256_000_000
_EVERY_SECONDS = 10
_HISTORY_EVERY_SECONDS = 3_600

_log = logging.getLogger(__name__)


def keep_house(bucket: Path, archive_days: int, totals_days: int, stop: threading.Event) -> None:
    checked, pruned_at = None, -math.inf
    while not stop.is_set():
        try:
            # A day's folder changes with each new file, so a quiet bucket costs no scan.
            days = {day: day.stat().st_mtime_ns for day in bucket.glob(f"{layout.REJECTS}*")}
            if days != checked:
                prune_rejects(bucket)
                checked = days
            if time.monotonic() - pruned_at > _HISTORY_EVERY_SECONDS:
                pruned_at = time.monotonic()
                prune_history(bucket, archive_days, totals_days)
                prune_expired(bucket)
        except OSError as error:
            _log.warning("cannot delete old files: %s", error)
        stop.wait(_EVERY_SECONDS)


def day_folders(bucket: Path, prefix: str) -> list[Path]:
    """Of the archive, the totals or the allocations."""
    pattern = f"{prefix}*/*" if prefix == layout.ARCHIVE else f"{prefix}*"
    return [path for path in bucket.glob(pattern) if path.is_dir()]


def prune_history(bucket: Path, archive_days: int, totals_days: int) -> None:
    """Deletes the days that ended longer ago. Zero days is for ever."""
    ages = dict.fromkeys([layout.TOTALS, layout.ALLOCATIONS], totals_days)
    for prefix, days in (ages | {layout.ARCHIVE: archive_days}).items():
        for folder in day_folders(bucket, prefix) if days else ():
            if layout.day_in(folder.name) < oldest_kept(days):
                shutil.rmtree(folder)


def prune_expired(bucket: Path) -> None:
    """A folder is named for its day, and a file has its time."""
    oldest = oldest_kept(EXPIRY_DAYS)
    for path in [path for prefix in EXPIRING for path in bucket.glob(f"{prefix}*")]:
        if path.is_file():
            if layout.day_of(path.stat().st_mtime) < oldest:
                path.unlink()
        elif path.name < oldest:
            shutil.rmtree(path)


def prune_rejects(bucket: Path) -> None:
    """Deletes all but the newest that fit the limits."""
    # A name has only the second, and the file's time is the reject's own.
    files = {path: path.stat() for path in bucket.glob(f"{layout.REJECTS}*/*.json")}
    size_bytes = deleted = 0
    for count, path in enumerate(sorted(files, key=lambda path: -files[path].st_mtime_ns)):
        size_bytes += files[path].st_size
        if count >= MAX_REJECTS or size_bytes > MAX_REJECT_BYTES:
            path.unlink(missing_ok=True)
            deleted += 1
    if deleted:
        _log.warning("deleted the oldest %d rejects, to save disk space", deleted)
