"""One file, and the reader that its content calls for."""

import re
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import tzinfo

from goodstream.accounting.events.gathered import Item, JobEvent, Series
from goodstream.common.compression import MAX_OBJECT_BYTES
from goodstream.ingest.logs.files import Found, Position
from goodstream.ingest.logs.job_names import folder_of
from goodstream.ingest.logs.json_logs import JsonLog, has_our_entries, is_json
from goodstream.ingest.logs.lines import Lines
from goodstream.ingest.logs.tensorboard import TensorBoardLog, is_event_file
from goodstream.ingest.logs.text_formats import TextFormat
from goodstream.ingest.logs.text_logs import TextLog
from goodstream.ingest.logs.text_search import format_of
from goodstream.ingest.logs.times import Calendar
from goodstream.ingest.reader import LogError, Notes
from goodstream.storage import archive

# Enough to tell an encoding or an event file. A file is not judged by less while it may grow.
_LEAST_BYTES = 12
_HEAD_CHARS = 4_096
_NOT_TEXT = re.compile("[\0-\x06\udc80-\udcff]")
# More of those than this, and a file in a folder is taken for a checkpoint or the like.
_MAX_NOT_TEXT = _HEAD_CHARS // 10


@dataclass(frozen=True)
class TextOptions:
    """For logs that do not say it themselves."""

    zone: tzinfo | None = None
    format: TextFormat | None = None


class Source:
    """Attributes:

    reader: None until the content shows which, and for good if the file is no log.
    """

    def __init__(self, file: Found, options: TextOptions, notes: Notes) -> None:
        self.file, self._options, self._notes = file, options, notes
        self.reader: JsonLog | TextLog | TensorBoardLog | None = None
        self.is_no_log = False
        self.folder = folder_of(file)
        self._position = Position()
        self._head = bytearray()
        self._lines: Lines | None = None
        self._held: deque[Item] = deque()

    def read(self, on_read: Callable[[int], None]) -> Iterator[list[JobEvent]]:
        """Feeds what is new to the reader. After each block it gives the events that name a job."""
        try:
            for block in self._position.new_blocks(self.file.path, on_read):
                yield list(self._feed(block))
                if self.is_no_log:
                    return
            if self._head.startswith(archive.FIRST_LINE):
                yield list(self.finish())
        except EOFError:
            path = self.file.path
            self._notes.warn_once(
                f"{path}: the compressed file is cut off; using what comes before"
            )

    def finish(self) -> Iterator[JobEvent]:
        """Nothing more will come."""
        if self._head:
            yield from self._feed(b"", is_last=True)
        if self._lines and not self.is_no_log and (rest := self._lines.rest()):
            yield from self._feed_text(rest)
        if isinstance(self.reader, JsonLog):
            yield from self.reader.finish()

    def take(self) -> Iterator[Item]:
        """The events that name no job, since the last call."""
        while self._held:
            yield self._held.popleft()
        if isinstance(self.reader, TextLog | TensorBoardLog):
            yield from self.reader.take()

    def _feed(self, block: bytes, is_last: bool = False) -> Iterator[JobEvent]:
        if self.reader is None and self._lines is None:
            self._head += block
            is_archived = self._head.startswith(archive.FIRST_LINE)
            if len(self._head) > MAX_OBJECT_BYTES:
                limit = MAX_OBJECT_BYTES // 2**20
                raise LogError(f"{self.file.path}: no archive object inflates to over {limit} MiB")
            if (is_archived or len(self._head) < _LEAST_BYTES) and not is_last:
                return
            block, self._head = bytes(self._head), bytearray()
            if is_archived:
                yield from self._archived(block)
            elif is_event_file(block):
                self.reader = TensorBoardLog(self.file.path, self._notes)
            elif not self.file.is_named and _is_binary(block):
                self.is_no_log = True
            else:
                self._lines = Lines(block)
        if isinstance(self.reader, TensorBoardLog):
            self.reader.feed(block)
        elif self._lines:
            try:
                text = self._lines.feed(block)
            except UnicodeError as error:
                raise LogError(f"{self.file.path}: {error}") from None
            if text:
                yield from self._feed_text(text)

    def _archived(self, content: bytes) -> Iterator[JobEvent]:
        try:
            yield from archive.parse(content)
        except ValueError as error:
            raise LogError(f"{self.file.path}: {error}") from None

    def _feed_text(self, text: str) -> Iterator[JobEvent]:
        self.reader = self.reader or self._reader_for(text)
        if isinstance(self.reader, JsonLog):
            yield from self.reader.feed(text)
        elif isinstance(self.reader, TextLog):
            self.reader.feed(text)
            if self.reader.has_steps:
                # Their job is not known until the other files have been read.
                self._held += map(_compact, self.reader.take())
        else:
            self.is_no_log = True

    def _reader_for(self, head: str) -> JsonLog | TextLog | None:
        file, given = self.file, self._options.format
        # A host's crash may leave zeros in place of the first lines.
        if is_json(head) or head.startswith("\0"):
            if has_our_entries(head):
                return JsonLog(file.path, self._notes)
            if is_json(head) and not (given or format_of(head, None)):
                return JsonLog(file.path, self._notes) if file.is_named else None
        calendar = Calendar(self._options.zone, file.status.st_mtime)
        return TextLog(file.path.name, calendar, given)


def _compact(item: Item) -> Item:
    if isinstance(item, Series):
        return item._replace(times_ms=array("q", item.times_ms), steps=array("q", item.steps))
    return item


def _is_binary(head: bytes) -> bool:
    """A log that was truncated under its writer begins with zeros, and so do some checkpoints."""
    head = head.lstrip(b"\0")[:_HEAD_CHARS]
    lines = Lines(head)
    try:
        text = lines.feed(head) + lines.rest()
    except UnicodeError:
        return True
    return len(_NOT_TEXT.findall(text)) * _HEAD_CHARS > _MAX_NOT_TEXT * len(text)
