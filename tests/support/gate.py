"""The gate as a command, its own code for judging many runs without files, and MaxText's rule."""

import tempfile
from pathlib import Path

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.context import run_context
from goodstream.ci.gate.verdict import Verdict
from goodstream.ci.history import History
from goodstream.ci.junit.events import shard_events
from goodstream.ci.junit.report import JUnitFile, PassedTest
from goodstream.ci.runs import Run
from support.in_process import goodstream


def on_github(event, run_id=1, ref=None):
    refs = {
        "pull_request": "refs/pull/1/merge",
        "merge_group": "refs/heads/gh-readonly-queue/main/pr-1",
    }
    ref = ref or refs.get(event, "refs/heads/main")
    variables = {"ACTIONS": "true", "EVENT_NAME": event, "REF": ref, "RUN_ID": str(run_id)}
    return {f"GITHUB_{name}": value for name, value in variables.items()}


def run_on(command, reports, *flags, env=None, run=goodstream):
    """`reports` has each file's XML by its `<flavor>-<shard>`."""
    with tempfile.TemporaryDirectory() as folder:
        for name, xml in reports.items():
            Path(folder, f"test-results-{name}.xml").write_text(xml)
        return run(command, folder, *flags, env=env)


def gate(reports, *flags, **options):
    return run_on("gate", reports, *flags, **options)


class JudgedHistory:
    """A run is a dictionary by test, of seconds or of `PassedTest`s."""

    def __init__(self, flavor, policy):
        self.history = History()
        self._flavor, self._policy = flavor, policy

    def add(self, tests, time):
        """Through the stored form, as between two runs of the gate."""
        self.history.add(self._read(tests, time)[1])
        self.history = load_baseline(dump_baseline({self._flavor: self.history}))[self._flavor]

    def judge(self, tests, time):
        files, events = self._read(tests, time)
        return Verdict(self._flavor, files, Run.of(events), self.history, self._policy)

    def _read(self, tests, time):
        passed = {n: t if isinstance(t, PassedTest) else PassedTest(t) for n, t in tests.items()}
        files = {"1": JUnitFile(passed, frozenset())}
        return files, shard_events(self._flavor, files, run_context({}, self._policy, time))


def last_run_rule(last, seconds, flavor, policy):
    """The tests that MaxText's script would flag: those over the limit of their last time."""
    limit = policy.test_limit("", "integration" in flavor)
    return {
        test for test in seconds.keys() & last.keys() if seconds[test] > limit.above(last[test])
    }
