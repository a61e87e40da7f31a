"""Questions about any time, which a bucket and log files answer alike."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.recompute import recompute
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.analysis.usage import JobDay, job_days
from goodstream.common.periods import Period
from goodstream.ingest.replay import Replay
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout
from goodstream.storage.results import Results
from goodstream.storage.totals import as_hour

# Charts of a replay cover this much of a job's life.
CHARTED = AccountOptions(min_history_seconds=400 * 86_400)


class Replayed(NamedTuple):
    ledger: Ledger
    snapshot: JobSnapshot


class Past(ABC):
    def __init__(self, on_counted: Callable[[int], None] = lambda count: None) -> None:
        self._on_counted = on_counted

    @abstractmethod
    def newest(self, job: str | None = None) -> list[JobSnapshot]:
        """Of that job if there is one, or of all."""

    @abstractmethod
    def job_days(self, period: Period) -> list[JobDay]: ...

    @abstractmethod
    def _recompute(
        self, job: str | None, period: Period, options: AccountOptions
    ) -> Iterator[Replayed]:
        """That job, or each, at the period's end, from at least the events in the period."""

    def as_of(
        self, seconds: float, job: str | None = None, options: AccountOptions | None = None
    ) -> Iterator[Replayed]:
        return self._recompute(job, Period(until=seconds), options or AccountOptions())

    def during(self, job: str, period: Period) -> Replayed | None:
        """The job as it was at the period's end, with the period's figures in place of its life's.

        Only the day before the period is replayed with it, which keeps an old job's page quick.
        A job that was silent for longer had been given up on.
        """
        until = min(period.until, self._now())
        length = max(math.ceil(until - period.since), 1)
        options = AccountOptions((length,), overrides_windows=True, min_history_seconds=length)
        read = Period(max(period.since - ABANDON_MS / 1000, 0), until)
        for found in self._recompute(job, read, options):
            _cut_to(found.snapshot, period.since, length)
            return found
        return None

    def _now(self) -> float:
        return time.time()


class BucketPast(Past):
    """Every method raises BucketError as `Results` does."""

    def __init__(self, results: Results) -> None:
        super().__init__()
        self.results = results

    def newest(self, job: str | None = None) -> list[JobSnapshot]:
        return self.results.jobs() if job is None else list(filter(None, [self.results.job(job)]))

    def job_days(self, period: Period) -> list[JobDay]:
        files = self.results.totals(period, lambda hours: job_days(hours, period))
        return [day for days in files for day in days]

    def during(self, job: str, period: Period) -> Replayed | None:
        # The archive trails the clock. Time past its end would look like an outage.
        ledger = self.results.ledger(job)
        if ledger and not ledger.is_over and period.since < ledger.as_of < period.until:
            period = Period(period.since, ledger.as_of)
        return super().during(job, period)

    def _recompute(
        self, job: str | None, period: Period, options: AccountOptions
    ) -> Iterator[Replayed]:
        days = layout.day_of(period.since), layout.day_of(period.until)
        for name in [job.strip()] if job else self.results.archived_jobs():
            events = self.results.archive(name).events(*days)
            ledger, snapshot = recompute(name, events, period.until, options)
            if snapshot:
                yield Replayed(ledger, snapshot)


class LogsPast(Past):
    """Logs end at their last event, unless a later time is asked about."""

    def __init__(self, replay: Replay, on_counted: Callable[[int], None] = lambda n: None) -> None:
        super().__init__(on_counted)
        self._replay = replay
        self._newest: list[JobSnapshot] | None = None

    def newest(self, job: str | None = None) -> list[JobSnapshot]:
        if job is None and self._newest is not None:
            return self._newest
        return [snapshot for _, snapshot in self._ledgers(0, job)]

    def job_days(self, period: Period) -> list[JobDay]:
        for seconds in period:
            self._replay.zones.check_cut(seconds, "the period")
        # A rollback after the period changes it.
        asked = min(period.until, time.time()) if period.until < math.inf else 0
        days, snapshots = [], []
        for ledger, snapshot in self._ledgers(asked, None):
            hours = [as_hour(snapshot.job, each) for each in ledger.history.hours()]
            days += job_days(hours, period)
            snapshots.append(snapshot)
        if asked <= self._now():
            self._newest = snapshots
        return days

    def _ledgers(self, asked: float, job: str | None) -> Iterator[tuple[Ledger, JobSnapshot]]:
        as_of = asked if asked > self._now() else None
        return self._replay.ledgers(as_of, AccountOptions(), self._on_counted, job)

    def as_of(
        self, seconds: float, job: str | None = None, options: AccountOptions | None = None
    ) -> Iterator[Replayed]:
        windows_seconds = (options or AccountOptions()).windows_seconds
        self._replay.zones.check_cut(seconds, "that time", windows_seconds)
        return super().as_of(seconds, job, options)

    def _recompute(
        self, job: str | None, period: Period, options: AccountOptions
    ) -> Iterator[Replayed]:
        found = self._replay.ledgers(period.until, options, self._on_counted, job)
        return map(Replayed._make, found)

    def _now(self) -> float:
        return self._replay.last_event_seconds()


def _cut_to(snapshot: JobSnapshot, since: float, window: int) -> None:
    if window in snapshot.windows:
        snapshot.cumulative.CopyFrom(snapshot.windows[window])
    snapshot.disruptions = snapshot.cumulative.disruptions
    snapshot.started_at = max(snapshot.started_at, since)
    kept = JobSnapshot(
        recent_disruptions=[
            each for each in snapshot.recent_disruptions if each.at + each.seconds_down >= since
        ],
        earlier_runs=[run for run in snapshot.earlier_runs if run.ended_at >= since],
        # The start lies before what was replayed.
        warnings=[each for each in snapshot.warnings if each.kind != "missing_start" or not since],
    )
    for name in "windows", "recent_disruptions", "earlier_runs", "warnings":
        snapshot.ClearField(name)
    snapshot.MergeFrom(kept)
