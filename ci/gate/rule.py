"""When a test or a suite is slow."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import pairwise, takewhile
from statistics import fmean, median

from goodstream.ci.gate.policy import Limit, Policy, module_of
from goodstream.ci.history import History
from goodstream.ci.junit import PassedTest
from goodstream.ci.runs import Run

# A module is compared with this many newest runs.
_MODULE_RUNS = 5
# It takes this many runs to call a module noisy, judging by so many of its newest changes.
_NOISY_AFTER_RUNS = 10
_NOISY_CHANGES = 7
# Beside `noise_seconds`, a long test's time may wander by this much between runs.
_NOISE_RATIO = 1.05


class Kind(StrEnum):
    """What became of a test that is over the policy's limit."""

    SLOW = "slow"
    SLOW_ON_MAIN = "slow_on_main"
    MOVED = "moved"
    SEEN_ON_MAIN = "seen_on_main"


@dataclass(frozen=True)
class Finding:
    test: str
    module: str
    kind: Kind
    seconds: float
    usual_seconds: float
    lowest_seconds: float
    highest_seconds: float
    limit_seconds: float
    # Against main's last run, over the tests that both have.
    module_change_seconds: float
    # For SLOW_ON_MAIN, the first of the runs in which it has been slow.
    since: Run | None = None


@dataclass(frozen=True)
class SuiteCheck:
    seconds: float
    usual_seconds: float
    limit_seconds: float
    # What main's last run spent on tests that did not pass here.
    absent_seconds: float

    @property
    def failed(self) -> bool:
        return self.seconds > self.limit_seconds


class Main:
    """One flavor's recent runs on main, as a judge of other runs."""

    def __init__(self, history: History, as_of: float, flavor: str, policy: Policy) -> None:
        self._runs = history.recent_runs(as_of)
        self._seconds = history.recent_seconds(as_of)
        self._policy = policy
        self._is_integration = "integration" in flavor.lower()

    def knows(self, test: str) -> bool:
        return test in self._seconds

    def check_suite(self, tests: Mapping[str, PassedTest]) -> SuiteCheck | None:
        """None if main has none of the tests, so that there is nothing to compare with."""
        known = [self._seconds[test] for test in tests if test in self._seconds]
        if not known:
            return None
        # A sum of medians would leave out costs that fall on a different test in each run, and
        # the last run holds what has just landed.
        usual = max(sum(map(fmean, known)), sum(seconds[-1] for seconds in known))
        total = sum(
            result.seconds
            for test, result in tests.items()
            if test in self._seconds or "scheduled_only" not in result.markers
        )
        limit = Limit(self._policy.suite_ratio, self._policy.suite_seconds)
        last = self._runs[-1].seconds if self._runs else {}
        absent = sum(last[test] for test in last.keys() - tests.keys())
        return SuiteCheck(total, usual, limit.above(usual), absent)

    def check_tests(self, tests: Mapping[str, PassedTest]) -> list[Finding]:
        """The tests over the policy's limit, by module and then by time added."""
        limit_for = cache(self._policy.test_limit)
        by_module: dict[str, dict[str, float]] = defaultdict(dict)
        over = []
        for test, result in tests.items():
            if test in self._seconds:
                module = module_of(test)
                by_module[module][test] = result.seconds
                limit = limit_for(
                    module, self._is_integration or "integration_test" in result.markers
                )
                # The first comparison spares most tests their median.
                if result.seconds > limit.seconds:
                    usual = median(self._seconds[test])
                    if result.seconds > limit.above(usual):
                        over.append((module, usual - result.seconds, test, limit.above(usual)))
        modules = {
            name: _Module(by_module[name], self._runs) for name in {each[0] for each in over}
        }
        return [self._judge(test, modules[name], limit) for name, _, test, limit in sorted(over)]

    def _judge(self, test: str, module: "_Module", policy_limit: float) -> Finding:
        seconds, earlier = module.seconds[test], self._seconds[test]
        noise = Limit(_NOISE_RATIO, self._policy.noise_seconds)
        limit = max(policy_limit, noise.above(earlier[-1]))
        changes = [(run, change) for run, change in module.changes if test in run.seconds]
        if module.is_noisy(noise.seconds):
            # Its total says nothing, so only the test's own record can.
            limit = max(limit, max(earlier) + self._policy.noisy_module_seconds)
            moved = seen = False
        else:
            no_slower = [run for run, change in changes if change <= noise.seconds]
            moved = _is_no_slower([change for _, change in changes[-_MODULE_RUNS:]], noise.seconds)
            seen = any(seconds <= noise.above(run.seconds[test]) for run in no_slower)

        slow_runs = list(
            takewhile(
                lambda run: run.seconds[test] > policy_limit,
                (run for run, _ in reversed(changes)),
            )
        )
        if seconds > limit and not moved and not seen:
            kind = Kind.SLOW
        elif slow_runs:
            kind = Kind.SLOW_ON_MAIN
        else:
            has_moved = moved and not seen and changes[-1][1] < seconds - earlier[-1]
            kind = Kind.MOVED if has_moved else Kind.SEEN_ON_MAIN
        return Finding(
            test,
            module_of(test),
            kind,
            seconds,
            median(earlier),
            min(earlier),
            max(earlier),
            limit,
            changes[-1][1] if changes else 0,
            slow_runs[-1] if kind == Kind.SLOW_ON_MAIN else None,
        )


def _is_no_slower(changes: list[float], noise_seconds: float) -> bool:
    """Whether a module is within the noise of one of main's newest runs.

    `changes` says how much longer it takes than in each of them, oldest first.
    """
    slower = [change for change in changes if change > noise_seconds]
    if len(slower) == len(changes):
        return False
    matches_one_past_run = len(slower) == _MODULE_RUNS - 1 and changes[-1] > noise_seconds
    if matches_one_past_run:
        # If all the others agree, that run was a spike, and excuses nothing.
        return max(slower) - min(slower) > noise_seconds
    return True


class _Module:
    """A module's tests in the run being judged, against the runs of main that have any of them."""

    def __init__(self, seconds: dict[str, float], runs: list[Run]) -> None:
        self.seconds = seconds
        self.changes = [
            (run, self._change(run.seconds, seconds))
            for run in runs
            if not run.seconds.keys().isdisjoint(seconds)
        ]

    def is_noisy(self, noise_seconds: float) -> bool:
        if len(self.changes) < _NOISY_AFTER_RUNS:
            return False
        newest = [run.seconds for run, _ in self.changes[-_NOISY_CHANGES - 1 :]]
        return median(abs(self._change(*pair)) for pair in pairwise(newest)) > noise_seconds

    def _change(self, before: dict[str, float], after: dict[str, float]) -> float:
        return sum(after[t] - before[t] for t in self.seconds if t in before and t in after)
