"""MaxText's recorded CI runs, for the benchmarks that take a HISTORY.

HISTORY is a clone of github.com/AI-Hypercomputer/maxtext with the branch gh-pages checked out, or
gzipped JSON lines, oldest first: {"time": RFC 3339, "suites": {flavor: {test: seconds}}}.
"""

import gzip
import json
import subprocess
from collections import defaultdict
from datetime import datetime
from pathlib import Path

_FILE = "dev/bench/per_test_baseline.json"
_PERIOD = "--since=2026-07-30T00:00:00Z", "--until=2026-08-15T23:59:59Z"


def recorded_runs(history):
    if Path(history).is_dir():
        return list(_runs_in_clone(history))
    with gzip.open(history, "rt") as lines:
        return [json.loads(line) for line in lines]


def seconds_since_epoch(run):
    return datetime.fromisoformat(run["time"]).timestamp()


def _runs_in_clone(folder):
    """The file keeps the times of tests that did not run, so a run is the entries that changed."""

    def git(*arguments):
        return subprocess.check_output(["git", "-C", folder, *arguments], text=True)

    before = {}
    for line in git("log", "--reverse", "--format=%H %cI", *_PERIOD, "--", _FILE).splitlines():
        commit, time = line.split()
        entries, suites = json.loads(git("show", f"{commit}:{_FILE}")), defaultdict(dict)
        for key, seconds in entries.items():
            flavor, _, test = key.partition("::")
            if test and seconds != before.get(key):
                suites[flavor][test] = seconds
        before = entries
        yield {"time": time, "suites": dict(suites)}
