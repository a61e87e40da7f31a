"""When a test is slow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import pairwise, takewhile
from statistics import fmean, median

from goodstream.ci.gate.noise import Noise
from goodstream.ci.gate.policy import Limit, Policy, module_of
from goodstream.ci.history import History
from goodstream.ci.junit.report import PassedTest
from goodstream.ci.runs import Run

# A module is compared with this many newest runs.
_MODULE_RUNS = 5
# It takes this many runs to call a module noisy, judging by so many of its newest changes.
_NOISY_AFTER_RUNS = 10
_NOISY_CHANGES = 7
# A spike is further from the other runs than this many times their whole spread.
_SPIKE_SPREADS = 2
# Beside `noise_seconds`, a long test's time may wander by this much between runs.
_NOISE_RATIO = 1.05
# A test creeps if each of this many newest times is over the limit of as many oldest ones.
_CREEP_RUNS = 3


class Kind(StrEnum):
    """What became of a test that is over the policy's limit."""

    SLOW = "slow"
    SLOW_ON_MAIN = "slow_on_main"
    MOVED = "moved"
    SEEN_ON_MAIN = "seen_on_main"
    CREEPING = "creeping"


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
    # For SLOW_ON_MAIN, the first of the runs in which it has been slow. For CREEPING, the oldest.
    since: Run | None = None
    is_own_time: bool = False


class Main:
    """One flavor's recent runs on main, as a judge of other runs."""

    def __init__(
        self, history: History, as_of: float, flavor: str, policy: Policy, noise: Noise
    ) -> None:
        self._runs = history.recent_runs(as_of)
        self._seconds = history.recent_seconds(as_of)
        self._all_runs = [*history.landmarks, *history.runs]
        self._slowed = {slowdown.test for slowdown in history.slowdowns}
        self._policy, self._noise = policy, noise
        self._is_integration = "integration" in flavor.lower()

    def knows(self, test: str) -> bool:
        return test in self._seconds

    def usual_total(self, tests: Iterable[str]) -> float:
        """Of those of the tests that main has."""
        known = [self._seconds[test] for test in tests if test in self._seconds]
        # A sum of medians would leave out costs that fall on a different test in each run, and
        # the last run holds what has just landed.
        return max(sum(map(fmean, known)), sum(seconds[-1] for seconds in known))

    def check_tests(self, tests: Mapping[str, PassedTest]) -> list[Finding]:
        """The tests over the policy's limit, by module and then time added; then those creeping."""
        limit_for = cache(self._policy.test_limit)
        by_module: dict[str, dict[str, float]] = defaultdict(dict)
        over, creeping = [], []
        for test, result in tests.items():
            if test in self._seconds:
                module = module_of(test)
                by_module[module][test] = result.seconds
                is_marked = not result.markers.isdisjoint(self._policy.integration_markers)
                limit = limit_for(module, self._is_integration or is_marked)
                # The first comparison spares most tests their median.
                if result.seconds > limit.seconds:
                    usual = median(self._seconds[test])
                    if result.seconds > limit.above(usual):
                        over.append((module, usual - result.seconds, test, limit))
                    elif finding := self._creep(test, result.seconds, limit):
                        creeping.append(finding)
        modules = {
            name: _Module(by_module[name], self._runs) for name in {each[0] for each in over}
        }
        judged = [self._judge(test, modules[name], limit) for name, _, test, limit in sorted(over)]
        return judged + sorted(creeping, key=lambda each: each.usual_seconds - each.seconds)

    def _creep(self, test: str, seconds: float, limit: Limit) -> Finding | None:
        """Whether it is over the limit of main's oldest runs, though no one run made it so."""
        runs = [run for run in self._all_runs if test in run.seconds]
        times = [*(run.seconds[test] for run in runs), seconds]
        oldest, newest = times[:_CREEP_RUNS], times[-_CREEP_RUNS:]
        if len(times) < 2 * _CREEP_RUNS or min(newest) <= limit.above(max(oldest)):
            return None
        steps = pairwise(self._seconds[test])
        if test in self._slowed or any(after > limit.above(before) for before, after in steps):
            return None
        usual = median(oldest)
        figures = seconds, usual, min(oldest), max(oldest), limit.above(usual)
        return Finding(test, module_of(test), Kind.CREEPING, *figures, 0, runs[0])

    def _judge(self, test: str, module: "_Module", test_limit: Limit) -> Finding:
        seconds, earlier = module.seconds[test], self._seconds[test]
        usual = median(earlier)
        policy_limit = test_limit.above(usual)
        flavor_limit = self._noise.test_limit(test_limit, self._policy).above(usual)
        noise = Limit(_NOISE_RATIO, self._policy.noise_seconds)
        limit = max(flavor_limit, noise.above(earlier[-1]))
        changes = [(run, change) for run, change in module.changes if test in run.seconds]
        if module.is_noisy(noise.seconds):
            # Its total says nothing, so only the test's own record can.
            limit = max(limit, max(earlier) + self._policy.noisy_module_seconds)
            moved = seen = False
        else:
            no_slower = [run for run, change in changes if change <= noise.seconds]
            if _is_lone_spike([change for _, change in changes], noise.seconds):
                no_slower = []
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
            usual,
            min(earlier),
            max(earlier),
            limit,
            changes[-1][1] if changes else 0,
            slow_runs[-1] if kind == Kind.SLOW_ON_MAIN else None,
        )


def _is_lone_spike(changes: list[float], noise_seconds: float) -> bool:
    """Whether just one of main's runs had the module as slow, and it stands out from the rest.

    `changes` says how much longer the module takes than in each of them, oldest first.
    """
    if len(changes) < _MODULE_RUNS or changes[-1] <= noise_seconds:
        return False
    spike, *others = sorted(changes)
    spread = max(others) - min(others)
    return min(others) > noise_seconds and min(others) - spike > _SPIKE_SPREADS * spread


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
