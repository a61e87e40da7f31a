import subprocess
import sys

import pytest

from goodstream.ci.junit.report import MAX_FILE_BYTES, read_junit_file
from goodstream.ci.shard import MAX_TEST_NAME_CHARS, MAX_TESTS
from support.ci import case, junit


@pytest.fixture
def read(tmp_path):
    def read(xml, encoding="utf-8"):
        path = tmp_path / "report.xml"
        path.write_bytes(xml.encode(encoding))
        return read_junit_file(path)

    return read


def seconds(report):
    return {name: test.seconds for name, test in report.passed.items()}


def test_namesakes_in_other_suites_or_files_are_other_tests(read):
    report = read(
        '<testsuites><testsuite name="A"><testcase name="works" time="1"/>'
        '<testcase name="draws" file="a.js"><failure/></testcase>'
        '<testcase name="draws" file="b.js" time="2"/><testcase name="alone" time="3"/>'
        '</testsuite><testsuite name="B"><testcase name="works" time="4"/></testsuite></testsuites>'
    )
    assert seconds(report) == {"A.works": 1, "b.js.A.draws": 2, "alone": 3, "B.works": 4}
    assert report.retried_or_failed == {"a.js.A.draws"}


def test_reads_what_pytest_writes(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_itemcollected(item):\n"
        "    item.user_properties += [('marker', mark.name) for mark in item.own_markers]\n"
    )
    (tmp_path / "real_test.py").write_text(
        "import time, pytest\n"
        "class TestIt:\n"
        "    @pytest.mark.integration_test\n"
        "    def test_slow(self): time.sleep(0.05)\n"
        "@pytest.mark.parametrize('x', ['a::b'])\n"
        "def test_parameter(x): pass\n"
        "def test_fails(): assert False\n"
        "def test_skips(): pytest.skip()\n"
    )
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--junitxml=out.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True)

    report = read_junit_file(tmp_path / "out.xml")

    slow = report.passed["real_test.TestIt.test_slow"]
    assert slow.seconds >= 0.05
    assert slow.markers == {"integration_test"}
    assert report.passed["real_test.test_parameter[a::b]"].markers == {"parametrize"}
    assert report.not_passed == {"real_test.test_fails", "real_test.test_skips"}


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("1,200.058", 1200.058),
        ("0,03", 0.03),
        ("0,030", 0.03),
        ("1234,567", 1234.567),
        ("1.234,5", 1234.5),
        ("1\N{NO-BREAK SPACE}234,5", 1234.5),
        ("1,000,000", 1e6),
        ("1.234", 1.234),
        ("1.0E-4", 0.0001),
        (" 7 ", 7),
        ("", 0),
    ],
)
def test_times_in_any_locale(read, time, expected):
    assert seconds(read(junit(case("a", time)))) == {"m.C.a": expected}


@pytest.mark.parametrize(("other", "expected"), [("0.5", 1234), ("0,5", 1.234)])
def test_the_other_times_settle_an_ambiguous_one(read, other, expected):
    assert seconds(read(junit(case("a", "1,234"), case("b", other))))["m.C.a"] == expected


def test_an_ambiguous_time_is_not_guessed(read):
    with pytest.raises(ValueError, match=r"'m.C.a' has time '1,234', which may be 1234 or 1.234"):
        read(junit(case("a", "1,234"), case("b", "3")))


@pytest.mark.parametrize(
    "time", ["1e999", "3s", "1,2,3", "1_0", "9999999", "1" * 150_000 + "x"], ids=len
)
def test_a_bad_time_names_its_test(read, time):
    with pytest.raises(ValueError, match=r"test 'm.C.a'"):
        read(junit(case("a", time)))


@pytest.mark.parametrize("time", ["NaN", "-nan", "Infinity", "undefined", "null", "-0.001"])
def test_a_test_that_was_not_timed_spoils_no_other(read, time):
    report = read(junit(case("a", time), case("b", 2)))
    assert (seconds(report), report.untimed) == ({"m.C.b": 2}, {"m.C.a"})


