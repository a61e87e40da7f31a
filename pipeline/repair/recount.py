"""Counts a job again from its archive, for `rebuild` and for the pipeline's own repair.

A run that began before the oldest day in its archive cannot be counted again whole. Its late events
are then left out, and its warning stays. Its damaged ledger is replaced by one that begins on that
day, and the earlier totals are kept. The first release kept no archive, so its jobs need their
logs.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from goodstream.accounting.events.gathered import JobEvents
from goodstream.accounting.options import AccountOptions
from goodstream.accounting.recompute import add_part, recompute
from goodstream.accounting.rows import DAY_MS
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.common.formatting import format_time
from goodstream.pipeline.job_account import JobAccount
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.versions import NewerVersionError
from goodstream.storage import layout
from goodstream.storage.bucket import Bucket
from goodstream.storage.health import is_ticking
from goodstream.storage.job_archive import JobArchive
from goodstream.storage.results import Results
from goodstream.storage.totals import dump_totals, parse_totals, seconds_of

Event = EventBatch.Event

# A trainer's output and its recorder do not date its start and end alike.
_LOGS_SLACK_MS = 60_000
_SLACK_MS = 10
# These are logged later than they are dated. The second release repeated the settings.
_BACKDATED = (
    Event.SETTINGS,
    Event.ALLOCATION,
    Event.CHECKPOINT_SAVE,
    Event.CHECKPOINT_RESTORE,
    Event.COMPILATION,
    Event.DATA_WAIT,
    Event.RANK_TIMES,
    Event.LOSS_DIVERGED,
    Event.LOSS_RECOVERED,
)


class Recount:
    """One job's, in this order: `add_logs` if there are any, `count`, `losses` and `write_totals`.

    Attributes:
        stored: The ledger as the bucket has it, if it does.
        counted: What that ledger says, unless it is damaged.
        published: The job's snapshot, unless that is missing or damaged.
        unreadable: Why each object of the archive that was left out could not be used.
    """

    def __init__(self, bucket: Bucket, job: str, copies: str) -> None:
        """`copies` is the folder for what is replaced. Raises NewerVersionError."""
        self._bucket, self._job, self._copies = bucket, job, copies
        self.unreadable: dict[str, ValueError] = {}
        self.archive = JobArchive(bucket, job, self.unreadable.__setitem__)
        self.stored = bucket.read(layout.ledger(job))
        self.published = Results(bucket.location).tolerant(lambda damage: None).job(job)
        self.counted: JobSnapshot | None = None
        self._slack_ms = _SLACK_MS
        self._gaps_in_logs: list[str] = []
        self._whole_since = 0.0
        try:
            old = JobAccount(job, AccountOptions(), self.stored)
            if unarchived := old.unarchived():
                self.archive.add(unarchived)
            self.counted = old.tick(old.as_of)
        except NewerVersionError:
            raise
        # Damage that still parses can fail in any way.
        except Exception:
            pass

    def add_logs(self, logs: JobEvents) -> None:
        """Only where the archive has nothing, since logs date the same step a little otherwise."""
        self._slack_ms = _LOGS_SLACK_MS
        times = [ms for day in self.archive.events() for ms in _edges_of_activity(day)]
        begins_ms = times[0] if times else math.inf
        lacks_start = any(each.started_at < begins_ms / 1000 for each in self._old_snapshots)
        holes = [(ms + 1, next_ms - 1) for ms, next_ms in pairwise(times)][1::2]
        if logs.oldest_ms < begins_ms - (0 if lacks_start else _LOGS_SLACK_MS):
            holes.append((0, int(min(begins_ms - 1, logs.newest_ms))))
            has_ended = logs.others and logs.others[-1].kind == Event.JOB_END
            if not has_ended and logs.newest_ms + _LOGS_SLACK_MS < begins_ms < math.inf:
                ends, begins = format_time(logs.newest_ms / 1000), format_time(begins_ms / 1000)
                self._gaps_in_logs.append(
                    f"the logs end at {ends}, and the archive begins only at {begins}"
                )
        if times and logs.newest_ms > times[-1] + _LOGS_SLACK_MS and self._heard > times[-1] / 1000:
            holes.append((times[-1] + 1, logs.newest_ms))
        for since_ms, until_ms in holes:
            events = logs.between(since_ms, until_ms)
            # A few stray events beside a hole's edges are the archive's own, dated otherwise.
            is_inner = since_ms and events.size and events.newest_ms - events.oldest_ms
            if events.size and (not since_ms or is_inner > _LOGS_SLACK_MS):
                self.archive.add(events)

    def count(self, now: float, options: AccountOptions) -> tuple[JobAccount, JobSnapshot | None]:
        """As of the last event up to that time. Later ones wait in the ledger."""
        now_ms, later = round(now * 1000), list[JobEvents]()

        def until_now() -> Iterator[JobEvents]:
            for day in self.archive.events():
                if day.newest_ms > now_ms:
                    later.append(day.between(now_ms + 1, day.newest_ms))
                    day = day.between(0, now_ms)
                if day.size:
                    yield day

        ledger, snapshot = recompute(self._job, until_now(), None, options)
        for events in later:
            for part in events.parts(events.size + 1_000, events.newest_ms):
                add_part(ledger, part)
        account = JobAccount(self._job, options, ledger.dump())
        if snapshot and self._old_snapshots:
            begins = _first_start(snapshot) - self._slack_ms / 1000
            expired = [e for e in self._old_snapshots[0].earlier_runs if e.started_at < begins]
            account.add_earlier_runs(expired)
            self._whole_since = max((run.ended_at for run in expired), default=0)
        return account, snapshot

    def losses(self, new: JobSnapshot) -> list[str]:
        """In words, what the bucket knew of the present run, and the events lack."""
        losses, slack = list(self._gaps_in_logs), self._slack_ms / 1000
        if self.unreadable:
            (name, problem), *others = self.unreadable.items()
            more = f" and {len(others)} more" if others else ""
            losses.append(f"cannot use {name}{more}: {problem}")
        begins = _first_start(new)
        starts = [each.started_at for each in self._old_snapshots] or self._starts_in_totals(begins)
        if (began := min(starts, default=begins)) < begins - slack:
            then, now = format_time(began), format_time(begins)
            losses.append(f"the job began at {then}, but its events only at {now}")
        elif "lost_events" in _warnings([new]) and self._was_whole:
            losses.append("steps that had been counted are missing from the archive")
        return losses

    def lost_ending(self, new: JobSnapshot) -> list[str]:
        """As `losses`. A running pipeline has the newest events itself, and need not ask."""
        if self._heard <= new.last_event_at + self._slack_ms / 1000:
            return []
        heard, ends = format_time(self._heard), format_time(new.last_event_at)
        return [f"the job ran until {heard}, but its events end at {ends}"]

    def write_totals(self, account: JobAccount, new: JobSnapshot) -> None:
        """And the objects that were added to the archive."""
        for name, data in self.archive.added.items():
            self._bucket.write(name, data)
        days = account.history.changed_days()
        first_ms = min([int(_first_start(new)) * 1000 // DAY_MS * DAY_MS, *days])
        # The old ledger may have counted a silence that the new one has yet to reach.
        last_ms = round(max(each.as_of for each in (new, *self._old_snapshots)) * 1000) + ABANDON_MS
        for day_ms in range(first_ms, last_ms + 1, DAY_MS):
            # A run that has partly left the archive keeps the totals that it has.
            if day_ms > self._whole_since * 1000 or not self._whole_since:
                totals = dump_totals(self._job, days.get(day_ms, []))
                self.replace(layout.totals(self._job, day_ms / 1000), totals)
        account.history.note_written(days)

    def replace(self, name: str, data: bytes) -> None:
        before = self._bucket.read(name)
        if data != (before or b""):
            self.keep_copy(name, before)
            self._bucket.write(name, data)

    def keep_copy(self, name: str, data: bytes | None) -> None:
        # A runner may try a job twice, and the first copy is the one to keep.
        if data is not None and self._bucket.read(self._copies + name) is None:
            self._bucket.write(self._copies + name, data)

    @property
    def _old_snapshots(self) -> list[JobSnapshot]:
        return list(filter(None, [self.counted, self.published]))

    @property
    def _was_whole(self) -> bool:
        old = self._old_snapshots
        return bool(old) and _warnings(old).isdisjoint({"lost_events", "late_events"})

    @property
    def _heard(self) -> float:
        """The last event that must be in the archive. That of a live job trails its figures."""
        over = (each.last_event_at for each in self._old_snapshots if not is_ticking(each))
        return max(over, default=0)

    def _starts_in_totals(self, begins: float) -> list[float]:
        """When the runs began that went on at that time."""
        starts = []
        with suppress(ValueError, KeyError, TypeError):
            for hour in parse_totals(self._bucket.read(layout.totals(self._job, begins)) or b""):
                if seconds_of(hour["ended_at"]) > begins:
                    starts.append(seconds_of(hour["run_started_at"]))
        return starts


def _edges_of_activity(day: JobEvents) -> Iterator[int]:
    """The first and the last time of each stretch of events, with a long silence between two."""
    (whole,) = day.parts(day.size + 1_000, day.newest_ms)
    times = [round(e.time_micros / 1000) for e in whole.others if e.kind not in _BACKDATED]
    times = sorted([*times, *(ms for each in whole.series for ms in each.times_ms)])
    yield from times[:1]
    for ms, next_ms in pairwise(times):
        if next_ms - ms > _LOGS_SLACK_MS:
            yield from (ms, next_ms)
    yield from times[-1:]


def _first_start(snapshot: JobSnapshot) -> float:
    return min([snapshot.started_at, *(run.started_at for run in snapshot.earlier_runs)])


def _warnings(snapshots: list[JobSnapshot]) -> set[str]:
    return {each.kind for snapshot in snapshots for each in snapshot.warnings}
