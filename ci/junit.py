"""JUnit XML as its producers really write it.

junitparser is no help here: it reads `0,03` as 3, and builds a tree that holds all captured output.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree.ElementTree import ParseError, XMLParser

from goodstream.ci.shard import MAX_TEST_NAME_CHARS, MAX_TESTS
from goodstream.protos.limits import MAX_TEST_SECONDS

MAX_FILE_BYTES = 200_000_000

_NOT_PASSED_ELEMENTS = {"failure", "error", "skipped"}
# GoogleTest and CTest mark a disabled test by this attribute alone.
_NOT_RUN_STATUSES = {"notrun", "disabled"}
_PYTEST_SUITE_NAMES = {"pytest", "pytest tests"}

_PLAIN = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_POINT = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+")


class NotJUnitError(ValueError):
    """The file is XML of another kind, such as a coverage report."""


@dataclass(frozen=True)
class PassedTest:
    seconds: float
    markers: frozenset[str] = frozenset()
    # Mocha and TestNG give several tests one name. `seconds` is then their sum.
    cases: int = 1


@dataclass(frozen=True)
class JUnitFile:
    """One file's tests, named `<classname>.<name>`."""

    passed: dict[str, PassedTest]
    not_passed: frozenset[str]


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
    return _merged(collector.cases, _decimal_mark(collector.times))


def shorten(name: str, most_chars: int) -> str:
    """The name, or its start and a digest that keeps it distinct."""
    if len(name) <= most_chars:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"{name[: most_chars - len(digest) - 1]}~{digest}"


@dataclass(slots=True)
class _Case:
    name: str
    time: str
    passed: bool
    from_pytest: bool
    markers: set[str] = field(default_factory=set)


class _Collector:
    """A parser target that keeps the test cases and none of the text."""

    def __init__(self) -> None:
        self.cases: list[_Case] = []
        self.times: set[str] = set()
        self._case: _Case | None = None
        # For each open suite, whether pytest wrote it.
        self._from_pytest: list[bool] = []

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        tag = _without_namespace(tag)
        if tag in ("testsuites", "testsuite"):
            inherited = any(self._from_pytest[-1:])
            self._from_pytest.append(inherited or attributes.get("name") in _PYTEST_SUITE_NAMES)
            self.times.add(_time(attributes))
        elif not self._from_pytest:
            raise NotJUnitError(f"it is not JUnit XML: its root element is {tag!r:.60}")
        elif tag == "testcase":
            self._start_case(attributes)
        elif self._case is not None:
            if tag in _NOT_PASSED_ELEMENTS:
                self._case.passed = False
            elif tag == "property" and attributes.get("name") == "marker":
                self._case.markers.add(attributes.get("value", ""))

    def end(self, tag: str) -> None:
        tag = _without_namespace(tag)
        if tag in ("testsuites", "testsuite"):
            self._from_pytest.pop()
        elif tag == "testcase":
            self._case = None

    def _start_case(self, attributes: Mapping[str, str]) -> None:
        if len(self.cases) == MAX_TESTS:
            raise ValueError(f"it has more than {MAX_TESTS:,} tests")
        name = ".".join(filter(None, (attributes.get("classname"), attributes.get("name"))))
        self._case = _Case(
            name=shorten(name or "unnamed", MAX_TEST_NAME_CHARS),
            time=_time(attributes),
            passed=attributes.get("status") not in _NOT_RUN_STATUSES,
            from_pytest=self._from_pytest[-1],
        )
        self.cases.append(self._case)
        self.times.add(self._case.time)


def _without_namespace(tag: str) -> str:
    return tag.rpartition("}")[2]


def _time(attributes: Mapping[str, str]) -> str:
    """Without spaces, which some locales put between thousands."""
    return "".join(attributes.get("time", "").split()) or "0"


def _merged(cases: list[_Case], decimal_mark: str | None) -> JUnitFile:
    # pytest repeats a name only to run it again, and writes the failed tries as if they passed.
    last_attempts = {case.name: case for case in cases if case.from_pytest}
    passed: dict[str, PassedTest] = {}
    for case in cases:
        if not case.passed or (case.from_pytest and case is not last_attempts[case.name]):
            continue
        test = PassedTest(_seconds(case, decimal_mark), frozenset(case.markers))
        if other := passed.get(case.name):
            seconds = round(other.seconds + test.seconds, 9)
            test = replace(test, seconds=seconds, cases=other.cases + 1)
        if test.seconds > MAX_TEST_SECONDS:
            raise ValueError(f"test {case.name!r} took more than {MAX_TEST_SECONDS // 86_400} days")
        passed[case.name] = test
    return JUnitFile(passed, frozenset(case.name for case in cases).difference(passed))


def _readings(time: str) -> dict[str, float]:
    """The number, by the decimal mark that it would take. `1,234` has two."""
    if _PLAIN.fullmatch(time):
        return {".": float(time)}
    readings = {}
    if _DECIMAL_POINT.fullmatch(time):
        readings["."] = float(time.replace(",", ""))
    if _DECIMAL_COMMA.fullmatch(time):
        readings[","] = float(time.replace(".", "").replace(",", "."))
    return readings


def _decimal_mark(times: Iterable[str]) -> str | None:
    """The mark that the file's clear times use, if they agree on one."""
    readings = (_readings(time) for time in times if not time.isdigit())
    marks = {mark for reading in readings if len(reading) == 1 for mark in reading}
    return marks.pop() if len(marks) == 1 else None


def _seconds(case: _Case, decimal_mark: str | None) -> float:
    readings = _readings(case.time)
    if len(readings) == 1:
        return readings.popitem()[1]
    problem = f"test {case.name!r} has time {case.time!r:.40}"
    if not readings:
        raise ValueError(f"{problem}, which is not a number of seconds from 0 up")
    if decimal_mark is None:
        raise ValueError(
            f"{problem}, which may be {readings['.']:g} or {readings[',']:g} seconds; "
            "run the tests in a locale with a decimal point"
        )
    return readings[decimal_mark]
