"""JUnit XML as its producers really write it.

junitparser is no help here: it reads `0,03` as 3, and builds a tree that holds all captured output.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree.ElementTree import ParseError, XMLParser

from goodstream.ci.junit import properties
from goodstream.ci.junit.plans import Plan
from goodstream.ci.junit.subtests import GO_NAME, seconds_outside_subtests
from goodstream.ci.junit.times import decimal_mark, seconds_of
from goodstream.ci.runs import NO_SPLIT, Split, split_sum
from goodstream.ci.shard import MAX_TEST_NAME_CHARS, MAX_TESTS
from goodstream.ci.xdist_groups import without_group
from goodstream.protos.limits import MAX_TEST_SECONDS

MAX_FILE_BYTES = 200_000_000

_NOT_PASSED_ELEMENTS = {"failure", "error", "skipped"}
# The last two are the failed tries of a test that then passed, in Surefire's format.
_FAILED_ELEMENTS = {"failure", "error", "flakyFailure", "flakyError"}
# GoogleTest and CTest may mark a test that did not run only by its `status` or its `result`.
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed"}
_PYTEST_SUITE_NAMES = {"pytest", "pytest tests"}
_SPLIT_PROPERTIES = (properties.COMPILE_SECONDS, properties.FIXTURE_SECONDS)


class NotJUnitError(ValueError):
    """The file is XML of another kind, such as a coverage report."""


@dataclass(frozen=True)
class PassedTest:
    seconds: float
    markers: frozenset[str] = frozenset()
    # Mocha and TestNG give several tests one name. `seconds` is then their sum.
    cases: int = 1
    split: Split | None = None


@dataclass(frozen=True)
class JUnitFile:
    """One file's tests, named `<classname>.<name>`."""

    passed: dict[str, PassedTest]
    # Every other test. Those that passed with no time are also in `untimed`.
    not_passed: frozenset[str]
    untimed: frozenset[str] = frozenset()
    retried_or_failed: frozenset[str] = frozenset()
    # More than one if shards' files were merged.
    plans: tuple[Plan, ...] = ()
    # The session ended before its last test, or could not collect some.
    cut_short: bool = False
    not_passed_split: Split = NO_SPLIT


def read_junit_file(path: Path) -> JUnitFile:
    """Raises ValueError with the cause if the file is unreadable, corrupt or too large."""
    collector = _Collector()
    parser = XMLParser(target=collector)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 10**6} MB")
        # In one piece: fed in chunks, expat before 2.6 takes quadratic time on a long attribute.
        parser.feed(path.read_bytes())
        parser.close()
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    return _merged(collector)


def shorten(name: str, most_chars: int) -> str:
    """The name, or its start and a digest that keeps it distinct."""
    if len(name) <= most_chars:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"{name[: most_chars - len(digest) - 1]}~{digest}"


@dataclass(slots=True)
class _Case:
    name: str
    # Its file and its suite, as far as they are named.
    place: tuple[str, str]
    time: str
    passed: bool
    from_pytest: bool
    from_go: bool
    has_failed: bool = False
    markers: set[str] = field(default_factory=set)
    split: dict[str, str] = field(default_factory=dict)
    retry_time: str = ""


@dataclass(slots=True)
class _Suite:
    name: str
    from_pytest: bool


class _Collector:
    """A parser target that keeps the test cases and none of the text."""

    def __init__(self) -> None:
        self.cases: list[_Case] = []
        self.times: set[str] = set()
        self.plans: list[Plan] = []
        self.cut_short = False
        self._case: _Case | None = None
        self._open_suites: list[_Suite] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        tag = _without_namespace(tag)
        if tag in ("testsuites", "testsuite"):
            name = attributes.get("name", "")
            inherited = any(outer.from_pytest for outer in self._open_suites[-1:])
            self._open_suites.append(_Suite(name, inherited or name in _PYTEST_SUITE_NAMES))
            self.times.add(_time(attributes))
        elif not self._open_suites:
            raise NotJUnitError(f"it is not JUnit XML: its root element is {tag!r:.60}")
        elif tag == "testcase":
            self._start_case(attributes)
        elif tag == "property":
            self._add_property(attributes.get("name", ""), attributes.get("value", ""))
        elif self._case is not None:
            self._case.passed &= tag not in _NOT_PASSED_ELEMENTS
            self._case.has_failed |= tag in _FAILED_ELEMENTS
            self.cut_short |= tag == "error" and attributes.get("message") == "collection failure"

    def end(self, tag: str) -> None:
        tag = _without_namespace(tag)
        if tag in ("testsuites", "testsuite"):
            self._open_suites.pop()
        elif tag == "testcase":
            self._case = None

    def _add_property(self, name: str, value: str) -> None:
        if name == properties.PLAN:
            self.plans.append(Plan.parse(value))
        elif name == properties.TESTS_NOT_RUN:
            self.cut_short = True
        elif self._case is not None and name == properties.MARKER:
            self._case.markers.add(value)
        elif self._case is not None and name == properties.RETRY_SECONDS:
            self._case.retry_time, self._case.has_failed = value, True
        elif self._case is not None and name in _SPLIT_PROPERTIES:
            self._case.split[name] = value
            # Whatever the suite is called.
            self._case.from_pytest = True

    def _start_case(self, attributes: Mapping[str, str]) -> None:
        if len(self.cases) == MAX_TESTS:
            raise ValueError(f"it has more than {MAX_TESTS:,} tests")
        suite = self._open_suites[-1]
        own_name = without_group(attributes.get("name", ""), suite.from_pytest)
        # A group with `::` in it begins in the classname.
        name = without_group(".".join(filter(None, (attributes.get("classname"), own_name))))
        # The test in which pytest was stopped has no name. The other name is for its own crash.
        if (suite.from_pytest or self.cut_short) and name in ("", "pytest.internal"):
            self.cut_short = True
            return
        self._case = _Case(
            name=shorten(name or "unnamed", MAX_TEST_NAME_CHARS),
            place=(attributes.get("file", ""), suite.name),
            time=_time(attributes),
            passed=_NOT_RUN.isdisjoint((attributes.get("status"), attributes.get("result"))),
            from_pytest=suite.from_pytest,
            from_go=bool(GO_NAME.fullmatch(own_name)),
        )
        self.cases.append(self._case)
        self.times.add(self._case.time)


