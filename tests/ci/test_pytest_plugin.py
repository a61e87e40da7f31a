"""pytest finds the plugin by its entry point, as it does for users."""

import json
import re
import subprocess
import sys

import pytest

from goodstream.ci.junit.report import read_junit_file

pytest_plugins = ["pytester"]

FOUR = "".join(f"def test_{name}(): pass\n" for name in "abcd")
TWO = "def test_a(): pass\ndef test_b(): pass\n"
MARKED = """
import pytest

@pytest.mark.integration_test
class TestBig:
    @pytest.mark.parametrize("text", ["a::b", "c/d.py", "é"])
    def test_a(self, text): pass

@pytest.mark.scheduled_only
def test_b(): pass
def test_c(): pass
"""


@pytest.fixture
def project(pytester):
    pytester.makeini("[pytest]\nmarkers =\n integration_test\n scheduled_only")
    return pytester


def run_shard(project, shard, *options, status=0):
    """The names of the tests that passed, and the output."""
    result = project.runpytest("--goodstream-shard", shard, "--junitxml=report.xml", *options)
    assert result.ret == status
    return sorted(read_junit_file(project.path / "report.xml").passed), result.stdout.str()


def durations(project, seconds, name="durations.json"):
    (project.path / name).write_text(json.dumps(seconds))
    return "--goodstream-durations", name


def test_one_long_test_leaves_no_shard_empty(project):
    project.makepyfile(test_m=FOUR)
    times = zip("abcd", [1, 1, 100, 1], strict=True)
    options = durations(project, {f"test_m.py::test_{name}": time for name, time in times})
    shards = [run_shard(project, f"{number}/4", *options)[0] for number in (1, 2, 3, 4)]
    assert shards == [[f"test_m.test_{name}"] for name in "cabd"]


def test_an_empty_shard_passes_and_writes_a_report(project):
    project.makepyfile(test_m=TWO)
    shards = [run_shard(project, f"{number}/4")[0] for number in (1, 2, 3, 4)]
    assert shards == [["test_m.test_a"], ["test_m.test_b"], [], []]


def test_an_empty_suite_a_failure_and_a_broken_module_still_fail(project):
    project.makepyfile(test_m="def test_a(): assert False")
    run_shard(project, "1/4", "-m", "misspelt", status=pytest.ExitCode.NO_TESTS_COLLECTED)
    run_shard(project, "1/4", status=pytest.ExitCode.TESTS_FAILED)
    project.makepyfile(test_broken="import not_installed")
    run_shard(project, "4/4", status=pytest.ExitCode.INTERRUPTED)


def test_the_split_follows_deselection_and_ignores_the_order(project):
    project.makepyfile(test_m=FOUR)
    first, output = run_shard(project, "1/2", "-k", "not test_a")
    project.makeconftest("def pytest_collection_modifyitems(items): items.reverse()")
    second, other_output = run_shard(project, "2/2", "-k", "not test_a")
    assert (first, second) == (["test_m.test_b"], ["test_m.test_c", "test_m.test_d"])
    assert re.search(r"plan \w+", output)[0] in other_output
    assert "split by count" in output


def test_the_names_in_reports_find_their_tests_again(project):
    project.makepyfile(**{"unit/test_m": MARKED})
    names, _ = run_shard(project, "1/1")
    options = durations(project, {f"tpu::{name}": 10 for name in names} | {"cpu::x": 1})
    whole, output = run_shard(project, "1/3", *options)
    assert len(whole) == 3
    assert "flavor 'tpu' of the durations file has 5 of the 5 tests" in output
    assert "has 3 of 5 tests, about 30 s" in output
    assert len(run_shard(project, "1/3", *options, "--goodstream-cut-classes")[0]) == 2
    _, output = run_shard(project, "1/3", *options, "--goodstream-flavor=cpu")
    assert "split by count, as flavor 'cpu' of the durations file has none" in output


