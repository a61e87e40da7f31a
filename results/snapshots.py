"""The JSON objects in the bucket: a job's snapshot, a flavor's, and the pipeline's heartbeat.

This is the one place that writes and parses them.
"""

from typing import TypeVar

import orjson
from google.protobuf import json_format

from goodstream.protos import versions
from goodstream.protos.as_json import from_dict, to_dict
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import BucketObject
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.transport import layout

Snapshot = TypeVar("Snapshot", JobSnapshot, SuiteSnapshot, Health)

_NEWEST_VERSIONS = {
    JobSnapshot: versions.SNAPSHOT_VERSION,
    SuiteSnapshot: versions.SUITE_SNAPSHOT_VERSION,
    Health: versions.HEALTH_VERSION,
}


def snapshot_object(snapshot: JobSnapshot | SuiteSnapshot | Health) -> BucketObject:
    if isinstance(snapshot, JobSnapshot):
        name = layout.job_snapshot(snapshot.job)
    elif isinstance(snapshot, SuiteSnapshot):
        name = layout.suite_snapshot(snapshot.flavor)
    else:
        name = layout.HEALTH
    data = orjson.dumps(to_dict(snapshot), option=orjson.OPT_APPEND_NEWLINE)
    return BucketObject(name=name, data=data, stamp_seconds=snapshot.as_of)


def parse_snapshot(kind: type[Snapshot], data: bytes) -> Snapshot:
    """Raises ValueError if the object is damaged, or of a newer version."""
    document = orjson.loads(data)
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    versions.require_version("it", document.get("version"), _NEWEST_VERSIONS[kind])
    try:
        return from_dict(kind, document)
    except json_format.ParseError as error:
        raise ValueError(str(error)) from None
