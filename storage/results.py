"""Reads the pipeline's results back from the bucket."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from functools import partial
from itertools import chain
from typing import TypeVar

from goodstream.accounting.allocations.store import Allocations
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.common.periods import Period, parse_time
from goodstream.protos.health_pb2 import Health
from goodstream.protos.limits import MAX_TIME_SECONDS
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.storage import layout
from goodstream.storage.allocations import parse_day
from goodstream.storage.bucket import PARALLEL_READS, BucketError, open_bucket
from goodstream.storage.health import freshness, is_stale, mark_if_frozen
from goodstream.storage.job_archive import JobArchive, archived_jobs
from goodstream.storage.snapshots import parse_snapshot
from goodstream.storage.totals import Hour, parse_totals, seconds_of

Stored = TypeVar("Stored")
_DAY_SECONDS = 86_400


class Results:
    """Every method raises BucketError if the bucket or an object in it cannot be read."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._bucket = open_bucket(location)
        self._on_damage: Callable[[str], None] | None = None

    def tolerant(self, on_damage: Callable[[str], None]) -> "Results":
        """The same bucket, where a damaged object is reported and skipped."""
        results = copy(self)
        results._on_damage = on_damage
        return results

    def job(self, name: str) -> JobSnapshot | None:
        return self._read(layout.job_snapshot(name.strip()), self._job_parser(time.time))

    def jobs(self, clock: Callable[[], float] = time.time) -> list[JobSnapshot]:
        found = self.read_all(layout.JOBS, self._job_parser(clock))
        return sorted(found, key=lambda each: each.job)

    def suites(self) -> list[SuiteSnapshot]:
        return self.read_all(layout.SUITES, partial(parse_snapshot, SuiteSnapshot))

    def health(self) -> Health | None:
        return self._read(layout.HEALTH, partial(parse_snapshot, Health))

    def staleness(self) -> str | None:
        """In words, if the pipeline is not keeping the bucket up to date."""
        health, now = self.health(), time.time()
        return freshness(health, now) if health and is_stale(health, now) else None

    def ledger(self, job: str) -> Ledger | None:
        return self._read(layout.ledger(job), partial(Ledger, job, AccountOptions()))

    def totals(self, period: Period, use: Callable[[list[Hour]], Stored]) -> list[Stored]:
        """What `use` makes of each job's hours, for each day that the period touches."""
        days = self._days(layout.TOTALS, period)
        return [each for day in days for each in self.read_all(day, partial(_use_totals, use))]

    def job_totals(
        self, job: str, period: Period, use: Callable[[list[Hour]], Stored]
    ) -> list[Stored]:
        """As `totals`, for one job and a period that has an end."""
        days = range(int(period.since) // _DAY_SECONDS, int(period.until) // _DAY_SECONDS + 1)
        names = (layout.totals(job, day * _DAY_SECONDS) for day in days)
        found = (self._read(name, partial(_use_totals, use)) for name in names)
        return [each for each in found if each is not None]

    def allocations(self, period: Period) -> Allocations:
        """Those of each day that the period touches."""
        days = map(layout.day_in, self._days(layout.ALLOCATIONS, period))
        found = (self._read(layout.allocations(day), parse_day) for day in days)
        return Allocations(each for day in found if day for each in day.allocations)

    def allocation_days(self) -> list[str]:
        return list(map(layout.day_in, self._days(layout.ALLOCATIONS, Period())))

    def history_begins(self) -> float | None:
        """None if there are no totals."""
        for day in self._days(layout.TOTALS, Period()):
            midnight = parse_time(layout.day_in(day))
            starts = self.totals(
                Period(midnight, midnight),
                lambda hours: [seconds_of(e["started_at"]) for e in hours[:1]],
            )
            if (first := min(chain.from_iterable(starts), default=None)) is not None:
                return first
        return None

    def archive_begins(self, job: str | None = None) -> str | None:
        """The oldest day with events of that job, or of any."""
        folders = [layout.archive_of(job.strip())] if job else self._bucket.folders(layout.ARCHIVE)
        days = (day for folder in folders for day in self._bucket.folders(folder))
        return min(map(layout.day_in, days), default=None)

    def archived_jobs(self) -> list[str]:
        return archived_jobs(self._bucket)

    def archive(self, job: str) -> JobArchive:
        return JobArchive(self._bucket, job, self._note_damage)

    def require_bucket(self) -> None:
        """An empty answer from the wrong folder would pass for a fleet without jobs."""
        ours = {layout.JOBS, layout.BASELINES, layout.TOTALS, layout.ARCHIVE, layout.ALLOCATIONS}
        folders = self._bucket.folders("")
        if ours.isdisjoint(folders) and self._bucket.read(layout.HEALTH) is None:
            hint = f"; `up` has its bucket in {self.location.rstrip('/')}/bucket"
            raise BucketError(
                f"{self.location} is no goodstream bucket, or no pipeline has written to it yet"
                + (hint if "bucket/" in folders else "")
            )

    def _job_parser(self, clock: Callable[[], float]) -> Callable[[bytes], JobSnapshot]:
        """Marks stale snapshots here, so that no view can take one for a healthy job."""
        health = self.tolerant(lambda _: None).health()

        def parse(data: bytes) -> JobSnapshot:
            snapshot = parse_snapshot(JobSnapshot, data)
            if health:
                mark_if_frozen(snapshot, health, clock())
            return snapshot

        return parse

    def _days(self, prefix: str, period: Period) -> list[str]:
        first, last = (
            layout.day_of(period.since),
            layout.day_of(min(period.until, MAX_TIME_SECONDS)),
        )
        return [day for day in self._bucket.folders(prefix) if first <= layout.day_in(day) <= last]

    def read_all(self, prefix: str, parse: Callable[[bytes], Stored]) -> list[Stored]:
        names = self._bucket.list(prefix)
        # Threads would only slow a folder down.
        with ThreadPoolExecutor(PARALLEL_READS) as pool:
            read = pool.map if "://" in self.location else map
            found = list(read(lambda name: self._read(name, parse), names))
        return [each for each in found if each is not None]

    def _read(self, name: str, parse: Callable[[bytes], Stored]) -> Stored | None:
        data = self._bucket.read(name)
        try:
            return None if data is None else parse(data)
        except ValueError as error:
            self._note_damage(name, error)
            return None

    def _note_damage(self, name: str, error: ValueError) -> None:
        message = f"cannot use {name} in {self._bucket.location}: {error}"
        if self._on_damage is None:
            raise BucketError(message) from None
        self._on_damage(message)


def _use_totals(use: Callable[[list[Hour]], Stored], data: bytes) -> Stored:
    try:
        return use(parse_totals(data))
    except (AttributeError, KeyError, OverflowError, TypeError, ZeroDivisionError) as error:
        raise ValueError(f"a line is damaged: {error!r}") from None
