"""The JSON objects in the bucket: a job's snapshot, a flavor's, and the pipeline's heartbeat.

This is the one place that writes and parses them.
"""

from typing import TypeVar

import orjson
from google.protobuf import json_format

from goodstream.accounting.states import State
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.accounting.windows.figures import charge
from goodstream.common.as_json import from_dict, to_dict
from goodstream.protos import versions
from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import BucketObject
from goodstream.protos.suite_pb2 import SuiteSnapshot
from goodstream.storage import layout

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
        snapshot = from_dict(kind, document)
    except json_format.ParseError as error:
        raise ValueError(str(error)) from None
    if isinstance(snapshot, JobSnapshot) and not snapshot.cumulative.HasField("chip_hours"):
        _add_chip_hours(snapshot)
    return snapshot


def _add_chip_hours(snapshot: JobSnapshot) -> None:
    """To a snapshot from before it had them. It knows only the job's newest number of chips."""
    chips, is_down = snapshot.settings.chips, snapshot.state in (State.DOWN, State.FAILED)
    silence = min(snapshot.as_of - snapshot.last_event_at, ABANDON_MS / 1_000) if is_down else 0
    for figures in snapshot.cumulative, *snapshot.windows.values():
        productive = figures.productive_seconds
        charge(figures, chips, max(figures.elapsed_seconds - silence, productive), productive)
    for run in snapshot.earlier_runs:
        charge(run, chips, run.elapsed_seconds, run.elapsed_seconds * run.goodput_percent / 100)
