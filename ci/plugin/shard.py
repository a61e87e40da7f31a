"""Makes a pytest run keep one shard's tests."""

import hashlib
import json
import os
from typing import Any

import pytest

from goodstream.ci.junit import properties
from goodstream.ci.junit.plans import Plan
from goodstream.ci.plugin.durations import Durations, read_durations
from goodstream.ci.plugin.report import add_suite_property
from goodstream.ci.plugin.split import MOST_SLOWDOWN, PlannedShard, slowest_class, split
from goodstream.ci.plugin.ties import ties_of

# Each narrows the tests differently on each shard, so that some would silently run nowhere.
_CONFLICTING_OPTIONS = {"lf": "--last-failed", "stepwise": "--stepwise", "splits": "--splits"}
_WORKER_KEY = "goodstream_summary"


class ShardSelector:
    """Under xdist each worker selects, and the controller, which collects nothing, reports."""

    def __init__(self, config: pytest.Config) -> None:
        for name, flag in _CONFLICTING_OPTIONS.items():
            if config.getoption(name, None):
                raise pytest.UsageError(
                    f"--goodstream-shard cannot be used with {flag}: some tests would run nowhere"
                )
        self._config = config
        self._number, self._shards = config.option.goodstream_shard
        self._durations = _load(config)
        # Both stay empty if the whole suite is.
        self._plan = ""
        self._summary: list[str] = []

    # Last, to split what `-m`, `-k` and conftest files have left.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if not items:
            return
        node_ids = sorted({item.nodeid for item in items})
        flavor, seconds = self._seconds(node_ids)
        cut_classes = self._config.option.goodstream_cut_classes
        ties = ties_of(items)
        plan = split(node_ids, seconds, self._shards, cut_classes, ties)
        digest = hashlib.sha256(json.dumps([shard.node_ids for shard in plan]).encode())
        self._plan = str(Plan(self._number, self._shards, digest.hexdigest()[:8]))
        self._summary = self._describe(plan, len(seconds), flavor)
        if seconds and not cut_classes and (name := slowest_class(plan)):
            cut_plan = split(node_ids, seconds, self._shards, cut_classes=True, ties=ties)
            self._summary += _gain_from_cutting(name, max(plan).millis, max(cut_plan).millis)
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[_WORKER_KEY] = self._plan, self._summary

        ours = set(plan[self._number - 1].node_ids)
        others = [item for item in items if item.nodeid not in ours]
        items[:] = [item for item in items if item.nodeid in ours]
        if others:
            self._config.hook.pytest_deselected(items=others)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        # A worker that crashed has no output.
        if found := getattr(node, "workeroutput", {}).get(_WORKER_KEY):
            self._plan, self._summary = found

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._plan:
            add_suite_property(self._config, properties.PLAN, self._plan)
        # An empty suite still fails: it is a wrong path or marker, not a spare shard.
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._summary:
            session.exitstatus = pytest.ExitCode.OK

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._summary:
            terminalreporter.write_line(f"goodstream: {line}")

    def _seconds(self, node_ids: list[str]) -> tuple[str | None, dict[str, float]]:
        if self._durations is None:
            return None, {}
        options = self._config.option.goodstream_flavor, self._config.getoption("junitprefix", None)
        flavor, seconds = self._durations.of_tests(node_ids, *options)
        if seconds or not _may_have_moved_rootdir(self._config):
            return flavor, seconds
        folder = os.path.relpath(self._config.invocation_params.dir, self._config.rootpath)
        actual = {node_id.removeprefix(f"{folder}/"): node_id for node_id in node_ids}
        flavor, seconds = self._durations.of_tests(list(actual), *options)
        return flavor, {actual[node_id]: time for node_id, time in seconds.items()}

    def _describe(self, plan: list[PlannedShard], known: int, flavor: str | None) -> list[str]:
        ours = plan[self._number - 1]
        tests = sum(len(shard.node_ids) for shard in plan)
        estimate = f", about {ours.millis / 1000:,.0f} s" if known else ""
        lines = [f"{self._plan} has {len(ours.node_ids):,} of {tests:,} tests{estimate}"]
        if self._durations is None:
            return [*lines, "split by count, as no durations file was named"]
        flavor = flavor or (None if known else self._config.option.goodstream_flavor)
        source = f"flavor {flavor!r} of the durations file" if flavor else "the durations file"
        if known:
            lines.append(f"{source} has {known:,} of the {tests:,} tests")
        else:
            lines.append(f"split by count, as {source} has none of these tests")
        if left_out := self._durations.left_out:
            lines.append(f"entries left out for want of a number of seconds: {left_out:,}")
        if _may_have_moved_rootdir(self._config):
            lines.append(
                "write --goodstream-durations=FILE, with the '=': pytest also took FILE for a test "
                "path, so it may have missed its settings and renamed the tests"
            )
        return lines


def _gain_from_cutting(name: str, millis: int, cut_millis: int) -> list[str]:
    if millis <= MOST_SLOWDOWN * cut_millis:
        return []
    return [
        f"{name} alone takes about {millis / 1000:,.0f} s, and sets the pace; with "
        f"--goodstream-cut-classes the slowest shard would take about {cut_millis / 1000:,.0f} s"
    ]


def _may_have_moved_rootdir(config: pytest.Config) -> bool:
    """pytest picks its rootdir, which node IDs start from, before it knows any plugin's options."""
    return (
        "--goodstream-durations" in config.invocation_params.args
        and config.inipath is None
        and config.rootpath != config.invocation_params.dir
    )


def _load(config: pytest.Config) -> Durations | None:
    name = config.option.goodstream_durations
    if name is None:
        return None
    try:
        return read_durations(config.invocation_params.dir / name)
    except ValueError as error:
        # No fallback: the other shards may have read it, and would then split differently.
        raise pytest.UsageError(f"--goodstream-durations {name!r}: {error}") from None
