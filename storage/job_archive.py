"""Reads a job's archive, with one day's events in memory at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby

from goodstream.accounting.events.gathered import JobEvent, JobEvents, gather
from goodstream.storage import archive, layout
from goodstream.storage.bucket import PARALLEL_READS, Bucket


class JobArchive:
    """A job's archive, with objects that are still to be added to it.

    Attributes:
        added: The content of those objects, by name.
    """

    def __init__(
        self, bucket: Bucket, job: str, on_damage: Callable[[str, ValueError], None]
    ) -> None:
        """`on_damage` gets the name of each object that is left out, and the cause."""
        self._bucket, self._job, self._on_damage = bucket, job, on_damage
        self._stored = set(bucket.list(layout.archive_of(job)))
        self.added: dict[str, bytes] = {}

    def add(self, events: JobEvents) -> None:
        for name, data in archive.objects_of(self._job, events):
            if name not in self._stored:
                self.added[name] = data

    def ends(self) -> float:
        """The time of its newest event, to the second, or zero."""
        return layout.archived_until(max(self._stored)) if self._stored else 0

    def days(self) -> list[str]:
        """Those that have events, as 2026-01-31, oldest first."""
        return list(self._names_by_day())

    def events(self, first_day: str = "", last_day: str = "9") -> Iterator[JobEvents]:
        """Of each day in turn."""
        for day, names in self._names_by_day().items():
            if first_day <= day <= last_day and (found := gather(self._read(names)).get(self._job)):
                yield found

    def _names_by_day(self) -> dict[str, list[str]]:
        names = sorted({*self._stored, *self.added})
        by_folder = groupby(names, key=lambda name: name.rpartition("/")[0])
        return {layout.day_in(folder): list(of_day) for folder, of_day in by_folder}

    def _read(self, names: list[str]) -> Iterator[JobEvent]:
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            found = pool.map(lambda name: self.added.get(name) or self._bucket.read(name), names)
            for name, data in zip(names, found, strict=True):
                try:
                    yield from archive.load(data or b"")
                except ValueError as error:
                    self._on_damage(name, error)


def archived_jobs(bucket: Bucket) -> list[str]:
    found = (
        layout.job_in(each) or _cut_name(bucket, each) for each in bucket.folders(layout.ARCHIVE)
    )
    return sorted(filter(None, found))


def _cut_name(bucket: Bucket, folder: str) -> str | None:
    """The objects hold the whole of a name that was too long for their folder."""
    for name in bucket.list(folder):
        with suppress(ValueError, IndexError):
            return archive.load(bucket.read(name) or b"")[0][0]
    return None
