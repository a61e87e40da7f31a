"""Questions about any time, which a bucket and log files answer alike."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Final, NamedTuple

from goodstream.accounting.events.gathered import JobEvents, gather
from goodstream.accounting.ledger import Ledger
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.recompute import recompute
from goodstream.accounting.states import OVER
from goodstream.accounting.windows.snapshot import repeat_figures
from goodstream.analysis.job_days import job_days
from goodstream.analysis.scheduled_days import with_allocations
from goodstream.analysis.usage import JobDay
from goodstream.common.periods import Period, parse_time
from goodstream.ingest.replay import Replay
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.storage import layout
from goodstream.storage.health import is_ticking
from goodstream.storage.results import Results
from goodstream.storage.totals import Hour, as_hour, seconds_of

# Charts of a replay cover this much of a job's run.
CHARTED = AccountOptions(min_history_seconds=400 * 86_400)
# A period is counted with so many earlier days that have events. An old job's page stays quick.
_DAYS_BEFORE = 2
_OF_THE_PERIOD: Final = (
    "cumulative",
    "windows",
    "recent_disruptions",
    "earlier_runs",
    "warnings",
    "stragglers",
    "slowdowns",
)


class Replayed(NamedTuple):
    ledger: Ledger
    snapshot: JobSnapshot


class Past(ABC):
    @abstractmethod
    def newest(self, job: str | None = None) -> list[JobSnapshot]:
        """Of that job if there is one, or of all."""

    @abstractmethod
    def as_of(
        self, seconds: float, job: str | None = None, options: AccountOptions | None = None
    ) -> Iterator[Replayed]:
        """That job, or each, as it was known then."""

    @abstractmethod
    def job_days(self, period: Period) -> Iterator[JobDay]:
        """Job by job, and with those that only a scheduler knows."""

    def unmonitored(self, as_of: float | None) -> Iterator[JobSnapshot]:
        """Those jobs, in logs. A bucket has no snapshots of them."""
        return iter(())

    @abstractmethod
    def during(self, job: str, period: Period) -> Replayed | None:
        """The job at the period's end. In place of its run's figures are the period's.

        Like `job_days`, they take later rollbacks into account.
        """


class BucketPast(Past):
    """Every method raises BucketError as `Results` does."""

    def __init__(self, results: Results) -> None:
        self.results = results

    def newest(self, job: str | None = None) -> list[JobSnapshot]:
        return self.results.jobs() if job is None else list(filter(None, [self.results.job(job)]))

    def as_of(
        self, seconds: float, job: str | None = None, options: AccountOptions | None = None
    ) -> Iterator[Replayed]:
        for name in [job.strip()] if job else self.results.archived_jobs():
            events = self.results.archive(name).events(last_day=layout.day_of(seconds))
            ledger, snapshot = recompute(name, events, seconds, options or AccountOptions())
            if snapshot:
                yield Replayed(ledger, snapshot)

    def job_days(self, period: Period) -> Iterator[JobDay]:
        files = self.results.totals(period, lambda hours: job_days(hours, period))
        days = [day for days in files for day in days]
        return with_allocations(days, self.results.allocations(period), period)

    def hours(self, job: str, period: Period) -> list[Hour]:
        """The job's totals on the days that the period touches."""

        def checked(hours: list[Hour]) -> list[Hour]:
            job_days(hours, period)
            return hours

        return list(chain.from_iterable(self.results.job_totals(job, period, checked)))

    def during(self, job: str, period: Period) -> Replayed | None:
        job = job.strip()
        archive, newest = self.results.archive(job), self.results.job(job)
        now = time.time()
        if newest and is_ticking(newest):
            # The archive trails the snapshot, and time past its end would look like an outage.
            now = newest.as_of if newest.last_event_at < archive.ends() + 1 else archive.ends()
        period = Period(period.since, min(period.until, now))
        days, until_day = archive.days(), layout.day_of(period.until)
        earlier = [day for day in days if day < layout.day_of(period.since)][-_DAYS_BEFORE:]
        events: Iterable[JobEvents] = archive.events(min(earlier, default=""), until_day)
        if newest and earlier and earlier[0] != days[0]:
            events = chain(self._settings_on(earlier[0], newest), events)
        later_days = [day for day in days if day >= until_day]
        last_day = next((day for day in later_days if self._works_on(day, job, period)), None)
        if last_day:
            now = min(now, parse_time(last_day) + 86_400)
        return _during(job, period, events, archive.events(until_day, last_day or "9"), now)

    def _settings_on(self, day: str, newest: JobSnapshot) -> Iterable[JobEvents]:
        """A published log gives them only at its start. The totals show the chips of that day."""
        midnight = parse_time(day)
        event = EventBatch.Event(
            kind=EventBatch.Event.SETTINGS,
            time_micros=round(midnight * 1e6),
            settings=newest.settings,
        )
        for hour in self.hours(newest.job, Period(midnight, midnight))[:1]:
            event.settings.chips = hour["chips"] or 0
        return gather([(newest.job, event)]).values()

    def _works_on(self, day: str, job: str, period: Period) -> bool:
        """Whether work from after the period survives. Then no later rollback reaches into it."""
        hours = self.hours(job, Period(parse_time(day), parse_time(day)))
        later = (hour for hour in hours if seconds_of(hour["started_at"]) >= period.until)
        return any(hour["productive_seconds"] for hour in later)


