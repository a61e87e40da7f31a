"""A short cut, many times faster, for the steps and loads that are nearly all of a JSON log."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import floor
from typing import Annotated, Any

import msgspec

from goodstream.accounting.events.gathered import JobEvent, Series
from goodstream.common.validate import check_job_name
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_STEP, MAX_TIME_SECONDS

Event = EventBatch.Event

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_TIME_SECONDS)]
# Cloud Logging turns 5 into 5.0.
_Step = (
    Annotated[int, msgspec.Meta(ge=0, le=MAX_STEP)]
    | Annotated[float, msgspec.Meta(ge=0, le=MAX_STEP, multiple_of=1)]
)
_ABSENT = -1.0


class _Entry(msgspec.Struct, gc=False):
    """The keys that a step or a load has, bare or inside a Cloud Logging `LogEntry`."""

    job_name: Any = None
    step_count: _Step = _ABSENT
    step_start_time: _Seconds = _ABSENT
    data_loading_start_time: _Seconds = _ABSENT
    data_loading_end_time: _Seconds = _ABSENT
    payload: "_Entry | msgspec.UnsetType" = msgspec.field(default=msgspec.UNSET, name="jsonPayload")


_decode = msgspec.json.Decoder(_Entry).decode


def series_in_lines(lines: list[str]) -> tuple[list[JobEvent], Sequence[int]]:
    """The steps and loads, and the indices of the lines that are left."""
    return _series_if_valid(lambda: list(map(_decode, lines)), len(lines))


def series_in_values(values: list[Any]) -> tuple[list[JobEvent], Sequence[int]]:
    """Likewise, for JSON that has been parsed."""
    return _series_if_valid(lambda: msgspec.convert(values, list[_Entry]), len(values))


def _series_if_valid(
    entries: Callable[[], list[_Entry]], count: int
) -> tuple[list[JobEvent], Sequence[int]]:
    try:
        return _series(entries())
    except (msgspec.DecodeError, RecursionError, TypeError, ValueError):
        # Taken one by one, the entry that is wrong can be named.
        return [], range(count)


def _series(entries: list[_Entry]) -> tuple[list[JobEvent], list[int]]:
    steps: dict[object, list[_Entry]] = defaultdict(list)
    load_starts: dict[object, list[float]] = defaultdict(list)
    load_ends: dict[object, list[float]] = defaultdict(list)
    rest = []
    for index, entry in enumerate(entries):
        entry = entry.payload or entry
        if entry.step_start_time != _ABSENT:
            steps[entry.job_name].append(entry)
        elif entry.data_loading_start_time != _ABSENT:
            load_starts[entry.job_name].append(entry.data_loading_start_time)
        elif entry.data_loading_end_time != _ABSENT:
            load_ends[entry.job_name].append(entry.data_loading_end_time)
        else:
            rest.append(index)
    found = [(job, _steps(own)) for job, own in steps.items()]
    for kind, loads in (Event.DATA_LOADING_START, load_starts), (Event.DATA_LOADING_END, load_ends):
        found += [(job, Series(kind, _to_ms(own), [0] * len(own))) for job, own in loads.items()]
    return [(check_job_name(job), series) for job, series in found], rest


def _steps(entries: list[_Entry]) -> Series:
    numbers: list[Any] = [entry.step_count for entry in entries]
    # The sum is the quickest way to see whether any is a float.
    if isinstance(sum(numbers), float):
        if _ABSENT in numbers:
            raise ValueError("a step has no number")
        numbers = list(map(int, numbers))
    return Series(Event.STEP_START, _to_ms([each.step_start_time for each in entries]), numbers)


def _to_ms(seconds: list[float]) -> list[int]:
    """As rounding to microseconds and then by `to_ms` does, so that a log and a stream agree."""
    return [floor((each * 1e6 + 500.5) / 1000) for each in seconds]
