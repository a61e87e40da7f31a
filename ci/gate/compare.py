"""Sets like against like: own times where both sides have the split, and whole times elsewhere."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from goodstream.ci.gate.noise import Noise
from goodstream.ci.gate.policy import Limit, Policy, module_of
from goodstream.ci.gate.rule import Finding, Main
from goodstream.ci.history import History
from goodstream.ci.junit.report import PassedTest
from goodstream.ci.runs import Run, Split, split_sum


@dataclass(frozen=True)
class TotalCheck:
    seconds: float
    usual_seconds: float
    limit_seconds: float

    @property
    def failed(self) -> bool:
        return self.seconds > self.limit_seconds


class Comparison:
    """One run's passed tests beside main's history."""

    def __init__(
        self,
        flavor: str,
        tests: Mapping[str, PassedTest],
        run: Run,
        history: History,
        policy: Policy,
    ) -> None:
        self._tests, self._run, self._policy = tests, run, policy
        self._recent = history.recent_runs(run.time)
        self.uses_split = run.has_split and history.has_split
        own = history.own() if self.uses_split else History()
        judged = own.recent_runs(run.time) if self.uses_split else self._recent
        self.noise = Noise.of(flavor, judged, policy)
        self._whole = Main(history, run.time, flavor, policy, self.noise)
        self._own = Main(own, run.time, flavor, policy, self.noise)
        complete = history.complete_runs() if self.uses_split else []
        self._split_runs = [each for each in self._recent if each.has_split and each in complete]

        own_seconds = run.own.seconds if self.uses_split else {}
        self._by_own_time = {
            test: replace(tests[test], seconds=seconds)
            for test, seconds in own_seconds.items()
            if self._own.knows(test)
        }
        self._by_whole_time = {
            test: result for test, result in tests.items() if test not in self._by_own_time
        }
        self.known_tests = {test: each for test, each in tests.items() if self._whole.knows(test)}
        # But for those that only scheduled runs have.
        self.new_tests = {
            test: result.seconds
            for test, result in tests.items()
            if test not in self.known_tests and result.markers.isdisjoint(policy.scheduled_markers)
        }

    def findings(self) -> list[Finding]:
        own = [replace(each, is_own_time=True) for each in self._own.check_tests(self._by_own_time)]
        return own + self._whole.check_tests(self._by_whole_time)

    @cached_property
    def shared_totals(self) -> dict[str, TotalCheck]:
        """Compilation and shared fixtures, by the names of the fields of `Split`.

        Any test may pay them, so main's count whole. What new tests pay is the suite's affair.
        """
        if not self._split_runs:
            return {}
        known = (self._run.split[test] for test in self.known_tests)
        paid = split_sum([*known, self._run.not_passed_split])
        # Each shard sets up the session's fixtures, and compiles common functions, anew.
        usual = _usual(
            [
                _scaled(run.split_total, len(self._run.shards) / len(run.shards))
                for run in self._split_runs
            ]
        )
        limit = self.noise.total_limit(self._policy.shared_limit)
        # So does each shard that gets a part of a module. That takes longer to work out.
        if any(seconds > limit.above(usual[index]) for index, seconds in enumerate(paid)):
            shards = _shards_by_module(self._run)
            as_cut = _usual([_total_if_cut_over(shards, run) for run in self._split_runs])
            usual = Split(*map(max, usual, as_cut))
        return {
            name: TotalCheck(paid[index], usual[index], limit.above(usual[index]))
            for index, name in enumerate(Split._fields)
        }

    def suite(self) -> TotalCheck | None:
        """None if main has none of the tests, so that there is nothing to compare with."""
        known = [result.seconds for result in self.known_tests.values()]
        if not known:
            return None
        if shared := self.shared_totals:
            usual = self._own.usual_total(self._by_own_time)
            usual += self._whole.usual_total(self._by_whole_time)
            usual += sum(check.usual_seconds for check in shared.values())
            usual -= sum(self._run.not_passed_split)
        else:
            usual = self._whole.usual_total(self._tests)
        limit = Limit(self._policy.suite_ratio, self._policy.suite_seconds)
        # Noise may excuse what main's tests took longer, but not what new tests add.
        widest = self.noise.total_limit(limit).above(usual)
        allowed = min(limit.above(usual) + max(sum(known) - usual, 0), widest)
        return TotalCheck(sum(known) + sum(self.new_tests.values()), usual, allowed)

    def absent_seconds(self) -> float:
        """What main's last run spent on tests that did not pass here."""
        last = self._recent[-1].seconds if self._recent else {}
        return sum(last[test] for test in last.keys() - self._tests.keys())


def _usual(totals: list[Split]) -> Split:
    """The last run holds what has just landed."""
    return Split(*(max(median(each), each[-1]) for each in zip(*totals, strict=True)))


def _scaled(split: Split, ratio: float) -> Split:
    return Split(*(seconds * max(ratio, 1) for seconds in split))


def _shards_by_module(run: Run) -> Counter[str]:
    return Counter(
        module
        for shard in run.shards.values()
        for module in {module_of(test) for part in shard.parts.values() for test in part.passed}
    )


def _total_if_cut_over(shards: Counter[str], run: Run) -> Split:
    """What the run would have paid, had each module been on so many shards."""
    ratios = {module: shards[module] / had for module, had in _shards_by_module(run).items()}
    passed = (_scaled(split, ratios[module_of(test)]) for test, split in run.split.items())
    return split_sum([*passed, run.not_passed_split])
