"""The gate's own code as a function, for scoring it on a history of runs.

A run is `{"time": RFC 3339, "commit": …, "suites": {flavor: {test: seconds}}}`, and the
candidate is a dictionary of seconds with a `time` attribute.
"""

from datetime import datetime

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.context import RunContext
from goodstream.ci.events import shard_events
from goodstream.ci.gate.policy import Policy
from goodstream.ci.gate.verdict import judge
from goodstream.ci.history import History
from goodstream.ci.junit import JUnitFile, PassedTest
from goodstream.ci.runs import Run

_last = {}


def _as_run(flavor, seconds, time):
    reports = {"1": JUnitFile({test: PassedTest(s) for test, s in seconds.items()}, frozenset())}
    moment = datetime.fromisoformat(time).timestamp()
    return reports, shard_events(flavor, reports, RunContext.detect({}, moment))


def gate(runs, candidate, flavor):
    """The slow tests, and whether the suite failed."""
    if _last.get("runs") is not runs or _last["flavor"] != flavor:
        history = History()
        for run in runs:
            if run["suites"].get(flavor):
                history.add(_as_run(flavor, run["suites"][flavor], run["time"])[1])
        stored = load_baseline(dump_baseline({flavor: history}))[flavor]
        _last.update(runs=runs, flavor=flavor, history=stored)
    reports, events = _as_run(flavor, candidate, candidate.time)
    verdict = judge(flavor, reports, Run.of(events), _last["history"], Policy())
    return {finding.test for finding in verdict.slow}, verdict.suite_failed
