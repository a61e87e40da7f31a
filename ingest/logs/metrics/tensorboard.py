"""The reader of TensorBoard event files. Each file is one process, and so one attempt."""

import math
import re
import struct
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator

import google_crc32c
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from goodstream.accounting.events.compact import Event
from goodstream.accounting.events.gathered import Item
from goodstream.accounting.thresholds import STALL_MS
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.text.formats import ALL_BUT_STEPS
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
# By a tensor's type, how its one number is packed, and the tensor's fields that may hold it.
_NUMBER_FORMATS = {1: struct.Struct("<f"), 2: struct.Struct("<d")}
_NUMBER_FIELDS = (4, 5, 6)

# Scalars whose step is not that of training, or which are written at other times.
_NOT_TRAINING = re.compile(rb"(?i)eval|\bval(?:id|_|\b)|\btest| vs |epoch|hp_metric|_hparams_")
_NOT_AN_ATTEMPT = re.compile(rb"(?i)eval|\bval(?:id|_|\b)|\btest|_hparams_")
# Megatron and MaxText write their settings as text. The number is that of the first step.
_TARGETS = {b"train_iters/text_summary": 1, b"steps/text_summary": 0}
# Hugging Face writes these as an evaluation ends, and as training does.
_EVAL_SECONDS, _TRAINING_SECONDS = b"eval/runtime", b"train/train_runtime"
# They do so with the size of a step too. The names are those that step_sizes.py lists.
_SIZE_TEXTS = {
    b"world_size/text_summary": "chips",
    b"seq_length/text_summary": "length",
    b"max_target_length/text_summary": "length",
    b"global_batch_size_to_train_on/text_summary": "batch",
}
_SIZE_VARIES = {
    b"decoder_seq_length/text_summary",
    b"variable_seq_lengths/text_summary",
    b"enable_rampup_batch_size/text_summary",
}
# Megatron's scalars.
_BATCH_SIZE, _TFLOPS, _STEP_SECONDS = b"batch-size", b"throughput", b"iteration-time"
# Hugging Face's. It logs a loss of 0 for steps whose losses were all NaN, and then the norm.
_TOKENS_SO_FAR, _GRAD_NORM = b"train/num_input_tokens_seen", b"train/grad_norm"
_FIGURES = {_BATCH_SIZE, _TFLOPS, _STEP_SECONDS, _TOKENS_SO_FAR, _GRAD_NORM}
# The first such scalar is the loss. A part of it, or another metric, may well be NaN.
_LOSS = re.compile(
    rb"(?i)(?:.{0,100}/)?(?:(?:train|training|total|lm|global_avg)[ _-])?"
    rb"loss(?:_step|/train|/total)?"
)
# The first scalar to be written at so many rising steps is the one that is followed.
_POINTS_TO_CHOOSE = 3
_STEPS_TO_FIND_A_LOSS = 1_000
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
        self._figures: _Figures | None = None
        # Once a tag is chosen, only the records that have a match are read.
        self._wanted: re.Pattern[bytes] | None = None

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
            if self._wanted is None or self._wanted.search(record):
                if _CHECKSUM.unpack_from(data, start + length)[0] == _checksum(record):
                    yield record
                else:
                    self._notes.warn_once(f"{self.file.path}: skipped bytes that are damaged")
        self._unread = data[at:]

    def _take(self, event: BoardEvent, time_ms: int, record: bytes) -> None:
        if self._events is None or self._figures is None:
            # The id must be the same whenever the file is read, and wherever it is.
            self._events = AttemptEvents(NAME, ALL_BUT_STEPS, writer=zlib.crc32(record) or 1)
            self._created_ms, self._figures = time_ms, _Figures(self._events)
        events, figures = self._events, self._figures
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
            figures.take(value, time_ms, event.step)
        if self._tag is not None and self._wanted is None and figures.knows_its_tags:
            tags = {self._tag, _EVAL_SECONDS, _TRAINING_SECONDS, *figures.wanted_tags}
            self._wanted = re.compile(b"|".join(re.escape(_as_written(tag)) for tag in tags))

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
        assert self._figures
        self._tag = tag
        if self._events.start_ms is None:
            self._events.start(self._created_ms)
        for time_ms, step in self._points[tag]:
            self._events.step(time_ms, step)
            self._figures.catch_up(step)
        self._figures.catch_up(MAX_STEP)
        self._points.clear()

    def _finish(self, events: AttemptEvents, time_ms: int) -> None:
        if self._tag is None and self._points:
            self._choose(next(iter(self._points)))
        if events.start_ms is not None and not events.has_ended:
            events.end(time_ms, Event.SUCCEEDED)


