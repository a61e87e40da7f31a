"""The recorder that a training loop calls, and the logger that Orbax calls."""

import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import datetime
from threading import get_ident
from typing import Any, SupportsFloat

from goodstream.common.formatting import cut_name
from goodstream.protos.limits import (
    MAX_RANK,
    MAX_SPAN_SECONDS,
    MAX_STEP,
    MAX_TIME_SECONDS,
    check_range,
)
from goodstream.storage.entries import KIND_BY_TIME_KEY, event_from_entry
from goodstream.trainers.checkpoint_timer import CheckpointTimer
from goodstream.trainers.events import Event, Kind
from goodstream.trainers.identity.rank import own_host
from goodstream.trainers.job import Job
from goodstream.trainers.log import warn_once

# Looking these up on the message class takes longer than the rest of recording a step.
_STEP_START = Event.STEP_START
_STEP_DISPATCHED = Event.STEP_DISPATCHED
_DATA_LOADING_START = Event.DATA_LOADING_START
_DATA_LOADING_END = Event.DATA_LOADING_END


class GoodputRecorder:
    """Has the methods of ml-goodput-measurement's GoodputRecorder and ElasticGoodputRecorder.

    `create_goodput_recorder` and `goodput_job` make one. A bad value never raises: a bad time
    becomes the present, any other drops its event, and there is one warning. Only `flush` and
    `record_job_end_time` wait. Without a job, as when recording is off, it does nothing.
    """

    def __init__(self, job: Job | None) -> None:
        if not isinstance(job, Job | None):
            raise TypeError("get a recorder from goodput_job or create_goodput_recorder")
        self._job = job

    def flush(self, timeout_s: float | None = None) -> bool:
        """Waits until what was recorded is delivered, by default for the flush timeout at most."""
        if self._job is None:
            return True
        if not isinstance(timeout_s, int | float) or not timeout_s <= MAX_TIME_SECONDS:
            timeout_s = self._job.flush_timeout_seconds
        self._job.rank_times.send_ended()
        return self._job.sender.flush(timeout_s)

    def record_job_start_time(self, start_time: datetime | None = None) -> None:
        if self._job is not None:
            self._job.start(_micros(self._job, start_time))

    def record_job_end_time(self, end_time: datetime | None = None) -> None:
        """Also flushes. While an exception propagates, as in `finally`, it records a failure."""
        if self._job is not None:
            self._job.end(None if end_time is None else _micros(self._job, end_time))

    def record_step_start_time(self, step: int, start_time: datetime | None = None) -> None:
        job = self._job
        if job is None:
            return
        number = step if type(step) is int and 0 <= step <= MAX_STEP else _step_number(job, step)
        if number is not None:
            job.loaded_micros = 0
            job.progress += 1
            job.step, job.step_micros = number, _micros(job, start_time)
            job.sender.add(_STEP_START, job.step_micros, number)
            if not job.has_stepped:
                job.first_step()
            job.rank_timer.step_began()

    def record_step_result(self, step: int, value: object) -> None:
        """Says that the step is done when `value` is ready. Call it right after the step's call.

        `value` is best the loss: a JAX array or pytree, or a torch tensor. Anything else is ready
        now. This never waits, and lets go of the value once it is ready. A scalar, or a dict's
        "loss", is taken for the loss: steps are DIVERGED while it stays NaN or infinite.
        """
        job = self._job
        if job is None:
            return
        number = step if type(step) is int and 0 <= step <= MAX_STEP else _step_number(job, step)
        if number is None:
            return
        if job.loaded_micros:
            job.sender.add(_STEP_DISPATCHED, job.loaded_micros, number)
        job.rank_timer.result_came(value)
        try:
            job.clock.watch(number, job.step_micros or _micros(job, None), value)
        except Exception as error:
            job.sender.warn_once("result", f"cannot time a step's result: {error!r}")

    def record_rank_time(
        self,
        step: int,
        rank: int,
        seconds: float,
        host: str | None = None,
        data_seconds: float = 0.0,
    ) -> None:
        """Says how long a rank worked by itself in a step, without its waits for the other ranks.

        Each rank may call it for itself, or one for all. `data_seconds` is the part of `seconds` in
        which the rank waited for data. `host` is this one by default, if the rank is this process.
        """
        job = self._job
        if job is None or (number := _step_number(job, step)) is None:
            return
        try:
            rank, seconds, data_seconds = int(rank), float(seconds), float(data_seconds)
            check_range("the rank", rank, 0, MAX_RANK)
            check_range("the seconds", seconds, 0, MAX_SPAN_SECONDS)
            data_micros = round(1e6 * min(max(data_seconds, 0), seconds))
            host = _text(host) if host else own_host(rank)
            time_micros = job.step_micros or _micros(job, None)
            job.rank_times.are_given = True
            job.rank_times.add(time_micros, number, rank, host, round(1e6 * seconds), data_micros)
        except Exception as error:
            job.sender.warn_once("rank", f"ignoring a rank's time: {error}")

    def record_preemption(self) -> None:
        """Says that the job was told to stop, so that its end is no success. Safe in a handler."""
        if self._job is not None:
            self._job.note_preemption()

    def saving(self, step: int) -> AbstractContextManager[None]:
        """Records the block as one save, however many files it writes and with whatever library.

        If the block raises, no checkpoint is counted and its time is the custom event
        `failed_save`. On another thread than the loop's, a save counts but takes no time.
        """
        number = None if self._job is None else _step_number(self._job, step)
        return CheckpointTimer(self._job, Event.CHECKPOINT_SAVE, number or 0)

    def restoring(self) -> AbstractContextManager[None]:
        """Records the block as one restore."""
        return CheckpointTimer(self._job, Event.CHECKPOINT_RESTORE)

    def record_data_loading_start_time(self, start_time: datetime | None = None) -> None:
        job = self._job
        if job is not None:
            time_micros = _micros(job, start_time)
            job.sender.add(_DATA_LOADING_START, time_micros)
            if get_ident() == job.training_thread:
                job.load_began_micros = time_micros
                job.rank_timer.load_changed(time_micros)
                if job.has_stepped and start_time is None and not job.clock.has_results:
                    job.waits.load_began(time_micros)

    def record_data_loading_end_time(self, end_time: datetime | None = None) -> None:
        job = self._job
        if job is not None:
            time_micros = _micros(job, end_time)
            job.sender.add(_DATA_LOADING_END, time_micros)
            if get_ident() == job.training_thread:
                job.loaded_micros = time_micros
                job.load_began_micros = 0
                job.rank_timer.load_changed(time_micros)
                is_unmeasured = end_time is None and not job.clock.has_results
                if is_unmeasured and job.waits.load_ended(time_micros):
                    job.settings.set_measures_waits(job.waits.are_measured)

    def record_tpu_init_start_time(self, start_time: datetime | None = None) -> None:
        self._record_phase(Event.TPU_INIT_START, start_time)

    def record_tpu_init_end_time(self, end_time: datetime | None = None) -> None:
        self._record_phase(Event.TPU_INIT_END, end_time)

    def record_training_preparation_start_time(self, start_time: datetime | None = None) -> None:
        self._record_phase(Event.TRAINING_PREP_START, start_time)

    def record_training_preparation_end_time(self, end_time: datetime | None = None) -> None:
        self._record_phase(Event.TRAINING_PREP_END, end_time)

    def record_custom_badput_event_start_time(
        self, start_time: datetime | None = None, custom_badput_event_type: str = "unknown"
    ) -> None:
        self._record_named(Event.CUSTOM_START, start_time, custom_badput_event_type)

    def record_custom_badput_event_end_time(
        self, end_time: datetime | None = None, custom_badput_event_type: str = "unknown"
    ) -> None:
        self._record_named(Event.CUSTOM_END, end_time, custom_badput_event_type)

    def record_elastic_wait_start_time(
        self, event_type: str, start_time: datetime | None = None
    ) -> None:
        self._record_named(Event.ELASTIC_WAIT_START, start_time, event_type)

    def record_elastic_wait_end_time(
        self, event_type: str, end_time: datetime | None = None
    ) -> None:
        self._record_named(Event.ELASTIC_WAIT_END, end_time, event_type)

    def record_elastic_reinit_start_time(self, start_time: datetime | None = None) -> None:
        self._record_phase(Event.ELASTIC_REINIT_START, start_time)

    def record_elastic_reinit_end_time(self, end_time: datetime | None = None) -> None:
        self._record_phase(Event.ELASTIC_REINIT_END, end_time)

    def record_elastic_slice_counts(
        self,
        active_slices: int,
        total_slices: int,
        available_slices: int,
        timestamp: datetime | None = None,
    ) -> None:
        if self._job is not None:
            self._record_entry(
                elastic_slice_counts_timestamp=_micros(self._job, timestamp) / 1e6,
                active_slices=active_slices,
                total_slices=total_slices,
                available_slices=available_slices,
            )

    def record_checkpoint_save_stats(
        self,
        *,
        step: int,
        directory: str,
        checkpoint_manager_blocking_start_time: float,
        checkpoint_manager_blocking_duration_secs: float,
        synchronous: bool = False,
        wait_for_prev_start_time: float | None = None,
        wait_for_prev_duration_secs: float = 0.0,
        get_old_steps_start_time: float | None = None,
        get_old_steps_duration_secs: float = 0.0,
        checkpointer_blocking_start_time: float | None = None,
        checkpointer_blocking_duration_secs: float = 0.0,
    ) -> None:
        """For checkpoints not written by Orbax. The finer durations lie inside the first."""
        self._record_entry(
            event_type="save",
            step=step,
            synchronous=synchronous,
            checkpoint_manager_blocking_start_time=checkpoint_manager_blocking_start_time,
            checkpoint_manager_blocking_duration_secs=checkpoint_manager_blocking_duration_secs,
        )

    def record_checkpoint_restore_stats(
        self,
        *,
        step: int,
        directory: str,
        checkpoint_manager_start_time: float,
        checkpoint_manager_duration_secs: float,
        checkpointer_duration_secs: float | None = None,
        broadcast_duration_secs: float | None = None,
    ) -> None:
        """For checkpoints not read by Orbax. The finer durations lie inside the first."""
        self._record_entry(
            event_type="restore",
            step=step,
            checkpoint_manager_start_time=checkpoint_manager_start_time,
            checkpoint_manager_duration_secs=checkpoint_manager_duration_secs,
        )

    def _record_phase(self, kind: Kind, when: datetime | None) -> None:
        if self._job is not None:
            self._job.record(Event(kind=kind, time_micros=_micros(self._job, when)))

    def _record_named(self, kind: Kind, when: datetime | None, name: object) -> None:
        job = self._job
        if job is None:
            return
        try:
            event = Event(kind=kind, time_micros=_micros(job, when), name=_text(name or "unknown"))
        except Exception as error:
            job.sender.warn_once("name", f"ignoring an event with a bad name: {error}")
        else:
            job.record(event)

    def _record_entry(self, **entry: object) -> None:
        if self._job is not None:
            _publish_entry(self._job, entry)


