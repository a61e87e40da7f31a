"""The reader of JSON logs: our event files, recorder entries and Cloud Logging exports."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from goodstream.accounting.events.gathered import JobEvent, Series
from goodstream.common.validate import check_event, check_job_name, check_version
from goodstream.ingest.log_entries import read_log_entry
from goodstream.ingest.logs.json_values import JsonValues, Values
from goodstream.ingest.reader import LogError, Notes
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_STEP, MAX_TIME_SECONDS
from goodstream.storage import event_file
from goodstream.storage.entries import KIND_BY_TIME_KEY, STEP_KEY

Event = EventBatch.Event

_JSON_START = re.compile(r"""\s*(?:\{\s*["}]|\[\s*[{\]]|\d+\s*\n\s*\{)""")
_OUR_KEYS = re.compile(r'"(?:event_batch|(?:job|step|data_loading)_(?:start|end)_time)"\s*:')
_KEY_BY_KIND = {kind: key for key, kind in KIND_BY_TIME_KEY.items()}
_STEP_TIME = _KEY_BY_KIND[Event.STEP_START]
_LOAD_START_TIME = _KEY_BY_KIND[Event.DATA_LOADING_START]
_LOAD_END_TIME = _KEY_BY_KIND[Event.DATA_LOADING_END]

# Values that are shorter on average, after so many, are an array of data. Each costs time.
_LEAST_ENTRY_CHARS = 8
_VALUES_ON_TRUST = 100_000


def is_json(head: str) -> bool:
    return _JSON_START.match(head) is not None


def has_our_entries(head: str) -> bool:
    return _OUR_KEYS.search(head) is not None


class JsonLog:
    """Raises LogError at the first line that is broken."""

    def __init__(self, path: Path, notes: Notes) -> None:
        self._path, self._notes = path, notes
        self._values = JsonValues(path, notes.warn)
        self._values_allowed = _VALUES_ON_TRUST

    def feed(self, text: str) -> Iterator[JobEvent]:
        self._values_allowed += len(text) // _LEAST_ENTRY_CHARS
        for values in self._values.feed(text):
            yield from self._events(values)

    def finish(self) -> Iterator[JobEvent]:
        for values in self._values.finish():
            yield from self._events(values)

    def _events(self, parsed: Values) -> Iterator[JobEvent]:
        self._values_allowed -= len(parsed.values)
        if self._values_allowed < 0:
            raise LogError(f"{self._path}: its values are too short to be log entries")
        rest: Iterable[int]
        try:
            series, rest = _steps_and_loads(parsed.values)
        except (AttributeError, KeyError, TypeError, ValueError):
            # Taken one by one, the entry that is wrong can be named.
            series, rest = [], range(len(parsed.values))
        yield from series
        for index in rest:
            try:
                events = _events_in(parsed.values[index])
            except ValueError as error:
                raise LogError(f"{self._path}:{parsed.lines[index]}: {error}") from None
            if events is None:
                self._notes.skipped += 1
            else:
                yield from events


def _steps_and_loads(values: list[Any]) -> tuple[list[JobEvent], list[int]]:
    """A short cut, several times faster, for most entries. Also gives the indices of the others."""
    steps: dict[object, list[Any]] = defaultdict(list)
    load_starts: dict[object, list[Any]] = defaultdict(list)
    load_ends: dict[object, list[Any]] = defaultdict(list)
    rest = []
    for index, value in enumerate(values):
        entry = value.get("jsonPayload", value)
        if _STEP_TIME in entry:
            steps[entry["job_name"]].append(entry)
        elif _LOAD_START_TIME in entry:
            load_starts[entry["job_name"]].append(entry)
        elif _LOAD_END_TIME in entry:
            load_ends[entry["job_name"]].append(entry)
        else:
            rest.append(index)
    series: list[JobEvent] = [
        (check_job_name(job), _series(key, entries))
        for key, by_job in (
            (_STEP_TIME, steps),
            (_LOAD_START_TIME, load_starts),
            (_LOAD_END_TIME, load_ends),
        )
        for job, entries in by_job.items()
    ]
    return series, rest


def _series(time_key: str, entries: list[Any]) -> Series:
    seconds = _numbers([entry[time_key] for entry in entries], MAX_TIME_SECONDS)
    # Exactly as `to_ms` rounds an event's microseconds, so that a log and a stream agree.
    times_ms = [(round(each * 1e6) + 500) // 1000 for each in seconds]
    if time_key != _STEP_TIME:
        return Series(KIND_BY_TIME_KEY[time_key], times_ms, [0] * len(entries))
    logged = _numbers([entry[STEP_KEY] for entry in entries], MAX_STEP)
    # Cloud Logging turns 5 into 5.0.
    steps = list(map(int, logged))
    if steps != logged:
        raise ValueError("a step is not a whole number")
    return Series(Event.STEP_START, times_ms, steps)


def _numbers(values: list[Any], most: int) -> list[float]:
    # Sorting what is in order already is the fastest way to the least and the greatest.
    ordered = sorted(values)
    if not set(map(type, values)) <= {int, float} or ordered[0] < 0 or ordered[-1] > most:
        raise ValueError("a value is out of range")
    return values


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
