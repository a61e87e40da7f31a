"""One flavor's verdict: its files, judged by the rule and the policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from goodstream.ci import plans
from goodstream.ci.gate.compare import Comparison, TotalCheck
from goodstream.ci.gate.noise import Noise
from goodstream.ci.gate.policy import Policy
from goodstream.ci.gate.rule import Finding, Kind
from goodstream.ci.history import History
from goodstream.ci.junit import JUnitFile
from goodstream.ci.runs import Run

SUITE = "the suite"


@dataclass(frozen=True)
class Verdict:
    flavor: str
    passed: int
    passed_seconds: float
    # The word of `report_only_flavors` that the flavor's name has, if any.
    not_gated_by: str | None
    has_baseline: bool
    # The passed tests that main has times of.
    compared: int
    noise: Noise
    # Why the run is not the whole suite, if it is not.
    incomplete: str | None
    # Why its shards cannot have run each test, if they cannot.
    lost_tests: str | None
    findings: list[Finding]
    warn_only_modules: frozenset[str]
    suite: TotalCheck | None
    # Compilation and shared fixtures, if both this run and main have the split.
    shared: dict[str, TotalCheck]
    # Which side lacks the split, if only one does.
    lacks_split: str | None
    # What main's last run spent on tests that did not pass here.
    absent_seconds: float
    # Slowest first, with their seconds.
    new_tests: list[tuple[str, float]]
    flaky_tests: list[str]
    untimed_tests: list[str]

    @property
    def gated(self) -> bool:
        return self.not_gated_by is None

    @property
    def slow(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind == Kind.SLOW]

    @property
    def suite_failed(self) -> bool:
        return any(check.failed for check in (self.suite, *self.shared.values()) if check)

    @property
    def slower(self) -> frozenset[str]:
        """What it fails for if it is gated: tests, and the suite."""
        tests = [each.test for each in self.slow if each.module not in self.warn_only_modules]
        return frozenset([*tests, SUITE] if self.suite_failed else tests)

    @property
    def failed(self) -> bool:
        return self.lost_tests is not None or (self.gated and bool(self.slower))


def judge(
    flavor: str, files: Mapping[str, JUnitFile | None], run: Run, history: History, policy: Policy
) -> Verdict:
    """`run` is made of `files`, in which None stands for a corrupt one."""
    # A re-run is not its own baseline.
    earlier = {run_id: each for run_id, each in history.runs_by_id.items() if run_id != run.id}
    history = replace(history, runs_by_id=earlier)
    readable = [file for file in files.values() if file]
    results = [item for file in readable for item in file.passed.items()]
    tests = dict(results)
    comparison = Comparison(flavor, tests, run, history, policy)
    has_baseline = bool(history.recent_runs(run.time))
    incomplete = None if history.is_complete(run) else run.why_incomplete()
    findings = comparison.findings()
    new_tests = comparison.new_tests() if has_baseline else {}
    lacks_split = None
    if has_baseline and tests and run.has_split != history.has_split:
        lacks_split = "main" if run.has_split else "this run"
    # A retry may also be in a report of its own.
    flaky = {test for file in readable for test in file.retried_or_failed if test in tests}
    return Verdict(
        flavor,
        passed=sum(result.cases for _, result in results),
        passed_seconds=round(sum(result.seconds for _, result in results), 6),
        not_gated_by=policy.report_only_word(flavor),
        has_baseline=has_baseline,
        compared=comparison.known_tests(),
        noise=comparison.noise,
        incomplete=incomplete,
        lost_tests=None if run.corrupt else _why_tests_are_lost(readable, run, policy),
        findings=findings,
        warn_only_modules=frozenset(filter(policy.only_warns_of, {f.module for f in findings})),
        suite=comparison.suite(),
        shared=comparison.shared_totals,
        lacks_split=lacks_split,
        absent_seconds=comparison.absent_seconds(),
        new_tests=sorted(new_tests.items(), key=lambda item: (-item[1], item[0])),
        flaky_tests=sorted(flaky),
        untimed_tests=sorted(test for file in readable for test in file.untimed),
    )


def _why_tests_are_lost(files: Sequence[JUnitFile], run: Run, policy: Policy) -> str | None:
    carried = [plan for file in files for plan in file.plans]
    short = [file for file in files if file.cut_short]
    if carried and short:
        # A shard whose xdist worker crashed has no plan.
        names = [f"shard {file.plans[0].number}" if file.plans else "a shard" for file in short]
        named = ", ".join(sorted(set(names))[: plans.SHARDS_NAMED])
        return f"{named} stopped early or could not collect a module, so some tests ran nowhere"
    disagreement = plans.disagreement(carried)
    if disagreement or not policy.require_all_shards:
        return disagreement
    expected = max(shard.expected_shards for shard in run.shards.values())
    # A file that was merged from several shards' reports stands for them all.
    if (found := sum(len(file.plans) or 1 for file in files)) < expected:
        too_few = f"there are reports of {found} of {expected} shards, so some tests ran nowhere"
        return plans.absence(carried) or too_few
    return plans.absence(carried)
