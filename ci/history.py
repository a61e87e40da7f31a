"""One flavor's recent runs on main: what enters, what is usual, and what is forgotten."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Annotated, NamedTuple

from pydantic import Field

from goodstream.ci.runs import FailedRun, Run, Seconds, in_order, with_id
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

_SomeSeconds = Annotated[list[Seconds], Field(min_length=1)]


class RunTotal(NamedTuple):
    time: Seconds
    # None if the run is incomplete.
    seconds: Seconds | None


class Slowdown(NamedTuple):
    """A test that became slow in one of main's runs."""

    test: str
    run_id: str
    time: Seconds
    commit: str
    before_seconds: Seconds
    # It lasts while the test takes longer than this.
    limit_seconds: Seconds
    is_own_time: bool


@dataclass
class History:
    """A baseline stores it. Times are seconds since the Unix epoch, and runs are oldest first."""

    runs: list[Run] = field(default_factory=list)
    # The time and duration of runs that are still in a window, but no longer in `runs`.
    older_totals: list[RunTotal] = field(default_factory=list)
    # Earlier times of tests that have too few in `runs`.
    older_seconds: dict[str, _SomeSeconds] = field(default_factory=dict)
    # The time of the newest run that has left `runs`. Events of older runs are ignored.
    trimmed_until: Seconds | None = None
    # A few of those runs, by which the gate sees a test creep.
    landmarks: list[Run] = field(default_factory=list)
    slowdowns: list[Slowdown] = field(default_factory=list)
    # Apart from `runs`, so that no reader takes their times for main's.
    failed_runs: list[FailedRun] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.runs, self.failed_runs = in_order(self.runs), in_order(self.failed_runs)

    def add(self, events: Iterable[EventBatch.CiShard]) -> bool:
        """Takes in the events that may enter a baseline. Returns whether anything changed."""
        events_by_run = defaultdict(list)
        for event in filter(feeds_baseline, events):
            events_by_run[event.run_id].append(event)
        changed = False
        for run_id, run_events in events_by_run.items():
            old = with_id(run_id, self.runs)
            new = old.joined(run_events) if old else Run.of(run_events)
            # A run that was trimmed and is delivered again would count twice.
            if new != old and (old or not self.has_trimmed(new)):
                self.runs, changed = in_order([*self.runs, new]), True
        return changed

    def has_trimmed(self, run: Run) -> bool:
        return self.trimmed_until is not None and run.time <= self.trimmed_until

    @property
    def has_split(self) -> bool:
        """By the newest run: older ones would not know what has landed since."""
        return next((run.has_split for run in reversed(self.runs) if run.seconds), False)

    def own(self) -> "History":
        """The runs that have the split, with each test's own time."""
        return History(
            [run.own for run in self.runs if run.has_split],
            landmarks=[run.own for run in self.landmarks if run.has_split],
            slowdowns=self.slowdowns,
        )

    def as_judged(self) -> "History":
        """With the times by which the gate would judge a run like the newest."""
        return self.own() if self.has_split else self

    def until(self, time: float) -> "History":
        return replace(
            self,
            runs=[run for run in self.runs if run.time <= time],
            failed_runs=[run for run in self.failed_runs if run.time <= time],
        )

    def incomplete_runs(self) -> dict[str, str]:
        """Why each is, by its ID."""
        return _incomplete(self.runs)

    def complete_runs(self) -> list[Run]:
        incomplete = self.incomplete_runs()
        return [run for run in self.runs if run.id not in incomplete]

    def why_incomplete(self, run: Run) -> str | None:
        """Judges any run, such as a pull request's, by the runs before it."""
        earlier = [other for other in self.runs if other.id != run.id and other.time <= run.time]
        return _incomplete([*earlier, run]).get(run.id)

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
        inside = _seconds_by_test(run for run in self.runs if run.time > as_of - window_seconds)
        before = [run for run in self.runs if run.time <= as_of - window_seconds]
        for test, older in self._top_up(inside, before).items():
            inside[test][:0] = older
        return dict(inside)

    def newest_seconds(
        self, window_seconds: float = DEFAULT_WINDOW_SECONDS
    ) -> dict[str, list[float]]:
        """Each test's times in the window that ends at the newest run."""
        return self.recent_seconds(self.runs[-1].time if self.runs else 0, window_seconds)

    def usual_seconds(self, window_seconds: float = DEFAULT_WINDOW_SECONDS) -> dict[str, float]:
        """The median of those, for each test that is not gone."""
        recent = self.without_gone(self.newest_seconds(window_seconds))
        return {test: round(median(seconds), 6) for test, seconds in recent.items()}

    def trim(self, window_seconds: float = DEFAULT_WINDOW_SECONDS) -> None:
        """Bounds the history. It ages by its own runs, not by a clock, so it never empties."""
        runs = self.runs
        self.failed_runs = [
            run for run in self.failed_runs[-MAX_RUNS:] if not self.has_trimmed(run)
        ]
        if len(runs) <= MIN_RUNS:
            return
        # Not from the newest run: after a quiet week, or one wrong clock, that would drop the rest.
        start = runs[-MIN_RUNS].time - window_seconds
        cut = max(sum(run.time <= start for run in runs), len(runs) - MAX_RUNS)
        # The oldest run has no earlier one to reveal a missing shard, so begin with a complete one.
        incomplete = self.incomplete_runs()
        candidates = range(cut, max(cut - SHARD_MEMORY_RUNS, 0) - 1, -1)
        cut = next((index for index in candidates if runs[index].id not in incomplete), cut)
        if cut > 0:
            self._remove_oldest(cut, start)

    def halve(self) -> bool:
        """Makes room in a baseline that is too large. Returns whether there was any to make."""
        if self.failed_runs:
            self.failed_runs = self.failed_runs[(len(self.failed_runs) + 1) // 2 :]
            return True
        can_shrink = len(self.runs) > 1 or bool(self.landmarks or self.older_seconds)
        if len(self.runs) > 1:
            self._remove_oldest(len(self.runs) // 2, 0)
        self.landmarks, self.older_seconds = [], {}
        return can_shrink

    def _remove_oldest(self, count: int, totals_since: float) -> None:
        removed, kept = self.runs[:count], self.runs[count:]
        for run in removed:
            due = self.landmarks[-1].time + LANDMARK_SECONDS if self.landmarks else 0
            if run.seconds and run.id != IMPORTED_RUN_ID and run.time >= due:
                self.landmarks = [*self.landmarks, run][-MAX_LANDMARKS:]
        totals = [*self.older_totals, *self._totals(removed)]
        self.older_totals = [total for total in totals if total.time > totals_since][-MAX_TOTALS:]
        self.runs, self.trimmed_until = kept, removed[-1].time
        # A test that is skipped for weeks, or whose shard is missing, keeps its last times.
        self.older_seconds = self.without_gone(self._top_up(_seconds_by_test(kept), removed))

    def _totals(self, runs: list[Run]) -> list[RunTotal]:
        incomplete = self.incomplete_runs()
        return [
            RunTotal(run.time, None if run.id in incomplete else run.total_seconds)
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
        since = self.runs.index(complete[-GONE_AFTER_RUNS])
        present = frozenset().union(*(run.tests for run in self.runs[since:]))
        return {test: times for test, times in seconds.items() if test in present}


def _seconds_by_test(runs: Iterable[Run]) -> dict[str, list[float]]:
    by_test = defaultdict(list)
    for run in runs:
        for test, seconds in run.seconds.items():
            by_test[test].append(seconds)
    return by_test


def _incomplete(runs: list[Run]) -> dict[str, str]:
    found = {}
    last_complete: Run | None = None
    incomplete_in_a_row = 0
    for run in runs:
        earlier = last_complete if incomplete_in_a_row < SHARD_MEMORY_RUNS else None
        if why := run.why_incomplete(earlier):
            found[run.id] = why
            incomplete_in_a_row += 1
        else:
            last_complete, incomplete_in_a_row = run, 0
    return found
