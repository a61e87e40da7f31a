"""The reader of JSON logs: our event files, recorder entries and Cloud Logging exports."""

import re
from collections.abc import Callable
from pathlib import Path

from goodstream.accounting.events.gathered import JobEvent
from goodstream.common.validate import check_allocation, check_event, check_job_name, check_version
from goodstream.ingest.log_entries import read_log_entry
from goodstream.ingest.logs.json_values import JsonValues
from goodstream.ingest.reader import LogError, Notes
from goodstream.protos.events_pb2 import EventBatch
from goodstream.storage import event_file

Event = EventBatch.Event

_JSON_START = re.compile(r"""\s*(?:\{\s*["}]|\[\s*[{\]]|\d+\s*\n\s*\{)""")
_OUR_KEYS = re.compile(r'"(?:event_batch|(?:job|step|data_loading)_(?:start|end)_time)"\s*:')

# Values that are shorter on average, after so many, are an array of data. Each costs time.
_LEAST_ENTRY_CHARS = 8
_VALUES_ON_TRUST = 100_000


def is_json(head: str) -> bool:
    return _JSON_START.match(head) is not None


def has_our_entries(head: str) -> bool:
    return _OUR_KEYS.search(head) is not None


class JsonLog:
    """Raises LogError at the first line that is broken."""

    def __init__(
        self, path: Path, head: str, notes: Notes, keep: Callable[[EventBatch.Allocation], None]
    ) -> None:
        self._path, self._notes, self._keep = path, notes, keep
        self._values = JsonValues(path, head, notes.warn)
        self._values_allowed = _VALUES_ON_TRUST

    def feed(self, text: str, is_last: bool) -> list[JobEvent]:
        events, values = self._values.feed(text, is_last)
        self._values_allowed += len(text) // _LEAST_ENTRY_CHARS - len(values)
        if self._values_allowed < 0:
            raise LogError(f"{self._path}: its values are too short to be log entries")
        for line, value in values:
            try:
                found = _events_in(value, self._keep)
            except ValueError as error:
                raise LogError(f"{self._path}:{line}: {error}") from None
            if found is None:
                self._notes.skipped += 1
            else:
                events += found
        return events


def _events_in(
    value: object, keep: Callable[[EventBatch.Allocation], None]
) -> list[tuple[str, Event]] | None:
    """None if the value is not about a training job."""
    batch = event_file.parse_line(value) if isinstance(value, dict) else None
    if batch is None:
        found = read_log_entry(value)
        return None if found is None else [found]
    check_version(batch)
    if batch.HasField("ci_shard"):
        return None
    if batch.allocations:
        for allocation in batch.allocations:
            check_allocation(allocation)
            keep(allocation)
        return []
    job = check_job_name(batch.job)
    for event in batch.events:
        check_event(event)
        event.start_id = event.start_id or batch.start_id
    return [(job, event) for event in batch.events]
