"""The plugin's split of a test's time, and the gate on a real JAX suite."""

import json
import os
from pathlib import Path

import pytest

from goodstream.ci.junit.report import read_junit_file
from support.ci import HOUR, START
from support.in_process import goodstream

pytest_plugins = ["pytester"]

FIXTURES = """
import time, unittest, pytest

def costly():
    time.sleep(0.2)
    yield
    time.sleep(0.2)

shared = pytest.fixture(scope="module", name="shared")(costly)
late = pytest.fixture(scope="session", name="late")(costly)
own = pytest.fixture(name="own")(costly)

def test_first(shared): pass
def test_own(shared, own): pass
def test_late(request): request.getfixturevalue("late")

class Old(unittest.TestCase):
    @classmethod
    def setUpClass(cls): time.sleep(0.2)
    def setUp(self): time.sleep(0.2)
    def test_last(self): pass
"""
MODELS = """
import os
import jax, jax.numpy as jnp

def model(width):
    @jax.jit
    def forward(x):
        for layer in range(int(os.environ.get("LAYERS", 40))):
            x = jnp.tanh(x @ x.T @ x + layer)
        return x
    return lambda: forward(jnp.ones((width, width))).block_until_ready()

MODELS = [model(width) for width in (4, 5, 6)]
"""
JAX_TESTS = """
import os, time, pytest

@pytest.mark.parametrize("number", range(3))
def test_model(number, request):
    MODELS[number]()
    time.sleep(1.5 * (request.node.nodeid == os.environ.get("SLOWER")))
"""


def times(pytester, *options):
    """By test: its own time, its compilation and its shared fixtures."""
    assert pytester.runpytest_subprocess("--junitxml=out.xml", *options).ret == 0
    return {
        name.rpartition(".")[2]: (test.seconds - sum(test.split), *test.split)
        for name, test in read_junit_file(pytester.path / "out.xml").passed.items()
    }


def at_least(*seconds):
    """A busy machine makes a sleep longer, never shorter."""
    return pytest.approx([each + 0.085 for each in seconds], abs=0.09)


@pytest.mark.parametrize("options", [[], ["-n1", "-o", "junit_suite_name=other"]])
@pytest.mark.clock
def test_shared_fixtures_are_not_a_tests_own_time(pytester, options):
    pytester.makepyfile(FIXTURES)
    found = times(pytester, *options)
    assert found["test_first"] == at_least(0, 0, 0.2)
    assert found["test_own"] == at_least(0.4, 0, 0)
    assert found["test_late"] == at_least(0, 0, 0.2)
    # It also pays for tearing down the module's and the session's.
    assert found["test_last"] == at_least(0.2, 0, 0.6)


@pytest.mark.clock
def test_only_what_is_in_the_reported_time_is_split_off(pytester):
    pytester.makepyfile(FIXTURES)
    found = times(pytester, "-o", "junit_duration_report=call")
    assert found["test_last"] == at_least(0.2, 0, 0)


def test_a_try_that_leaves_only_its_time_in_the_report_is_taken_off(pytester):
    """As pytest-retry reports one."""
    pytester.makeconftest(
        """
        import copy, pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport(item, call):
            report = copy.copy((yield).get_result())
            if call.when == "call":
                report.outcome, report.duration = "retried", 50
                item.ihook.pytest_runtest_logreport(report=report)
        def pytest_report_teststatus(report):
            return ("retried", "R", "RETRY") if report.outcome == "retried" else None
        """
    )
    pytester.makepyfile(test_a="def test_it(): pass")
    assert sum(times(pytester)["test_it"]) < 10
    assert read_junit_file(pytester.path / "out.xml").retried_or_failed == {"test_a.test_it"}


COSTLY = "import time, pytest\n@pytest.fixture(scope='module')\ndef model(): time.sleep(1)\n"


