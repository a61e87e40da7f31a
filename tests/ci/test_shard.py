import math

import pytest

from goodstream.ci.junit.events import shard_events
from goodstream.ci.junit.report import JUnitFile, PassedTest
from goodstream.ci.runs import Run
from goodstream.ci.shard import check_shard
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_MESSAGE_BYTES
from support.ci import shard


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (shard(0, {}, flavor=""), "flavor"),
        (shard(0, {}, flavor="a::b"), "flavor"),
        (shard(0, {}, flavor="a:"), "flavor"),
        (shard(0, {}, flavor="a\nb"), "flavor"),
        (shard(0, {}, run_id=""), "run_id"),
        (shard(0, {}, name="x" * 201), "name"),
        (shard(0, {}, run_micros=2**62), "run_micros"),
        (shard(0, {}, read_micros=-1), "read_micros"),
        (shard(0, {}, expected_shards=-1), "expected_shards"),
        (shard(0, {}, attempt=10**6), "attempt"),
        (shard(0, {}, part=1), "part"),
        (shard(0, {"a": math.nan}), "passed_seconds"),
        (shard(0, {"a": math.inf}), "passed_seconds"),
        (shard(0, {"a": -1}), "passed_seconds"),
        (shard(0, {"": 1}), "test's name"),
        (shard(0, {"a": 1}, not_passed=["a"]), "twice"),
        (shard(0, {"a": 1}, corrupt=True), "corrupt"),
        (EventBatch.CiShard(flavor="f", run_id="1", name="1", passed=["a"]), "has 1 tests"),
    ],
)
def test_an_invalid_shard_gives_the_cause(event, cause):
    with pytest.raises(ValueError, match=cause):
        check_shard(event)


def test_a_big_shard_goes_in_parts_and_is_whole_only_with_all_of_them():
    passed = {f"{number}{'é' * 990}": PassedTest(2.0) for number in range(3_000)}
    report = JUnitFile(passed, frozenset({"skipped"}))

    events = shard_events("unit", {"1": report}, EventBatch.CiShard(run_id="7"))

    assert len(events) == 2
    assert all(EventBatch(ci_shard=event).ByteSize() < MAX_MESSAGE_BYTES for event in events)
    assert Run.of(events[1:]).why_incomplete(None) == "part of a report has not arrived"
    run = Run.of(events[::-1] * 2)
    assert run.why_incomplete(None) is None
    assert (run.total_seconds, len(run.tests)) == (6_000, 3_001)
