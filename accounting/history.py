"""What a ledger knows of its past beyond the windows: hourly totals, and earlier runs.

A rollback changes past hours, so their rows are kept, and totals are worked out from those. Hours
that can no longer change are closed: they are kept as totals, and only until they are written.
"""

import zlib
from bisect import bisect_right
from collections.abc import Collection, Iterable

from goodstream.accounting.lineage import Lineage
from goodstream.accounting.lives import Life, earlier_lives, present_life
from goodstream.accounting.reports import Reports
from goodstream.accounting.rows import DAY_MS
from goodstream.accounting.states import State
from goodstream.accounting.timeline import Timeline
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import HourTotal, LedgerState, Owner
from goodstream.protos.snapshot_pb2 import EarlierRun

# A rollback changes the totals of this long at most.
OPEN_MS = 90 * DAY_MS
_MAX_EARLIER_RUNS = 200
_MAX_OWNERS = 200
# What a failure cost is counted from before the page in which it came.
_LOOK_BACK_MS = DAY_MS // 24


class History:
    def __init__(self, state: LedgerState, timeline: Timeline, excluded: Collection[str]) -> None:
        """`excluded` is what the pipeline leaves out for all jobs."""
        self._ledger, self._state, self._timeline = state, state.history, timeline
        self._always_excluded = excluded

    def note_settings(self, time_ms: int, settings: EventBatch.JobSettings) -> None:
        """Unlike the other settings, chips and labels hold from their time on."""
        owners = self._state.owners
        owner = _owner(settings, time_ms)
        if owner not in owners:
            owners.append(owner)
            owners.sort(
                key=lambda each: (each.since_ms, each.SerializeToString(deterministic=True))
            )
            self._state.changed_since_ms = 0

    def forget_owners(self, horizon_ms: int) -> None:
        """Those that say nothing new, or only of closed time. Late ones may still come between."""
        owners = self._state.owners
        for index in reversed(range(1, len(owners))):
            earlier, later = owners[index - 1], owners[index]
            same = all(
                getattr(earlier, name) == getattr(later, name)
                for name in ("chips", "accelerator_type", "labels")
            )
            if same and later.since_ms < horizon_ms:
                del owners[index]
            elif later.since_ms < self._state.closed_until_ms:
                del owners[index - 1]
        del owners[:-_MAX_OWNERS]

    def note_tick(self, from_ms: int, lineage: Lineage, state: State) -> None:
        """The rows from that time on are new. Another lineage may judge any row anew."""
        judged = repr((lineage.start_ms, len(lineage.attempts), lineage.kept_below, state))
        digest = zlib.crc32(judged.encode()) + len(self._ledger.failures)
        changed_ms = from_ms - _LOOK_BACK_MS if digest == self._state.lineage_digest else 0
        self._state.changed_since_ms = max(min(self._state.changed_since_ms, changed_ms), 0)
        self._state.lineage_digest, self._state.state = digest, state.value

    def earlier_runs(self, lineage: Lineage) -> list[EarlierRun]:
        lives = earlier_lives(self._ledger.attempts, lineage, self._timeline)
        held = [life.as_earlier_run(self._excluded) for life in lives]
        return [*self._state.earlier_runs, *held][-_MAX_EARLIER_RUNS:]

    def close_earlier_lives(self, lineage: Lineage, reports: Reports) -> None:
        """Before the ledger forgets them."""
        lives = earlier_lives(self._ledger.attempts, lineage, self._timeline)
        self._state.earlier_runs.extend(life.as_earlier_run(self._excluded) for life in lives)
        del self._state.earlier_runs[:-_MAX_EARLIER_RUNS]
        self._close(self._hours_of(lives, 0, reports), lineage.start_ms)

    def close_days(self, before_ms: int, lineage: Lineage, reports: Reports) -> None:
        """The whole days before a time, of the present life."""
        before_ms -= before_ms % DAY_MS
        if before_ms > max(self._state.closed_until_ms, lineage.start_ms):
            hours = self._hours_of(self._lives(lineage), 0, reports)
            self._close([hour for hour in hours if hour.end_ms <= before_ms], before_ms)

    def hours(self, since_ms: int = 0) -> list[HourTotal]:
        """From the start of a day up to the last tick, oldest first."""
        closed = [hour for hour in self._state.closed if hour.start_ms >= since_ms]
        if not self._ledger.attempts:
            return closed
        lives = self._lives(Lineage(self._ledger.attempts))
        return closed + self._hours_of(lives, since_ms, Reports(self._ledger, 0))

    def changed_days(self) -> dict[int, list[HourTotal]]:
        """By their starts, the days whose totals differ from those last written."""
        written = self._state.written_digests
        since_ms = _day(self._state.changed_since_ms)
        days: dict[int, list[HourTotal]] = {ms: [] for ms in sorted(written) if ms >= since_ms}
        for hour in self.hours(since_ms):
            days.setdefault(_day(hour.start_ms), []).append(hour)
        return {ms: hours for ms, hours in days.items() if written.get(ms) != _digest(hours)}

    def note_written(self, days: dict[int, list[HourTotal]]) -> None:
        """All that `changed_days` gave. Forgets the days that cannot change again."""
        state = self._state
        state.written_digests.update({ms: _digest(hours) for ms, hours in days.items()})
        state.changed_since_ms = self._ledger.as_of_ms
        open_ms = _day(state.closed_until_ms)
        del state.closed[: sum(hour.start_ms < open_ms for hour in state.closed)]
        for day_ms in [ms for ms in state.written_digests if ms < open_ms]:
            del state.written_digests[day_ms]

    @property
    def _excluded(self) -> set[str]:
        return {*self._ledger.settings.excluded, *self._always_excluded}

    def _lives(self, lineage: Lineage) -> list[Life]:
        # A ledger of an earlier release has no state until its next tick.
        present = present_life(lineage, self._timeline, State(self._state.state or State.TRAINING))
        return [*earlier_lives(self._ledger.attempts, lineage, self._timeline), present]

    def _hours_of(self, lives: list[Life], since_ms: int, reports: Reports) -> list[HourTotal]:
        since_ms = max(since_ms, self._state.closed_until_ms)
        edges_ms = [ms for life in lives for ms in (life.lineage.start_ms, life.end_ms)]
        kept_below = {n: at for life in lives for n, at in life.lineage.kept_below.items()}
        rows = self._timeline.hourly_rows(since_ms, edges_ms, kept_below)
        hours = [
            hour for life in lives for hour in life.hours(rows, since_ms, reports, self._excluded)
        ]
        owners = list(self._state.owners) or [_owner(self._ledger.settings, 0)]
        for hour in hours:
            index = bisect_right(owners, hour.end_ms - 1, key=lambda each: each.since_ms)
            hour.owner.CopyFrom(owners[max(index - 1, 0)])
            hour.owner.ClearField("since_ms")
        return hours

    def _close(self, hours: Iterable[HourTotal], until_ms: int) -> None:
        self._state.closed.extend(hours)
        self._state.closed_until_ms = max(self._state.closed_until_ms, until_ms)
        self._state.changed_since_ms = 0
        self._timeline.drop_days_before(until_ms)


def _owner(settings: EventBatch.JobSettings, since_ms: int) -> Owner:
    return Owner(
        since_ms=since_ms,
        chips=settings.chips,
        accelerator_type=settings.accelerator_type,
        labels=settings.labels,
    )


def _day(time_ms: int) -> int:
    return time_ms - time_ms % DAY_MS


def _digest(hours: list[HourTotal]) -> int:
    return zlib.crc32(b"".join(hour.SerializeToString(deterministic=True) for hour in hours))
