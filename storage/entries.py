"""Events from the dictionaries that ml-goodput-measurement's recorder and Orbax write."""

from collections.abc import Mapping
from typing import Any

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_SPAN_SECONDS, MAX_STEP, MAX_TIME_SECONDS

Event = EventBatch.Event

# A recorder entry is known by the key that holds its time.
KIND_BY_TIME_KEY = {
    "job_start_time": Event.JOB_START,
    "job_end_time": Event.JOB_END,
    "step_start_time": Event.STEP_START,
    "tpu_init_start_time": Event.TPU_INIT_START,
    "tpu_init_end_time": Event.TPU_INIT_END,
    "training_prep_start_time": Event.TRAINING_PREP_START,
    "training_prep_end_time": Event.TRAINING_PREP_END,
    "data_loading_start_time": Event.DATA_LOADING_START,
    "data_loading_end_time": Event.DATA_LOADING_END,
    "custom_badput_event_start_time": Event.CUSTOM_START,
    "custom_badput_event_end_time": Event.CUSTOM_END,
    "elastic_wait_start_time": Event.ELASTIC_WAIT_START,
    "elastic_wait_end_time": Event.ELASTIC_WAIT_END,
    "elastic_reinit_start_time": Event.ELASTIC_REINIT_START,
    "elastic_reinit_end_time": Event.ELASTIC_REINIT_END,
    "elastic_slice_counts_timestamp": Event.SLICE_COUNTS,
}
_NAME_KEY_BY_KIND = {
    Event.CUSTOM_START: "custom_badput_event_type",
    Event.CUSTOM_END: "custom_badput_event_type",
    Event.ELASTIC_WAIT_START: "elastic_wait_event_type",
    Event.ELASTIC_WAIT_END: "elastic_wait_event_type",
}
# Orbax's `event_type`, with the prefix of the start and duration that cover the whole pause.
_CHECKPOINTS = {
    "save": (Event.CHECKPOINT_SAVE, "checkpoint_manager_blocking"),
    "restore": (Event.CHECKPOINT_RESTORE, "checkpoint_manager"),
    "emergency_restore": (Event.CHECKPOINT_RESTORE, "checkpoint_manager"),
}
_MAX_SLICES = 1_000_000


def event_from_entry(entry: Mapping[str, Any]) -> Event | None:
    """The entry's event, or None if it is no recorder or Orbax entry.

    Raises:
        ValueError: it is one, but a value is missing or out of range.
    """
    for key in entry:
        if key in KIND_BY_TIME_KEY:
            return _recorder_event(entry, key)
    return _checkpoint_event(entry)


def _recorder_event(entry: Mapping[str, Any], time_key: str) -> Event:
    kind = KIND_BY_TIME_KEY[time_key]
    event = Event(kind=kind, time_micros=_micros(entry, time_key, MAX_TIME_SECONDS))
    if kind == Event.STEP_START:
        event.step = _whole(entry, "step_count", MAX_STEP)
    elif kind in _NAME_KEY_BY_KIND:
        event.name = str(entry.get(_NAME_KEY_BY_KIND[kind]) or "unknown")
    elif kind == Event.SLICE_COUNTS:
        event.slices.active = _whole(entry, "active_slices", _MAX_SLICES)
        event.slices.available = _whole(entry, "available_slices", _MAX_SLICES)
        event.slices.total = _whole(entry, "total_slices", _MAX_SLICES)
    return event


def _checkpoint_event(entry: Mapping[str, Any]) -> Event | None:
    event_type = str(entry.get("event_type"))
    if event_type not in _CHECKPOINTS:
        return None
    kind, prefix = _CHECKPOINTS[event_type]
    if entry.get(f"{prefix}_start_time") is None:
        return None
    return Event(
        kind=kind,
        time_micros=_micros(entry, f"{prefix}_start_time", MAX_TIME_SECONDS),
        step=0 if entry.get("step") is None else _whole(entry, "step", MAX_STEP),
        checkpoint=EventBatch.Checkpoint(
            blocking_micros=_micros(entry, f"{prefix}_duration_secs", MAX_SPAN_SECONDS),
            synchronous=bool(entry.get("synchronous")),
            emergency=event_type == "emergency_restore",
        ),
    )


def _number(entry: Mapping[str, Any], key: str, most: int) -> float:
    value = entry.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
        raise ValueError(f"{key} must be a number from 0 to {most}, not {value!r:.60}")
    return value


def _micros(entry: Mapping[str, Any], key: str, most_seconds: int) -> int:
    return round(_number(entry, key, most_seconds) * 1e6)


def _whole(entry: Mapping[str, Any], key: str, most: int) -> int:
    """Cloud Logging turns 5 into 5.0."""
    value = _number(entry, key, most)
    if value != int(value):
        raise ValueError(f"{key} must be a whole number, not {value!r}")
    return int(value)
