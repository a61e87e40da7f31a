"""The gate's rule, on histories small enough to work out by hand."""

import random

import pytest

from goodstream.ci.context import run_context
from goodstream.ci.gate.policy import Policy, load_policy
from goodstream.ci.gate.remarks import remarks
from goodstream.ci.gate.verdict import Verdict
from goodstream.ci.history import History
from goodstream.ci.junit.events import shard_events
from goodstream.ci.junit.report import JUnitFile, PassedTest
from goodstream.ci.runs import Run
from support.ci import HOUR, START, shard

A, B = "tests.m.C.test_a", "tests.m.C.test_b"
ELSEWHERE = "tests.other.C.test_c"


def verdict(main, seconds, flavor="unit", markers=(), policy=None):
    history = History()
    history.add(shard(4 * n, run, commit=f"commit{n}") for n, run in enumerate(main))
    tests = {test: PassedTest(time, frozenset(markers)) for test, time in seconds.items()}
    reports = {"1": JUnitFile(tests, frozenset())}
    context = run_context({}, Policy(), START + 4 * len(main) * HOUR)
    run = Run.of(shard_events(flavor, reports, context))
    return Verdict(flavor, reports, run, history, policy or Policy())


def kinds(*arguments, **options):
    return {finding.test: finding.kind for finding in verdict(*arguments, **options).findings}


def notes(judged):
    return [f"{remark.subject} {remark.text}" for remark in remarks(judged, only_warns=False)]


@pytest.mark.parametrize(
    ("main", "seconds", "slow"),
    [
        ([5] * 5, 9, False),
        ([5] * 5, 20, False),
        ([5] * 5, 20.1, True),
        ([100] * 5, 120, False),
        ([100] * 5, 120.1, True),
        ([100], 200, True),
        ([100] * 30, 200, True),
        ([100, 135, 98, 128, 101], 135, False),
        ([100] * 10 + [135] + [100] * 15, 135, True),
        ([100] * 10 + [135, 100, 134] + [100] * 15, 135, False),
        ([100, 135, 98, 128] * 5, 150, False),
        ([100, 135, 98, 128] * 5, 170, True),
    ],
)
def test_one_test(main, seconds, slow):
    assert verdict([{A: time} for time in main], {A: seconds}).failed is slow


@pytest.mark.parametrize("how", [{"flavor": "tpu-integration"}, {"markers": ["integration_test"]}])
def test_integration_tests_get_thirty_seconds(how):
    assert [verdict([{A: 10}], {A: s}, **how).failed for s in (40, 41)] == [False, True]


def test_what_has_landed_on_main_is_a_note_and_not_the_pull_requests_fault():
    main = [{A: 100}] * 8 + [{A: 160}, {A: 162}]
    judged = verdict(main, {A: 169})
    assert not judged.failed
    assert notes(judged) == [
        f"{A} is already slow on main since commit8: 169.0 s, usually 100.0 s (100.0 to 162.0 s)"
    ]
    assert verdict(main, {A: 220}).failed


def test_time_that_moved_within_a_module_is_reported_under_the_module():
    main = [{A: 70, B: 10, ELSEWHERE: 70}] * 5
    judged = verdict(main, {A: 10, B: 70, ELSEWHERE: 70})
    assert not judged.failed
    assert notes(judged)[0].startswith("tests.m is no slower as a whole (+0.0 s")
    assert kinds(main, {A: 70, B: 70, ELSEWHERE: 10}) == {B: "slow"}


def test_spikes_that_recur_on_main_excuse_that_test_with_a_note_and_no_other():
    usual = {A: 100, B: 100}
    main = ([usual] * 3 + [{A: 300, B: 100}] + [usual] * 2) * 2
    assert "within main's own noise" in notes(verdict(main, {A: 290, B: 100}))[0]
    assert kinds(main, {A: 100, B: 290}) == {B: "slow"}


def test_a_run_of_main_that_lacks_the_test_excuses_nothing():
    assert kinds([{A: 10, B: 10}] * 3 + [{A: 10}], {A: 10, B: 70}) == {B: "slow"}


def test_moving_compile_costs_raise_no_flag_and_hide_no_slowdown():
    chance = random.Random(0)
    tests = [f"tests.moe_test.C.test_{n}" for n in range(12)]

    def run():
        payers = chance.sample(tests, 3)
        return {test: 5 + chance.random() / 5 + 80 * (test in payers) for test in tests}

    main = [run() for _ in range(3)]
    for _ in range(25):
        seconds = run()
        assert not verdict(main, seconds).failed
        slowed = max(tests, key=seconds.get)
        assert slowed in [f.test for f in verdict(main, seconds | {slowed: 145}).slow]
        main.append(seconds)


class TestSuite:
    MAIN = ({f"m{n}.C.test": 10 for n in range(100)},) * 5

    @pytest.mark.parametrize(
        ("change", "failed"),
        [
            ({"new.C.test": 300}, False),
            ({"new.C.test": 301}, True),
            ({f"new.C.test_{n}": 0.01 for n in range(5000)}, False),
            ({f"m{n}.C.test": 13.1 for n in range(100)}, True),
        ],
    )
    def test_it_fails_by_time_and_never_by_count(self, change, failed):
        judged = verdict(self.MAIN, self.MAIN[0] | change)
        assert (judged.suite_failed, judged.failed, judged.slow) == (failed, failed, [])

    def test_a_long_suite_must_also_be_a_fifth_slower(self):
        assert not verdict([{A: 5000}], {A: 5000, B: 999}).failed

    def test_a_renamed_test_is_new_and_the_slowest_are_listed(self):
        judged = verdict([{A: 100, B: 400}], {A: 100, f"{B}_renamed": 400, ELSEWHERE: 1})
        assert notes(judged) == [
            "the suite is slow: 501.0 s, usually 100.0 s, limit 400.0 s; "
            "new tests (2) take 401.0 s; 400.0 s of main's tests are missing here, "
            "and a renamed test is new until main has run it",
            f"{B}_renamed is new: 400.0 s",
            f"{ELSEWHERE} is new: 1.0 s",
        ]

    def test_new_scheduled_only_tests_are_left_out(self):
        judged = verdict([{A: 10}], {A: 10, B: 900}, markers=["scheduled_only"])
        assert (judged.failed, judged.new_tests) == (False, [])


