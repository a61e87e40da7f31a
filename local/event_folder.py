"""Follows a folder in which each writer has an event file, and publishes what they gain."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import orjson

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_MESSAGE_BYTES
from goodstream.storage import event_file
from goodstream.storage.bucket import BucketError, open_bucket

_POLL_SECONDS = 1
_POSITIONS = "followed.json"
# A trainer writes a line for each step, and each message costs the pipeline far more than an event.
_MESSAGE_BYTES = 100_000
_MAX_LINE_BYTES = 2 * MAX_MESSAGE_BYTES

_log = logging.getLogger(__name__)


class EventFolder:
    """A position is saved only after its lines were published, and repeats change no figure.

    Args:
        home: where the positions are kept.
        publish: raises OSError if a message was not stored.
    """

    def __init__(self, folder: Path, home: Path, publish: Callable[[bytes], None]) -> None:
        self._folder, self._home, self._publish = folder, open_bucket(home), publish
        self._positions: dict[str, int] = {}
        self._problems: set[str] = set()
        with suppress(BucketError, KeyError, TypeError, ValueError):
            stored = orjson.loads(self._home.read(_POSITIONS) or b"")[str(folder)]
            self._positions = {name: int(stored[name]) for name in stored}

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.catch_up(stop)

    def catch_up(self, stop: threading.Event) -> None:
        before, problems = dict(self._positions), set()
        try:
            sizes = self._sizes()
            self._positions = {name: before[name] for name in sizes.keys() & before.keys()}
            for name, size in sizes.items():
                try:
                    if size != self._positions.get(name, 0):
                        self._read(name, size, stop)
                except OSError as error:
                    problems.add(f"cannot follow {self._folder / name}: {error.strerror or error}")
            if self._positions != before:
                self._home.write(_POSITIONS, orjson.dumps({str(self._folder): self._positions}))
        except (BucketError, OSError) as error:
            problems.add(f"cannot follow {self._folder}: {error}")
        for problem in sorted(problems - self._problems):
            _log.warning("%s; trying again", problem)
        self._problems = problems

    def _sizes(self) -> dict[str, int]:
        """Of the event files, the one that was written longest ago first."""
        found = {}
        for entry in os.scandir(self._folder):
            # Any user can write here, and a link could lead to what only this process may read.
            is_ours = entry.name.endswith(".jsonl") and entry.name.isprintable()
            with suppress(FileNotFoundError):
                if is_ours and entry.is_file(follow_symlinks=False):
                    found[entry.name] = entry.stat()
        return {
            name: found[name].st_size for name in sorted(found, key=lambda n: found[n].st_mtime)
        }

    def _read(self, name: str, size: int, stop: threading.Event) -> None:
        position = self._positions.get(name, 0)
        with (self._folder / name).open("rb") as file:
            file.seek(position if position <= size else 0)
            for message, position in _messages(file):
                if stop.is_set():
                    return
                if message:
                    self._publish(message)
                self._positions[name] = position


def _messages(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each with the position after it. Lines of one job and process share a message."""
    joined, size, position = EventBatch(), 0, file.tell()
    # A line without its end is still being written.
    while (line := file.readline(_MAX_LINE_BYTES)).endswith(b"\n") or len(line) == _MAX_LINE_BYTES:
        batch = _batch_in(line)
        is_more = batch and batch.events and _writer(batch) == _writer(joined)
        if size and not (is_more and size + len(line) < _MESSAGE_BYTES):
            yield joined.SerializeToString(), position
            joined, size = EventBatch(), 0
        position = file.tell()
        if batch is None:
            # The pipeline reads a recorder's entry, and keeps anything else as a reject.
            yield line.strip(b"\0 \r\n")[:MAX_MESSAGE_BYTES], position
        else:
            joined.MergeFrom(batch)
            # Time in the file would pass for a slow clock.
            joined.sent_micros = 0
            size += len(line)
    if size:
        yield joined.SerializeToString(), position


def _writer(batch: EventBatch) -> tuple[int, str, int]:
    return batch.version, batch.job, batch.start_id


def _batch_in(line: bytes) -> EventBatch | None:
    try:
        value = orjson.loads(line)
        return event_file.parse_line(value) if isinstance(value, dict) else None
    except ValueError:
        return None
