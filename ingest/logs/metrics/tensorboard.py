"""The reader of TensorBoard event files. Each file is one process, and so one attempt."""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence

import google_crc32c
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.metrics.log import MetricsLog, as_time_ms, parsed
from goodstream.ingest.logs.metrics.scalars import Scalars
from goodstream.ingest.reader import Notes
from goodstream.protos.limits import MAX_STEP
from goodstream.protos.tensorboard_pb2 import BoardEvent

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

# Megatron and MaxText write each setting as a text, and Hugging Face all of them as one.
_TEXT_SUFFIX, _HUGGING_FACE_SETTINGS = "/text_summary", "args"
# These end the names of Hugging Face's lengths of time.
_ALWAYS_WANTED = (b"runtime", f"{_HUGGING_FACE_SETTINGS}{_TEXT_SUFFIX}".encode())
# The ranks of one attempt open their files within this time of each other.
_RANKS_APART_MS = 60_000
# Where ml-goodput-measurement opens files, well before and after the trainer does.
_LIBRARYS_FOLDER = "goodput"
# Lightning writes it beside its file.
_LIGHTNINGS_SETTINGS = "hparams.yaml"


def is_event_file(head: bytes) -> bool:
    return len(head) >= _HEADER.size and _length_at(head, 0) is not None


class TensorBoardLog(MetricsLog):
    kind = "TensorBoard files"

    def __init__(self, file: LogFile, notes: Notes) -> None:
        super().__init__(file, notes)
        self._unread = b""
        self._has_settings = False
        # Once it is known which scalars matter, only the records that have a match are read.
        self._wanted: re.Pattern[bytes] | None = None

    def feed(self, block: bytes) -> None:
        for record in self._records(self._unread + block):
            try:
                event = BoardEvent.FromString(record)
            except DecodeError:
                continue
            if (time_ms := as_time_ms(event.wall_time)) and 0 <= event.step <= MAX_STEP:
                self._take(event, time_ms, record)

    @staticmethod
    def start_empty_files(logs: Sequence["TensorBoardLog"], until_ms: float) -> None:
        """Of one job's files, those without a scalar that were opened until then.

        Such a file is an attempt that failed early, unless another rank's file tells of the same.
        """
        opened = [(each, log) for log in logs for each in log._attempts]
        opened.sort(key=lambda each: each[0].opened_ms - _RANKS_APART_MS * each[0].is_used)
        busy_until_ms = 0
        for scalars, log in opened:
            is_ours = not scalars.is_other and log.file.path.parent.name != _LIBRARYS_FOLDER
            if is_ours and not scalars.is_used and busy_until_ms < scalars.opened_ms <= until_ms:
                scalars.start()
            if scalars.is_used:
                last_ms = max(scalars.opened_ms + _RANKS_APART_MS, scalars.events.clock_ms or 0)
                busy_until_ms = max(busy_until_ms, last_ms)

    def _records(self, data: bytes) -> Iterator[bytes]:
        """The whole and undamaged ones that may matter. The rest of a cut-off one is kept."""
        at = 0
        while at + _HEADER.size <= len(data):
            if (length := _length_at(data, at)) is None:
                self._warn_of_damage()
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
                    self._warn_of_damage()
        self._unread = data[at:]

    def _take(self, event: BoardEvent, time_ms: int, record: bytes) -> None:
        if not self._attempts:
            scalars = self._next_attempt(time_ms, zlib.crc32(record))
            scalars.is_lightning = self.file.path.with_name(_LIGHTNINGS_SETTINGS).exists()
        for value in event.summary.values:
            tag = value.tag.decode(errors="replace")
            if value.tensor.dtype != _STRING_TYPE:
                self._attempts[-1].take(time_ms, event.step, tag, _number_in(value))
            elif tag.endswith(_TEXT_SUFFIX):
                name, text = tag.removesuffix(_TEXT_SUFFIX), b"".join(value.tensor.strings)
                if name == _HUGGING_FACE_SETTINGS:
                    self._begin_training(parsed(text), time_ms, record)
                else:
                    self._attempts[-1].take_setting(name, text[:20].decode(errors="replace"))
        if self._wanted is None and (tags := self._attempts[-1].wanted_tags):
            wanted = [*map(_as_written, tags), *_ALWAYS_WANTED]
            self._wanted = re.compile(b"|".join(map(re.escape, wanted)))

    def _begin_training(self, settings: object, time_ms: int, record: bytes) -> None:
        """Hugging Face keeps its file if `train` raises and is called again."""
        if not (isinstance(settings, dict) and "logging_steps" in settings):
            return
        scalars: Scalars = self._attempts[-1]
        if self._has_settings:
            scalars, self._wanted = self._next_attempt(time_ms, zlib.crc32(record)), None
        self._has_settings = True
        scalars.set_hugging_face(settings, time_ms)
        name = settings.get("run_name")
        if isinstance(name, str) and name != settings.get("output_dir"):
            self.run_name = name


def _as_written(tag: str) -> bytes:
    """With its length before it, so that it is not found in a longer one."""
    return BoardEvent.Value(tag=tag.encode()).SerializeToString()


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
