"""What a ledger keeps of its past: earlier runs, and hourly totals until they are written.

A rollback changes past hours, so their rows are kept, and totals are worked out from those. Hours
that can no longer change are closed: they are kept as totals, and only until they are written.
Earlier runs are closed likewise. Their attempts and rows give way to a summary, and to tallies by
the minute for the windows.
"""

import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

from goodstream.accounting.cache.timeline import Hours, Timeline, by_hour, day_of, hour_of
from goodstream.accounting.failures.disruptions import Failures, cost_rows, failures_of
from goodstream.accounting.failures.interruptions import add_interruptions
from goodstream.accounting.failures.reports import Reports
from goodstream.accounting.rows import HOUR_MS, MINUTE_MS, NEVER_MS, Row
from goodstream.accounting.runs.divergence import diverged_stretches
from goodstream.accounting.runs.run import Run, kept_in_all, runs_of
from goodstream.accounting.runs.scheduling import ownerships_of
from goodstream.accounting.runs.survival import judged
from goodstream.accounting.stages import causes_to_periods
from goodstream.accounting.windows.periods import Periods, slices_since_ms
from goodstream.accounting.windows.tally import Band, Rules, bands_of, beside_other_runs, edges_of
from goodstream.accounting.windows.totals import hour_totals, summaries, whole_hours
from goodstream.protos.ledger_pb2 import HourTotal, LedgerState
from goodstream.protos.snapshot_pb2 import EarlierRun

_MAX_EARLIER_RUNS = 200
# What a failure cost is counted from before the segment in which it came.
_LOOK_BACK_MS = HOUR_MS


