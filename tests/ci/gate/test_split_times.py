"""Own times, totals, and what main remembers."""

import pytest

from goodstream.ci.baseline import dump_baseline, load_baseline
from goodstream.ci.gate.policy import Policy
from goodstream.ci.gate.remarks import remarks
from goodstream.ci.gate.slowdowns import lasting_slowdowns
from goodstream.ci.junit.report import PassedTest
from goodstream.ci.runs import Split
from support.ci import DAY, HOUR, START
from support.gate import JudgedHistory

A, B, C = "a.test", "b.test", "c.test"


def took(own, compiling=0, fixtures=0):
    return PassedTest(own + compiling + fixtures, split=Split(compiling, fixtures))


def main_with(runs, every=4 * HOUR):
    main = JudgedHistory("unit", Policy())
    for number, tests in enumerate(runs):
        main.add(tests, START + number * every)
    return main


def judged(runs, tests):
    return main_with(runs).judge(tests, START + len(runs) * 4 * HOUR)


def said(verdict):
    return " ".join(f"{each.subject} {each.text}." for each in remarks(verdict, False))


MAIN = [{A: took(5, 100, 900), B: took(5), C: took(5)}] * 5


@pytest.mark.parametrize(
    "tests",
    [
        {A: took(5), B: took(5, 100), C: took(5, 0, 900)},
        {B: took(5, 100, 900), C: took(5)},
        {"new.test": took(5, 100, 900), A: took(5), B: took(5), C: took(5)},
    ],
    ids=["moved", "payer deleted", "payer new"],
)
def test_it_does_not_matter_which_test_pays(tests):
    verdict = judged(MAIN, tests)
    assert (verdict.failed, verdict.findings) == (False, [])


def test_a_slow_test_is_not_hidden_by_what_it_no_longer_pays():
    verdict = judged(MAIN, {A: took(65), B: took(5, 100, 900), C: took(5)})
    assert (
        said(verdict)
        == "a.test is slow: 65.0 s of its own, usually 5.0 s (5.0 to 5.0 s), limit 20.0 s."
    )


@pytest.mark.parametrize(
    ("payer", "words"),
    [
        (took(5, 200, 900), "on compilation: 200.0 s, usually 100.0 s, limit 150.0 s"),
        (took(5, 100, 1800), "on shared fixtures: 1,800.0 s, usually 900.0 s"),
    ],
)
def test_a_doubled_total_is_called_by_its_name(payer, words):
    verdict = judged(MAIN, {A: took(5), B: payer, C: took(5)})
    assert (verdict.failed, verdict.slow, words in said(verdict)) == (True, [], True)


@pytest.mark.parametrize(
    ("main", "tests", "lacking"),
    [
        ([{A: 105}] * 5, {A: took(100, 5)}, "main"),
        ([{A: took(5, 100)}] * 5, {A: 105}, "this run"),
        ([{A: took(5)}] * 4 + [{A: 105}], {A: took(105)}, "main"),
        ([{A: 105, B: 105}] * 4 + [{A: took(5, 100)}], {A: took(5, 100), B: took(105)}, None),
    ],
)
def test_unlike_times_are_never_compared(main, tests, lacking):
    verdict = judged(main, tests)
    assert (verdict.failed, verdict.lacks_split) == (False, lacking)
    slower = {test: took(300) if lacking == "main" else 300 for test in tests}
    assert len(judged(main, slower).slow) == len(tests)


def test_one_spike_on_main_excuses_nothing():
    main = [{A: seconds} for seconds in (10, 10, 10, 250, 10, 11, 10, 10)]
    assert [each.test for each in judged(main, {A: 240}).slow] == [A]


@pytest.mark.parametrize(("runs_a_day", "daily"), [(1, 1.04), (6, 1.015)])
def test_slow_growth_gets_a_note(runs_a_day, daily):
    runs = [{A: 100 * daily ** (n / runs_a_day), B: 100} for n in range(25 * runs_a_day)]
    verdict = main_with(runs, DAY / runs_a_day).judge(runs[-1], START + 25 * DAY)
    assert ([(f.test, f.kind) for f in verdict.findings], verdict.failed) == (
        [(A, "creeping")],
        False,
    )
    assert "a.test has crept from 1" in said(verdict)


@pytest.mark.parametrize("time_of", [float, took])
def test_a_slowdown_is_remembered_for_as_long_as_it_lasts(time_of):
    times = [20] * 6 + [80] * 40
    spikes = [{A: time_of(s), B: time_of(20 + 60 * (n % 5 == 3))} for n, s in enumerate(times)]
    main = main_with(spikes, DAY)
    [slowdown] = lasting_slowdowns("unit", main.history)
    assert (slowdown.test, slowdown.time, slowdown.before_seconds) == (A, START + 6 * DAY, 20)
    assert main.history.runs[0].time > START + 30 * DAY
    assert main.judge({A: time_of(80)}, START + 46 * DAY).findings == []
    for day in 46, 47:
        main.add({A: time_of(21)}, START + day * DAY)
    assert lasting_slowdowns("unit", main.history) == []


def test_a_baseline_that_would_be_too_large_keeps_its_newest_runs_or_is_refused():
    history = main_with([{f"m.test_{n}": 1 + run for n in range(200)} for run in range(20)]).history
    limit = len(dump_baseline({"unit": history})) // 2
    data = dump_baseline({"unit": history}, max_bytes=limit)
    assert len(data) <= limit
    assert load_baseline(data)["unit"].runs[-1].seconds["m.test_0"] == 20
    with pytest.raises(ValueError, match="with only its newest run"):
        dump_baseline({"unit": history}, max_bytes=1_000)
