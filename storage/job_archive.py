"""Reads a job's whole archive, with one day's events in memory at a time."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from goodstream.accounting.events.compact import Event, to_ms
from goodstream.accounting.events.gathered import JobEvent, JobEvents, gather
from goodstream.storage import archive, layout
from goodstream.storage.bucket import PARALLEL_READS, Bucket

# Each object repeats the settings, and the others are logged later than they are dated.
_BACKDATED = (
    Event.SETTINGS,
    Event.CHECKPOINT_SAVE,
    Event.CHECKPOINT_RESTORE,
    Event.COMPILATION,
    Event.DATA_WAIT,
)


class JobArchive:
    """A job's archive, with objects that are still to be added to it.

    Attributes:
        added: The content of those objects, by name.
        unreadable: Why each object that was left out could not be used, by name.
    """

    def __init__(self, bucket: Bucket, job: str) -> None:
        self._bucket, self._job = bucket, job
        self._stored = set(bucket.list(layout.archive_of(job)))
        self.added: dict[str, bytes] = {}
        self.unreadable: dict[str, str] = {}

    def add(self, events: JobEvents, until_ms: float = math.inf) -> None:
        for part in archive.parts_of(events, until_ms):
            data = archive.dump(self._job, part.series, part.others)
            name = layout.archived(self._job, part.until_ms / 1000, data)
            if name not in self._stored:
                self.added[name] = data

    def begins_ms(self) -> float:
        """From this time on it should hold every event. Infinity if it is empty."""
        for events in self.days():
            times = [
                ms
                for part in archive.parts_of(events)
                for ms in (
                    *(each.times_ms[0] for each in part.series),
                    *(to_ms(e.time_micros) for e in part.others if e.kind not in _BACKDATED),
                )
            ]
            if times:
                return min(times)
        return math.inf

    def days(self) -> Iterator[JobEvents]:
        """Oldest first."""
        names = sorted({*self._stored, *self.added})
        for _, of_day in groupby(names, key=lambda name: name.rpartition("/")[0]):
            if events := gather(self._events(list(of_day))).get(self._job):
                yield events

    def _events(self, names: list[str]) -> Iterable[JobEvent]:
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            found = pool.map(lambda name: self.added.get(name) or self._bucket.read(name), names)
            for name, data in zip(names, found, strict=True):
                try:
                    yield from archive.load(data or b"")
                except ValueError as error:
                    self.unreadable[name] = str(error)
