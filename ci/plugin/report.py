"""Writes into the JUnit report what the gate cannot tell from names and times."""

from collections.abc import Sequence

import pytest

from goodstream.ci.junit import properties


class ReportWriter:
    def __init__(self) -> None:
        self._collected: set[str] = set()
        self._reported: set[str] = set()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            self._collected.add(item.nodeid)
            names = {marker.name for marker in item.iter_markers()}
            item.user_properties.extend((properties.MARKER, name) for name in sorted(names))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._collected.update(ids)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "setup":
            self._reported.add(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not_run := self._collected - self._reported:
            add_suite_property(session.config, properties.TESTS_NOT_RUN, str(len(not_run)))


def add_suite_property(config: pytest.Config, name: str, value: str) -> None:
    """pytest's own way is a fixture, which does nothing under xdist or in an empty shard."""
    for plugin in config.pluginmanager.get_plugins():
        if hasattr(type(plugin), "add_global_property"):
            plugin.add_global_property(name, value)
