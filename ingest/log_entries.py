"""Recorder and Orbax entries, bare or inside a Cloud Logging `LogEntry`."""

from goodstream.common.validate import check_event, check_job_name
from goodstream.protos.events_pb2 import EventBatch
from goodstream.storage.entries import event_from_entry


def read_log_entry(value: object) -> tuple[str, EventBatch.Event] | None:
    """The job and the event in a JSON value, or None if the entry is not one of ours.

    Raises:
        ValueError: it is ours, but cannot be used.
    """
    entry = value.get("jsonPayload", value) if isinstance(value, dict) else None
    if not isinstance(entry, dict) or (event := event_from_entry(entry)) is None:
        return None
    check_event(event)
    return check_job_name(entry.get("job_name")), event