class CheckpointLogger:
    """An Orbax logger that publishes saves and restores as a job's events."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def log_entry(self, msg: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(msg, Mapping):
            _publish_entry(self._job, msg)


def record_goodput(recorder: object, event_name: str, *args: Any, **kwargs: Any) -> None:
    """Calls the recorder's method of that name, if there is a recorder and it has one."""
    try:
        method = getattr(recorder, event_name, None)
        if method is not None:
            method(*args, **kwargs)
    except Exception as error:
        warn_once(str(event_name), f"{event_name} failed, and training goes on: {error!r}")


def record_entry(job: Job, entry: Mapping[str, Any]) -> bool:
    """Records an entry of Orbax or of the library's recorder, and says whether it was one.

    Raises:
        ValueError: a value is wrong.
    """
    plain = {key: _plain(key, value) for key, value in entry.items()}
    for key in plain.keys() & KIND_BY_TIME_KEY.keys():
        if isinstance(plain[key], int | float) and not 0 < plain[key] <= MAX_TIME_SECONDS:
            job.sender.warn_once("time", f"using the present in place of {key}={plain[key]}")
            plain[key] = time.time()
    event = event_from_entry(plain)
    if event is not None:
        if max(event.slices.active, event.slices.available) > event.slices.total:
            raise ValueError("there are more active or available slices than total_slices")
        job.record(event)
    # The scheduler may have signalled another host only.
    if plain.get("reached_preemption"):
        job.note_preemption()
    return event is not None


