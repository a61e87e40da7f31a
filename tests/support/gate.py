"""The gate's own code, for judging many runs without files, and the rule that it replaces."""

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.context import RunContext
from goodstream.ci.events import shard_events
from goodstream.ci.gate.verdict import judge
from goodstream.ci.history import History
from goodstream.ci.junit import JUnitFile, PassedTest
from goodstream.ci.runs import Run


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
        return judge(self._flavor, files, Run.of(events), self.history, self._policy)

    def _read(self, tests, time):
        passed = {n: t if isinstance(t, PassedTest) else PassedTest(t) for n, t in tests.items()}
        files = {"1": JUnitFile(passed, frozenset())}
        return files, shard_events(self._flavor, files, RunContext.detect({}, time))


def last_run_rule(last, seconds, flavor, policy):
    """The tests that MaxText's script would flag: those over the limit of their last time."""
    limit = policy.test_limit("", "integration" in flavor)
    return {
        test for test in seconds.keys() & last.keys() if seconds[test] > limit.above(last[test])
    }