class LogsPast(Past):
    """Logs end at their last event, unless a later time is asked about."""

    def __init__(self, replay: Replay, on_counted: Callable[[int], None] = lambda n: None) -> None:
        self._replay, self._on_counted = replay, on_counted
        self._newest: list[JobSnapshot] | None = None

    def newest(self, job: str | None = None) -> list[JobSnapshot]:
        if job is None and self._newest is not None:
            return self._newest
        return [snapshot for _, snapshot in self._ledgers(0, job)]

    def as_of(
        self, seconds: float, job: str | None = None, options: AccountOptions | None = None
    ) -> Iterator[Replayed]:
        options = options or AccountOptions()
        self._replay.zones.check_cut(seconds, "that time", options.windows_seconds)
        return map(Replayed._make, self._replay.ledgers(seconds, options, self._on_counted, job))

    def unmonitored(self, as_of: float | None) -> Iterator[JobSnapshot]:
        return self._replay.unmonitored(as_of)

    def job_days(self, period: Period) -> Iterator[JobDay]:
        for seconds in period:
            self._replay.zones.check_cut(seconds, "the period")
        # A rollback after the period changes it.
        asked = min(period.until, time.time()) if period.until < math.inf else 0
        days, snapshots = [], []
        for ledger, snapshot in self._ledgers(asked, None):
            days += job_days(hours_in(ledger, snapshot.job), period)
            snapshots.append(snapshot)
        if asked <= self._replay.last_event_seconds():
            self._newest = snapshots
        return with_allocations(days, self._replay.allocations, period)

    def during(self, job: str, period: Period) -> Replayed | None:
        if job not in self._replay.jobs:
            return None
        now, events = self._replay.last_event_seconds(), [self._replay.events_of(job)]
        return _during(job, Period(period.since, min(period.until, now)), events, events, now)

    def _ledgers(self, asked: float, job: str | None) -> Iterator[tuple[Ledger, JobSnapshot]]:
        as_of = asked if asked > self._replay.last_event_seconds() else None
        return self._replay.ledgers(as_of, AccountOptions(), self._on_counted, job)


def hours_in(ledger: Ledger, job: str) -> list[Hour]:
    return [as_hour(job, total) for total in ledger.history.hours()]


def _during(
    job: str, period: Period, events: Iterable[JobEvents], later: Iterable[JobEvents], now: float
) -> Replayed | None:
    """`events` reach to the period's end at least, and `later` from there to `now`."""
    options = AccountOptions(min_history_seconds=math.ceil(now - period.since) + 86_400)
    ledger, snapshot = recompute(job, events, period.until, options)
    if snapshot is None or period.until <= period.since:
        return None
    ledger, newest = recompute(job, later, now, options, resumed=ledger)
    figures = ledger.figures(*period)
    if newest is None or (snapshot.state in OVER and not figures.elapsed_seconds):
        return None
    # An outage has its record once a restart has ended it.
    records = {each.at: each for s in (snapshot, newest) for each in s.recent_disruptions}
    kept = JobSnapshot(
        cumulative=figures,
        recent_disruptions=[
            each
            for at, each in sorted(records.items())
            if at < period.until and at + each.seconds_down >= period.since
        ],
        earlier_runs=[run for run in snapshot.earlier_runs if run.ended_at >= period.since],
        slowdowns=[e for e in snapshot.slowdowns if not e.until or e.until > period.since],
        # The start lies before what was counted.
        warnings=[e for e in snapshot.warnings if e.kind != "missing_start" or not period.since],
    )
    first_start = min([snapshot.started_at, *(run.started_at for run in snapshot.earlier_runs)])
    snapshot.started_at, snapshot.disruptions = max(first_start, period.since), figures.disruptions
    snapshot.has_open_disruption &= newest.last_event_at <= period.until
    costs = {(each.rank, each.host): each.seconds for each in figures.straggler_costs}
    for each in snapshot.stragglers:
        if seconds := costs.get((each.rank, each.host)):
            each.lost_seconds = seconds
            kept.stragglers.append(each)
    for name in _OF_THE_PERIOD:
        snapshot.ClearField(name)
    snapshot.MergeFrom(kept)
    repeat_figures(snapshot)
    return Replayed(ledger, snapshot)
