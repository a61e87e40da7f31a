"""One flavor's recent runs on main: what enters, what is usual, and what is forgotten."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

from goodstream.ci.runs import FailedRun, Run
from goodstream.ci.shard import feeds_baseline
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS

DEFAULT_WINDOW_SECONDS = max(DEFAULT_WINDOWS_SECONDS)
# A thin window is topped up to this many runs, and each test to this many times.
MIN_RUNS = 5
# Runs that keep their tests' times. Up to SHARD_MEMORY_RUNS more stay to judge the oldest by.
MAX_RUNS = 50
# Older runs inside the window keep only their total.
MAX_TOTALS = 10_000
# One absence may be a crashed worker or a module that failed to import.
GONE_AFTER_RUNS = 3
# After this many incomplete runs in a row, their number of shards is the usual one.
SHARD_MEMORY_RUNS = 10
# Of the runs that are trimmed, a month of them stay this far apart, to show what creeps.
LANDMARK_SECONDS = 3 * 86_400
MAX_LANDMARKS = 10
# A plain MaxText file is one run, with this ID and time 0. No event has an empty ID.
IMPORTED_RUN_ID = ""


class RunTotal(NamedTuple):
    time: float
    # None if the run is incomplete.
    seconds: float | None


class Slowdown(NamedTuple):
    """A test that became slow in one of main's runs."""

    test: str
    run_id: str
    time: float
    commit: str
    before_seconds: float
    # It lasts while the test takes longer than this.
    limit_seconds: float
    is_own_time: bool


