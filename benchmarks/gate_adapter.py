"""The gate as a function, for other programs that score gates on a history of runs.

A run is as in recorded_runs.py. The candidate is a dictionary of seconds with a `time` attribute.
"""

import runpy
import sys
from datetime import datetime
from pathlib import Path

from goodstream.ci.gate.policy import Policy

TESTS = Path(__file__).parents[1] / "tests"
sys.path.append(str(TESTS))
JudgedHistory = runpy.run_path(TESTS / "support/gate.py")["JudgedHistory"]

# By flavor: the runs that are in its history, and that history.
_known = {}


def gate(runs, candidate, flavor):
    """The slow tests, and whether the suite failed."""
    added, main = _known.get(flavor, ([], None))
    if main is None or len(added) > len(runs) or (added and added[-1] is not runs[len(added) - 1]):
        added, main = [], JudgedHistory(flavor, Policy())
    for run in runs[len(added) :]:
        if suite := run["suites"].get(flavor):
            main.add(suite, datetime.fromisoformat(run["time"]).timestamp())
    _known[flavor] = list(runs), main
    verdict = main.judge(candidate, datetime.fromisoformat(candidate.time).timestamp())
    return {finding.test for finding in verdict.slow}, verdict.suite_failed