def test_only_the_last_attempt_of_a_pytest_rerun_counts(read):
    report = read(junit(case("a", 9), case("a", 2), case("b", 9), case("b", 1, "<failure/>")))
    assert seconds(report) == {"m.C.a": 2}
    assert report.not_passed == {"m.C.b"}


def test_other_producers_repeat_names_for_different_tests_and_mark_failed_retries(read):
    repeated = case("a", 0.1) + case("a", 0.2)
    retried = case("b", 9, "<failure/>") + case("b", 4)
    report = read(junit(repeated, retried, case("c", 5, "<flakyFailure/>"), suite="Other"))
    assert seconds(report) == {"m.C.a": 0.3, "m.C.b": 4, "m.C.c": 5}
    assert report.passed["m.C.a"].cases == 2
    assert not report.not_passed


def test_nested_suites_namespaces_and_missing_attributes(read):
    report = read(
        "<testsuite xmlns='urn:x'><testsuite><testcase name='//a:b' time='2'/></testsuite>"
        "<testcase classname='k' name='untimed'/><testcase name='off' status='notrun'/>"
        "<error>of the suite</error></testsuite>"
    )
    assert seconds(report) == {"//a:b": 2, "k.untimed": 0}
    assert report.not_passed == {"off"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(read, encoding):
    assert seconds(read(junit(case("é", 1)), encoding)) == {"m.C.é": 1}


def test_long_names_are_shortened_and_stay_distinct(read):
    report = read(junit(case("x" * 5000 + "1", 1), case("x" * 5000 + "2", 2)))
    assert [len(name) for name in report.passed] == [MAX_TEST_NAME_CHARS] * 2


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("", "not well-formed"),
        (junit(case("a", 1))[:-5], "not well-formed"),
        ("<?xml version='1.0' encoding='nope'?><testsuite/>", "unknown encoding"),
        ("<coverage/>", "not JUnit XML"),
        (junit("<testcase name='a'/>" * (MAX_TESTS + 1)), "more than 200,000 tests"),
    ],
    ids=["empty", "cut", "encoding", "other", "many"],
)
def test_a_corrupt_report_gives_the_cause(read, xml, cause):
    with pytest.raises(ValueError, match=cause):
        read(xml)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.xml").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="larger than 200 MB"):
        read_junit_file(tmp_path / "huge.xml")


@pytest.mark.parametrize(
    ("times", "own"),
    [
        ({"TestA/x": 100, "TestA/y/z": 150, "TestA": 300, "TestAB": 9}, [100, 150, 50, 9]),
        ({"TestA": 10, "TestA/x": 7, "TestA/x/y": 4}, [3, 3, 4]),
        # A test's time leaves out its parallel subtests, though its own parent waits for them.
        ({"TestA": 6, "TestA/x": 0, "TestA/x/y": 5}, [1, 0, 5]),
        ({"GET /a": 5, "GET /a/b": 2}, [5, 2]),
    ],
)
def test_the_time_of_a_subtest_in_go_counts_once(read, times, own):
    cases = [case(name, time, classname="a.org/b") for name, time in times.items()]
    assert list(seconds(read(junit(*cases, suite="a.org/b"))).values()) == own


@pytest.mark.parametrize(
    "marks", ["status='run' result='skipped'", "status='notrun'", "result='suppressed'"]
)
def test_googletest_marks_a_skip_by_an_attribute(read, marks):
    ran = "<testcase name='a' status='run' result='completed' time='2'/>"
    report = read(junit(ran, f"<testcase name='b' {marks} time='0'/>", suite="Matmul"))
    assert (seconds(report), report.not_passed) == ({"a": 2}, {"b"})


@pytest.mark.parametrize(
    ("suite", "name", "expected"),
    [
        ("pytest", "test_a@gpu", "test_a"),
        ("pytest", "check_a[x@y.z]@tests/a.py", "check_a[x@y.z]"),
        ("pytest", "test_a[x]@y]", "test_a[x]@y]"),
        ("renamed", "test_a[1]@gpu", "test_a[1]"),
        ("mocha", "ada@example.com", "ada@example.com"),
    ],
)
def test_the_group_of_xdist_is_no_part_of_a_name(read, suite, name, expected):
    assert seconds(read(junit(case(name, 1), suite=suite))) == {f"m.C.{expected}": 1}
