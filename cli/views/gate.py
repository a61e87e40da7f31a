"""The gate's verdicts in the terminal, as JSON, and in GitHub Actions."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from goodstream.ci.gate import github
from goodstream.ci.gate.compare import TotalCheck
from goodstream.ci.gate.remarks import Level, Remark, headline, remarks
from goodstream.ci.gate.rule import Finding
from goodstream.ci.gate.verdict import Verdict
from goodstream.ci.runs import Split
from goodstream.cli.errors import warn
from goodstream.common.formatting import printable

_SUITE_KEYS = ("seconds", "usual_seconds", "limit_seconds")
_FINDING_KEYS = (
    "test",
    "module",
    "kind",
    *_SUITE_KEYS,
    "lowest_seconds",
    "highest_seconds",
    "is_own_time",
)


def show_verdicts(
    verdicts: Sequence[Verdict],
    only_warns: bool,
    warn_only: bool,
    problems: Sequence[str],
    as_json: bool,
) -> None:
    """`only_warns` excuses the verdicts. Only the flag `warn_only` excuses the problems too."""
    sections = [(each.flavor, headline(each), remarks(each, only_warns)) for each in verdicts]
    outcome = _outcome(verdicts, warn_only if problems else only_warns, bool(problems))
    # The runner reads annotations from both streams.
    stream = sys.stderr if as_json else sys.stdout
    # Each line starts with a word of ours, so no name can pass for a workflow command.
    for _, line, found in sections:
        print(f"Flavor {printable(line)}", file=stream)
        for remark in found:
            print(f"  {remark.level}: {printable(f'{remark.subject} {remark.text}')}", file=stream)
    print(outcome, file=stream)
    if as_json:
        suites = {each.flavor: _as_json(each) for each in verdicts}
        print(json.dumps({"suites": suites, "problems": problems}))
    if os.environ.get("GITHUB_ACTIONS") == "true":
        if problems:
            level = Level.WARNING if warn_only else Level.ERROR
            unusable = [Remark(level, "input:", problem) for problem in problems]
            sections.insert(0, ("reports", "Reports that cannot be judged", unusable))
        for annotation in github.annotations(sections):
            print(annotation, file=stream)
        if summary_path := os.environ.get("GITHUB_STEP_SUMMARY"):
            _append_summary(Path(summary_path), sections, outcome)


def tell_workflow(output: str) -> None:
    """Sets an output of the step, in GitHub Actions."""
    if path := os.environ.get("GITHUB_OUTPUT"):
        try:
            with Path(path).open("a") as file:
                print(output, file=file)
        except OSError as error:
            warn(f"cannot write the step's output {path}: {error.strerror}")


def _outcome(verdicts: Sequence[Verdict], only_warns: bool, has_problems: bool) -> str:
    if has_problems:
        reason = "reports are missing, or cannot be judged"
    elif any(verdict.lost_tests for verdict in verdicts):
        reason = "some tests ran nowhere"
    elif any(verdict.failed for verdict in verdicts):
        reason = "tests are slower than on main"
    else:
        gaps = ", and ".join(_gaps(verdicts))
        return f"PASS, but {printable(gaps)}" if gaps else "PASS"
    return f"PASS, as this run only warns, but {reason}" if only_warns else f"FAIL: {reason}"


def _gaps(verdicts: Sequence[Verdict]) -> Iterator[str]:
    """What a pass does not vouch for."""
    if names := [each.flavor for each in verdicts if not each.compared]:
        yield f"it compared nothing for {', '.join(names)}"
    if names := [each.flavor for each in verdicts if each.compared and each.incomplete]:
        yield f"it judged only a part of {', '.join(names)}"
    if names := [each.flavor for each in verdicts if each.slower]:
        yield f"tests are slower than on main in {', '.join(names)}, which is not gated"


def _append_summary(path: Path, sections: Sequence[github.Section], outcome: str) -> None:
    try:
        with path.open("ab") as file:
            file.write(
                github.step_summary(sections, outcome, github.MAX_SUMMARY_BYTES - file.tell())
            )
    except OSError as error:
        warn(f"cannot write the step summary {path}: {error.strerror}")


def _as_json(verdict: Verdict) -> dict[str, object]:
    return {
        "passed": verdict.passed,
        "passed_seconds": verdict.passed_seconds,
        "slow_tests": sorted(finding.test for finding in verdict.slow),
        "suite_failed": verdict.suite_failed,
        "failed": verdict.failed,
        "gated": verdict.gated,
        "has_baseline": verdict.has_baseline,
        "compared": verdict.compared,
        "incomplete": verdict.incomplete,
        "lost_tests": verdict.lost_tests,
        "suite": _total_as_json(verdict.suite),
        **{name: _total_as_json(verdict.shared.get(name)) for name in Split._fields},
        "findings": [_finding_as_json(finding) for finding in verdict.findings],
        "new_tests": dict(verdict.new_tests),
        "flaky_tests": verdict.flaky_tests,
        "untimed_tests": verdict.untimed_tests,
    }


def _total_as_json(check: TotalCheck | None) -> dict[str, object] | None:
    if check is None:
        return None
    return {key: getattr(check, key) for key in (*_SUITE_KEYS, "failed")}


def _finding_as_json(finding: Finding) -> dict[str, object]:
    since = finding.since and {"commit": finding.since.commit, "time": finding.since.time}
    return {key: getattr(finding, key) for key in _FINDING_KEYS} | {"since": since}
