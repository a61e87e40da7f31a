import random
import re
import time
from html import unescape

import pytest

from goodstream.ci.baseline import dump_baseline
from goodstream.ci.history import History
from goodstream.common.formatting import format_time
from goodstream.dashboard.pages import live_page
from goodstream.storage import layout
from goodstream.storage.bucket import open_bucket
from goodstream.storage.results import Results
from support.ci import HOUR, START, shard

NOW_HOUR = (time.time() - START) // HOUR
TESTS = {f"m.C.test_{n}": 100 + n for n in range(20)}


@pytest.fixture
def page(tmp_path):
    def page(events, **query):
        history = History()
        for event in events:
            history.add([event])
            data = dump_baseline({"unit": history})
        open_bucket(tmp_path).write(layout.baseline("unit"), data)
        html = live_page(Results(str(tmp_path)), "ci", query, {})[1].decode()
        return " ".join(unescape(re.sub("<[^>]*>", " ", html.partition("<main>")[2])).split())

    return page


def test_a_slowdown_of_nightly_runs_has_its_run_commit_and_date(page):
    hours = [NOW_HOUR - 24 * age for age in range(29, -1, -1)]
    runs = [
        shard(hour, TESTS | {"n.slowed": 20 + 60 * (n >= 6)}, run_id=str(n), commit=f"abc{n}")
        for n, hour in enumerate(hours)
    ]
    since = format_time(START + hours[6] * HOUR)
    assert f"n.slowed from 20s to 1m 20s since {since} (run 6, commit abc6) +1m" in page(runs)


def test_noise_is_no_slowdown_however_long_the_history_slides(page):
    chance = random.Random(0)

    def times(run):
        noisy = {f"n.noisy_{n}": chance.choice([30, 90, 100, 110]) for n in range(20)}
        return noisy | {"o.slowed": 20 + 60 * (run >= 50)}

    text = page([shard(NOW_HOUR - 4 * (70 - run), times(run)) for run in range(70)])
    assert re.findall(r"(\S+) from \d[^a-z]*[ms]", text) == ["o.slowed"]


def test_any_test_can_be_found_with_its_times_by_run(page):
    split = {"compile_seconds": [3] * 21, "fixture_seconds": [0.5] * 21}
    runs = [shard(n, TESTS | {"m.<b>": 4 + n}, commit=f"abc{n}", **split) for n in range(3)]
    assert "Compilation in the last run" in page(runs)
    assert "1 found, with their medians m.<b> 5s" in page(runs, find="M.py::<B")
    assert "No test has that" in page(runs, find="nothing")
    assert re.search("abc2 6s 3s 0.5s .* abc0 4s", page(runs, flavor="unit", test="m.<b>"))
    assert "has no test named x" in page(runs, flavor="unit", test="x")


@pytest.mark.parametrize(
    ("newest", "flaw"),
    [
        ({"seconds": TESTS, "expected_shards": 2}, "a shard is missing (found 1 of 2)"),
        ({"seconds": TESTS, "last_part": 1}, "part of a report has not arrived"),
        ({"seconds": {"m.a": 1}, "not_passed": ["m.b"]}, "only 1 of 2 tests passed"),
    ],
)
def test_flawed_runs_are_marked_and_are_no_speed_up(page, newest, flaw):
    runs = [shard(NOW_HOUR - 9, TESTS), *(shard(NOW_HOUR - age, **newest) for age in (5, 1))]
    text = page(runs)
    assert f"The newest 2 runs are left out of the suite's time: {flaw}." in text
    assert f"36m 30s Last complete run, {format_time(START + (NOW_HOUR - 9) * HOUR)}" in text
    assert " old, " not in text


def test_old_runs_are_said_to_be(page):
    assert "The newest run is 42d" in page([shard(NOW_HOUR - 42 * 24, TESTS)])


def slowed(page, **times):
    """The page's slowdowns, for tests of one module and their times in runs four hours apart."""
    runs = [
        dict(zip((f"m.{name}" for name in times), each, strict=True))
        for each in zip(*times.values(), strict=True)
    ]
    events = [shard(NOW_HOUR - 4 * (len(runs) - n), x, commit=f"c{n}") for n, x in enumerate(runs)]
    return re.findall(r"m\.(\w+) from (.+?) to (.+?) since .*?commit c(\d+)", page(events))


@pytest.mark.parametrize("between", [1, 4, 15, 45])
def test_each_of_two_slowdowns_has_its_own_commit(page, between):
    assert slowed(page, a=[20] * 8 + [50] * between + [120] * 4) == [
        ("a", "50s", "2m", str(8 + between)),
        ("a", "20s", "50s", "8"),
    ]


def test_a_slowdown_that_was_mended_is_not_blamed_for_the_next(page):
    times = [20] * 14 + [50] * 10 + [20] * 3 + [55] * 6
    assert slowed(page, a=times) == [("a", "20s", "55s", "27")]


@pytest.mark.parametrize("before", [6, 16])
def test_a_noisy_test_hides_no_slowdown_in_its_module(page, before):
    noisy = [90, 150, 30, 110] * 6
    found = slowed(page, a=[20] * before + [45] * (24 - before), noisy=noisy)
    assert found == [("a", "20s", "45s", str(before))]


def test_time_that_moved_within_a_module_is_no_slowdown(page):
    assert slowed(page, a=[20] * 8 + [80] * 5, b=[70] * 8 + [10] * 5) == []


def test_a_faster_test_excuses_no_more_than_it_saved(page):
    slower = [20] * 8 + [60] * 5
    found = slowed(page, a=slower, b=slower, c=[50] * 8 + [10] * 5)
    assert [test for test, *_ in found] == ["a", "b"]