class TestNoise:
    TESTS = tuple(f"m{n}.C.test" for n in range(40))

    def runs(self, count, spread):
        """Each time is 60 s, multiplied or divided by up to `spread`."""
        chance = random.Random(0)
        return [
            {test: 60 * spread ** chance.uniform(-1, 1) for test in self.TESTS}
            for _ in range(count)
        ]

    @pytest.mark.parametrize("flavor", ["cpu-unit", "tpu-DECOUPLED", "unit"])
    @pytest.mark.parametrize("count", [1, 2, 3, 12])
    @pytest.mark.parametrize("spread", [1, 2])
    def test_ten_times_slower_fails_whatever_the_name_and_the_noise(self, flavor, count, spread):
        main = self.runs(count, spread)
        usual = sum(run["m0.C.test"] for run in main) / count
        judged = verdict(main, main[-1] | {"m0.C.test": 10 * usual}, flavor)
        assert ([each.test for each in judged.slow], judged.failed) == (["m0.C.test"], True)

    @pytest.mark.parametrize(("flavor", "first"), [("cpu-unit", 1), ("unit", 3)])
    def test_noise_fails_no_run_once_it_is_named_or_measured(self, flavor, first):
        runs = self.runs(20, spread=2)
        assert [n for n in range(first, 20) if verdict(runs[:n], runs[n], flavor).failed] == []

    @pytest.mark.parametrize(("spread", "seconds"), [(1, 80), (1.03, 80), (1.2, 150)])
    def test_the_limit_follows_the_noise_and_not_the_name(self, spread, seconds):
        main = self.runs(5, spread)
        assert verdict(main, main[-1] | {"m0.C.test": seconds}, "cpu-unit").failed

    def test_wider_limits_stay_in_proportion_to_the_policys_seconds(self):
        assert verdict([{A: 1}], {A: 10}, "cpu", policy=Policy(test_seconds=1)).failed

    def test_wider_limits_are_explained(self):
        main = self.runs(5, spread=2)
        assert "has wider limits: its tests' times change by" in notes(verdict(main, main[-1]))[0]
        assert "too few runs" in notes(verdict(main[:1], main[0], "cpu"))[0]

    def test_one_slowdown_of_the_whole_suite_is_no_noise(self):
        main = [dict.fromkeys(self.TESTS, seconds) for seconds in (20, 60, 60)]
        assert verdict(main, main[-1] | {"m0.C.test": 80}).failed

    def test_it_excuses_a_slower_machine_but_not_new_tests(self):
        main = self.runs(5, spread=2)
        slower = {test: 1.35 * seconds for test, seconds in main[-1].items()}
        assert not verdict(main, slower).suite_failed
        assert verdict(main, main[-1] | {"new.C.test": 0.35 * sum(main[-1].values())}).suite_failed
        assert verdict(main, {test: 2 * seconds for test, seconds in slower.items()}).suite_failed


class TestPolicy:
    @pytest.mark.parametrize(
        ("name", "failed"),
        [("m", False), ("tests.m", False), ("tests/m.py", False), ("ests", True), ("C", True)],
    )
    def test_warn_only_modules_match_whole_parts(self, name, failed):
        judged = verdict([{A: 10}], {A: 90}, policy=Policy(warn_only_modules=[name]))
        assert (len(judged.slow), judged.failed) == (1, failed)

    def test_a_modules_limits_override_only_what_they_set(self, tmp_path):
        (tmp_path / "gate.toml").write_text(
            "[tool.goodstream.gate]\ntest_ratio = 3\n"
            'modules.tests.test_seconds = 50\nmodules."tests.m".test_seconds = 100\n',
            encoding="utf-8-sig",
        )
        policy = load_policy(tmp_path / "gate.toml")
        main = {A: 10, B: 60, ELSEWHERE: 10}
        judged = verdict([main], dict.fromkeys(main, 500), policy=policy)
        limits = {finding.test: finding.limit_seconds for finding in judged.slow}
        assert limits == {A: 110, B: 180, ELSEWHERE: 60}
        assert policy.test_limit("tests.m", is_integration=True).seconds == 100

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("[gate]", r"has no table \[tool.goodstream.gate\]"),
            ("[tool.goodstream.gate]\ntest_secs = 1", "gate.test_secs: no such setting"),
            ("[tool.goodstream.gate]\ntest_ratio = 0.2", "test_ratio: .* greater than or equal"),
            ("[tool.goodstream.gate]\nsuite_seconds = nan", "suite_seconds: .* finite"),
            ("[tool.goodstream.gate]\nwarn_only_modules = 'a'", "valid list"),
            ("[tool.goodstream.gate\n", "not valid TOML in UTF-8: .*line 1"),
        ],
    )
    def test_a_bad_policy_is_named(self, tmp_path, text, message):
        (tmp_path / "gate.toml").write_text(text)
        with pytest.raises(ValueError, match=message):
            load_policy(tmp_path / "gate.toml")
