"""What a tick or a heartbeat hands to the sinks."""

from goodstream.protos.health_pb2 import Health
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import Report
from goodstream.protos.suite_pb2 import SuiteSnapshot

# The message keeps its name, which is part of the coders that an update of a job must match.
TickResult = Report


def snapshot_in(result: TickResult) -> JobSnapshot | SuiteSnapshot | Health:
    if result.HasField("job"):
        return result.job
    return result.suite if result.HasField("suite") else result.health
