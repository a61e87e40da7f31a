"""CI events from JUnit files."""

from collections.abc import Iterator, Mapping

from goodstream.ci.junit.plans import disagreement
from goodstream.ci.junit.report import JUnitFile
from goodstream.ci.shard import check_shard
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_MESSAGE_BYTES

# The rest of a message is left for the other fields.
_PART_BYTES = MAX_MESSAGE_BYTES - 100_000
# A tag, a length and three doubles.
_BYTES_BESIDE_NAME = 28


def shard_events(
    flavor: str,
    files: Mapping[str, JUnitFile | None],
    context: EventBatch.CiShard,
    expected_shards: int | None = None,
) -> list[EventBatch.CiShard]:
    """The events for one flavor's files, by shard. Each fits in a message.

    A corrupt file, None, gives an event that keeps its run out of the baseline until that
    shard is run again.

    Raises:
        ValueError: the pipeline would reject them.
    """
    plans = [plan for file in files.values() if file for plan in file.plans]
    shards_disagree = disagreement(plans) is not None
    events = []
    for name, file in files.items():
        parts = list(_parts(file)) if file else [EventBatch.CiShard(corrupt=True)]
        shared = EventBatch.CiShard(
            flavor=flavor,
            name=name,
            expected_shards=expected_shards or _planned_shards(file),
            cut_short=shards_disagree or (file is not None and file.cut_short),
            last_part=len(parts) - 1,
        )
        for number, event in enumerate(parts):
            event.MergeFrom(context)
            event.MergeFrom(shared)
            event.part = number
            check_shard(event)
        events += parts
    return events


def _planned_shards(file: JUnitFile | None) -> int | None:
    """A file that holds several shards tells nothing of how many files there are."""
    return file.plans[0].shards if file and len(file.plans) == 1 else None


def _parts(file: JUnitFile) -> Iterator[EventBatch.CiShard]:
    part, room_bytes = EventBatch.CiShard(), _PART_BYTES
    has_split = all(result.split for result in file.passed.values())
    for test in sorted([*file.passed, *file.not_passed]):
        size_bytes = len(test.encode()) + _BYTES_BESIDE_NAME
        if size_bytes > room_bytes:
            yield part
            part, room_bytes = EventBatch.CiShard(), _PART_BYTES
        room_bytes -= size_bytes
        if test in file.passed:
            part.passed.append(test)
            part.passed_seconds.append(file.passed[test].seconds)
            if has_split and (split := file.passed[test].split):
                part.compile_seconds.append(split.compilation)
                part.fixture_seconds.append(split.shared_fixtures)
        else:
            part.not_passed.append(test)
    part.not_passed_compile_seconds, part.not_passed_fixture_seconds = file.not_passed_split
    yield part
