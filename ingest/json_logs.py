"""The reader of JSON logs: our event files, recorder entries and Cloud Logging exports."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from goodstream.ingest.json_values import read_values
from goodstream.ingest.log_entries import read_log_entry
from goodstream.ingest.reader import BareEvent, JobEvent, LogError, Notes
from goodstream.ingest.validate import check_event, check_job_name, check_version
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_STEP, MAX_TIME_SECONDS
from goodstream.transport import event_file
from goodstream.transport.entries import KIND_BY_TIME_KEY, STEP_KEY

Event = EventBatch.Event

_STEP_START = Event.STEP_START
# Comparing two floats is quicker than comparing a float with an int.
_MAX_SECONDS = float(MAX_TIME_SECONDS)
_FREQUENT_KINDS = [
    (key, kind)
    for key, kind in KIND_BY_TIME_KEY.items()
    if kind in (Event.STEP_START, Event.DATA_LOADING_START, Event.DATA_LOADING_END)
]


def read_json_log(path: Path, notes: Notes) -> Iterator[JobEvent]:
    """Raises LogError at the first line that is broken."""
    checked_jobs: set[str] = set()
    for line, value in read_values(path, notes.warn):
        if found := _frequent_event(value, checked_jobs):
            yield found
            continue
        try:
            events = _events_in(value)
        except ValueError as error:
            raise LogError(f"{path}:{line}: {error}") from None
        if events is None:
            notes.skipped += 1
        else:
            checked_jobs.update(job for job, _ in events[:1])
            yield from events


def _frequent_event(value: Any, checked_jobs: set[str]) -> tuple[str, BareEvent] | None:
    """A short cut, several times faster, for a well-formed step or load of a known job."""
    try:
        entry = value.get("jsonPayload", value)
        job = entry["job_name"]
        if job not in checked_jobs:
            return None
        for key, kind in _FREQUENT_KINDS:
            if key in entry:
                seconds, step = entry[key], entry[STEP_KEY] if kind == _STEP_START else 0
                if type(seconds) is not float or not 0.0 <= seconds <= _MAX_SECONDS:
                    return None
                if type(step) is not int or not 0 <= step <= MAX_STEP:
                    return None
                return job, (kind, round(seconds * 1e6), step)
    except (AttributeError, KeyError, TypeError):
        pass
    return None


def _events_in(value: object) -> list[tuple[str, Event]] | None:
    """None if the value is not about a training job."""
    batch = event_file.parse_line(value) if isinstance(value, dict) else None
    if batch is None:
        found = read_log_entry(value)
        return None if found is None else [found]
    check_version(batch)
    if batch.HasField("ci_shard"):
        return None
    job = check_job_name(batch.job)
    for event in batch.events:
        check_event(event)
        event.start_id = event.start_id or batch.start_id
    return [(job, event) for event in batch.events]
