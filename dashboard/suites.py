"""One CI flavor's view, and the views of its tests."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from markupsafe import Markup

from goodstream.ci.baseline import load_baseline
from goodstream.ci.gate.slowdowns import (
    creeping_tests,
    lasting_slowdowns,
    steps_of,
    times_around,
    times_of,
)
from goodstream.ci.history import DEFAULT_WINDOW_SECONDS, IMPORTED_RUN_ID, History
from goodstream.ci.runs import Run, Split
from goodstream.common.formatting import format_duration, format_time
from goodstream.dashboard.charts import Curve, line_chart, sparkline
from goodstream.storage import layout
from goodstream.storage.results import Results

_TESTS_LISTED = 8
_MATCHES_LISTED = 200
# A run in which this much less passed than is usual would look like a speed-up.
_LEAST_PASSED = 0.9


@dataclass(frozen=True)
class TestRow:
    test: str
    seconds: float
    history: Markup
    remark: str = ""


@dataclass(frozen=True)
class RunRow:
    run: Run
    # Why its duration cannot be set beside the others', if it cannot.
    flaw: str | None


@dataclass(frozen=True)
class SuiteView:
    flavor: str
    notices: list[str]
    # Newest first.
    runs: list[RunRow]
    # The durations of the runs that have no flaw, oldest first.
    totals: list[float]
    chart: Markup
    is_own_time: bool
    slowed: list[TestRow]
    slowest: list[TestRow]
    noisiest: list[TestRow]


@dataclass(frozen=True)
class Matches:
    flavor: str
    count: int
    rows: list[TestRow]


@dataclass(frozen=True)
class TestView:
    flavor: str
    test: str
    chart: Markup
    # Newest first. The time is None where the test did not pass.
    runs: list[tuple[Run, float | None, Split | None]]


def stored_baselines(results: Results) -> dict[str, History]:
    """By flavor."""
    found = results.read_all(layout.BASELINES, load_baseline)
    return {flavor: history for each in found for flavor, history in each.items()}


def suite_view(flavor: str, history: History, now: float) -> SuiteView:
    rows = _run_rows(history)
    flawed = {row.run.time for row in rows if row.flaw}
    totals = [(time, s) for time, s in history.totals() if s and time not in flawed]
    judged = history.as_judged()
    recent = judged.without_gone(judged.newest_seconds())

    def top(measure: Callable[[list[float]], float]) -> list[TestRow]:
        ranked = heapq.nlargest(_TESTS_LISTED, ((measure(recent[test]), test) for test in recent))
        return [TestRow(test, value, sparkline(recent[test])) for value, test in ranked if value]

    return SuiteView(
        flavor,
        notices=list(_notices(rows, now)),
        runs=rows,
        totals=[seconds for _, seconds in totals],
        chart=_chart("Suite time", totals),
        is_own_time=history.has_split,
        slowed=list(_slowed(flavor, history)),
        slowest=top(median),
        noisiest=top(_jitter),
    )


def matching_tests(flavor: str, history: History, words: str) -> Matches:
    """The slowest of the tests whose names have all the words."""
    recent = history.newest_seconds()
    wanted = words.lower().replace("::", " ").replace(".py", " ").replace("/", " ").split()
    tests = set(recent).union(*(run.tests for run in history.runs))
    found = [test for test in tests if all(word in test.lower() for word in wanted)]
    ranked = sorted((-median(recent.get(test, [0])), test) for test in found)[:_MATCHES_LISTED]
    rows = [
        TestRow(test, -seconds, sparkline(recent[test]))
        if test in recent
        else TestRow(test, 0, Markup(), "has not passed lately")
        for seconds, test in ranked
    ]
    return Matches(flavor, len(found), rows)


def test_view(flavor: str, history: History, test: str) -> TestView | None:
    runs = [run for run in (*history.landmarks, *history.runs) if test in run.tests]
    if not runs and test not in history.older_seconds:
        return None
    times = [(run.time, s) for run, s in times_of(test, runs) if run.id != IMPORTED_RUN_ID]
    rows = [
        (run, run.seconds.get(test), run.split.get(test) if run.has_split else None)
        for run in reversed(runs)
    ]
    return TestView(flavor, test, _chart("Test time", times), rows)


def _run_rows(history: History) -> list[RunRow]:
    runs = [run for run in history.runs if run.id != IMPORTED_RUN_ID]
    incomplete = history.incomplete_runs()
    shares = {run.id: len(run.seconds) / len(run.tests) for run in runs if run.id not in incomplete}
    # Many suites always skip some tests. The best run shows how many.
    best_share = max(shares.values(), default=0)

    def flaw(run: Run) -> str | None:
        if run.id in incomplete:
            return incomplete[run.id]
        if shares[run.id] < _LEAST_PASSED * best_share:
            return f"only {len(run.seconds):,} of {len(run.tests):,} tests passed"
        return None

    return [RunRow(run, flaw(run)) for run in reversed(runs)]


def _notices(rows: list[RunRow], now: float) -> Iterator[str]:
    if not rows:
        return
    newest = rows[0]
    if now - newest.run.time > DEFAULT_WINDOW_SECONDS:
        age = format_duration(now - newest.run.time)
        yield f"The newest run is {age} old, from {format_time(newest.run.time)}."
    if newest.flaw:
        count = next((index for index, row in enumerate(rows) if not row.flaw), len(rows))
        which = "run is" if count == 1 else f"{count} runs are"
        yield f"The newest {which} left out of the suite's time: {newest.flaw}."


def _slowed(flavor: str, history: History) -> Iterator[TestRow]:
    slowdowns = lasting_slowdowns(flavor, history)
    steps = steps_of(slowdowns, history)
    for each in slowdowns:
        times = [seconds for _, seconds in times_around(each, history)]
        since = _run_in_words(each.run_id, each.commit, each.time)
        yield _slowed_row(each.test, *steps[each], times, f"since {since}")
    judged = history.as_judged()
    for finding in creeping_tests(flavor, history):
        series = times_of(finding.test, [*judged.landmarks, *judged.runs])
        since = f"little by little since {format_time(series[0][0].time)}"
        times = [seconds for _, seconds in series]
        yield _slowed_row(finding.test, finding.usual_seconds, median(times[-3:]), times, since)


def _slowed_row(test: str, before: float, after: float, times: list[float], since: str) -> TestRow:
    remark = f"from {format_duration(before)} to {format_duration(after)} {since}"
    return TestRow(test, after - before, sparkline(times), remark)


def _run_in_words(run_id: str, commit: str, time: float) -> str:
    """Outside GitHub Actions a run has no commit, and its ID is only its time."""
    return (
        f"{format_time(time)} (run {run_id}, commit {commit[:12]})" if commit else format_time(time)
    )


def _chart(title: str, points: list[tuple[float, float]]) -> Markup:
    if len(points) < 2:
        return Markup()
    span = (points[0][0], points[-1][0])
    return line_chart([Curve("curve-1", points)], span, title, format_duration)


def _jitter(seconds: list[float]) -> float:
    """The mean change from one run to the next, so that one lasting step is little noise."""
    return fmean([abs(after - before) for before, after in pairwise(seconds)] or [0])
