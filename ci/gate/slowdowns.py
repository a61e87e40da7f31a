"""The slowdowns that have landed on main and are still there."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import median

from goodstream.ci.gate.noise import Noise
from goodstream.ci.gate.policy import Policy, module_of
from goodstream.ci.gate.rule import Finding, Kind, Main
from goodstream.ci.history import History, Slowdown
from goodstream.ci.junit.report import PassedTest
from goodstream.ci.runs import Run

# A slowdown has lasted once there are this many runs since, and this share of them is slow.
# The same share of the runs before it must not be.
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
    is_mostly_slow = sum(seconds > limit for seconds in times) >= _LASTING_SHARE * len(times)
    return is_mostly_slow and median(times[-_LASTING_RUNS:]) > limit


def _new_slowdowns(flavor: str, history: History) -> Iterator[Slowdown]:
    judged = history.as_judged()
    runs = judged.runs
    runs_by_id = {run.id: run for run in runs}

    @cache
    def slow_in(run_id: str) -> dict[str, Finding]:
        findings = _findings(flavor, judged, runs_by_id[run_id])
        return {each.test: each for each in findings if each.kind == Kind.SLOW}

    long_tests = {
        test
        for run in runs[-_LASTING_RUNS:]
        for test, seconds in run.seconds.items()
        if seconds > _POLICY.test_seconds
    }
    for test in long_tests:
        series = times_of(test, runs)
        times = [seconds for _, seconds in series]
        limit = _POLICY.test_limit(module_of(test), is_integration=False)
        first = max(int(_UNJUDGED_SHARE * len(times)), _FEWEST_RUNS_BEFORE)
        for index in range(first, len(times) - _LASTING_RUNS + 1):
            # Asking the gate takes long, so only runs after which the time stayed up get to it.
            least = limit.above(median(times[:index]))
            was_fast = sum(seconds <= least for seconds in times[:index]) >= _LASTING_SHARE * index
            if not (was_fast and times[index] > least and _has_lasted(times[index:], least)):
                continue
            run = series[index][0]
            if finding := slow_in(run.id).get(test):
                yield Slowdown(
                    test,
                    run.id,
                    run.time,
                    run.commit,
                    finding.usual_seconds,
                    least,
                    history.has_split,
                )


def _findings(flavor: str, history: History, run: Run) -> list[Finding]:
    earlier = [each for each in history.runs if each.time < run.time]
    # What has lasted is no noise, so the limits are those of a quiet flavor.
    main = Main(replace(history, runs=earlier), run.time, flavor, _POLICY, Noise())
    return main.check_tests({test: PassedTest(seconds) for test, seconds in run.seconds.items()})