class _Figures:
    """The loss and the size of a step, from a file's other values."""

    def __init__(self, events: AttemptEvents) -> None:
        self._events = events
        self._seen: set[bytes] = set()
        self._loss_tag: bytes | None = None
        # Values that came before the steps were known: a time, a step, a tag and a number each.
        self._early: deque[tuple[int, int, bytes, float]] = deque(maxlen=_MAX_TAGS)
        self._zero_loss_step: int | None = None
        self._batch_size = self._tokens = 0.0
        # The newest step and value of each of the two scalars that give the FLOPs.
        self._speeds: dict[bytes, tuple[int, float]] = {}
        self._tokens_step = 0
        self._has_flops = False

    @property
    def knows_its_tags(self) -> bool:
        """A loss may be written less often than the steps are, or not while steps are skipped."""
        events = self._events
        has_waited = (events.last_step or 0) - events.first_logged > _STEPS_TO_FIND_A_LOSS
        return self._loss_tag is not None or has_waited

    @property
    def wanted_tags(self) -> set[bytes]:
        unwanted = {_TFLOPS, _STEP_SECONDS} if self._has_flops else set()
        return {*filter(None, [self._loss_tag]), *_FIGURES} - unwanted

    def take(self, value: BoardEvent.Value, time_ms: int, step: int) -> None:
        tag = value.tag
        if value.tensor.dtype == _STRING_TYPE:
            text = b"".join(value.tensor.strings)[:20].decode(errors="replace")
            if tag in _SIZE_TEXTS:
                self._events.note_size({_SIZE_TEXTS[tag]: text})
            elif tag in _SIZE_VARIES and text not in ("False", "None"):
                self._events.note_size({"varies": text})
            return
        if self._loss_tag is None and _LOSS.fullmatch(tag) and not _NOT_TRAINING.search(tag):
            self._loss_tag = tag
        if (tag == self._loss_tag or tag in _FIGURES) and (number := _number_in(value)) is not None:
            self._seen.add(tag)
            if self._events.last_step is None:
                self._early.append((time_ms, step, tag, number))
            else:
                self._note(time_ms, step, tag, number)

    def catch_up(self, step: int) -> None:
        while self._early and self._early[0][1] <= step:
            self._note(*self._early.popleft())

    def _note(self, time_ms: int, step: int, tag: bytes, number: float) -> None:
        events = self._events
        if tag == self._loss_tag:
            if number == 0 and _GRAD_NORM in self._seen:
                self._zero_loss_step = step
            else:
                events.note_loss(time_ms, step, math.isfinite(number))
        elif tag == _GRAD_NORM and step == self._zero_loss_step:
            events.note_loss(time_ms, step, math.isfinite(number))
        elif tag == _BATCH_SIZE and number != self._batch_size:
            self._batch_size = number
            events.note_size({"batch": f"{number:.0f}"}, time_ms, step)
        elif tag in (_TFLOPS, _STEP_SECONDS) and not self._has_flops:
            self._speeds[tag] = step, number
            self._has_flops = [each for each, _ in self._speeds.values()] == [step, step]
            if self._has_flops:
                tflops, seconds = (
                    f"{self._speeds[each][1]:f}" for each in (_TFLOPS, _STEP_SECONDS)
                )
                events.note_size({"tflops": tflops, "seconds": seconds}, time_ms, step)
        elif tag == _TOKENS_SO_FAR and step > self._tokens_step and 0 <= number < math.inf:
            per_step = (number - self._tokens) / (step - self._tokens_step)
            self._tokens, self._tokens_step = number, step
            if events.count_tokens(per_step, time_ms, step):
                events.note_size({}, time_ms, step)


def _as_written(tag: bytes) -> bytes:
    """With its length before it, so that it is not found in a longer one."""
    return BoardEvent.Value(tag=tag).SerializeToString()


def _number_in(value: BoardEvent.Value) -> float | None:
    if value.HasField("number"):
        return value.number
    if number_format := _NUMBER_FORMATS.get(value.tensor.dtype):
        fields = UnknownFieldSet(value.tensor)
        for field in (fields[index] for index in range(len(fields))):
            is_packed = field.field_number in _NUMBER_FIELDS and isinstance(field.data, bytes)
            if is_packed and len(field.data) == number_format.size:
                return float(number_format.unpack(field.data)[0])
    return None


def _length_at(data: bytes, at: int) -> int | None:
    length, checksum = _HEADER.unpack_from(data, at)
    is_whole = length <= _MAX_RECORD_BYTES and checksum == _checksum(data[at : at + 8])
    return length if is_whole else None


def _checksum(data: bytes) -> int:
    """CRC-32C, rotated and shifted as the format asks."""
    plain: int = google_crc32c.value(data)
    return ((plain >> 15 | plain << 17) + 0xA282EAD8) & 0xFFFFFFFF