def gate_after(pytester, main, change):
    """Each of the two is the arguments for each of its shards."""
    pytester.makepyprojecttoml("[tool.goodstream.gate]\nshared_seconds = 0.5")
    for hour, (folder, shards) in enumerate({"main": main, "change": change}.items()):
        for number, arguments in enumerate(shards):
            pytester.runpytest(f"--junitxml={folder}/test-results-unit-{number}.xml", *arguments)
        baseline = "--baseline=main.json", "--save-baseline=main.json"
        done = goodstream("gate", folder, "--json", "--run-time", START + hour * HOUR, *baseline)
    return json.loads(done.stdout)["suites"]["unit"]["shared_fixtures"]


def test_a_test_that_is_expected_to_fail_may_pay_for_a_fixture(pytester):
    tests = "@pytest.mark.xfail\ndef test_1(model): 1 / 0\ndef test_2(model): pass"
    pytester.makepyfile(test_a=COSTLY + tests)
    total = gate_after(pytester, [[]], [["test_a.py::test_2", "test_a.py::test_1"]])
    assert (total["failed"], total["usual_seconds"] >= 1) == (False, True)


def test_a_module_that_is_cut_sets_up_its_fixtures_twice(pytester):
    tests = "def test_1(model): pass\ndef test_2(model): pass"
    pytester.makepyfile(test_a=COSTLY + tests, test_b="def test_3(): pass")
    total = gate_after(pytester, [["test_a.py"], ["test_b.py"]], [["-k1"], ["-knot 1"]])
    assert (total["failed"], total["seconds"] >= 2) == (False, True)


@pytest.mark.slow
@pytest.mark.clock
def test_compilation_is_measured_though_a_test_is_the_first_to_import_jax(pytester):
    pytester.makepyfile(
        models=MODELS,
        test_a="""
        import time
        def test_first(record_property):
            from models import MODELS
            started = time.perf_counter()
            MODELS[0]()
            open("seconds", "w").write(str(time.perf_counter() - started))
        def test_second():
            from models import MODELS
            MODELS[0]()
        """,
    )
    found = times(pytester, "-n1")
    by_its_own_clock = float((pytester.path / "seconds").read_text())
    assert 0.6 * by_its_own_clock < found["test_first"][1] <= by_its_own_clock
    assert found["test_second"][1] == 0


@pytest.mark.slow
@pytest.mark.clock
def test_the_gate_sees_through_compilation_in_shuffled_orders(pytester, monkeypatch):
    pytester.makepyfile(models=MODELS, conftest="import jax; jax.numpy.ones(1)")
    for name in "abc":
        pytester.makepyfile(**{f"test_{name}": f"from models import MODELS\n{JAX_TESTS}"})
    # The suite's total is left out, which follows the load of this machine.
    pytester.makepyprojecttoml(
        "[tool.goodstream.gate]\ntest_seconds = 0.25\nnoise_seconds = 0.12\nshared_ratio = 2"
    )
    tests = str(Path(__file__).parents[1])
    monkeypatch.setenv("PYTHONPATH", tests, prepend=os.pathsep)

    def gate(seed, *flags, **variables):
        with monkeypatch.context() as patch:
            for name, value in {"SHUFFLE_SEED": str(seed), **variables}.items():
                patch.setenv(name, value)
            times(pytester, "-p", "support.shuffle")
        run = "--flavor=unit", "--run-time", START + seed * HOUR, "--baseline=main.json"
        done = goodstream("gate", "out.xml", "--json", *run, *flags)
        return json.loads(done.stdout)["suites"]["unit"], done.stderr

    for seed in range(4):
        assert gate(seed, "--save-baseline=main.json")[0]["findings"] == []
    verdict, said = gate(4, SLOWER="test_b.py::test_model[1]")
    assert verdict["slow_tests"] == ["test_b.test_model[1]"]
    assert "s of its own, usually 0.0 s" in said
    verdict, said = gate(5, LAYERS="240")
    assert (verdict["slow_tests"], verdict["failed"]) == ([], True)
    assert "the suite spends longer on compilation" in said
