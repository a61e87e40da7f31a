"""How evenly four shards would have split recorded CI runs: benchmarks/shards.py HISTORY.

recorded_runs.py says what HISTORY is. Each run is planned from the baseline file of the runs before
it, and scored with its own times.
"""

import sys
import tempfile
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from measure import Targets, cpu_seconds
from recorded_runs import recorded_runs, seconds_since_epoch

from goodstream.ci.baseline import dump_baseline
from goodstream.ci.history import History
from goodstream.ci.plugin.durations import read_durations
from goodstream.ci.plugin.split import split
from goodstream.protos.events_pb2 import EventBatch

SHARDS = 4
# The flavors, and whether the target is for a split that cuts large classes.
CUT_BY_FLAVOR = {"tpu-integration": False, "tpu-unit": True}
OURS = {False: "by class", True: "by class, large ones cut"}


def node_id(junit_name):
    """JUnit joins folders and classes with dots, so a class is told by its capital letter."""
    plain, bracket, parameters = junit_name.partition("[")
    *path, test = plain.split(".")
    names = [test + bracket + parameters]
    while len(path) > 1 and path[-1].lstrip("_")[:1].isupper():
        names.insert(0, path.pop())
    return "::".join(["/".join(path) + ".py", *names])


def contiguous(weights):
    """Cuts the tests, in the order of their names, where the weights' sum passes each share."""
    shards = [[] for _ in range(SHARDS)]
    share = sum(weights.values()) / SHARDS
    for (test, weight), end in zip(weights.items(), accumulate(weights.values()), strict=True):
        shards[min(int((end - weight / 2) / share), SHARDS - 1)].append(test)
    return shards


def plans(tests, known):
    mean = fmean(known.values()) if known else 1
    return {
        "contiguous, by count": contiguous(dict.fromkeys(tests, 1)),
        "contiguous, by duration": contiguous({test: known.get(test, mean) for test in tests}),
        **{
            name: [shard.node_ids for shard in split(tests, known, SHARDS, cut)]
            for cut, name in OURS.items()
        },
    }


def replay(runs, flavor, baseline_path):
    """By method, each run's slowest shard over its ideal, which is an exact quarter of the run."""
    history, ratios = History(), {}
    for run in runs:
        if not (suite := run["suites"].get(flavor)):
            continue
        if history.runs:
            baseline_path.write_bytes(dump_baseline({flavor: history}))
            actual = {node_id(name): seconds for name, seconds in suite.items()}
            tests = sorted(actual)
            _, known = read_durations(baseline_path).of_tests(tests, flavor)
            for method, shards in plans(tests, known).items():
                slowest = max(sum(actual[test] for test in shard) for shard in shards)
                ratios.setdefault(method, []).append(slowest * SHARDS / sum(actual.values()))
        event = EventBatch.CiShard(
            flavor=flavor,
            run_id=run["time"],
            run_micros=round(seconds_since_epoch(run) * 1e6),
            name="all",
            passed=suite.keys(),
            passed_seconds=suite.values(),
        )
        history.add([event])
    return ratios


def planning_seconds(tests):
    seconds = {f"m{n % 97}.py::C{n // 10}::test_{n}": n * 7919 % 1000 / 10 for n in range(tests)}
    return cpu_seconds(lambda: split(seconds, seconds, SHARDS, cut_classes=True), repeats=5)


def report_history(path, targets):
    runs = recorded_runs(path)
    for flavor, cut in CUT_BY_FLAVOR.items():
        with tempfile.TemporaryDirectory() as folder:
            ratios = replay(runs, flavor, Path(folder) / "baseline.json")
        if not ratios:
            sys.exit(f"{path} has fewer than two runs of {flavor}")
        print(f"{flavor}: the slowest of {SHARDS} shards over the ideal")
        for method, values in ratios.items():
            over = sum(value > 1.10 for value in values)
            print(
                f"  {method:25} mean {fmean(values):.3f}x, worst {max(values):.3f}x, "
                f"over 1.10x in {over} of {len(values)} runs"
            )
        targets.at_most(f"{flavor}, {OURS[cut]}, mean", fmean(ratios[OURS[cut]]), 1.10)


def main():
    targets = Targets()
    if len(sys.argv) > 1:
        report_history(sys.argv[1], targets)
    else:
        print("No HISTORY was given, so the balance is not measured.")
    small, large = planning_seconds(5_000), planning_seconds(50_000)
    print(f"Planning takes {small:.3f} s for 5,000 tests and {large:.3f} s for 50,000")
    targets.exit()


if __name__ == "__main__":
    main()
