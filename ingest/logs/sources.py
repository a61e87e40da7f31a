"""One file, and the reader that its content calls for."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import chain
from pathlib import Path

from goodstream.accounting.allocations.store import Allocation
from goodstream.accounting.events.gathered import JobEvent
from goodstream.common.compression import MAX_OBJECT_BYTES
from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.json_logs import JsonLog, has_our_entries, is_json
from goodstream.ingest.logs.lines import Lines, as_lines
from goodstream.ingest.logs.metrics.llama_factory import TrainerLog, is_trainer_log
from goodstream.ingest.logs.metrics.log import MetricsLog
from goodstream.ingest.logs.metrics.tensorboard import TensorBoardLog, is_event_file
from goodstream.ingest.logs.metrics.wandb import WandbHistory, WandbRun, is_history, is_run_file
from goodstream.ingest.logs.path_names import Folder, without_stream
from goodstream.ingest.logs.text.formats import TextFormat
from goodstream.ingest.logs.text.reader import TextLog
from goodstream.ingest.logs.text.search import format_of
from goodstream.ingest.reader import LogError, Notes
from goodstream.ingest.schedulers.json_lists import JsonList, list_format_of
from goodstream.ingest.schedulers.reader import SchedulerLog
from goodstream.ingest.schedulers.sacct_text import SacctText, is_sacct_text
from goodstream.storage import archive

_HEAD_BYTES = 4_096
_MOST_LINES_ABOVE = 50
_NOT_TEXT = re.compile("[\0-\x06\udc80-\udcff]")
# With a larger share of those, a file is taken for a checkpoint or the like.
_NOT_TEXT_SHARE = 0.1
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# No line of JSON ends so, and many a line of a log does.
_END_OF_TEXT_LINE = re.compile(r"[:.)*=!] *\n")

# The readers of files that name no job. They hold their events until the job is known.
UnnamedLog = TextLog | MetricsLog


@dataclass(frozen=True)
class TextOptions:
    """For logs that do not say it themselves."""

    zone: tzinfo | None = None
    format: TextFormat | None = None
    chips: int = 0
    labels: dict[str, str] = field(default_factory=dict)


# The last text that was read of each rotated log, of each job, and of each pair of streams.
LastRead = dict[Path | Folder | str, "Source"]


class Source:
    """Attributes:

    reader: None until the content shows which, and for good if the file is no log.
    """

    def __init__(
        self,
        file: LogFile,
        options: TextOptions,
        notes: Notes,
        keep: Callable[[Allocation], None],
        last_read: LastRead,
    ) -> None:
        """`keep` gets what a scheduler said, which is no one trainer's event."""
        self.file, self._options, self._notes, self._keep = file, options, notes, keep
        self._last_read = last_read
        self.reader: JsonLog | UnnamedLog | SchedulerLog | None = None
        self.is_no_log = False
        self._is_new = True
        self._lines = Lines()

    def read(self, on_read: Callable[[int], None]) -> Iterator[list[JobEvent]]:
        """Feeds what is new to the reader. After each block it gives the events that name a job."""
        blocks = self.file.new_blocks(on_read, self._notes.warn_once)
        for block in blocks:
            if self._is_new and block.startswith(archive.FIRST_LINE):
                yield self._archived(chain([block], blocks))
                return
            if self._is_new:
                self._is_new = False
                self._judge_first_block(block)
            if isinstance(self.reader, MetricsLog):
                self.reader.feed(block)
            elif text := self._lines.feed(block):
                yield self._feed(text, is_last=False)
            if self.is_no_log:
                return

    def finish(self) -> list[JobEvent]:
        """Nothing more will come."""
        return self._feed(as_lines(self._lines.rest), is_last=True)

    def _archived(self, blocks: Iterable[bytes]) -> list[JobEvent]:
        content = bytearray()
        for block in blocks:
            content += block
            if len(content) > MAX_OBJECT_BYTES:
                limit = MAX_OBJECT_BYTES // 2**20
                raise LogError(f"{self.file.path}: no archive object inflates to over {limit} MiB")
        try:
            return list(archive.parse(bytes(content)))
        except ValueError as error:
            raise LogError(f"{self.file.path}: {error}") from None

    def _judge_first_block(self, block: bytes) -> None:
        # A log that was truncated under its writer begins with zeros, and so do some checkpoints.
        head = as_lines(block.lstrip(b"\0")[:_HEAD_BYTES])
        if metrics := self._metrics_reader_for(block):
            self.reader = metrics
        # The last three bytes may be part of a character.
        elif len(_NOT_TEXT.findall(head[:-3])) > _NOT_TEXT_SHARE * len(head):
            self.is_no_log = True
            if self.file.is_named or self.file.has_a_logs_name or block.startswith(_UTF_16_MARKS):
                problem = "it is not UTF-8 text; if it is a log, unpack it or save it as UTF-8"
                self._notes.warn_once(f"left out {self.file.path}: {problem}")

    def _metrics_reader_for(self, block: bytes) -> MetricsLog | None:
        file, notes, are_chips_given = self.file, self._notes, bool(self._options.chips)
        if is_event_file(block):
            return TensorBoardLog(file, notes)
        if is_run_file(block):
            return WandbRun(file, notes, are_chips_given)
        if is_history(block):
            return WandbHistory(file, notes, are_chips_given)
        return TrainerLog(file, notes) if is_trainer_log(block) else None

    def _feed(self, text: str, is_last: bool) -> list[JobEvent]:
        if self.reader is None and not self.is_no_log and text.strip("\0"):
            self.reader = self._reader_for(text)
            self.is_no_log = self.reader is None
            if isinstance(self.reader, TextLog):
                text = self._join_earlier_text(self.reader, text)
        if isinstance(self.reader, JsonLog) and not self.is_no_log:
            return self.reader.feed(text, is_last)
        if isinstance(self.reader, TextLog) and text:
            self.reader.feed(text)
            if self.reader.attempts:
                self._last_read[self.file.folder] = self
                self._last_read[without_stream(str(self.file.path))] = self
        elif isinstance(self.reader, SchedulerLog):
            self.reader.feed(text, is_last)
        return []

    def _join_earlier_text(self, new: TextLog, head: str) -> str:
        """The rest of a rotated log takes over its reader, and the line that it was cut in."""
        last_read, path = self._last_read, self.file.unrotated_path
        earlier, last_read[path] = last_read.get(path), self
        if earlier and isinstance(log := earlier.reader, TextLog):
            joined = as_lines(earlier._lines.rest) + head
            # Standard error stays with its output, if that is another attempt's.
            output = last_read.get(without_stream(str(log.file.path)), earlier)
            if (output is earlier or not output.reader) and log.is_carried_on_by(joined):
                log.carry_on_in(self.file)
                self.reader, earlier.reader, earlier._lines = log, None, Lines()
                return joined
        if (other := last_read.get(self.file.folder)) and isinstance(other.reader, TextLog):
            new.follow_on_from(other.reader)
        return head

    def _reader_for(self, head: str) -> JsonLog | TextLog | SchedulerLog | None:
        file, given, warn = self.file, self._options.format, self._notes.warn
        if is_sacct_text(head) and (file.is_named or "|" in head.partition("\n")[0]):
            return SacctText(str(file.path), self._keep, warn, self._options.zone)
        if not has_our_entries(head) and (list_format := list_format_of(head)):
            return JsonList(str(file.path), self._keep, warn, list_format)
        # A host's crash may leave zeros in place of the first lines.
        if is_json(head) or head.startswith("\0"):
            if has_our_entries(head):
                return JsonLog(file.path, head, self._notes, self._keep)
            # A process may print a line of JSON before anything else.
            is_output = _END_OF_TEXT_LINE.search(head) or (
                file.has_a_logs_name and not file.is_named
            )
            if is_json(head) and not (is_output or given or format_of(head, None)):
                return JsonLog(file.path, head, self._notes, self._keep) if file.is_named else None
        if (line := _line_of_late_start(head)) and not format_of(head, given):
            remedy = "is read only if you remove the lines before it"
            self._notes.warn_once(f"{file.path}: what begins at line {line} {remedy}")
        return TextLog(file, self._options.zone, given, self._notes.warn_once)


def _line_of_late_start(head: str) -> int | None:
    """Where JSON or sacct's table begins, if a banner or a warning was saved above it."""
    lines = head[:_HEAD_BYTES].split("\n")
    for index, line in enumerate(lines[1:_MOST_LINES_ABOVE], 1):
        rest = "\n".join(lines[index:])
        if line.strip() and is_json(rest):
            row = line.encode(errors="replace")
            is_metrics = is_history(row) or is_trainer_log(row)
            is_known = is_metrics or has_our_entries(rest) or list_format_of(rest)
            return index + 1 if is_known else None
        if "|" in line and is_sacct_text(line):
            return index + 1
    return None
