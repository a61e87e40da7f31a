"""The pytest plugin's options. Every pytest run loads this file, so the work is imported on use."""

import re
from argparse import ArgumentTypeError

import pytest

from goodstream.protos.limits import MAX_SHARDS


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("goodstream", "goodstream: shards of equal duration")
    group.addoption(
        "--goodstream-shard",
        metavar="K/N",
        type=_shard,
        help="Run shard K of N, counted from 1. Tests that belong together stay together.",
    )
    group.addoption(
        "--goodstream-durations",
        metavar="FILE",
        help="A goodstream or MaxText baseline, or pytest-split's .test_durations. "
        "Every shard needs the same file. Default: all tests weigh the same.",
    )
    group.addoption(
        "--goodstream-flavor",
        metavar="FLAVOR",
        help="The baseline's flavor to read. Default: the one that has most of the tests.",
    )
    group.addoption(
        "--goodstream-cut-classes",
        action="store_true",
        help="Spread a class over shards if it takes longer than one shard's fair share.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("xmlpath", None):
        from goodstream.ci.plugin.report import ReportWriter
        from goodstream.ci.plugin.timing import TimeSplitter

        config.pluginmanager.register(ReportWriter(), "goodstream-report")
        config.pluginmanager.register(TimeSplitter(config), "goodstream-timing")
    if config.getoption("goodstream_shard"):
        from goodstream.ci.plugin.shard import ShardSelector

        config.pluginmanager.register(ShardSelector(config), "goodstream-shard")


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise ArgumentTypeError(
            f"{text!r:.40} must be K/N, such as 2/4, with 1 <= K <= N <= {MAX_SHARDS}"
        )
    return int(match[1]), int(match[2])
