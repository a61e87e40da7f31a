"""Reads files and folders of any format as events, once or as they grow."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from goodstream.accounting.allocations.store import Allocation, Allocations
from goodstream.accounting.events.gathered import JobEvent
from goodstream.accounting.thresholds import SILENCE_TIMEOUT_MS
from goodstream.common.formatting import format_time
from goodstream.ingest.logs.files import Identity, LogFile, Replaced, find_files, find_renamed
from goodstream.ingest.logs.given import Given
from goodstream.ingest.logs.job_names import JobNames
from goodstream.ingest.logs.kinds import TEXT, best_kind, end_by_errors, kinds_with_steps, of_kind
from goodstream.ingest.logs.metrics.log import MetricsLog
from goodstream.ingest.logs.metrics.tensorboard import TensorBoardLog
from goodstream.ingest.logs.metrics.untimed import is_untimed, runs_without_times
from goodstream.ingest.logs.path_names import is_within, no_logs_among, wandb_run_of, without_stream
from goodstream.ingest.logs.sources import LastRead, Source, TextOptions, UnnamedLog
from goodstream.ingest.logs.text.reader import TextLog
from goodstream.ingest.logs.text.zones import Zones
from goodstream.ingest.reader import LogError, Notes
from goodstream.ingest.schedulers.json_lists import JsonList
from goodstream.ingest.schedulers.reader import SchedulerLog

# Errors without a time are not the last attempt's if its output went on for longer than this.
_LAST_WRITES_APART_SECONDS = 300
# Enough to tell a TensorBoard file. A file is not judged by less while it may grow.
_LEAST_BYTES = 12
_NO_ZONE = "the logs' times have no zone, so they are read as UTC; --timezone sets another"


class Logs:
    """The files under some paths.

    Attributes:
        job: that of all the files that name none. Without it, they go by their folders.
        zones: what is known of the zones of the events that have been given.
        allocations: what schedulers' records have said so far.
    """

    def __init__(
        self, paths: Sequence[Path], job: str | None, options: TextOptions, notes: Notes
    ) -> None:
        """Raises LogError if a path does not exist.

        So does reading, if a file is broken, or if a job or a zone would have to be guessed.
        """
        self.paths, self.options, self.notes = paths, options, notes
        self.files = self._find_files(must_exist=True)
        self.job = self.given_job = job
        self.zones = Zones()
        self.allocations = Allocations()
        self._given = Given(options.chips, options.labels)
        self._names = JobNames()
        # By job, the kind of file whose steps have been given.
        self._kinds: dict[str, str] = {}
        self._sources: dict[Identity, Source] = {}
        # Files that are gone or have been replaced, until their last events have been given.
        self._retired: list[Source] = []
        self._left_out: set[Identity] = set()
        self._last_read: LastRead = {}

    def leave_out(self, path: Path) -> None:
        """A file that is being written from these, though it may lie among them."""
        self._left_out |= find_files([path], must_exist=False).keys()

    def keep(self, allocation: Allocation) -> None:
        if self.options.labels:
            self._given.label(allocation)
        self.allocations.add(allocation)

    def read(self, on_read: Callable[[int], None] = lambda size: None) -> Iterable[JobEvent]:
        """All events, or all that are left after `follow`. `on_read` gets numbers of bytes."""
        return self._given.fill_in(self._read_all(on_read))

    def follow(self, now: float) -> Iterable[JobEvent]:
        """The events since the last call. A file that is broken costs a warning."""
        return self._given.fill_in(self._follow(now))

    def _find_files(self, must_exist: bool) -> dict[Identity, LogFile]:
        files = find_files(self.paths, must_exist)
        unwanted = no_logs_among([file.path for file in files.values()])
        for file in files.values():
            if file.is_named and file.path in unwanted:
                self.notes.warn_once(f"left out {file.path}: by its name, it has no training steps")
        return {key: file for key, file in files.items() if file.path not in unwanted}

    def _read_all(self, on_read: Callable[[int], None]) -> Iterator[JobEvent]:
        for file in self._changed():
            yield from self._read(file, on_read)
        for source in self._sources.values():
            yield from self._named(source.finish())
            if isinstance(source.reader, SchedulerLog):
                self._finish_scheduler(source.reader)
        self._conclude(math.inf)
        yield from self._unnamed(math.inf)

    def _finish_scheduler(self, log: SchedulerLog) -> None:
        if count := log.finish():
            self.notes.warn(
                f"{log.name}: {count:,} had not ended, and count up to its newest time, "
                f"{format_time(log.last)}"
            )
        if not log.last:
            self.notes.warn(f"{log.name} has no jobs")
        self.zones.add_scheduler(log)
        if log.lacks_zone:
            self.notes.warn_once(_NO_ZONE)
        if isinstance(log, JsonList) and log.list_format.caveat:
            self.notes.warn_once(log.list_format.caveat)

    def _follow(self, now: float) -> Iterator[JobEvent]:
        self.files = self._find_files(must_exist=False)
        gone = [source for key, source in self._sources.items() if key not in self.files]
        for source in gone:
            if renamed := find_renamed(source.file):
                self.files[renamed.identity] = renamed
        for file in self._changed():
            if file.status.st_size < _LEAST_BYTES and file.identity not in self._sources:
                continue
            try:
                yield from self._read(file, lambda size: None)
            except LogError as error:
                self.notes.warn_once(f"{error}; it is no longer followed")
                self._sources[file.identity].is_no_log = True
        self._conclude(now)
        for source in gone:
            if source.file.identity not in self.files:
                yield from self._retire(source)
        yield from self._unnamed(now)

    @property
    def has_scheduler(self) -> bool:
        readers = (each.reader for each in self._sources.values())
        return bool(self.allocations) or any(isinstance(each, SchedulerLog) for each in readers)

    @property
    def has_unnamed_files(self) -> bool:
        return bool(self._unnamed_logs())

    def without_steps(self) -> Iterator[tuple[LogFile, str]]:
        """Text files that gave nothing and are no other's standard error, with why if known.

        Of those that only lay in a folder, it leaves out the ones with no sign of being a log.
        """
        partners = {partner for each in self._partners().values() for partner in each}
        for log in self._texts():
            # That is W&B's copy of the output, which the run's own file has too.
            path = log.file.path
            if not log.file.is_named and (wandb_run_of(path) or path.match("files/output.log")):
                continue
            is_unused = not (log.format or log in partners)
            may_be_a_log = log.file.is_named or log.file.has_a_logs_name or log.errors.found
            if log.problem or (is_unused and may_be_a_log):
                yield log.file, log.problem

    def without_times(self) -> dict[str, list[Path]]:
        """By what to do about it, a file of each run whose steps have no times in any."""
        with_steps = [log.file for log in self._unnamed_logs() if log.has_steps]
        found = defaultdict(list)
        for path, advice in runs_without_times(self.files.values(), with_steps):
            found[advice].append(path)
        if not (found or with_steps):
            for log in self._unnamed_logs():
                if isinstance(log, MetricsLog):
                    found["no scalar there follows the steps of training"].append(log.file.path)
        return found

    def _changed(self) -> Iterator[LogFile]:
        for identity, file in self.files.items():
            known = self._sources.get(identity)
            if identity in self._left_out or (known and known.is_no_log) or is_untimed(file.path):
                continue
            if known is None or _version(known.file) != _version(file):
                yield file

    def _read(self, file: LogFile, on_read: Callable[[int], None]) -> Iterator[JobEvent]:
        new = Source(file, self.options, self.notes, self.keep, self._last_read)
        source = self._sources.setdefault(file.identity, new)
        source.file.path, source.file.status = file.path, file.status
        try:
            for named in source.read(on_read):
                yield from self._named(named)
        except Replaced:
            yield from self._retire(source)
            yield from self._read(file, on_read)

    def _retire(self, source: Source) -> Iterator[JobEvent]:
        yield from self._named(source.finish())
        self._conclude(math.inf, only=source.file)
        self._retired.append(self._sources.pop(source.file.identity))

    def _conclude(self, now: float, only: LogFile | None = None) -> None:
        partners = self._partners()
        for log in self._unnamed_logs():
            if only is not None and log.file is not only:
                continue
            modified = log.file.status.st_mtime
            if isinstance(log, MetricsLog):
                log.conclude((now - modified) * 1000)
            else:
                times = {each: each.file.status.st_mtime for each in partners[log]}
                beside = [
                    error
                    for partner, time in times.items()
                    for error in partner.errors.found
                    if error.stamp or modified - time <= _LAST_WRITES_APART_SECONDS
                ]
                log.conclude(beside, (now - max([modified, *times.values()])) * 1000)

    def _named(self, events: list[JobEvent]) -> list[JobEvent]:
        self.zones.known |= {job for job, _ in events}
        return events

    def _unnamed(self, now: float) -> Iterator[JobEvent]:
        logs, self._retired = self._unnamed_logs(*self._retired), []
        jobs = [self.job] * len(logs) if self.job else self._names.of(logs)
        by_job = defaultdict(list)
        for log, job in zip(logs, jobs, strict=True):
            by_job[job].append(log)
        texts = self._texts_by_job(logs, jobs) if now == math.inf else {}
        for job, own in by_job.items():
            chosen = self._choose(job, own, now)
            metrics = [log for log in chosen if isinstance(log, MetricsLog)]
            if metrics and job in texts:
                end_by_errors(metrics, texts[job])
            for log in chosen:
                yield from ((job, item) for item in log.take())

    def _choose(self, job: str, logs: list[UnnamedLog], now: float) -> Sequence[UnnamedLog]:
        """A job keeps the kind of file that first gave it steps, which may have been published."""
        kind, kinds = self._kinds.get(job) or best_kind(logs), kinds_with_steps(logs)
        if kinds:
            self._kinds[job] = kind
        if others := [each for each in kinds if each != kind]:
            self.notes.warn_once(
                f"read {kind}, and left out what tells less of the same job: {', '.join(others)}; "
                "name a file alone to read it"
            )
        chosen = of_kind(kind, logs)
        if kind != TEXT:
            # Until then, a file that is still empty may be the one that is written.
            until_ms = now * 1000 - SILENCE_TIMEOUT_MS
            boards = [log for log in chosen if isinstance(log, TensorBoardLog)]
            TensorBoardLog.start_empty_files(boards, until_ms)
            self.zones.known.add(job)
            return chosen
        texts = [log for log in chosen if isinstance(log, TextLog)]
        self.zones.add_text(job, texts)
        if job in self.zones.unknown:
            self.notes.warn_once(_NO_ZONE)
        return texts

    def _unnamed_logs(self, *retired: Source) -> list[UnnamedLog]:
        return [
            log
            for log in (source.reader for source in (*retired, *self._sources.values()))
            if isinstance(log, MetricsLog) or (isinstance(log, TextLog) and log.format)
        ]

    def _texts(self) -> list[TextLog]:
        return [each.reader for each in self._sources.values() if isinstance(each.reader, TextLog)]

    def _texts_by_job(self, logs: list[UnnamedLog], jobs: list[str]) -> dict[str, list[TextLog]]:
        """With a job's own, those of no format that lie above its files and above no other's."""
        texts: dict[str, list[TextLog]] = defaultdict(list)
        below = defaultdict(set)
        for log, job in zip(logs, jobs, strict=True):
            if isinstance(log, TextLog):
                texts[job].append(log)
            for size in range(len(log.file.folder) + 1):
                below[log.file.folder[:size]].add(job)
        for text in self._texts():
            if not text.format and len(owners := below[text.file.folder]) == 1:
                texts[min(owners)].append(text)
        return texts

    def _partners(self) -> dict[TextLog, list[TextLog]]:
        """For each file of a known format, those without one that belong to the same attempts."""
        known = [log for log in self._texts() if log.format]
        by_name = defaultdict(list)
        for log in self._texts():
            if not log.format:
                by_name[without_stream(str(log.file.path))].append(log)
        partners = {log: by_name.get(without_stream(str(log.file.path)), []) for log in known}
        failed = [log for each in by_name.values() for log in each if log.errors.found]
        for log in known:
            if partners[log]:
                continue
            folder = () if self.job else log.file.folder
            if not any(each is not log and is_within(each.file.folder, folder) for each in known):
                # Whatever their names, they can be no other's.
                partners[log] = [each for each in failed if is_within(each.file.folder, folder)]
        return partners


def _version(file: LogFile) -> tuple[int, int]:
    return file.status.st_size, file.status.st_mtime_ns
