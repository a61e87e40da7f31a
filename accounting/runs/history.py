"""What a ledger knows of its past beyond the windows: hourly totals, and earlier runs.

A rollback changes past hours, so their rows are kept, and totals are worked out from those. Hours
that can no longer change are closed: they are kept as totals, and only until they are written.
"""

import zlib
from collections.abc import Collection, Iterable

from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.rows import DAY_MS
from goodstream.accounting.runs.lineage import Lineage
from goodstream.accounting.runs.owners import note_owner, tenures_of
from goodstream.accounting.runs.run import Life, Rules, earlier_lives, present_life
from goodstream.accounting.states import State
from goodstream.accounting.windows.timeline import Timeline
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.ledger_pb2 import HourTotal, LedgerState
from goodstream.protos.snapshot_pb2 import EarlierRun

# A rollback changes the totals of this long at most.
OPEN_MS = 90 * DAY_MS
_MAX_EARLIER_RUNS = 200
# What a failure cost is counted from before the page in which it came.
_LOOK_BACK_MS = DAY_MS // 24


class History:
    def __init__(self, state: LedgerState, timeline: Timeline, excluded: Collection[str]) -> None:
        """`excluded` is what the pipeline leaves out for all jobs."""
        self._ledger, self._state, self._timeline = state, state.history, timeline
        self._always_excluded = excluded

    def note_settings(self, time_ms: int, settings: EventBatch.JobSettings) -> None:
        if note_owner(self._ledger, time_ms, settings):
            self._state.changed_since_ms = 0

    def note_tick(self, from_ms: int, lineage: Lineage, state: State) -> None:
        """The rows from that time on are new. Another lineage may judge any row anew."""
        settings = self._ledger.settings
        seen = (
            lineage.has_loads,
            lineage.has_device_clock,
            settings.measures_waits,
            settings.target_steps,
        )
        judged = repr((lineage.start_ms, len(lineage.attempts), lineage.kept_below, seen, state))
        digest = zlib.crc32(judged.encode()) + len(self._ledger.failures)
        changed_ms = from_ms - _LOOK_BACK_MS if digest == self._state.lineage_digest else 0
        self._state.changed_since_ms = max(min(self._state.changed_since_ms, changed_ms), 0)
        self._state.lineage_digest, self._state.state = digest, state.value

    def earlier_runs(self, lineage: Lineage) -> list[EarlierRun]:
        held = [life.as_earlier_run() for life in self._earlier_lives(lineage)]
        return [*self._state.earlier_runs, *held][-_MAX_EARLIER_RUNS:]

    def close_earlier_lives(self, lineage: Lineage, reports: Reports) -> None:
        """Before the ledger forgets them."""
        lives = self._earlier_lives(lineage)
        self._state.earlier_runs.extend(life.as_earlier_run() for life in lives)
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

    def rules(self) -> Rules:
        settings = self._ledger.settings
        excluded = {*settings.excluded, *self._always_excluded}
        # Only the recorder and the launcher send heartbeats, and only a trainer has a target.
        shows_steps = bool(settings.target_steps or not settings.heartbeat_micros)
        return Rules(excluded, tenures_of(self._ledger), settings.measures_waits, shows_steps)

    def _earlier_lives(self, lineage: Lineage) -> list[Life]:
        if len(lineage.attempts) == len(self._ledger.attempts):
            return []
        return earlier_lives(self._ledger, lineage, self._timeline, self.rules())

    def _lives(self, lineage: Lineage) -> list[Life]:
        # A ledger of an earlier release has no state until its next tick.
        state = State(self._state.state or State.TRAINING)
        present = present_life(self._ledger, lineage, self._timeline, state, self.rules())
        return [*self._earlier_lives(lineage), present]

    def _hours_of(self, lives: list[Life], since_ms: int, reports: Reports) -> list[HourTotal]:
        since_ms = max(since_ms, self._state.closed_until_ms)
        edges_ms = [ms for life in lives for ms in life.edges_ms]
        kept_below = {n: at for life in lives for n, at in life.lineage.kept_below.items()}
        rows = self._timeline.hourly_rows(since_ms, edges_ms, kept_below)
        return [hour for life in lives for hour in life.hours(rows, since_ms, reports)]

    def _close(self, hours: Iterable[HourTotal], until_ms: int) -> None:
        self._state.closed.extend(hours)
        self._state.closed_until_ms = max(self._state.closed_until_ms, until_ms)
        self._state.changed_since_ms = 0
        self._timeline.drop_days_before(until_ms)


def _day(time_ms: int) -> int:
    return time_ms - time_ms % DAY_MS


def _digest(hours: list[HourTotal]) -> int:
    return zlib.crc32(b"".join(hour.SerializeToString(deterministic=True) for hour in hours))