def _without_namespace(tag: str) -> str:
    return tag.rpartition("}")[2]


def _time(attributes: Mapping[str, str]) -> str:
    """Without spaces, which some locales put between thousands."""
    return "".join(attributes.get("time", "").split()) or "0"


def _merged(collector: _Collector) -> JUnitFile:
    cases, mark = collector.cases, decimal_mark(collector.times)
    _tell_namesakes_apart([case for case in cases if not case.from_pytest])
    # pytest repeats a name only to run it again, and writes the failed tries as if they passed.
    last_tries = {case.name: case for case in cases if case.from_pytest}
    passed: dict[str, PassedTest] = {}
    untimed, retried_or_failed = set(), set()
    for case in cases:
        is_retried = case.from_pytest and case is not last_tries[case.name]
        if is_retried or case.has_failed:
            retried_or_failed.add(case.name)
        if is_retried or not case.passed:
            continue
        seconds = seconds_of(case.name, case.time, mark)
        if seconds is None:
            untimed.add(case.name)
            continue
        if case.retry_time:
            seconds = max(seconds - (seconds_of(case.name, case.retry_time, ".") or 0), 0)
        test = PassedTest(seconds, frozenset(case.markers), split=_split(case))
        if other := passed.get(case.name):
            seconds = round(other.seconds + seconds, 9)
            test = replace(test, seconds=seconds, cases=other.cases + 1)
        if test.seconds > MAX_TEST_SECONDS:
            raise ValueError(f"test {case.name!r} took more than {MAX_TEST_SECONDS // 86_400} days")
        passed[case.name] = test
    for name, seconds in seconds_outside_subtests(_go_seconds(cases, mark)).items():
        if name in passed:
            passed[name] = replace(passed[name], seconds=min(seconds, passed[name].seconds))
    return JUnitFile(
        passed,
        not_passed=frozenset(case.name for case in cases).difference(passed),
        untimed=frozenset(untimed).difference(passed),
        retried_or_failed=frozenset(retried_or_failed),
        plans=tuple(collector.plans),
        cut_short=collector.cut_short,
        not_passed_split=split_sum(
            _split(case) or NO_SPLIT for case in last_tries.values() if not case.passed
        ),
    )


def _tell_namesakes_apart(cases: list[_Case]) -> None:
    """Jest and Node may give one name to tests in different files or suites."""
    places = {case.name: case.place for case in cases}
    shared = {case.name for case in cases if case.place != places[case.name]}
    for case in cases:
        if case.name in shared:
            name = ".".join(filter(None, (*case.place, case.name)))
            case.name = shorten(name, MAX_TEST_NAME_CHARS)


def _go_seconds(cases: list[_Case], mark: str | None) -> dict[str, float]:
    """Passed or not, as a parent waits for both."""
    seconds: dict[str, float] = defaultdict(float)
    for case in cases:
        if case.from_go:
            seconds[case.name] += seconds_of(case.name, case.time, mark) or 0
    return seconds


def _split(case: _Case) -> Split | None:
    if len(case.split) < len(_SPLIT_PROPERTIES):
        return None
    found = [seconds_of(case.name, case.split[name], ".") for name in _SPLIT_PROPERTIES]
    usable = [seconds for seconds in found if seconds is not None and seconds <= MAX_TEST_SECONDS]
    return Split(*usable) if usable == found else None