class History:
    def __init__(self, state: LedgerState, timeline: Timeline, excluded: Collection[str]) -> None:
        """`excluded` is what the pipeline leaves out for all jobs."""
        self._ledger, self._state, self._timeline = state, state.history, timeline
        self._closed_runs = Hours(state.history.closed_runs)
        self._always_excluded = excluded

    def runs(self) -> list[Run]:
        """Those that are not closed."""
        return runs_of(self._ledger, self._timeline.end_ms) if self._ledger.attempts else []

    def periods(self, runs: list[Run], reports: Reports, times_ms: Iterable[int]) -> Periods:
        rules, present = self.rules(), runs[-1]
        edges_ms = {*times_ms, *edges_of(runs, rules), slices_since_ms(present) or present.start_ms}
        rows = self._timeline.rows(edges_ms, kept_in_all(runs))
        closed = self._closed_runs.rows(edges_ms, {})
        return causes_to_periods(runs, rows, closed, reports, rules, edges_ms)

    def detailed_since_ms(self, runs: list[Run]) -> int:
        """Where the detailed history begins."""
        closed_ms = (row.start_ms for row in self._closed_runs.rows((), {}))
        return max(min(closed_ms, default=runs[0].start_ms), self._timeline.condensed_until_ms)

    def can_divide_at(self, runs: list[Run], time_ms: int) -> bool:
        """Whether it is known what came after that time."""
        is_condensed = runs[0].start_ms < time_ms < self._timeline.condensed_until_ms
        return not is_condensed and max(time_ms, 0) >= self._state.dropped_until_ms

    def earlier_runs(self, runs: list[Run], periods: Periods) -> list[EarlierRun]:
        held = summaries(runs[:-1], periods.bands)
        return [*self._state.earlier_runs, *held][-_MAX_EARLIER_RUNS:]

    def note_tick(self, from_ms: int, runs: list[Run]) -> None:
        """The rows from that time on are new. Any row may be judged anew if the runs change."""
        judges: list[object] = [self._ledger.settings.measures_waits, len(self._ledger.failures)]
        judges += diverged_stretches(self._ledger)
        for run in runs:
            judges += run.start_ms, len(run.attempts), run.kept_below, run.state, run.has_goodput
            judges += run.has_loads, run.has_device_clock, run.next_ms != NEVER_MS and run.heard_ms
        digest = zlib.crc32(repr(judges).encode())
        changed_ms = from_ms - _LOOK_BACK_MS if digest == self._state.runs_digest else 0
        self._state.changed_since_ms = max(min(self._state.changed_since_ms, changed_ms), 0)
        self._state.runs_digest = digest

    def close_runs(self, runs: list[Run], reports: Reports, detailed_ms: int) -> None:
        """The oldest few, before the ledger forgets their attempts. Tallies begin at that hour."""
        rules, next_ms = self.rules(), runs[-1].next_ms
        stretches_ms = [ms for run in runs for ms in (run.start_ms, run.heard_ms)]
        self._timeline.coarsen_runs(stretches_ms, rules.changes_ms)
        self._close_hours(self._hours_of(runs, 0, reports), next_ms)

        edges_ms = {detailed_ms, *whole_hours(runs, detailed_ms)}
        rows = self.judged_rows(runs, edges_ms | edges_of(runs, rules))
        self._state.earlier_runs.extend(summaries(runs, bands_of(runs, rows, (), rules)))
        del self._state.earlier_runs[:-_MAX_EARLIER_RUNS]
        rows += cost_rows(self._failures(runs, reports))
        edges_ms.update(ms for ms in _minutes_around(rows) if ms > detailed_ms)
        bands = (b for b in bands_of(runs, rows, edges_ms, rules) if b.start_ms >= detailed_ms)
        self._closed_runs.add(_as_hours(bands))
        if runs[0].start_ms < detailed_ms:
            self._state.dropped_until_ms = min(detailed_ms, next_ms)
        self._timeline.drop_before(next_ms)

    def drop_runs_before(self, hour_ms: int) -> None:
        """The tallies of closed runs, which no window reaches any more."""
        if dropped := self._closed_runs.pop_before(hour_ms):
            self._state.dropped_until_ms = max(row.end_ms for row in dropped)

    def close_days(self, before_ms: int, runs: list[Run], reports: Reports) -> None:
        """The whole days before a time, once the present run has begun."""
        before_ms = day_of(before_ms)
        if before_ms > max(self._state.closed_until_ms, runs[-1].start_ms):
            hours = self._hours_of(runs, 0, reports)
            self._close_hours([hour for hour in hours if hour.end_ms <= before_ms], before_ms)

    def hours(self, since_ms: int = 0) -> list[HourTotal]:
        """From the start of a day up to the last tick, oldest first."""
        closed = [hour for hour in self._state.closed if hour.start_ms >= since_ms]
        if not (runs := self.runs()):
            return closed
        return closed + self._hours_of(runs, since_ms, Reports(self._ledger, runs))

    def changed_days(self) -> dict[int, list[HourTotal]]:
        """By their starts, the days whose totals differ from those last written."""
        written = self._state.written_digests
        since_ms = day_of(self._state.changed_since_ms)
        days: dict[int, list[HourTotal]] = {ms: [] for ms in sorted(written) if ms >= since_ms}
        for hour in self.hours(since_ms):
            days.setdefault(day_of(hour.start_ms), []).append(hour)
        return {ms: hours for ms, hours in days.items() if written.get(ms) != _digest(hours)}

    def note_written(self, days: dict[int, list[HourTotal]]) -> None:
        """All that `changed_days` gave. Forgets the days that cannot change again."""
        state = self._state
        state.written_digests.update({ms: _digest(hours) for ms, hours in days.items()})
        state.changed_since_ms = self._ledger.as_of_ms
        open_ms = day_of(state.closed_until_ms)
        del state.closed[: sum(hour.start_ms < open_ms for hour in state.closed)]
        for day_ms in [ms for ms in state.written_digests if ms < open_ms]:
            del state.written_digests[day_ms]

    def rules(self) -> Rules:
        settings = self._ledger.settings
        excluded = {*settings.excluded, *self._always_excluded}
        return Rules(
            excluded, ownerships_of(self._ledger), settings, diverged_stretches(self._ledger)
        )

    def judged_rows(self, runs: list[Run], edges_ms: Iterable[int]) -> list[Row]:
        kept_below = kept_in_all(runs)
        return judged(self._timeline.rows(edges_ms, kept_below), kept_below)

    def _failures(self, runs: list[Run], reports: Reports) -> list[Failures]:
        rows, ownerships = self.judged_rows(runs, ()), ownerships_of(self._ledger)
        return failures_of(runs, rows, reports, self._ledger.settings, ownerships)

    def _hours_of(self, runs: list[Run], since_ms: int, reports: Reports) -> list[HourTotal]:
        since_ms = max(since_ms, self._state.closed_until_ms)
        rules, kept_below = self.rules(), kept_in_all(runs)
        rows = self._timeline.hourly_rows(since_ms, edges_of(runs, rules), kept_below)
        failures = self._failures(runs, reports)
        rows = judged(rows, kept_below) + cost_rows(failures)
        bands = bands_of(runs, rows, [since_ms, *whole_hours(runs, since_ms)], rules)
        totals = list(hour_totals((b for b in bands if b.start_ms >= since_ms), rules.ownerships))
        for run, own in zip(runs, failures, strict=True):
            add_interruptions(totals, run, own.costs, rules.ownerships)
        return totals

    def _close_hours(self, hours: Iterable[HourTotal], until_ms: int) -> None:
        self._state.closed.extend(hours)
        self._state.closed_until_ms = max(self._state.closed_until_ms, until_ms)
        self._state.changed_since_ms = 0
        self._timeline.drop_days_before(until_ms)


def _minutes_around(rows: list[Row]) -> set[int]:
    """The start and the end of each minute in which a row begins or ends."""
    minutes = {ms // MINUTE_MS for row in rows for ms in (row.start_ms, row.end_ms)}
    return {(minute + later) * MINUTE_MS for minute in minutes for later in (0, 1)}


def _as_hours(bands: Iterable[Band]) -> Iterator[tuple[int, list[Row]]]:
    """Their tallies as rows, an hour at a time, since a long run has many."""
    for _, group in groupby(bands, lambda band: hour_of(band.start_ms)):
        rows = [
            Row(start_ms, end_ms, amount, category)
            for start_ms, end_ms, _, tally in group
            for category, amount in beside_other_runs(tally).items()
        ]
        yield from by_hour(rows).items()


def _digest(hours: list[HourTotal]) -> int:
    return zlib.crc32(b"".join(hour.SerializeToString(deterministic=True) for hour in hours))
