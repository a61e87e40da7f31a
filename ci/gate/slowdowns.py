"""The slowdowns that have landed on main and are still there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median

from goodstream.ci.gate.noise import Noise
from goodstream.ci.gate.policy import Policy, module_of
from goodstream.ci.gate.rule import Finding, Kind, Main
from goodstream.ci.history import History, Slowdown
from goodstream.ci.junit.report import PassedTest
from goodstream.ci.runs import Part, Run, Shard

# A slowdown has lasted once there are this many runs since, and this share of them is slow.
# The same share of the runs before it must not be. As many fast runs in a row end it.
_LASTING_RUNS = 3
_LASTING_SHARE = 0.8
# The oldest runs are not judged again: most of what the gate knew of them has been dropped since.
_UNJUDGED_SHARE = 1 / 3
_FEWEST_RUNS_BEFORE = 2
# The pipeline and the pages do not know a repository's settings.
_POLICY = Policy()


def lasting_slowdowns(flavor: str, history: History) -> list[Slowdown]:
    """Those that the gate would have named in the run that brought them, newest first.

    The history remembers them, so they outlive the runs that show them.
    """
    found = {(each.test, each.time): each for each in _new_slowdowns(flavor, history)}
    found |= {(each.test, each.time): each for each in history.slowdowns}
    lasting = []
    for each in found.values():
        since = [seconds for run, seconds in times_around(each, history) if run.time >= each.time]
        if since and _has_lasted(since, each.limit_seconds):
            lasting.append(each)
    present = history.without_gone({each.test: [] for each in lasting})
    return sorted(
        (each for each in lasting if each.test in present), key=lambda e: (-e.time, e.test)
    )


def steps_of(
    slowdowns: Sequence[Slowdown], history: History
) -> dict[Slowdown, tuple[float, float]]:
    """Each one's seconds before and after. A test's next slowdown begins where the last left it."""
    by_test = defaultdict(list)
    for each in sorted(slowdowns, key=lambda each: each.time):
        by_test[each.test, each.is_own_time].append(each)
    steps = {}
    for in_order in by_test.values():
        series, before = times_around(in_order[0], history), in_order[0].before_seconds
        for each, following in pairwise(in_order):
            between = [s for run, s in series if each.time <= run.time < following.time]
            after = median(between or [following.before_seconds])
            steps[each], before = (before, after), after
        steps[in_order[-1]] = before, median(seconds for _, seconds in series[-_LASTING_RUNS:])
    return steps


def creeping_tests(flavor: str, history: History) -> list[Finding]:
    """Those that the gate would note as creeping in main's newest run."""
    judged = history.as_judged()
    runs = [run for run in judged.runs if run.seconds]
    findings = _findings(flavor, judged, runs[-1]) if runs else []
    return [each for each in findings if each.kind == Kind.CREEPING]


def times_of(test: str, runs: Sequence[Run]) -> list[tuple[Run, float]]:
    return [(run, run.seconds[test]) for run in runs if test in run.seconds]


def times_around(slowdown: Slowdown, history: History) -> list[tuple[Run, float]]:
    """Its test's times, of the kind in which it was found."""
    return times_of(slowdown.test, (history.own() if slowdown.is_own_time else history).runs)


def _has_lasted(times: list[float], limit: float) -> bool:
    return (
        _is_most(seconds > limit for seconds in times)
        and median(times[-_LASTING_RUNS:]) > limit
        and _runs_until_mended(times, limit) == len(times)
    )


def _is_most(truths: Iterable[bool]) -> bool:
    return fmean(truths) >= _LASTING_SHARE


def _runs_until_mended(times: list[float], limit: float) -> int:
    """All of them, unless enough in a row are within the limit."""
    starts = range(len(times) - _LASTING_RUNS + 1)
    return next((i for i in starts if max(times[i : i + _LASTING_RUNS]) <= limit), len(times))