def test_a_file_outside_the_project_is_used_though_it_moves_the_rootdir(pytester, monkeypatch):
    pytester.makepyfile(**{"project/test_m": FOUR})
    durations(pytester, {"test_m.py::test_a": 1, "test_m.py::test_d": 100})
    monkeypatch.chdir("project")
    result = pytester.runpytest(
        "-v", "--goodstream-shard", "1/4", "--goodstream-durations", "../durations.json"
    )
    result.stdout.fnmatch_lines(["*test_d PASSED*", "*write --goodstream-durations=FILE*"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["1/2", "--goodstream-durations=absent"], "'absent': it cannot be read: No such file"),
        (["1/2", "--goodstream-durations="], "it cannot be read"),
        (["1/2", "--goodstream-durations=test_m.py"], "it is not JSON"),
        (["1/2", "--lf"], "cannot be used with --last-failed"),
        (["1/2", "--sw"], "cannot be used with --stepwise"),
        *(([shard], "must be K/N") for shard in ["0/4", "5/4", "2", "", "1/10001"]),
    ],
)
def test_bad_options_run_no_test(project, options, message):
    project.makepyfile(test_m=TWO)
    result = project.runpytest("--goodstream-shard", *options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()


def test_markers_reach_the_report_without_a_shard(project):
    project.makepyfile(test_m=MARKED)
    project.runpytest("--junitxml=report.xml", "-W", "error").assert_outcomes(passed=5)
    passed = read_junit_file(project.path / "report.xml").passed
    assert passed["test_m.TestBig.test_a[a::b]"].markers == {"integration_test", "parametrize"}
    assert passed["test_m.test_b"].markers == {"scheduled_only"}
    assert passed["test_m.test_c"].markers == set()


@pytest.mark.slow
def test_under_xdist(project):
    project.makepyfile(test_m=MARKED)
    options = durations(project, {"test_m.py::test_b": 100, "test_m.py::test_c": 1})
    names, output = run_shard(project, "2/4", "-n2", *options)
    assert names == ["test_m.test_b"]
    assert read_junit_file(project.path / "report.xml").passed[names[0]].markers == {
        "scheduled_only"
    }
    assert output.count("has 1 of 5 tests, about 100 s") == 1
    assert run_shard(project, "4/4", "-n1", *options)[0] == []
    run_shard(project, "4/4", "-n1", "-m", "misspelt", status=pytest.ExitCode.NO_TESTS_COLLECTED)


@pytest.mark.parametrize("used", [False, True])
def test_it_loads_no_dependency_and_when_unused_only_its_options(project, used):
    project.makepyfile(test_m=TWO)
    # Python's own start-up imports the empty `google.cloud` namespace.
    script = (
        "import sys; before = set(sys.modules); import pytest; assert pytest.main() == 0; "
        "print(*sys.modules.keys() - before)"
    )
    options = ["--goodstream-shard=1/2", *durations(project, {})] if used else []
    output = subprocess.check_output([sys.executable, "-c", script, *options], text=True)
    modules = set(output.splitlines()[-1].split())
    packages = {module.partition(".")[0] for module in modules}
    assert not packages & {"apache_beam", "google", "jax", "orjson", "pydantic"}
    assert "goodstream.ci.pytest_plugin" in modules
    assert ("goodstream.ci.plugin.shard" in modules) == used


def test_a_class_that_sets_the_pace_is_named_with_the_gain_from_cutting_it(project):
    methods = "".join(f"    def test_{name}(self): pass\n" for name in "abc")
    project.makepyfile(test_m=f"class TestBig:\n{methods}def test_d(): pass")
    times = {f"test_m.py::TestBig::test_{name}": 100 for name in "abc"}
    options = durations(project, times | {"test_m.py::test_d": 100})
    assert (
        "test_m.py::TestBig alone takes about 300 s, and sets the pace; "
        "with --goodstream-cut-classes the slowest shard would take about 200 s"
    ) in run_shard(project, "2/2", *options)[1]
    assert "sets the pace" not in run_shard(project, "2/2", *options, "--goodstream-cut-classes")[1]
    options = durations(project, times | {"test_m.py::test_d": 290})
    assert "sets the pace" not in run_shard(project, "2/2", *options)[1]
