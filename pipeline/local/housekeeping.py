"""Keeps local mode's bucket from filling the disk: its rejects, and its history."""

import logging
import math
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goodstream.transport import layout

MAX_REJECTS = 10_000
MAX_REJECT_BYTES = 256_000_000
_EVERY_SECONDS = 10
_HISTORY_EVERY_SECONDS = 3_600

_log = logging.getLogger(__name__)


@contextmanager
def keeping_house(bucket: Path, archive_days: int, totals_days: int) -> Iterator[None]:
    stop = threading.Event()

    def run() -> None:
        checked, pruned_at = None, -math.inf
        while not stop.wait(_EVERY_SECONDS):
            try:
                # A day's folder changes with each new file, so a quiet bucket costs no scan.
                days = {day: day.stat().st_mtime_ns for day in bucket.glob(f"{layout.REJECTS}*")}
                if days != checked:
                    prune_rejects(bucket)
                    checked = days
                if time.monotonic() - pruned_at > _HISTORY_EVERY_SECONDS:
                    pruned_at = time.monotonic()
                    prune_history(bucket, archive_days, totals_days)
            except OSError as error:
                _log.warning("cannot delete old files: %s", error)

    thread = threading.Thread(target=run, name="housekeeping", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def prune_history(bucket: Path, archive_days: int, totals_days: int) -> None:
    """Deletes the days that ended longer ago. Zero days is for ever."""
    for pattern, days in (f"{layout.ARCHIVE}*/*", archive_days), (f"{layout.TOTALS}*", totals_days):
        oldest = layout.day_of(max(time.time() - days * 86_400, 0))
        for folder in bucket.glob(pattern) if days else ():
            if folder.is_dir() and layout.day_in(folder.name) < oldest:
                shutil.rmtree(folder)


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
