"""One CI flavor's view."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from markupsafe import Markup

from goodstream.ci.gate.policy import Limit
from goodstream.ci.history import History
from goodstream.dashboard.charts import Curve, line_chart, sparkline
from goodstream.protos.formatting import format_duration

_TESTS_LISTED = 8
_NEWEST_RUNS = 3
# Well under the gate's limit, so that a slow drift shows here first.
_SLOWED = Limit(ratio=1.2, seconds=1)


@dataclass(frozen=True)
class TestRow:
    test: str
    seconds: float
    history: Markup


@dataclass(frozen=True)
class SuiteView:
    flavor: str
    # The complete runs' durations.
    totals: list[float]
    chart: Markup
    slowest: list[TestRow]
    noisiest: list[TestRow]
    slowed: list[TestRow]


def suite_view(flavor: str, history: History) -> SuiteView:
    totals = [(total.time, total.seconds) for total in history.totals() if total.seconds]
    present = history.usual_seconds()
    recent = history.recent_seconds(max((run.time for run in history.runs), default=0))

    def top(measure: Callable[[list[float]], float]) -> list[TestRow]:
        ranked = heapq.nlargest(_TESTS_LISTED, ((measure(recent[test]), test) for test in present))
        return [TestRow(test, value, sparkline(recent[test])) for value, test in ranked if value]

    chart = Markup()
    if len(totals) > 1:
        span = (totals[0][0], totals[-1][0])
        chart = line_chart([Curve("curve-1", totals)], span, "Suite time", format_duration)
    durations = [seconds for _, seconds in totals]
    return SuiteView(flavor, durations, chart, top(median), top(_jitter), top(_slowdown))


def _jitter(seconds: list[float]) -> float:
    """The mean change from one run to the next, so that one lasting step is little noise."""
    return fmean([abs(after - before) for before, after in pairwise(seconds)] or [0])


def _slowdown(seconds: list[float]) -> float:
    """Every one of the newest runs must be slow, so that a spike is no slowdown."""
    if len(seconds) <= _NEWEST_RUNS:
        return 0
    before, now = median(seconds[:-_NEWEST_RUNS]), min(seconds[-_NEWEST_RUNS:])
    return now - before if now > _SLOWED.above(before) else 0
