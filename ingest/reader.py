"""The seam for log formats. A reader takes a file piece by piece, and gives `(job, event)` pairs.

It gives only events that `validate` would pass, and has no accounting rules of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from goodstream.protos.events_pb2 import EventBatch


class Series(NamedTuple):
    """Events of one kind that have only a time and a step number, which is zero for a load.

    They are nearly all of a log, and a message for each would double the time that reading takes.
    """

    kind: EventBatch.Event.Kind
    times_ms: Sequence[int]
    steps: Sequence[int]
    writer: int = 0


Item = EventBatch.Event | Series
JobEvent = tuple[str, Item]


class LogError(Exception):
    """A log cannot be read. The message names the file, and the line if there is one."""


@dataclass
class Notes:
    """Where readers say what they passed over or assumed."""

    warn: Callable[[str], None]
    # Entries that are no goodput events.
    skipped: int = 0
    _said: set[str] = field(default_factory=set)

    def warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.warn(message)
