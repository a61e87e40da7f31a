"""MaxText's goodput functions, and one context manager for a whole job.

A `config` is a GoodputConfig, or any object or mapping with MaxText's names. A bad setting raises
ValueError from the function that is given it. Nothing raises after that.
"""

import enum
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from goodstream.trainers.adapters import orbax
from goodstream.trainers.config import GoodputConfig, as_goodput_config
from goodstream.trainers.delivery import link
from goodstream.trainers.recorder import CheckpointLogger, GoodputRecorder, record_goodput
from goodstream.trainers.registry import job_for, recording_job


class GoodputEvent(enum.Enum):
    JOB = "job"
    TPU_INIT = "tpu_init"
    TRAINING_PREPARATION = "training_preparation"
    DATA_LOADING = "data_loading"
    STEP = "step"


RECORD_JOB_START_TIME = "record_job_start_time"
RECORD_JOB_END_TIME = "record_job_end_time"


@contextmanager
def goodput_job(config: object) -> Iterator[GoodputRecorder]:
    """Records a job's start and its end, with the outcome, and flushes.

    With recording off it yields a recorder that does nothing, so the loop needs no checks.
    """
    recorder = create_goodput_recorder(config) or GoodputRecorder(None)
    with maybe_record_goodput(recorder, GoodputEvent.JOB):
        yield recorder


def create_goodput_recorder(config: object) -> GoodputRecorder | None:
    """The job's recorder, or None if recording is off. Call it on every host."""
    job = recording_job(config)
    if job is None:
        return None
    orbax.attach()
    return GoodputRecorder(job)


def setup_checkpoint_logger(config: object) -> CheckpointLogger | None:
    """MaxText's `logger` for Orbax, or None if that is off. Our own recorder needs none."""
    settings = as_goodput_config(config)
    is_on = settings.enable_checkpoint_cloud_logger
    if is_on is None:
        is_on = settings.enable_goodput_recording is not False
    is_on = is_on and bool(settings.goodput_destination)
    return CheckpointLogger(job_for(settings)) if is_on or link.launcher_address() else None


class _Span:
    """A class, because a generator would cost more than the step's event itself."""

    __slots__ = ("_args", "_name", "_recorder")

    def __init__(self, recorder: object, name: object, args: tuple[Any, ...]) -> None:
        self._recorder = recorder
        self._name = name
        self._args = args

    def __enter__(self) -> None:
        record_goodput(self._recorder, f"record_{self._name}_start_time", *self._args)

    def __exit__(self, *exception: object) -> None:
        record_goodput(self._recorder, f"record_{self._name}_end_time", *self._args)


def maybe_record_goodput(
    recorder: object, event_name: GoodputEvent, *args: Any
) -> AbstractContextManager[None]:
    """Records the block's start and end. MaxText's own GoodputEvent works too.

    The end is recorded after an exception as well, since the trainer may catch it and go on.
    """
    return _Span(recorder, getattr(event_name, "_value_", event_name), args)


def maybe_monitor_goodput(config: object) -> AbstractContextManager[None]:
    """Announces the job's monitoring settings, and flushes on the way out if the job has ended.

    The pipeline computes the figures, so there is no monitor to run in this process.
    """
    settings = as_goodput_config(config)
    return _announced(settings, settings.monitor_goodput)


def maybe_monitor_rolling_window_goodput(
    goodput_monitor: object = None, config: object = None
) -> AbstractContextManager[None]:
    """Likewise for the windows. Takes a monitor, which it ignores, and a config, or a config."""
    settings = as_goodput_config(goodput_monitor if config is None else config)
    return _announced(settings, settings.enable_rolling_window_goodput)


@contextmanager
def _announced(config: GoodputConfig, wanted: bool) -> Iterator[None]:
    job = recording_job(config) if wanted else None
    try:
        yield
    finally:
        # A job that is still running is for its recorder to end.
        if job and job.running:
            job.sender.hurry()
        elif job:
            job.stop()
