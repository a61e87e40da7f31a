"""The seam for log formats. A reader is a function from a path to `(job, event)` pairs.

It checks each event with `validate`, and has no accounting rules of its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from goodstream.protos.events_pb2 import EventBatch

# Steps and loads are nearly all of a log, and building a message for each would double the time
# that reading takes. So an event with no other field may be given as `(kind, time_micros, step)`.
BareEvent = tuple[EventBatch.Event.Kind, int, int]
JobEvent = tuple[str, EventBatch.Event | BareEvent]


class LogError(Exception):
    """A log cannot be read. The message names the file, and the line if there is one."""


@dataclass
class Notes:
    """Where a reader says what it passed over."""

    warn: Callable[[str], None]
    # Entries that are no goodput events.
    skipped: int = 0


Reader = Callable[[Path, Notes], Iterator[JobEvent]]
