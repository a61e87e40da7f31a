"""What makes a CI event valid, and which ones may enter a baseline."""

from goodstream.common.formatting import has_control_characters
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import (
    MAX_NAME_CHARS,
    MAX_SHARDS,
    MAX_TEST_SECONDS,
    MAX_TIME_SECONDS,
    check_range,
)

MAX_TESTS = 200_000
MAX_TEST_NAME_CHARS = 1_000
MAX_ATTEMPT = 10_000
_MAX_PART = 1_000


def feeds_baseline(shard: EventBatch.CiShard) -> bool:
    if shard.HasField("enters_baseline"):
        return shard.enters_baseline
    # The rule of senders that have no settings for this.
    return (shard.github_event, shard.github_ref) in {("", ""), ("schedule", "refs/heads/main")}


def check_flavor(flavor: str) -> None:
    """Raises ValueError unless `<flavor>::<test>` can be split again at its first `::`."""
    if (
        not 1 <= len(flavor) <= MAX_NAME_CHARS
        or has_control_characters(flavor)
        or "::" in f"{flavor}:"
    ):
        raise ValueError(
            f"flavor {flavor!r:.60} must be 1 to {MAX_NAME_CHARS} printable characters, "
            "with no '::' and no ':' at the end"
        )


def check_shard(shard: EventBatch.CiShard) -> None:
    """Raises ValueError with the cause if the shard is invalid."""
    check_flavor(shard.flavor)
    for field, shortest in (("run_id", 1), ("name", 1), ("commit", 0), ("github_event", 0)):
        check_range(f"the length of {field}", len(getattr(shard, field)), shortest, MAX_NAME_CHARS)
    check_range("run_micros", shard.run_micros, 0, MAX_TIME_SECONDS * 10**6)
    check_range("read_micros", shard.read_micros, 0, MAX_TIME_SECONDS * 10**6)
    check_range("expected_shards", shard.expected_shards, 0, MAX_SHARDS)
    check_range("attempt", shard.attempt, 0, MAX_ATTEMPT)
    check_range("last_part", shard.last_part, 0, _MAX_PART)
    check_range("part", shard.part, 0, shard.last_part)
    _check_tests(shard)


def _check_tests(shard: EventBatch.CiShard) -> None:
    if len(shard.passed) != len(shard.passed_seconds):
        raise ValueError(
            f"passed has {len(shard.passed)} tests, but passed_seconds {len(shard.passed_seconds)}"
        )
    tests = [*shard.passed, *shard.not_passed]
    check_range("the number of tests", len(tests), 0, MAX_TESTS)
    if shard.corrupt and tests:
        raise ValueError("a shard marked corrupt cannot have tests")
    if len(set(tests)) != len(tests):
        raise ValueError("a test is listed twice")
    for test in tests:
        check_range("the length of a test's name", len(test), 1, MAX_TEST_NAME_CHARS)
    split_lengths = {len(shard.compile_seconds), len(shard.fixture_seconds)}
    if split_lengths not in ({0}, {len(shard.passed)}):
        raise ValueError("compile_seconds and fixture_seconds must be empty, or as long as passed")
    for field in "not_passed_compile_seconds", "not_passed_fixture_seconds":
        check_range(field, getattr(shard, field), 0, MAX_TEST_SECONDS * MAX_TESTS)
    for field in "passed_seconds", "compile_seconds", "fixture_seconds":
        for seconds in getattr(shard, field):
            check_range(field, seconds, 0, MAX_TEST_SECONDS)
