"""Measures how much of each test's time is compilation, and how much is shared fixtures."""

import math
from collections import deque
from collections.abc import Generator, Iterable
from functools import cache
from time import perf_counter
from typing import Any

import pytest

from goodstream.ci.junit import properties
from goodstream.common.imports import when_imported

Span = tuple[float, float]

# Tracing, lowering and compiling. JAX tells of each when it ends.
_COMPILE_EVENTS = "/jax/core/compile/"
_MAX_SPANS = 1_000_000


class TimeSplitter:
    """Runs where the tests do. Under xdist its properties reach the controller in the reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._only_calls = config.getini("junit_duration_report") == "call"
        self._compiling = _compile_spans()
        self._own_fixtures: list[Span] = []
        self._shared_fixtures: list[Span] = []
        self._teardown_starts: dict[object, float] = {}
        self._compile_seconds = self._fixture_seconds = self._retry_seconds = 0.0

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        start = perf_counter()
        yield
        self._spans_of(fixturedef).append((start, perf_counter()))
        # The finalizer added last runs first.
        fixturedef.addfinalizer(lambda: self._teardown_starts.update({fixturedef: perf_counter()}))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if (start := self._teardown_starts.pop(fixturedef, None)) is not None:
            self._spans_of(fixturedef).append((start, perf_counter()))

    # Outermost, to see the duration that the JUnit report will get.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        start = perf_counter() - call.duration
        report = (yield).get_result()
        if call.when == "setup":
            self._compile_seconds = self._fixture_seconds = self._retry_seconds = 0.0
        if call.when == "call" or not self._only_calls:
            self._count(call.when, start, report.duration)
        if call.when == "teardown":
            report.user_properties += [
                (properties.COMPILE_SECONDS, f"{self._compile_seconds:.3f}"),
                (properties.FIXTURE_SECONDS, f"{self._fixture_seconds:.3f}"),
            ]
            if self._retry_seconds:
                retried = properties.RETRY_SECONDS, f"{self._retry_seconds:.3f}"
                report.user_properties.append(retried)
            for spans in self._compiling, self._own_fixtures, self._shared_fixtures:
                spans.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # pytest-retry gives a failed try an outcome of its own, which leaves only time in JUnit.
        if not (report.passed or report.failed or report.skipped):
            self._retry_seconds += report.duration

    def _spans_of(self, fixturedef: Any) -> list[Span]:
        return self._own_fixtures if fixturedef.scope == "function" else self._shared_fixtures

    def _count(self, phase: str, start: float, seconds: float) -> None:
        """Compilation is compilation wherever it happens, also inside a fixture."""
        compiling = list(self._compiling)
        compiled = _covered(compiling, start)
        not_own = _covered([*compiling, *self._shared_fixtures], start)
        if phase != "call":
            # Whatever else happens around a test is shared too: a plugin's hook may start a device.
            in_any = _covered([*compiling, *self._shared_fixtures, *self._own_fixtures], start)
            not_own += max(seconds - in_any, 0)
        self._compile_seconds += compiled
        self._fixture_seconds += not_own - compiled


@cache
def _compile_spans() -> deque[Span]:
    """One listener serves the process, since older versions of JAX cannot remove one."""
    spans: deque[Span] = deque(maxlen=_MAX_SPANS)

    def hear(event: str, seconds: float, **_: object) -> None:
        if event.startswith(_COMPILE_EVENTS):
            end = perf_counter()
            spans.append((end - seconds, end))

    when_imported("jax.monitoring", lambda jax: jax.register_event_duration_secs_listener(hear))
    return spans


def _covered(spans: Iterable[Span], since: float) -> float:
    """The time that any of the spans covers. They nest, and threads' spans overlap."""
    lengths = []
    for start, end in sorted(spans):
        lengths.append(max(end - max(start, since), 0))
        since = max(since, end)
    return math.fsum(lengths)
