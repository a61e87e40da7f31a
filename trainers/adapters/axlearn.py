"""AXLearn's recorder: `--recorder_type=goodstream.trainers.adapters.axlearn:goodstream`.

Each `--recorder_spec=KEY=VALUE` gives a setting, with or without its leading `goodput_`. The keys
of AXLearn's own recorder work too. AXLearn tells a recorder of its phases, loads and steps. The
rest is watched: the target, the steps' results, saves and restores.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, wraps
from typing import Any

from goodstream.common.causes import EVAL
from goodstream.common.imports import when_imported
from goodstream.trainers.adapters import checkpoints, orbax, patches
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.config import GoodputConfig
from goodstream.trainers.events import Event, now_micros
from goodstream.trainers.identity import names
from goodstream.trainers.recorder import GoodputRecorder, record_goodput
from goodstream.trainers.registry import recording_job, running_job

_SETTING_BY_KEY = {
    "name": "run_name",
    "upload_interval": "goodput_upload_interval_seconds",
    "rolling_window_size": "rolling_windows_seconds",
    "enable_monitoring": "monitor_goodput",
}
# By AXLearn's name for it, the word in our recorder's methods.
_WORD_BY_PHASE = {
    "JOB": "job",
    "ACCELERATOR_INIT": "tpu_init",
    "TRAINING_PREPARATION": "training_preparation",
    "DATA_LOADING": "data_loading",
    "CUSTOM_BADPUT_EVENT": "custom_badput_event",
}
# AXLearn marks an evaluation at every step. One that is shorter than this found none due.
_LEAST_EVALUATION_MICROS = 10_000
_WHAT = "parts of AXLearn's loop"


class Recorder:
    """Has the methods that AXLearn calls. Its own base class is added when it is registered."""

    @classmethod
    def from_flags(cls: Any, fv: Any) -> Any:
        """Raises ValueError for a bad setting. Nothing raises after that."""
        recorder = cls(cls.default_config())
        recorder.attach(_config(fv.recorder_spec, getattr(fv, "trainer_dir", None)))
        return recorder

    def attach(self, config: GoodputConfig) -> None:
        """JAX has not been set up yet, and this does not touch it."""
        self._job = job = recording_job(config)
        self._recorder = GoodputRecorder(job)
        # The start of an evaluation that has not been recorded. Whoever pops it decides.
        self._held: dict[str, int] = {}
        if job is not None:
            job.on_poll = self._record_held_start
            _watch_trainer()

    def record(self, event: Any, *args: Any, **kwargs: Any) -> None:
        """For `Event`, whose names are as START_JOB and END_JOB."""
        edge, _, phase = event.name.partition("_")
        self._record(phase, edge.lower(), *args, **kwargs)

    @contextmanager
    def record_event(self, event: Any, *args: Any, **kwargs: Any) -> Iterator[None]:
        """For `EventType`, whose names are as JOB."""
        self._record(event.name, "start", *args, **kwargs)
        try:
            yield
        finally:
            self._record(event.name, "end", *args, **kwargs)

    def start_monitoring(self, **kwargs: Any) -> None:
        """The pipeline computes the figures, so there is no monitor to run in this process."""

    @patches.contained
    def _record(self, phase: str, edge: str, /, *args: Any, **kwargs: Any) -> None:
        custom = str(kwargs.get("custom_badput_event_type"))
        if (phase, edge) == ("STEP", "start"):
            # AXLearn counts from one.
            self._recorder.record_step_start_time(args[0] - 1)
        elif custom == "EVAL":
            self._record_evaluation(edge)
        elif custom.startswith("COMPILATION_"):
            # JAX reports that time, and a custom event would hide it from its own cause.
            pass
        elif phase in _WORD_BY_PHASE:
            method = f"record_{_WORD_BY_PHASE[phase]}_{edge}_time"
            record_goodput(self._recorder, method, *args, **kwargs)

    def _record_evaluation(self, edge: str) -> None:
        if edge == "start":
            self._held[EVAL] = now_micros()
        elif (began := self._held.pop(EVAL, None)) is None:
            self._recorder.record_custom_badput_event_end_time(None, EVAL)
        elif self._job is not None and now_micros() - began >= _LEAST_EVALUATION_MICROS:
            self._job.record_custom_since(began, EVAL)

    def _record_held_start(self) -> None:
        """On the sender's thread, so that a long evaluation does not look like a stall."""
        if self._job is not None and (began := self._held.pop(EVAL, None)) is not None:
            self._job.record(Event(kind=Event.CUSTOM_START, time_micros=began, name=EVAL))


def _config(spec: Sequence[str], trainer_dir: str | None) -> GoodputConfig:
    settings: dict[str, object] = {}
    for item in spec:
        key, equals, value = item.partition("=")
        if not equals:
            raise ValueError(f"--recorder_spec={item}: must be KEY=VALUE")
        if key == "jax_backend":
            settings["enable_pathways_goodput"] = value == "proxy"
        elif f"goodput_{key}" in GoodputConfig.model_fields:
            settings[f"goodput_{key}"] = value
        elif key != "upload_dir":  # That is for TensorBoard, to which we write nothing.
            settings[_SETTING_BY_KEY.get(key, key)] = value
    config = GoodputConfig(**settings)
    if trainer_dir and not config.run_name:
        # All of AXLearn's jobs have the same script.
        return config.model_copy(update={"run_name": names.of_path(trainer_dir)})
    return config


@cache
def _watch_trainer() -> None:
    trainer = "axlearn.common.trainer"
    patches.watch(trainer, "SpmdTrainer.run", _run, _WHAT)
    patches.replace(trainer, "SpmdTrainer._get_compiled_train_step_fn", _with_results, _WHAT)
    # The checkpointer itself is asked at every step, and does not say whether it saved.
    storage = partial(patches.watch, "axlearn.common.checkpointer", what=_WHAT)
    storage("TensorStoreStateStorage.save_to_dir", _save)
    storage("TensorStoreStateStorage.restore_from_dir", _restore)
    storage("TensorStoreStateStorage.wait_until_finished", _wait)
    orbax.attach()


def _run(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    if (job := running_job()) and 0 < (target := trainer.config.max_step) < math.inf:
        job.settings.describe(goodput_target_steps=int(target))
    yield


def _with_results(get_step_function: Callable[..., Any]) -> Callable[..., Any]:
    """Only the compiled function has the loss before the step's evaluation and save."""

    @wraps(get_step_function)
    def get_watched(*args: Any, **kwargs: Any) -> Any:
        return patches.watched(get_step_function(*args, **kwargs), _step)

    return get_watched


def _step(*args: Any, **kwargs: Any) -> Watch:
    result = yield
    if result.error is None and (job := running_job()):
        _, outputs = result.value
        GoodputRecorder(job).record_step_result(job.step, outputs["loss"])


def _save(*args: Any, **kwargs: Any) -> Watch:
    return checkpoints.saving(running_job(), kwargs.get("step"))


def _restore(*args: Any, **kwargs: Any) -> Watch:
    return checkpoints.restoring(running_job())


def _wait(*args: Any, **kwargs: Any) -> Watch:
    return checkpoints.waiting(running_job())


def _register(measurement: Any) -> None:
    recorder = type("GoodstreamRecorder", (Recorder, measurement.Recorder), {})
    measurement.register_recorder("goodstream")(recorder)


when_imported("axlearn.common.measurement", _register)