def _new_slowdowns(flavor: str, history: History) -> Iterator[Slowdown]:
    judged = history.as_judged()
    long_tests = {
        test
        for run in judged.runs[-_LASTING_RUNS:]
        for test, seconds in run.seconds.items()
        if seconds > _POLICY.test_seconds
    }
    known = {(each.test, each.time): each for each in history.slowdowns}
    hindsight = _Hindsight(flavor, judged)
    for test in long_tests:
        series = times_of(test, judged.runs)
        times = [seconds for _, seconds in series]
        limit = _POLICY.test_limit(module_of(test), is_integration=False)
        first = max(int(_UNJUDGED_SHARE * len(times)), _FEWEST_RUNS_BEFORE)
        # Where a slowdown began or was mended. A run is set against those since the last of them.
        changes = {0}
        for index, (run, seconds) in enumerate(series[: len(series) - _LASTING_RUNS + 1]):
            if stored := known.get((test, run.time)):
                changes |= {index, index + _runs_until_mended(times[index:], stored.limit_seconds)}
            if index < first or index in changes:
                continue
            start = max(each for each in changes if each < index)
            usual = median(times[start:index])
            least = limit.above(usual)
            if seconds <= least or not _is_most(each <= least for each in times[start:index]):
                continue
            end = index + _runs_until_mended(times[index:], least)
            if end - index < _LASTING_RUNS or not _has_lasted(times[index:end], least):
                continue
            if hindsight.is_slow(test, run, since=series[start][0].time if start else 0):
                changes |= {index, end}
                yield Slowdown(test, run.id, run.time, run.commit, usual, least, history.has_split)


class _Hindsight:
    """Asks the gate about one of main's runs, knowing what came after it.

    The gate excuses a test by its module's total, which one noisy test can swamp. Later runs show
    which tests' times changed for good, so only those count in the total.
    """

    def __init__(self, flavor: str, history: History) -> None:
        self._flavor, self._history = flavor, history
        self._changed: dict[tuple[str, str, float], list[str]] = {}

    def is_slow(self, test: str, run: Run, since: float) -> bool:
        """Against the runs from the time `since` on."""
        runs = [each for each in self._history.runs if each.time >= since]
        module = module_of(test)
        if (key := (module, run.id, since)) not in self._changed:
            in_module = (each for each in run.seconds if module_of(each) == module)
            self._changed[key] = [each for each in in_module if _has_changed(each, runs, run)]
        tests = {test, *self._changed[key]}
        older = {} if since else self._history.older_seconds
        narrowed = History(
            [_with_only(tests, each) for each in runs],
            older_seconds={each: older[each] for each in tests if each in older},
        )
        findings = _findings(self._flavor, narrowed, _with_only(tests, run))
        return any(each.test == test and each.kind == Kind.SLOW for each in findings)


def _has_changed(test: str, runs: Sequence[Run], first: Run) -> bool:
    series = times_of(test, runs)
    before = [seconds for run, seconds in series if run.time < first.time]
    after = [seconds for run, seconds in series if run.time >= first.time]
    if not before:
        return False
    lower, higher = sorted([before, after], key=median)
    middle = (median(lower) + median(higher)) / 2
    return _is_most(s < middle for s in lower) and _is_most(s > middle for s in higher)


def _with_only(tests: set[str], run: Run) -> Run:
    passed = [test for test in tests if test in run.seconds]
    part = Part(passed, [run.seconds[test] for test in passed], [])
    shard = Shard({0: part}, 0, expected_shards=0, attempt=0, read_micros=0, corrupt=False)
    return replace(run, shards={"": shard})


def _findings(flavor: str, history: History, run: Run) -> list[Finding]:
    earlier = [each for each in history.runs if each.time < run.time]
    # What has lasted is no noise, so the limits are those of a quiet flavor.
    main = Main(replace(history, runs=earlier), run.time, flavor, _POLICY, Noise())
    return main.check_tests({test: PassedTest(seconds) for test, seconds in run.seconds.items()})
