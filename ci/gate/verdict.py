"""One flavor's verdict: its files, judged by the rule and the policy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from goodstream.ci.gate.compare import Comparison
from goodstream.ci.gate.policy import Policy
from goodstream.ci.gate.rule import Finding, Kind
from goodstream.ci.history import History
from goodstream.ci.junit import plans
from goodstream.ci.junit.report import JUnitFile
from goodstream.ci.runs import Run

SUITE = "the suite"


class Verdict:
    def __init__(
        self,
        flavor: str,
        files: Mapping[str, JUnitFile | None],
        run: Run,
        history: History,
        policy: Policy,
    ) -> None:
        """`run` is made of `files`, in which None stands for a corrupt one."""
        # A re-run is not its own baseline.
        history = replace(history, runs=[each for each in history.runs if each.id != run.id])
        readable = [file for file in files.values() if file]
        results = [item for file in readable for item in file.passed.items()]
        tests = dict(results)

        self.flavor = flavor
        # The word of `report_only_flavors` that the flavor's name has, if any.
        self.not_gated_by = policy.report_only_word(flavor)
        self.passed = sum(result.cases for _, result in results)
        self.passed_seconds = round(sum(result.seconds for _, result in results), 6)
        # A retry may also be in a report of its own.
        retried = {test for file in readable for test in file.retried_or_failed}
        self.flaky_tests = sorted(retried & tests.keys())
        self.untimed_tests = sorted(test for file in readable for test in file.untimed)
        # Why the run is not the whole suite, and why its shards cannot have run each test.
        self.incomplete = history.why_incomplete(run)
        self.lost_tests = None if run.corrupt else _why_tests_are_lost(readable, run, policy)

        comparison = Comparison(flavor, tests, run, history, policy)
        self.has_baseline = bool(history.recent_runs(run.time))
        self.compared = len(comparison.known_tests)
        self.noise = comparison.noise
        self.findings = comparison.findings()
        modules = {finding.module for finding in self.findings}
        self.warn_only_modules = set(filter(policy.only_warns_of, modules))
        self.suite = comparison.suite()
        self.shared = comparison.shared_totals
        self.absent_seconds = comparison.absent_seconds()
        new_tests = comparison.new_tests if self.has_baseline else {}
        # Slowest first, with their seconds.
        self.new_tests = sorted(new_tests.items(), key=lambda item: (-item[1], item[0]))
        # Which side lacks the split, if only one does.
        self.lacks_split = None
        if self.has_baseline and tests and run.has_split != history.has_split:
            self.lacks_split = "main" if run.has_split else "this run"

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
