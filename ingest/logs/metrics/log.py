"""What the readers of metrics files have in common."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from goodstream.accounting.events.gathered import Item
from goodstream.accounting.thresholds import STALL_MS
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.lines import Lines, as_lines
from goodstream.ingest.logs.metrics.scalars import Scalars
from goodstream.ingest.logs.text.formats import ALL_BUT_STEPS
from goodstream.ingest.reader import Notes
from goodstream.protos.limits import MAX_STEP, MAX_TIME_SECONDS

_FIRST_ROW = re.compile(rb"(?:\xef\xbb\xbf)?[\s\0]*(\{[^\r\n]*)")


class MetricsLog:
    """Attributes:

    kind: what such files are called.
    run_name: what the user called the run, if the file says.
    run_id: the same in every file of a run, if the kind has one.
    """

    kind: str

    def __init__(self, file: LogFile, notes: Notes) -> None:
        self.file, self._notes = file, notes
        self.run_name = self.run_id = ""
        self._attempts: list[Scalars] = []

    @property
    def has_steps(self) -> bool:
        return any(each.is_following for each in self._attempts)

    @property
    def attempts(self) -> list[AttemptEvents]:
        return [each.events for each in self._attempts]

    def feed(self, block: bytes) -> None:
        raise NotImplementedError

    def conclude(self, quiet_ms: float) -> None:
        """`quiet_ms` is how long the file has not grown. Infinite if nothing more will be read."""
        if not self._attempts or quiet_ms < STALL_MS:
            return
        if quiet_ms == math.inf:
            self._attempts[-1].close()
        elif self._attempts[-1].is_training:
            self._attempts[-1].start()
        self._attempts[-1].end_if_at_target()

    def take(self) -> Iterator[Item]:
        """The events since the last call."""
        for events in self.attempts:
            if events.start_ms:
                yield from events.take()

    def _next_attempt(self, opened_ms: int, writer: int) -> Scalars:
        """`writer` must be the same whenever the file is read, and wherever it is."""
        if self._attempts:
            self._attempts[-1].close()
            self._attempts[-1].end_if_at_target()
        events = AttemptEvents(self.kind, ALL_BUT_STEPS, writer=writer or 1)
        self._attempts.append(Scalars(events, opened_ms))
        return self._attempts[-1]

    def _warn_of_damage(self) -> None:
        self._notes.warn_once(f"{self.file.path}: skipped bytes that are damaged")


class JsonRows:
    """A file with an object a line. A loss may be NaN, which only Python's own parser takes."""

    def __init__(self, file: LogFile, notes: Notes) -> None:
        self._file, self._notes = file, notes
        self._lines, self._line = Lines(), 0
        self._has_warned = False

    def feed(self, block: bytes) -> Iterator[dict[str, Any]]:
        return self._rows(self._lines.feed(block))

    def finish(self) -> Iterator[dict[str, Any]]:
        rest, self._lines.rest = self._lines.rest, b""
        return self._rows(as_lines(rest))

    def skip(self, problem: str) -> None:
        """The newest line. Only the first such line is named."""
        if not self._has_warned:
            self._has_warned = True
            self._notes.warn(
                f"{self._file.path}:{self._line}: skipped this line and any like it: {problem}"
            )

    def _rows(self, text: str) -> Iterator[dict[str, Any]]:
        for line in text.removesuffix("\n").split("\n") if text else ():
            self._line += 1
            # Joined files may each bring a byte order mark, and a host's crash leaves zeros.
            if line := line.strip("\0\ufeff \t"):
                if isinstance(row := parsed(line), dict):
                    yield row
                else:
                    self.skip("it is cut off, or no JSON object")


def first_row_in(head: bytes) -> dict[str, Any]:
    """Empty if the file does not begin with one."""
    match = _FIRST_ROW.match(head)
    row = parsed(as_lines(match[1])) if match else None
    return row if isinstance(row, dict) else {}


def parsed(text: str | bytes) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def as_number(value: object) -> float | None:
    if isinstance(value, float) or (type(value) is int and abs(value) < 2**1000):
        return float(value)
    # W&B may write these two as text.
    return float(value) if value in ("NaN", "Infinity") and isinstance(value, str) else None


def as_step(value: object) -> int | None:
    number = as_number(value)
    return (
        int(number) if number is not None and 0 <= number <= MAX_STEP and not number % 1 else None
    )


def as_time_ms(seconds: float | None) -> int | None:
    return round(seconds * 1000) if seconds and 1 <= seconds < MAX_TIME_SECONDS else None
