"""How the gate scores on recorded CI runs, beside the old rule: gate_history.py HISTORY.

recorded_runs.py says what HISTORY is, and docs/benchmarks.md what the table means.
"""

import random
import sys
from collections import Counter, defaultdict
from statistics import fmean, median

from recorded_runs import recorded_runs, seconds_since_epoch

from goodstream.ci.gate.policy import Policy, module_of
from support.gate import JudgedHistory, last_run_rule

UNJUDGED_RUNS = 5
ADDED_SECONDS = 60
# In each run, this many of the tests that take at least 5 s are made ten times slower in turn.
TENFOLD_TESTS = 10
# The flavor that the synthetic scenarios change, and its modules that compile most.
FLAVOR = "tpu-unit"
COMPILING_MODULES = ("tests.unit.moe_test", "tests.unit.attention_test")
# How often each of four tests that share a compilation is the one to pay for it.
CHANCES = (0.55, 0.25, 0.15, 0.05)


def suites_of(runs, flavor):
    """The flavor's tests by the time of their run."""
    return {seconds_since_epoch(run): s for run in runs if (s := run["suites"].get(flavor))}


def with_landed_slowdowns(suites, chance):
    added, changed = Counter(), {}
    for number, (time, suite) in enumerate(suites.items(), start=1):
        if number % 12 == 0:
            added[chance.choice(sorted(suite))] += ADDED_SECONDS
        changed[time] = {test: seconds + added[test] for test, seconds in suite.items()}
    return changed


def with_compile_costs(suites, chance, exactly_one_pays):
    runs_of = Counter(test for suite in suites.values() for test in suite)
    groups = []
    for module in COMPILING_MODULES:
        tests = [t for t in sorted(runs_of) if module_of(t) == module and runs_of[t] > 40]
        chance.shuffle(tests)
        fours = zip(*[iter(tests)] * len(CHANCES), strict=False)
        groups += [(group, chance.uniform(15, 110)) for group in fours]
    changed = {time: dict(suite) for time, suite in suites.items()}
    for suite in changed.values():
        for group, cost in groups:
            odds = {test: odd for test, odd in zip(group, CHANCES, strict=True) if test in suite}
            if exactly_one_pays and odds:
                payers = chance.choices(list(odds), list(odds.values()))
            else:
                payers = [test for test, odd in odds.items() if chance.random() < odd]
            for test in payers:
                suite[test] += cost
    return changed


def real_slowdowns(suites):
    """With hindsight, each run and test at which a time rose and stayed up."""
    series = defaultdict(list)
    for time, suite in suites.items():
        for test, seconds in suite.items():
            series[test].append((time, seconds))
    found = set()
    for test, points in series.items():
        times = [seconds for _, seconds in points]
        for index in range(1, len(times) - 2):
            before = median(times[max(index - 5, 0) : index])
            after = min(times[index], median(times[index + 1 : index + 6]))
            is_start = times[index - 1] < (before + after) / 2
            if is_start and after >= max(1.1 * before, before + 7.5):
                found.add((points[index][0], test))
    return found


def score(flavors, first_time):
    """`flavors` has each flavor's runs as judged, and as they were before any noise was added."""
    chance, counts = random.Random(0), Counter()
    tenfold_chance, tenfold = random.Random(0), []
    judged, falsely_failed = set(), {"gate": set(), "old": set()}
    for flavor, (suites, clean) in flavors.items():
        real, main, last = real_slowdowns(clean), JudgedHistory(flavor, Policy()), {}
        for time, suite in suites.items():
            if time >= first_time and (known := sorted(suite.keys() & last.keys())):
                judged.add(time)
                weights = [suite[test] + 0.001 for test in known]
                slowed = chance.choices(known, k=2) + chance.choices(known, weights, k=2)
                for target in None, *slowed:
                    times = suite | ({target: suite[target] + ADDED_SECONDS} if target else {})
                    flagged = {
                        "gate": {each.test for each in main.judge(times, time).slow},
                        "old": last_run_rule(last, times, flavor, Policy()),
                    }
                    counts["slowed"] += target is not None
                    for rule, tests in flagged.items():
                        counts[rule] += target in tests
                        if target is None and any((time, test) not in real for test in tests):
                            falsely_failed[rule].add(time)
                long = [test for test in known if suite[test] >= 5]
                for target in tenfold_chance.sample(long, min(len(long), TENFOLD_TESTS)):
                    slow = main.judge(suite | {target: 10 * suite[target]}, time).slow
                    tenfold.append(target in {each.test for each in slow})
            main.add(suite, time)
            last |= suite
    false = " | ".join(f"{len(times)} of {len(judged)}" for times in falsely_failed.values())
    caught = " | ".join(f"{100 * counts[rule] / counts['slowed']:.1f}%" for rule in falsely_failed)
    return f"{false} | {caught} | {100 * fmean(tenfold):.1f}%"


def main(history):
    runs = recorded_runs(history)
    flavors = {flavor: suites_of(runs, flavor) for run in runs for flavor in run["suites"]}
    recorded = {flavor: (suites, suites) for flavor, suites in sorted(flavors.items())}
    landed = with_landed_slowdowns(flavors[FLAVOR], random.Random(0))
    moving, spiky = (
        with_compile_costs(flavors[FLAVOR], random.Random(0), one) for one in (True, False)
    )
    scenarios = {
        "Accelerator flavors as recorded": {f: s for f, s in recorded.items() if "cpu" not in f},
        "Synthetic: slowdowns land on main": {FLAVOR: (landed, landed)},
        "Synthetic: compile costs move between tests": {FLAVOR: (moving, flavors[FLAVOR])},
        "Synthetic: compile costs hit tests at random": {FLAVOR: (spiky, flavors[FLAVOR])},
        "CPU flavors as recorded": {f: s for f, s in recorded.items() if "cpu" in f},
    }
    print("| Scenario | Runs with a false flag | Old rule | +60 s caught | Old rule | 10x caught |")
    for name, scenario in scenarios.items():
        print(
            f"| {name} | {score(scenario, seconds_since_epoch(runs[UNJUDGED_RUNS]))} |", flush=True
        )


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__)
