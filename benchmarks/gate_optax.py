"""The gate on optax's own tests in shuffled orders, beside the old rule: gate_optax.py [FOLDER].

The reports are kept in FOLDER if one is given, and those that are there already are used again.
"""

import os
import random
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median

from measure import Targets

from goodstream.ci.gate.policy import Policy
from goodstream.ci.junit.report import read_junit_file
from support.ci import HOUR, START
from support.gate import JudgedHistory, last_run_rule

MODULES = [
    "optax.losses._regression_test",
    "optax.schedules._schedule_test",
    "optax.tree_utils._tree_math_test",
    "optax.tree_utils._casting_test",
    "optax.transforms._adding_test",
    "optax.transforms._combining_test",
]
FIRST_RUNS, JUDGED_RUNS, SLOWED_IN_EACH = 5, 20, 20
# The default settings in seconds, and a slowdown of 60 s, as sixtieths.
POLICY = Policy(test_seconds=0.25, suite_seconds=5, noise_seconds=0.125, noisy_module_seconds=0.5)
ADDED_SECONDS = 1


def run_tests(folder, seed):
    report = folder / f"order-{seed}.xml"
    if not report.exists():
        options = ["-q", "-p", "support.shuffle", "-p", "no:cacheprovider", f"--junitxml={report}"]
        # pytest names a test by its path from the rootdir.
        options.append(f"--rootdir={sysconfig.get_path('purelib')}")
        variables = {"SHUFFLE_SEED": str(seed), "JAX_PLATFORMS": "cpu"}
        variables["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-m", "pytest", *options, "--pyargs", *MODULES]
        subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True)
    return read_junit_file(report).passed


def slowed(tests, test):
    return tests | {test: replace(tests[test], seconds=tests[test].seconds + ADDED_SECONDS)}


def compiling_twice(result):
    split = result.split._replace(compilation=2 * result.split.compilation)
    return replace(result, seconds=result.seconds + result.split.compilation, split=split)


def whole_times(tests):
    return {test: result.seconds for test, result in tests.items()}


def score(runs):
    chance, counts = random.Random(0), Counter()
    by_own, by_whole = JudgedHistory("optax", POLICY), JudgedHistory("optax", POLICY)
    for number, tests in enumerate(runs):
        time = START + 4 * HOUR * number
        if number >= FIRST_RUNS:
            for target in None, *chance.sample(sorted(tests), SLOWED_IN_EACH):
                changed = slowed(tests, target) if target else tests
                times, last = whole_times(changed), whole_times(runs[number - 1])
                verdicts = {
                    "own": by_own.judge(changed, time),
                    "whole": by_whole.judge(times, time),
                }
                old = last_run_rule(last, times, "optax", POLICY)
                for rule, verdict in verdicts.items():
                    named = {finding.test for finding in verdict.slow}
                    counts[rule, "false"] += not target and verdict.failed
                    counts[rule, "caught"] += target in named
                    counts[rule, "alone"] += named == {target}
                counts["old", "false"] += not target and bool(old)
                counts["old", "caught"] += target in old
                counts["old", "alone"] += old == {target}
            doubled = by_own.judge({t: compiling_twice(r) for t, r in tests.items()}, time)
            counts["doubled"] += doubled.shared["compilation"].failed and not doubled.slow
        by_own.add(tests, time)
        by_whole.add(whole_times(tests), time)
    return counts


def main(folder):
    runs = [run_tests(folder, seed) for seed in range(FIRST_RUNS + JUDGED_RUNS)]
    totals = [sum(whole_times(tests).values()) for tests in runs]
    compiling = median(sum(result.split.compilation for result in run.values()) for run in runs)
    print(
        f"A run takes {min(totals):.0f} to {max(totals):.0f} s, {compiling:.0f} s of it compiling"
    )
    counts, slowdowns, targets = score(runs), JUDGED_RUNS * SLOWED_IN_EACH / 100, Targets()
    for rule, name in ("own", "by own times"), ("whole", "by whole times"), ("old", "the old rule"):
        print(
            f"{name}: {counts[rule, 'false']} of {JUDGED_RUNS} runs fail falsely; "
            f"{counts[rule, 'caught'] / slowdowns:.1f}% of slowdowns are caught, "
            f"{counts[rule, 'alone'] / slowdowns:.1f}% alone"
        )
    targets.at_least("tests", min(map(len, runs)), 150, "")
    targets.at_most("runs that fail falsely", counts["own", "false"], 1, "")
    targets.at_least("slowdowns caught", counts["own", "caught"] / slowdowns, 95, "%")
    targets.at_least("doubled compilations called that", counts["doubled"], JUDGED_RUNS - 1, "")
    targets.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary).absolute())