def _publish_entry(job: Job, entry: Mapping[str, Any]) -> None:
    """Never raises: a logger's exception would escape from Orbax's `save`."""
    try:
        record_entry(job, entry)
    except Exception as error:
        job.sender.warn_once("entry", f"ignoring a checkpoint or slice count: {error}")


def _plain(key: str, value: object) -> Any:
    """Names as text that an event can hold, and NumPy's and JAX's scalars as Python's."""
    if key.endswith("_type"):
        return _text(value or "")
    if isinstance(value, SupportsFloat) and not isinstance(value, int | float):
        return float(value)
    return value


def _text(value: object) -> str:
    return cut_name(str(value))


def _step_number(job: Job, step: Any) -> int | None:
    try:
        number = int(step)
        if not 0 <= number <= MAX_STEP:
            raise ValueError(f"{number} is not from 0 to {MAX_STEP}")
    except Exception as error:  # An array or a tracer raises its own kinds.
        job.sender.warn_once("step", f"ignoring a step with a bad number: {error}")
        return None
    return number


def _micros(job: Job, when: datetime | None) -> int:
    if when is not None:
        try:
            seconds = when.timestamp()
            if not 0 < seconds <= MAX_TIME_SECONDS:
                raise ValueError(f"{when} is not between 1970 and 2200")
            return round(seconds * 1e6)
        except Exception as error:
            job.sender.warn_once("time", f"using the present in place of a bad time: {error}")
    return time.time_ns() // 1000
