"""Reads files and folders of any format as events, once or as they grow."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from goodstream.accounting.events.gathered import JobEvent
from goodstream.ingest.logs import tensorboard
from goodstream.ingest.logs.fatal_errors import FatalError
from goodstream.ingest.logs.files import (
    Found,
    Identity,
    Replaced,
    find_files,
    find_renamed,
    without_stream,
)
from goodstream.ingest.logs.job_names import JobNames, Unnamed, is_within
from goodstream.ingest.logs.sources import Source, TextOptions
from goodstream.ingest.logs.tensorboard import TensorBoardLog
from goodstream.ingest.logs.text_logs import TextLog
from goodstream.ingest.logs.zones import Zones
from goodstream.ingest.reader import LogError, Notes

# Errors without a time are not the last attempt's if its output went on for longer than this.
_LAST_WRITES_APART_SECONDS = 300

Reader = TextLog | TensorBoardLog


class Logs:
    """The files under some paths.

    Attributes:
        job: that of all the files that name none. Without it, they go by their folders.
        zones: what is known of the zones of the events that have been given.
    """

    def __init__(
        self, paths: Sequence[Path], job: str | None, options: TextOptions, notes: Notes
    ) -> None:
        """Raises LogError if a path does not exist.

        So does reading, if a file is broken, or if a job or a zone would have to be guessed.
        """
        self.paths, self.options, self.notes = paths, options, notes
        self.files = find_files(paths)
        self.job = self.given_job = job
        self.zones = Zones()
        self._names = JobNames()
        self._sources: dict[Identity, Source] = {}
        # Files that are gone or have been replaced, until their last events have been given.
        self._retired: list[Source] = []
        self._left_out: set[Identity] = set()

    def leave_out(self, path: Path) -> None:
        """A file that is being written from these, though it may lie among them."""
        self._left_out |= find_files([path], must_exist=False).keys()

    def read(self, on_read: Callable[[int], None] = lambda size: None) -> Iterator[JobEvent]:
        """All events, or all that are left after `follow`. `on_read` gets numbers of bytes."""
        for file in self._changed():
            yield from self._read(file, on_read)
        for source in self._sources.values():
            yield from self._named(list(source.finish()))
        self._conclude(math.inf)
        yield from self._unnamed()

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
        self._conclude(now)
        for source in gone:
            if source.file.identity not in self.files:
                yield from self._retire(source)
        yield from self._unnamed()

    @property
    def has_unnamed_files(self) -> bool:
        return bool(_readers(self._sources.values()))

    def without_steps(self) -> Iterator[tuple[Found, str]]:
        """Text files that gave nothing and are no other's standard error, with why if known.

        Of those that only lay in a folder, it leaves out the ones with no sign of being a log.
        """
        texts = self._texts()
        partners = {partner for each in self._partners(texts).values() for partner in each}
        for source, reader in texts.items():
            is_unused = not (reader.format or source in partners)
            if reader.problem or (is_unused and (source.file.is_named or reader.errors.found)):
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
                yield from self._named(named)
        except Replaced:
            yield from self._retire(source)
            yield from self._read(file, on_read)

    def _retire(self, source: Source) -> Iterator[JobEvent]:
        yield from self._named(list(source.finish()))
        self._conclude(math.inf, only=source)
        self._retired.append(self._sources.pop(source.file.identity))

    def _conclude(self, now: float, only: Source | None = None) -> None:
        texts = self._texts()
        for source, partners in self._partners(texts).items():
            if only in (None, source):
                modified = max(each.file.status.st_mtime for each in (source, *partners))
                beside = [
                    error for each in partners for error in _errors(each, texts[each], source)
                ]
                texts[source].conclude(beside, (now - modified) * 1000)
        for source in self._sources.values():
            if only in (None, source) and isinstance(source.reader, TensorBoardLog):
                source.reader.conclude((now - source.file.status.st_mtime) * 1000)

    def _named(self, events: list[JobEvent]) -> list[JobEvent]:
        self.zones.known |= {job for job, _ in events}
        return events

    def _unnamed(self) -> Iterator[JobEvent]:
        readers, self._retired = _readers([*self._retired, *self._sources.values()]), []
        by_job: dict[str, dict[Source, Reader]] = defaultdict(dict)
        for source, job in zip(readers, self._jobs_of(readers), strict=True):
            by_job[job][source] = readers[source]
        for job, own in by_job.items():
            for source in self._choose(job, own):
                yield from ((job, item) for item in source.take())

    def _jobs_of(self, readers: dict[Source, Reader]) -> list[str]:
        if self.job:
            return [self.job] * len(readers)
        logs = [
            Unnamed(
                source.file,
                source.folder,
                isinstance(reader, TextLog),
                [each for each in reader.attempts if each.has_given_steps],
            )
            for source, reader in readers.items()
        ]
        return self._names.of(logs)

    def _choose(self, job: str, readers: dict[Source, Reader]) -> list[Source]:
        """Text and TensorBoard files together would count each attempt twice. Text tells more."""
        texts = {source: each for source, each in readers.items() if isinstance(each, TextLog)}
        boards = [source for source in readers if source not in texts]
        if any(readers[source].has_steps for source in boards):
            if not any(text.has_steps for text in texts.values()):
                self.zones.known.add(job)
                return boards
            self.notes.warn_once(
                f"{tensorboard.NAME} were left out, since the trainer's output tells more; "
                "name them alone to read them"
            )
        self.zones.add_text(job, list(texts.values()))
        if job in self.zones.unknown:
            self.notes.warn_once(
                "the logs' times have no zone, so they are read as UTC; --timezone sets another"
            )
        return list(texts)

    def _texts(self) -> dict[Source, TextLog]:
        readers = {source: source.reader for source in self._sources.values()}
        return {source: each for source, each in readers.items() if isinstance(each, TextLog)}

    def _partners(self, texts: dict[Source, TextLog]) -> dict[Source, list[Source]]:
        """For each file of a known format, those without one that belong to the same attempts."""
        known = [source for source, reader in texts.items() if reader.format]
        by_name = defaultdict(list)
        for source, reader in texts.items():
            if not reader.format:
                by_name[without_stream(str(source.file.path))].append(source)
        partners = {each: by_name.get(without_stream(str(each.file.path)), []) for each in known}
        others = [source for each in by_name.values() for source in each]
        for source in known:
            if partners[source]:
                continue
            folder = () if self.job else source.folder
            if not any(each is not source and is_within(each.folder, folder) for each in known):
                # Whatever their names, they can be no other's.
                partners[source] = [
                    each
                    for each in others
                    if is_within(each.folder, folder) and texts[each].errors.found
                ]
        return partners


def _readers(sources: Iterable[Source]) -> dict[Source, Reader]:
    """Of the files that are logs and name no job."""
    return {
        source: reader
        for source in sources
        if isinstance(reader := source.reader, TensorBoardLog)
        or (isinstance(reader, TextLog) and reader.format)
    }


def _errors(partner: Source, reader: TextLog, source: Source) -> list[FatalError]:
    apart_seconds = source.file.status.st_mtime - partner.file.status.st_mtime
    is_recent = apart_seconds <= _LAST_WRITES_APART_SECONDS
    return [error for error in reader.errors.found if error.stamp or is_recent]


def _version(file: Found) -> tuple[int, int]:
    return file.status.st_size, file.status.st_mtime_ns
