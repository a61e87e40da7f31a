"""Real shards, and whether the gate can tell that each test ran."""

import json

import pytest

from goodstream.ci.junit.report import read_junit_file
from support.in_process import goodstream

pytest_plugins = ["pytester"]

EIGHT = "import pytest\n@pytest.mark.parametrize('n', range(8))\ndef test_it(n): pass"


def run_shards(pytester, shards, *options, numbers=None):
    """Each shard's passed tests."""
    passed = []
    for number in numbers or range(1, shards + 1):
        report = pytester.path / f"reports/test-results-unit-{number}.xml"
        pytester.runpytest(
            f"--goodstream-shard={number}/{shards}", f"--junitxml={report}", *options
        )
        passed.append(set(read_junit_file(report).passed))
    return passed


def gate(*flags):
    done = goodstream("gate", "reports", "--json", *flags)
    return done.returncode, json.loads(done.stdout)["suites"]["unit"]


def test_the_gate_fails_until_each_shard_has_reported(pytester):
    pytester.makepyfile(EIGHT)
    run_shards(pytester, 3, numbers=[1, 3])
    status, verdict = gate()
    assert (status, "no report of shard 2 of 3" in verdict["lost_tests"]) == (1, True)
    lenient = pytester.makefile(".toml", "[tool.goodstream.gate]\nrequire_all_shards = false")
    status, verdict = gate("--config", lenient)
    assert (status, verdict["incomplete"]) == (0, "a shard is missing (found 2 of 3)")
    run_shards(pytester, 3, "-n1", numbers=[2])
    status, verdict = gate()
    assert (status, verdict["passed"], verdict["incomplete"]) == (0, 8, None)


def test_shards_whose_test_ids_differ_fail_the_gate_and_are_not_charted(pytester):
    pytester.makepyfile(EIGHT.replace("range(8)", "[__import__('uuid').uuid4().hex] * 8"))
    run_shards(pytester, 2)
    status, verdict = gate("--output-benchmark=chart.json")
    assert (status, "its shards disagree" in verdict["lost_tests"]) == (1, True)
    assert json.loads((pytester.path / "chart.json").read_text()) == []


@pytest.mark.parametrize(("stop", "options"), [("pytest.exit('lost')", []), ("1 / 0", ["-x"])])
def test_a_session_that_stops_early_is_incomplete(pytester, stop, options):
    pytester.makepyfile(EIGHT.replace("pass", f"n == 1 and {stop}"))
    pytester.runpytest("--junitxml=reports/test-results-unit-1.xml", *options)
    status, verdict = gate()
    assert (status, verdict["passed"], verdict["incomplete"]) == (0, 1, "some tests did not run")
    run_shards(pytester, 2, *options)
    status, verdict = gate()
    assert (status, "shard 1 stopped early" in verdict["lost_tests"]) == (1, True)


def test_an_exit_is_seen_without_the_plugin_too(pytester):
    pytester.makepyfile(EIGHT.replace("pass", "n == 7 and pytest.exit('lost')"))
    pytester.runpytest("--junitxml=out.xml", "-p", "no:goodstream")
    report = read_junit_file(pytester.path / "out.xml")
    assert (len(report.passed), report.not_passed, report.cut_short) == (7, set(), True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("dependency(name='saved')", "dependency(depends=['saved'], scope='session')"),
        ("skipif(False, reason='')", "dependency(depends=['test_a.py::test_it'], scope='session')"),
        ("skipif(False, reason='')", "depends(on='test_a.py::test_it')"),
        ("skipif(False, reason='')", "order(after='test_a.py::test_it')"),
        ("xdist_group('device')", "xdist_group(name='device')"),
    ],
)
def test_tests_that_need_each_other_stay_on_one_shard(pytester, first, second):
    marked = "import pytest\n@pytest.mark.{}\ndef test_it(): pass".format
    pytester.makepyfile(test_a=marked(first), test_b=marked(second), test_c="def test_it(): pass")
    shards = run_shards(pytester, 3, "--goodstream-cut-classes")
    assert shards == [{"test_a.test_it", "test_b.test_it"}, {"test_c.test_it"}, set()]


def test_a_marker_may_name_a_module_without_its_folder(pytester):
    second = "import pytest\n@pytest.mark.order(after='test_a.py::test_it')\ndef test_it(): pass"
    pytester.makepyfile(**{"unit/test_a": "def test_it(): pass", "unit/test_b": second})
    assert list(map(len, run_shards(pytester, 2))) == [2, 0]


def test_a_test_may_say_as_it_runs_what_it_needs(pytester):
    marked = "import pytest\ndepends = print\n@pytest.mark.dependency()\ndef test_it(): {}".format
    pytester.makepyfile(test_a=marked("pass"), test_b=marked("depends('test_a.py::test_it')"))
    assert list(map(len, run_shards(pytester, 2))) == [2, 0]


def test_cases_from_a_set_are_not_dealt_by_their_position(pytester):
    pytester.makepyfile(EIGHT.replace("range(8)", "{(letter, 1) for letter in 'abcdefgh'}"))
    assert list(map(len, run_shards(pytester, 2))) == [8, 0]


def test_a_module_that_cannot_be_collected_is_lost(pytester):
    pytester.makepyfile(test_a=EIGHT, test_b="import not_installed")
    run_shards(pytester, 2, "--continue-on-collection-errors")
    status, verdict = gate()
    assert (status, verdict["lost_tests"].startswith("shard 1, shard 2 stopped")) == (1, True)


def test_a_shard_whose_worker_crashed_stopped_early(pytester):
    pytester.makepyfile(EIGHT.replace("pass", "n == 0 and __import__('os')._exit(1)"))
    run_shards(pytester, 2, "-n1", "--max-worker-restart=0")
    assert gate()[1]["lost_tests"].startswith("a shard stopped early")


def test_a_session_fixture_is_set_up_on_few_shards(pytester):
    pytester.makeconftest(
        "import pytest\n"
        "@pytest.fixture(scope='session', autouse=True)\ndef everywhere(): pass\n"
        "@pytest.fixture(scope='session')\ndef model(): pass\n"
    )
    uses = {"a": "model", "b": "model", "c": "tmp_path", "d": ""}
    pytester.makepyfile(**{f"test_{name}": f"def test_it({uses[name]}): pass" for name in uses})
    assert run_shards(pytester, 2)[0] == {"test_a.test_it", "test_b.test_it"}


def test_each_parameter_of_a_shared_fixture_is_set_up_once(pytester):
    pytester.makeconftest(
        "import pytest\n@pytest.fixture(scope='session', params='xy')\ndef model(): pass"
    )
    pytester.makepyfile(test_a="def test_it(model): pass", test_b="def test_it(model): pass")
    assert run_shards(pytester, 2)[0] == {"test_a.test_it[x]", "test_b.test_it[x]"}
