"""The reader of TensorBoard event files. Each file is one process, and so one attempt."""

import math
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator

import google_crc32c
from google.protobuf.message import DecodeError

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import Item
from goodstream.accounting.thresholds import STALL_MS
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.text_formats import ALL_BUT_STEPS
from goodstream.ingest.reader import Notes
from goodstream.protos.limits import MAX_SPAN_SECONDS, MAX_STEP, MAX_TIME_SECONDS
from goodstream.protos.tensorboard_pb2 import BoardEvent

NAME = "TensorBoard files"

# A record is its length, that length's checksum, the event, and the event's checksum.
_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_MAX_RECORD_BYTES = 2**28
# A length's upper half, and how an event begins. After damage, the next record is found by it.
_RECORD_SIGN = re.compile(rb"\0{4}.{4}\x09", re.DOTALL)
_STRING_TYPE = 7

# Scalars whose step is not that of training, or which are written at other times.
_NOT_TRAINING = re.compile(rb"(?i)eval|\bval(?:id|_|\b)|\btest| vs |epoch|hp_metric|_hparams_")
_NOT_AN_ATTEMPT = re.compile(rb"(?i)eval|\bval(?:id|_|\b)|\btest|_hparams_")
# Megatron and MaxText write their settings as text. The number is that of the first step.
_TARGETS = {b"train_iters/text_summary": 1, b"steps/text_summary": 0}
# Hugging Face writes these as an evaluation ends, and as training does.
_EVAL_SECONDS, _TRAINING_SECONDS = b"eval/runtime", b"train/train_runtime"
# The first scalar to be written at so many rising steps is the one that is followed.
_POINTS_TO_CHOOSE = 3
_MAX_TAGS = 10_000


def is_event_file(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _length_at(head, 0) is not None


class TensorBoardLog:
    def __init__(self, file: LogFile, notes: Notes) -> None:
        self.file, self._notes = file, notes
        self._unread = b""
        self._events: AttemptEvents | None = None
        self._created_ms = 0
        self._tag: bytes | None = None
        # Until a tag is chosen: each one's rising steps with their times, and the evaluations.
        self._points: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        self._is_an_attempt = True

    @property
    def has_steps(self) -> bool:
        return self._tag is not None

    @property
    def attempts(self) -> list[AttemptEvents]:
        return [self._events] if self._events else []

    def feed(self, block: bytes) -> None:
        for record in self._records(self._unread + block):
            try:
                event = BoardEvent.FromString(record)
            except DecodeError:
                continue
            if 0 < event.wall_time < MAX_TIME_SECONDS and 0 <= event.step <= MAX_STEP:
                self._take(event, round(event.wall_time * 1000), record)

    def conclude(self, quiet_ms: float) -> None:
        """`quiet_ms` is how long the file has not grown. Infinite if nothing more will be read."""
        events = self._events
        if events is None or quiet_ms < STALL_MS:
            return
        if self._tag is None and self._points and quiet_ms == math.inf:
            self._choose(max(self._points, key=lambda tag: len(self._points[tag])))
        if events.start_ms is None and (self._is_an_attempt or self._points):
            events.start(self._created_ms)
        if not events.has_ended and events.has_reached_target:
            events.end(events.last_step_ms, Event.SUCCEEDED)
        if quiet_ms == math.inf:
            events.close()

    def take(self) -> Iterator[Item]:
        """The events since the last call."""
        if self._events and self._events.start_ms:
            yield from self._events.take()

    def _records(self, data: bytes) -> Iterator[bytes]:
        """The whole and undamaged ones that may matter. The rest of a cut-off one is kept."""
        at = 0
        while at + _HEADER.size <= len(data):
            if (length := _length_at(data, at)) is None:
                self._notes.warn_once(f"{self.file.path}: skipped bytes that are damaged")
                sign = _RECORD_SIGN.search(data, at + 5)
                at = sign.start() - 4 if sign else len(data) - _HEADER.size
                if sign is None:
                    break
                continue
            start = at + _HEADER.size
            if start + length + _CHECKSUM.size > len(data):
                break
            record, at = data[start : start + length], start + length + _CHECKSUM.size
            if self._tag is None or self._tag in record or b"runtime" in record:
                if _CHECKSUM.unpack_from(data, start + length)[0] == _checksum(record):
                    yield record
                else:
                    self._notes.warn_once(f"{self.file.path}: skipped bytes that are damaged")
        self._unread = data[at:]

    def _take(self, event: BoardEvent, time_ms: int, record: bytes) -> None:
        if self._events is None:
            # The id must be the same whenever the file is read, and wherever it is.
            self._events = AttemptEvents(NAME, ALL_BUT_STEPS, writer=zlib.crc32(record) or 1)
            self._created_ms = time_ms
        events = self._events
        for value in event.summary.values:
            tag = value.tag
            if tag == self._tag:
                events.step(time_ms, event.step)
            elif tag == _EVAL_SECONDS and 0 <= value.number <= MAX_SPAN_SECONDS:
                events.start_evaluating(time_ms - round(value.number * 1000))
                events.stop_evaluating(time_ms)
                self._is_an_attempt = False
            elif tag == _TRAINING_SECONDS:
                self._finish(events, time_ms)
            elif tag in _TARGETS and b"".join(value.tensor.strings).isdigit():
                events.set_target(int(value.tensor.strings[0][:20]))
                events.first_step = _TARGETS[tag]
            elif self._tag is None and value.tensor.dtype != _STRING_TYPE:
                self._consider(tag, time_ms, event.step)

    def _consider(self, tag: bytes, time_ms: int, step: int) -> None:
        if _NOT_AN_ATTEMPT.search(tag):
            self._is_an_attempt = False
        if _NOT_TRAINING.search(tag) or len(self._points) >= _MAX_TAGS:
            return
        points = self._points[tag]
        if not points or step > points[-1][1]:
            points.append((time_ms, step))
        if len(points) == _POINTS_TO_CHOOSE:
            self._choose(tag)

    def _choose(self, tag: bytes) -> None:
        assert self._events
        self._tag = tag
        if self._events.start_ms is None:
            self._events.start(self._created_ms)
        for time_ms, step in self._points[tag]:
            self._events.step(time_ms, step)
        self._points.clear()

    def _finish(self, events: AttemptEvents, time_ms: int) -> None:
        if self._tag is None and self._points:
            self._choose(next(iter(self._points)))
        if events.start_ms is not None and not events.has_ended:
            events.end(time_ms, Event.SUCCEEDED)


def _length_at(data: bytes, at: int) -> int | None:
    length, checksum = _HEADER.unpack_from(data, at)
    is_whole = length <= _MAX_RECORD_BYTES and checksum == _checksum(data[at : at + 8])
    return length if is_whole else None


def _checksum(data: bytes) -> int:
    """CRC-32C, rotated and shifted as the format asks."""
    plain: int = google_crc32c.value(data)
    return ((plain >> 15 | plain << 17) + 0xA282EAD8) & 0xFFFFFFFF
