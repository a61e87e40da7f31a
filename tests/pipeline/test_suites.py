import json

import pytest

from goodstream.accounting.options import AccountOptions
from goodstream.pipeline.suites import SuiteHistory
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.suite_pb2 import SuiteFigures
from support.ci import DAY, HOUR, START, shard


def suite(*events, stored=None):
    history = SuiteHistory("unit", AccountOptions(), stored)
    for event in events:
        history.add(EventBatch(ci_shard=event))
    return history


def test_figures_slide_over_the_windows():
    history = suite(*(shard(4 * run, {"a": 100, "b": run**2}) for run in range(21)))

    windows = history.tick(START + 80 * HOUR).windows

    assert [windows[size].runs for size in sorted(windows)] == [1, 6, 18, 21]
    # The last day holds runs 15 to 20: 325, 356, 389, 424, 461 and 500 s.
    assert windows[DAY] == SuiteFigures(
        runs=6, last_seconds=500, mean_seconds=2455 / 6, median_seconds=406.5, p95_seconds=500
    )
    assert windows[5 * DAY].p95_seconds == 461  # the 20th of 21
    assert history.tick(START + 81 * HOUR).windows[HOUR] == SuiteFigures(runs=0)


def test_a_run_waits_in_the_baseline_for_its_other_shard():
    first = suite(shard(0, {"a": 1}, "1", expected_shards=2))
    assert first.tick(START).windows[HOUR] == SuiteFigures(incomplete_runs=1)

    second = suite(shard(0, {"b": 2}, "2", expected_shards=2), stored=first.dump())

    for history in (second, suite(stored=second.dump())):
        figures = history.tick(START).windows[HOUR]
        assert (figures.runs, figures.incomplete_runs, figures.last_seconds) == (1, 0, 3)


def test_ticks_repeats_and_pull_requests_leave_the_bytes_alone():
    event = shard(0, {"a": 1})
    stored = suite(event).dump()
    pull_request = shard(1, {"a": 9}, github_event="pull_request", github_ref="refs/pull/1/merge")

    history = suite(event, pull_request, stored=stored)

    assert history.tick(START + 30 * DAY).last_run_at == START
    assert history.dump() == stored


def test_it_is_silent_before_the_first_run_and_idle_once_the_windows_are_empty():
    history = suite(shard(0, {"a": 1}))
    assert history.tick(START - 1) is None
    idle = [history.is_idle(START + offset) for offset in (-1, 5 * DAY - 1, 5 * DAY)]
    assert idle == [False, False, True]


def test_it_continues_from_a_plain_maxtext_file():
    plain = b'{"unit::a": 10, "gpu::a": 99}'
    assert suite(stored=plain).tick(START) is None

    history = suite(shard(0, {"a": 20}), stored=plain)

    assert json.loads(history.dump())["unit::a"] == 15
    assert history.tick(START).windows[5 * DAY].runs == 1


def test_an_unreadable_baseline_is_refused_at_once():
    with pytest.raises(ValueError, match="not JSON"):
        suite(stored=b"{")


def test_short_windows_leave_the_gate_its_five_days():
    history = SuiteHistory("unit", AccountOptions(windows_seconds=(HOUR,)))
    for run in range(30):
        history.add(EventBatch(ci_shard=shard(4 * run, {"a": 1})))
    assert len(json.loads(history.dump())["goodstream"]["flavors"]["unit"]["runs"]) == 30