@dataclass
class History:
    """Times are seconds since the Unix epoch, and every list is oldest first."""

    runs_by_id: dict[str, Run] = field(default_factory=dict)
    # What `trim` saved of the runs that it removed.
    older_totals: list[RunTotal] = field(default_factory=list)
    older_seconds: dict[str, list[float]] = field(default_factory=dict)
    trimmed_until: float | None = None
    landmarks: list[Run] = field(default_factory=list)
    slowdowns: list[Slowdown] = field(default_factory=list)
    # By ID. They are no part of what is usual.
    failed_runs: dict[str, FailedRun] = field(default_factory=dict)

    def add(self, events: Iterable[EventBatch.CiShard]) -> bool:
        """Takes in the events that may enter a baseline. Returns whether anything changed."""
        events_by_run = defaultdict(list)
        for event in filter(feeds_baseline, events):
            events_by_run[event.run_id].append(event)
        changed = False
        for run_id, run_events in events_by_run.items():
            old = self.runs_by_id.get(run_id)
            new = old.joined(run_events) if old else Run.of(run_events)
            # A run that was trimmed and is delivered again would count twice.
            if old is None and self.trimmed_until is not None and new.time <= self.trimmed_until:
                continue
            changed |= new != old
            self.runs_by_id[run_id] = new
        return changed

    @property
    def runs(self) -> list[Run]:
        return sorted(self.runs_by_id.values(), key=_order)

    @property
    def ordered_failures(self) -> list[FailedRun]:
        return sorted(self.failed_runs.values(), key=lambda each: _order(each.run))

    @property
    def has_split(self) -> bool:
        """By the newest run: older ones would not know what has landed since."""
        return next((run.has_split for run in reversed(self.runs) if run.seconds), False)

    def own(self) -> "History":
        """The runs that have the split, with each test's own time."""
        return History(
            {run.id: run.own for run in self.runs if run.has_split},
            landmarks=[run.own for run in self.landmarks if run.has_split],
            slowdowns=self.slowdowns,
        )

    def as_judged(self) -> "History":
        """With the times by which the gate would judge a run like the newest."""
        return self.own() if self.has_split else self

    def until(self, time: float) -> "History":
        return replace(
            self,
            runs_by_id={run.id: run for run in self.runs if run.time <= time},
            failed_runs={id: f for id, f in self.failed_runs.items() if f.run.time <= time},
        )

    def complete_runs(self) -> list[Run]:
        return _complete(self.runs)

    def is_complete(self, run: Run) -> bool:
        """Judges any run, such as a pull request's, by the runs before it."""
        earlier = [other for other in self.runs if other.id != run.id and other.time <= run.time]
        return any(other is run for other in _complete([*earlier, run]))

    def totals(self) -> list[RunTotal]:
        """The duration of every run whose time is known."""
        return [*self.older_totals, *self._totals(self.runs)]

    def recent_runs(
        self, as_of: float, window_seconds: float = DEFAULT_WINDOW_SECONDS
    ) -> list[Run]:
        """The window's runs that have passed tests, topped up with the newest before it."""
        runs = [run for run in self.runs if run.seconds]
        inside = sum(run.time > as_of - window_seconds for run in runs)
        return runs[-max(inside, MIN_RUNS) :]

    def recent_seconds(
        self, as_of: float, window_seconds: float = DEFAULT_WINDOW_SECONDS
    ) -> dict[str, list[float]]:
        """Each test's times in the window, topped up with its newest before it.

        Gone tests are here while their runs are kept, so one that comes back is not new.
        """
        inside: dict[str, list[float]] = defaultdict(list)
        before = []
        for run in self.runs:
            if run.time > as_of - window_seconds:
                for test, seconds in run.seconds.items():
                    inside[test].append(seconds)
            else:
                before.append(run)
        for test, older in self._top_up(inside, before).items():
            inside[test][:0] = older
        return dict(inside)

    def newest_seconds(
        self, window_seconds: float = DEFAULT_WINDOW_SECONDS
    ) -> dict[str, list[float]]:
        """Each test's times in the window that ends at the newest run."""
        newest = max((run.time for run in self.runs_by_id.values()), default=0)
        return self.recent_seconds(newest, window_seconds)

    def usual_seconds(self, window_seconds: float = DEFAULT_WINDOW_SECONDS) -> dict[str, float]:
        """The median of those, for each test that is not gone."""
        recent = self.without_gone(self.newest_seconds(window_seconds))
        return {test: round(median(seconds), 6) for test, seconds in recent.items()}

    def trim(self, window_seconds: float = DEFAULT_WINDOW_SECONDS) -> None:
        """Bounds the history. It ages by its own runs, not by a clock, so it never empties."""
        runs = self.runs
        self.failed_runs = {
            each.run.id: each
            for each in self.ordered_failures[-MAX_RUNS:]
            if self.trimmed_until is None or each.run.time > self.trimmed_until
        }
        if len(runs) <= MIN_RUNS:
            return
        # Not from the newest run: after a quiet week, or one wrong clock, that would drop the rest.
        start = runs[-MIN_RUNS].time - window_seconds
        cut = max(sum(run.time <= start for run in runs), len(runs) - MAX_RUNS)
        # The oldest run has no earlier one to reveal a missing shard, so begin with a complete one.
        complete = {run.id for run in self.complete_runs()}
        candidates = range(cut, max(cut - SHARD_MEMORY_RUNS, 0) - 1, -1)
        cut = next((index for index in candidates if runs[index].id in complete), cut)
        if cut > 0:
            self._remove_oldest(cut, start)

    def halve(self) -> bool:
        """Makes room in a baseline that is too large. Returns whether there was any to make."""
        if self.failed_runs:
            failures = self.ordered_failures
            self.failed_runs = {each.run.id: each for each in failures[(len(failures) + 1) // 2 :]}
            return True
        can_shrink = len(self.runs_by_id) > 1 or bool(self.landmarks or self.older_seconds)
        if len(self.runs_by_id) > 1:
            self._remove_oldest(len(self.runs_by_id) // 2, 0)
        self.landmarks, self.older_seconds = [], {}
        return can_shrink

    def _remove_oldest(self, count: int, totals_since: float) -> None:
        runs = self.runs
        removed, kept = runs[:count], runs[count:]
        for run in removed:
            due = self.landmarks[-1].time + LANDMARK_SECONDS if self.landmarks else 0
            if run.seconds and run.id != IMPORTED_RUN_ID and run.time >= due:
                self.landmarks = [*self.landmarks, run][-MAX_LANDMARKS:]
        totals = [*self.older_totals, *self._totals(removed)]
        self.older_totals = [total for total in totals if total.time > totals_since][-MAX_TOTALS:]
        self.runs_by_id = {run.id: run for run in kept}
        self.trimmed_until = removed[-1].time
        # A test that is skipped for weeks, or whose shard is missing, keeps its last times.
        kept_seconds = defaultdict(list)
        for run in kept:
            for test, seconds in run.seconds.items():
                kept_seconds[test].append(seconds)
        self.older_seconds = self.without_gone(self._top_up(kept_seconds, removed))

    def _totals(self, runs: list[Run]) -> list[RunTotal]:
        complete = {run.id for run in self.complete_runs()}
        return [
            RunTotal(run.time, run.total_seconds if run.id in complete else None)
            for run in runs
            if run.id != IMPORTED_RUN_ID
        ]

    def _top_up(self, newer: dict[str, list[float]], older: list[Run]) -> dict[str, list[float]]:
        """The times that bring each test to MIN_RUNS, from those runs and the trimmed ones."""
        enough = {test for test, seconds in newer.items() if len(seconds) >= MIN_RUNS}
        found = {
            test: list(self.older_seconds[test]) for test in self.older_seconds.keys() - enough
        }
        for run in older:
            for test in run.seconds.keys() - enough:
                found.setdefault(test, []).append(run.seconds[test])
        return {
            test: seconds[len(newer.get(test, ())) - MIN_RUNS :] for test, seconds in found.items()
        }

    def without_gone(self, seconds: dict[str, list[float]]) -> dict[str, list[float]]:
        """A test is gone once the newest complete runs lack it, and no run since has had it."""
        complete = self.complete_runs()
        if len(complete) < GONE_AFTER_RUNS:
            return seconds
        since = _order(complete[-GONE_AFTER_RUNS])
        present = frozenset().union(*(run.tests for run in self.runs if _order(run) >= since))
        return {test: times for test, times in seconds.items() if test in present}


def _order(run: Run) -> tuple[float, str]:
    return run.time, run.id


def _complete(runs: list[Run]) -> list[Run]:
    complete: list[Run] = []
    incomplete_in_a_row = 0
    for run in runs:
        remembered = complete and incomplete_in_a_row < SHARD_MEMORY_RUNS
        if run.is_complete(complete[-1] if remembered else None):
            complete.append(run)
            incomplete_in_a_row = 0
        else:
            incomplete_in_a_row += 1
    return complete
