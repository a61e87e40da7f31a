"""The tick's policy. Each case differs from an ordinary tick of a running job, due at 1,000 s."""

import math

import pytest

from goodstream.pipeline.settings import Settings
from goodstream.pipeline.tick import Decision, Finding, decide
from goodstream.protos.stream_pb2 import KeyProgress

ORDINARY = {
    "now": 1_001,
    "grace_seconds": 60,
    # The progress: the tick is as of 940 s, and the newest batch came after that.
    "fired_seconds": 941,
    "newest_published_seconds": 990,
    "backed_up_seconds": 880,
    "needs_backup": True,
    "stopped_before": False,
    # What the account found.
    "stopped": False,
    "idle": False,
}
SILENT = {"newest_published_seconds": 900}
DOWN = {**SILENT, "stopped": True}

# fmt: off
CASES = {
    # name: (what differs, publish, back up, last, the next tick comes after)
    "ordinary": ({}, True, False, False, 1_000),
    "five minutes since the backup": ({"backed_up_seconds": 700}, True, True, False, 1_000),
    "nothing new to back up": (
        {"backed_up_seconds": 700, "needs_backup": False}, True, False, False, 1_000),
    "five minutes behind the clock": ({"now": 1_300}, True, False, False, 1_000),
    "further behind, as in a backlog": ({"now": 1_301}, False, False, False, 1_301),
    "a little ahead of the clock": ({"now": 970, "fired_seconds": 910}, True, False, False, 1_000),
    "further ahead, as in a drain": ({"now": 969}, False, True, True, 1_000),
    "ahead by over half a short grace": (
        {"now": 994, "grace_seconds": 10}, False, True, True, 1_000),
    "finished": ({**SILENT, "idle": True}, True, True, True, 1_000),
    "finished, but the grace hides a batch": ({"idle": True}, True, False, False, 1_000),
    "finished, in a backlog": ({**SILENT, "idle": True, "now": 2_000}, False, False, False, 2_000),
    "newly down": (DOWN, True, False, False, 1_000),
    "newly down, right after the last tick": (
        {**DOWN, "fired_seconds": 1_000}, False, False, False, 1_000),
    "newly down, first after a backlog": (
        {**DOWN, "fired_seconds": math.inf}, False, False, False, 1_000),
    "still down, right after the last tick": (
        {**DOWN, "fired_seconds": 1_000, "stopped_before": True}, True, False, False, 1_000),
    "newly stalled in a rush, while batches arrive": (
        {"stopped": True, "fired_seconds": 1_000}, True, False, False, 1_000),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_the_decision(name):
    changes, *expected = CASES[name]
    case = ORDINARY | changes
    now, settings = case.pop("now"), Settings("bucket", grace_seconds=case.pop("grace_seconds"))
    finding = Finding(stopped=case.pop("stopped"), idle=case.pop("idle"), backup_seconds=300)
    progress = KeyProgress(due_ms=1_000_000, stopped=case.pop("stopped_before"), **case)
    assert decide(progress, now, finding, settings) == Decision(*expected)
