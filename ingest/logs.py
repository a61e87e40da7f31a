"""Reads files and folders of any format as events, once or as they grow."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from goodstream.ingest import tensorboard
from goodstream.ingest.fatal_errors import FatalError
from goodstream.ingest.files import Found, Identity, Replaced, find_files, find_renamed
from goodstream.ingest.reader import JobEvent, LogError, Notes
from goodstream.ingest.sources import Source, TextOptions
from goodstream.ingest.tensorboard import TensorBoardLog
from goodstream.ingest.text_logs import TextLog
from goodstream.protos.formatting import as_name

# What differs between the names of an attempt's standard output and its standard error.
_STREAM_WORDS = re.compile(
    r"(?<![a-z])(?:std)?(?:out|err)(?:put|or)?s?(?![a-z])|\.(?:gz|log|txt)\b|\.[oe](?=\d)|[._-]"
)
# Errors without a time are not the last attempt's if its output went on for longer than this.
_LAST_WRITES_APART_SECONDS = 300


class Logs:
    """The files under some paths. Those that name no job are all one job."""

    def __init__(
        self, paths: Sequence[Path], job: str | None, options: TextOptions, notes: Notes
    ) -> None:
        """Raises LogError if a path does not exist. So does reading, if a file is broken."""
        self.paths, self.options, self.notes = paths, options, notes
        self.files = find_files(paths)
        self.given_job = job
        self.job = job or _folder_name(paths)
        self._sources: dict[Identity, Source] = {}
        self._left_out: set[Identity] = set()

    def leave_out(self, path: Path) -> None:
        """A file that is being written from these, though it may lie among them."""
        self._left_out |= find_files([path], must_exist=False).keys()

    def read(self, on_read: Callable[[int], None] = lambda size: None) -> Iterator[JobEvent]:
        """All events, or all that are left after `follow`. `on_read` gets numbers of bytes."""
        for file in self._changed():
            yield from self._read(file, on_read)
        for source in self._sources.values():
            yield from source.finish()
        yield from self._conclude(math.inf)

    def follow(self, now: float) -> Iterator[JobEvent]:
        """The events since the last call. A file that is broken costs a warning."""
        self.files = find_files(self.paths, must_exist=False)
        gone = [source for key, source in self._sources.items() if key not in self.files]
        for source in gone:
            if renamed := find_renamed(source.file):
                self.files[renamed.identity] = renamed
        for file in self._changed():
            try:
                yield from self._read(file, lambda size: None)
            except LogError as error:
                self.notes.warn_once(f"{error}; it is no longer followed")
                self._sources[file.identity].is_no_log = True
        yield from self._conclude(now)
        for source in gone:
            if source.file.identity not in self.files:
                yield from self._retire(source)

    @property
    def has_unnamed_files(self) -> bool:
        texts, boards = self._readers()
        return any(each.format for each in texts.values()) or bool(boards)

    def without_steps(self) -> Iterator[tuple[Found, str]]:
        """Text files that gave nothing and are no other's standard error, with why if known."""
        texts, _ = self._readers()
        partners = {partner for each in _partners(texts).values() for partner in each}
        for source, reader in texts.items():
            if reader.problem or not (reader.format or source in partners):
                yield source.file, reader.problem

    def _changed(self) -> Iterator[Found]:
        for identity, file in self.files.items():
            known = self._sources.get(identity)
            if identity in self._left_out or (known and known.is_no_log):
                continue
            if known is None or _version(known.file) != _version(file):
                yield file

    def _read(self, file: Found, on_read: Callable[[int], None]) -> Iterator[JobEvent]:
        source = self._sources.setdefault(file.identity, Source(file, self.options, self.notes))
        source.file = file
        try:
            for named in source.read(on_read):
                yield from named
                if isinstance(source.reader, TextLog) and source.reader.has_steps:
                    yield from ((self.job, item) for item in source.reader.take())
        except Replaced:
            yield from self._retire(source)
            yield from self._read(file, on_read)

    def _retire(self, source: Source) -> Iterator[JobEvent]:
        yield from source.finish()
        yield from self._conclude(math.inf, only=source)
        del self._sources[source.file.identity]

    def _conclude(self, now: float, only: Source | None = None) -> Iterator[JobEvent]:
        texts, boards = self._readers()
        for source, partners in _partners(texts).items():
            if only in (None, source):
                modified = max(each.file.status.st_mtime for each in (source, *partners))
                beside = [
                    error for each in partners for error in _errors(each, texts[each], source)
                ]
                texts[source].conclude(beside, (now - modified) * 1000)
        for source, board in boards.items():
            if only in (None, source):
                board.conclude((now - source.file.status.st_mtime) * 1000)
        names = sorted({each.format.name for each in texts.values() if each.format})
        if len(names) > 1:
            self.notes.warn_once(
                f"{' and '.join(names)} were read as one job; if they are not, give one at a time"
            )
        # Both would count each attempt twice. Text tells more.
        chosen: Sequence[TextLog | TensorBoardLog] = list(texts.values())
        if any(board.has_steps for board in boards.values()):
            if any(text.has_steps for text in texts.values()):
                self.notes.warn_once(
                    f"{tensorboard.NAME} were left out, since the trainer's output tells more; "
                    "name them alone to read them"
                )
            else:
                chosen = list(boards.values())
        for reader in chosen:
            yield from ((self.job, item) for item in reader.take())

    def _readers(self) -> tuple[dict[Source, TextLog], dict[Source, TensorBoardLog]]:
        readers = {source: source.reader for source in self._sources.values()}
        return (
            {source: each for source, each in readers.items() if isinstance(each, TextLog)},
            {source: each for source, each in readers.items() if isinstance(each, TensorBoardLog)},
        )


def _partners(texts: dict[Source, TextLog]) -> dict[Source, list[Source]]:
    """For each file of a known format, those without one that belong to the same attempts."""
    known = [source for source, reader in texts.items() if reader.format]
    by_name = defaultdict(list)
    for source, reader in texts.items():
        if not reader.format:
            by_name[_without_stream(source.file.path)].append(source)
    partners = {source: by_name.get(_without_stream(source.file.path), []) for source in known}
    if len(known) == 1 and not partners[known[0]]:
        # Whatever their names, they can be no other's.
        others = [source for each in by_name.values() for source in each]
        partners[known[0]] = [source for source in others if texts[source].errors.found]
    return partners


def _errors(partner: Source, reader: TextLog, source: Source) -> list[FatalError]:
    apart_seconds = source.file.status.st_mtime - partner.file.status.st_mtime
    is_recent = apart_seconds <= _LAST_WRITES_APART_SECONDS
    return [error for error in reader.errors.found if error.stamp or is_recent]


def _without_stream(path: Path) -> str:
    return _STREAM_WORDS.sub("", str(path).lower())


def _version(file: Found) -> tuple[int, int]:
    return file.status.st_size, file.status.st_mtime_ns


def _folder_name(paths: Sequence[Path]) -> str:
    folder = os.path.commonpath([(p if p.is_dir() else p.parent).resolve() for p in paths])
    return as_name(Path(folder).name) or "job"
