"""The reader of JSON logs: our event files, recorder entries and Cloud Logging exports."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from goodstream.accounting.events.gathered import JobEvent, Series
from goodstream.common.validate import check_allocation, check_event, check_job_name, check_version
from goodstream.ingest.log_entries import read_log_entry
from goodstream.ingest.logs.json_values import JsonValues
from goodstream.ingest.reader import LogError, Notes
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_STEP, MAX_TIME_SECONDS
from goodstream.storage import event_file
from goodstream.storage.entries import KIND_BY_TIME_KEY, STEP_KEY

Event = EventBatch.Event

_JSON_START = re.compile(r"""\s*(?:\{\s*["}]|\[\s*[{\]]|\d+\s*\n\s*\{)""")
_OUR_KEYS = re.compile(r'"(?:event_batch|(?:job|step|data_loading)_(?:start|end)_time)"\s*:')
# Nearly all entries are of these kinds, which have only a time and perhaps a step.
_SERIES_KEYS = ("step_start_time", "data_loading_start_time", "data_loading_end_time")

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
        values, lines = self._values.feed(text, is_last)
        self._values_allowed += len(text) // _LEAST_ENTRY_CHARS - len(values)
        if self._values_allowed < 0:
            raise LogError(f"{self._path}: its values are too short to be log entries")
        rest: Iterable[int]
        try:
            events, rest = _steps_and_loads(values)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            # Taken one by one, the entry that is wrong can be named.
            events, rest = [], range(len(values))
        for index in rest:
            try:
                found = _events_in(values[index], self._keep)
            except ValueError as error:
                raise LogError(f"{self._path}:{lines[index]}: {error}") from None
            if found is None:
                self._notes.skipped += 1
            else:
                events += found
        return events


def _steps_and_loads(values: list[Any]) -> tuple[list[JobEvent], list[int]]:
    """A short cut, several times faster, for most entries. Also gives the indices of the others."""
    by_key: dict[str, dict[object, list[Any]]] = {key: defaultdict(list) for key in _SERIES_KEYS}
    rest = []
    for index, value in enumerate(values):
        entry = value.get("jsonPayload", value)
        for key in _SERIES_KEYS:
            if key in entry:
                by_key[key][entry["job_name"]].append(entry)
                break
        else:
            rest.append(index)
    return [
        (check_job_name(job), _series(key, entries))
        for key, by_job in by_key.items()
        for job, entries in by_job.items()
    ], rest


def _series(time_key: str, entries: list[Any]) -> Series:
    seconds = _numbers([entry[time_key] for entry in entries], MAX_TIME_SECONDS)
    # Exactly as `to_ms` rounds an event's microseconds, so that a log and a stream agree.
    times_ms = [(round(each * 1e6) + 500) // 1000 for each in seconds]
    if (kind := KIND_BY_TIME_KEY[time_key]) != Event.STEP_START:
        return Series(kind, times_ms, [0] * len(entries))
    logged = _numbers([entry[STEP_KEY] for entry in entries], MAX_STEP)
    # Cloud Logging turns 5 into 5.0.
    steps = list(map(int, logged))
    if steps != logged:
        raise ValueError("a step is not a whole number")
    return Series(kind, times_ms, steps)


def _numbers(values: list[Any], most: int) -> list[float]:
    # Sorting what is in order already is the fastest way to the least and the greatest.
    ordered = sorted(values)
    if not set(map(type, values)) <= {int, float} or ordered[0] < 0 or ordered[-1] > most:
        raise ValueError("a value is out of range")
    return values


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
