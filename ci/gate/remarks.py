"""A verdict in words, for the terminal and for GitHub alike."""

import math
import time
from collections.abc import Iterator
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from goodstream.ci.gate.compare import TotalCheck
from goodstream.ci.gate.rule import Finding, Kind
from goodstream.ci.gate.verdict import SUITE, Verdict

_NEW_TESTS_LISTED = 5
_NOTES_LISTED = 10


class Level(StrEnum):
    """GitHub's names."""

    ERROR = "error"
    WARNING = "warning"
    NOTICE = "notice"


class Remark(NamedTuple):
    level: Level
    # A test, a module, or the suite. Like `text`, it may hold users' words.
    subject: str
    text: str


def headline(verdict: Verdict) -> str:
    line = f"{verdict.flavor}: {verdict.passed:,} passed in {_seconds(verdict.passed_seconds)}"
    if verdict.suite and not verdict.suite.failed:
        usual, limit = verdict.suite.usual_seconds, verdict.suite.limit_seconds
        counted = verdict.suite.seconds
        part = (
            "" if abs(counted - verdict.passed_seconds) < 0.05 else f"{_seconds(counted)} count, "
        )
        line += f" ({part}usually {_seconds(usual)}, limit {_seconds(limit)})"
    return line if verdict.gated else f"{line}; reported, not gated"


def remarks(verdict: Verdict, only_warns: bool) -> list[Remark]:
    """What fails comes first."""
    failing = Level.WARNING if only_warns or not verdict.gated else Level.ERROR
    found = list(_on_suite(verdict, failing))
    if verdict.lost_tests:
        level = Level.WARNING if only_warns else Level.ERROR
        found.insert(0, Remark(level, SUITE, f"lost tests: {verdict.lost_tests}"))
    for finding in verdict.slow:
        text = f"is slow: {_times(finding)}, limit {_seconds(finding.limit_seconds)}"
        if finding.module in verdict.warn_only_modules:
            found.append(Remark(Level.WARNING, finding.test, f"{text}; its module only warns"))
        else:
            found.append(Remark(failing, finding.test, text))
    notes = list(_notes(verdict))
    if len(notes) > _NOTES_LISTED:
        rest = f"has {len(notes) - _NOTES_LISTED} more notes; --json lists every test"
        notes[_NOTES_LISTED:] = [Remark(Level.NOTICE, SUITE, rest)]
    new = [
        Remark(Level.NOTICE, test, f"is new: {_seconds(seconds)}")
        for test, seconds in verdict.new_tests[:_NEW_TESTS_LISTED]
    ]
    return sorted(found, key=lambda remark: remark.level != Level.ERROR) + notes + new


def _on_suite(verdict: Verdict, failing: Level) -> Iterator[Remark]:
    suite = verdict.suite
    if not verdict.has_baseline:
        yield Remark(Level.NOTICE, SUITE, "has no baseline yet, so nothing was compared")
    if verdict.incomplete:
        text = f"is incomplete, so it is not charted: {verdict.incomplete}"
        yield Remark(Level.WARNING, SUITE, text)
    if verdict.has_baseline and verdict.passed and not verdict.compared:
        yield Remark(Level.WARNING, SUITE, "has none of main's tests, so nothing was compared")
    if suite and suite.failed:
        text = f"is slow: {_total(suite)}"
        if new := verdict.new_tests:
            text += f"; new tests ({len(new):,}) take {_seconds(sum(s for _, s in new))}"
            if verdict.absent_seconds:
                text += (
                    f"; {_seconds(verdict.absent_seconds)} of main's tests are missing here, and a "
                    "renamed test is new until main has run it"
                )
        yield Remark(failing, SUITE, text)
    for name, check in verdict.shared.items():
        if check.failed:
            text = f"spends longer on {name.replace('_', ' ')}: {_total(check)}"
            yield Remark(failing, SUITE, text)
    if verdict.slower and not verdict.gated:
        text = f"is not gated, as report_only_flavors has {verdict.not_gated_by!r}"
        yield Remark(Level.WARNING, SUITE, text)
    if verdict.compared and verdict.noise.level:
        why = "its name is among noisy_flavors, and main has too few runs to measure its noise"
        if math.isfinite(swing := verdict.noise.swing):
            why = f"its tests' times change by up to {swing:.1f} times between main's runs"
        yield Remark(Level.NOTICE, SUITE, f"has wider limits: {why}")
    if verdict.lacks_split:
        text = f"is judged by whole times, as {verdict.lacks_split} has no compilation times"
        yield Remark(Level.NOTICE, SUITE, text)


def _notes(verdict: Verdict) -> Iterator[Remark]:
    for test in verdict.flaky_tests:
        yield Remark(Level.NOTICE, test, "is flaky: it needed a retry")
    for test in verdict.untimed_tests:
        yield Remark(Level.NOTICE, test, "has no time in its report, so it is not judged")
    for finding in verdict.findings:
        if run := finding.since:
            since = run.commit[:12] or time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(run.time))
            text = f"is already slow on main since {since}: {_times(finding)}"
            if finding.kind == Kind.CREEPING:
                then, now = _seconds(finding.usual_seconds), _seconds(finding.seconds)
                text = f"has crept from {then} to {now} since {since}, with no one run to blame"
            yield Remark(Level.NOTICE, finding.test, text)
    moved = (finding for finding in verdict.findings if finding.kind == Kind.MOVED)
    for module, group in groupby(moved, key=lambda finding: finding.module):
        first, *others = group
        text = (
            f"is no slower as a whole ({first.module_change_seconds:+,.1f} s on main's last run), "
            f"but time moved to {first.test.removeprefix(f'{module}.')} ({_times(first)})"
        )
        more = f" and {len(others)} more" if others else ""
        yield Remark(Level.NOTICE, module or SUITE, text + more)
    for finding in verdict.findings:
        if finding.kind == Kind.SEEN_ON_MAIN:
            text = f"is slower than usual, but within main's own noise: {_times(finding)}"
            yield Remark(Level.NOTICE, finding.test, text)


def _times(finding: Finding) -> str:
    own = " of its own" if finding.is_own_time else ""
    text = f"{_seconds(finding.seconds)}{own}, usually {_seconds(finding.usual_seconds)}"
    return f"{text} ({finding.lowest_seconds:,.1f} to {_seconds(finding.highest_seconds)})"


def _total(check: TotalCheck) -> str:
    usual, limit = _seconds(check.usual_seconds), _seconds(check.limit_seconds)
    return f"{_seconds(check.seconds)}, usually {usual}, limit {limit}"


def _seconds(seconds: float) -> str:
    return f"{seconds:,.1f} s"
