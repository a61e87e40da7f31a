"""One flavor's verdict: its files, judged by the rule and the policy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from goodstream.ci.gate.policy import Policy
from goodstream.ci.gate.rule import Finding, Kind, Main, SuiteCheck
from goodstream.ci.history import History
from goodstream.ci.junit import JUnitFile
from goodstream.ci.runs import Run


@dataclass(frozen=True)
class Verdict:
    flavor: str
    passed: int
    passed_seconds: float
    gated: bool
    has_baseline: bool
    # Why the run is not the whole suite, if it is not.
    incomplete: str | None
    findings: list[Finding]
    warn_only_modules: frozenset[str]
    suite: SuiteCheck | None
    # Slowest first, with their seconds.
    new_tests: list[tuple[str, float]]

    @property
    def slow(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind == Kind.SLOW]

    @property
    def suite_failed(self) -> bool:
        return self.suite is not None and self.suite.failed

    def blocks(self, finding: Finding) -> bool:
        is_slow = finding.kind == Kind.SLOW
        return self.gated and is_slow and finding.module not in self.warn_only_modules

    @property
    def failed(self) -> bool:
        return (self.gated and self.suite_failed) or any(map(self.blocks, self.findings))


def judge(
    flavor: str, files: Mapping[str, JUnitFile | None], run: Run, history: History, policy: Policy
) -> Verdict:
    """`run` is made of `files`, in which None stands for a corrupt one."""
    # A re-run is not its own baseline.
    earlier = {run_id: each for run_id, each in history.runs_by_id.items() if run_id != run.id}
    history = replace(history, runs_by_id=earlier)
    results = [item for file in files.values() if file for item in file.passed.items()]
    tests = dict(results)
    main = Main(history, run.time, flavor, policy)
    has_baseline = bool(history.recent_runs(run.time))
    incomplete = _why_incomplete(run, history)
    findings = main.check_tests(tests)
    new_tests = [
        (test, result.seconds)
        for test, result in tests.items()
        if has_baseline and not main.knows(test) and "scheduled_only" not in result.markers
    ]
    return Verdict(
        flavor,
        passed=sum(result.cases for _, result in results),
        passed_seconds=round(sum(result.seconds for _, result in results), 6),
        gated=policy.gates(flavor),
        has_baseline=has_baseline,
        incomplete=incomplete,
        findings=findings,
        warn_only_modules=frozenset(filter(policy.only_warns_of, {f.module for f in findings})),
        suite=None if incomplete else main.check_suite(tests),
        new_tests=sorted(new_tests, key=lambda item: (-item[1], item[0])),
    )


def _why_incomplete(run: Run, history: History) -> str | None:
    if run.corrupt:
        return "a report is corrupt"
    if history.is_complete(run):
        return None
    if not run.seconds:
        return "no test passed"
    expected = max(shard.expected_shards for shard in run.shards.values())
    wanted = f"of {expected}" if expected else "and earlier runs had more"
    return f"a shard is missing (found {len(run.shards)} {wanted})"
