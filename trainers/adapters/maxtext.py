"""MaxText. It records its phases, loads and steps itself, once it is given our recorder.

Google's recorder, monitor and checkpoint logger are replaced, so that nothing looks for Cloud
Logging. The rest is watched: the steps' results, evaluations and restores.
"""

import contextlib
import sys
from functools import partial
from typing import Any

from goodstream.common.causes import EVAL
from goodstream.common.formatting import as_name
from goodstream.protos.limits import DEFAULT_WINDOWS_SECONDS
from goodstream.trainers.adapters import checkpoints, patches, tunix
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.config import GoodputConfig, read_setting, with_defaults
from goodstream.trainers.recorder import CheckpointLogger, GoodputRecorder
from goodstream.trainers.registry import recording_job, running_job

# The settings that are taken from MaxText's config as they are.
_SHARED_SETTINGS = (
    "enable_pathways_goodput",
    "enable_rolling_window_goodput",
    "goodput_upload_interval_seconds",
    "monitor_step_time_deviation",
)


def attach() -> None:
    replace = partial(patches.replace, "maxtext.common.goodput")
    replace("create_goodput_recorder", lambda _: _create_recorder, "the job")
    replace("maybe_monitor_goodput", lambda _: contextlib.nullcontext, "the job")

    checkpointing = "maxtext.common.checkpointing"
    patches.replace(checkpointing, "setup_checkpoint_logger", lambda _: _checkpoint_logger, "saves")
    patches.watch(checkpointing, "load_state_if_possible", _restore, "restores")

    loop = _PreTraining()
    patches.watch(checkpointing, "maybe_save_checkpoint", loop.after_dispatch, "the device's clock")
    patches.watch(checkpointing, "save_checkpoint", loop.before_save, "the device's clock")
    watch_logger = partial(patches.watch, "maxtext.common.metric_logger")
    watch_logger("MetricLogger.reset_eval_metrics", loop.before_evaluation, "evaluations")
    watch_logger("MetricLogger.buffer_and_write_metrics", loop.write_metrics, "the device's clock")

    sizes = _StepSizes()
    watch_logger("MetricLogger.write_setup_info_to_tensorboard", sizes.after_setup, "tokens")
    for method in "__init__", "update":
        path = f"RampupBatchManager.{method}"
        patches.watch("maxtext.utils.rampup_batch", path, sizes.after_ramp_up, "the batch size")

    loader = "maxtext.common.data_loader"
    patches.watch(loader, "DataLoader.load_next_batch_pre_sharding", _load, "data errors")

    tunix.attach()


def _create_recorder(config: Any) -> GoodputRecorder | None:
    """An elastic job asks again after each resize."""
    recorder = None
    with patches.faults_of(_create_recorder):
        job = running_job() or recording_job(_settings(config))
        recorder = GoodputRecorder(job)
        if job is not None:
            job.settings.describe(goodput_target_steps=max(int(config.steps), 0))
        if read_setting(config, "elastic_enabled"):
            sys.modules["maxtext.utils.elastic_utils"].record_slice_state(recorder)
    return recorder


def _settings(config: Any) -> GoodputConfig:
    chosen = {name: read_setting(config, name) for name in _SHARED_SETTINGS}
    for name in "run_name", "goodput_job_name":
        chosen[name] = as_name(read_setting(config, name) or "") or None
    # It always has windows. A job that has not chosen any follows the pipeline.
    windows = read_setting(config, "rolling_windows_seconds")
    if windows is not None and tuple(windows) != DEFAULT_WINDOWS_SECONDS:
        chosen["rolling_windows_seconds"] = list(windows)
    settings = with_defaults(chosen)
    # After the check, which would refuse the interval of 0 in its config for offline runs.
    return settings.model_copy(update={"enable_goodput_recording": True, "monitor_goodput": True})


def _checkpoint_logger(config: Any) -> CheckpointLogger | None:
    job = running_job()
    return None if job is None else CheckpointLogger(job)


def _load(*args: Any, **kwargs: Any) -> Watch:
    """MaxText turns an error of the data into `StopTraining`, and exits as if all were well."""
    result = yield
    if result.error and type(result.error).__name__ == "StopTraining" and (job := running_job()):
        job.report_error(result.error)


def _restore(*args: Any, **kwargs: Any) -> Watch:
    return checkpoints.restoring(running_job(), lambda found: any(x is not None for x in found))


class _StepSizes:
    """The figures behind the tokens and TFLOP a second that MaxText logs for each device."""

    def __init__(self) -> None:
        self._full: tuple[float, ...] = ()
        # Of the full batch size, while that ramps up.
        self._share = 1.0

    def after_setup(self, logger: Any, *args: Any, **kwargs: Any) -> Watch:
        yield
        config = logger.config
        devices = read_setting(config, "num_target_devices") or sys.modules["jax"].device_count()
        by_name = {key.value: number for key, number in logger.metadata.items()}
        tokens = by_name["per_device_tokens"] * devices
        flops = 1e12 * by_name["per_device_tflops"] * devices
        self._full = tokens / config.max_target_length, tokens, flops
        self._describe()

    def after_ramp_up(self, manager: Any, *args: Any, **kwargs: Any) -> Watch:
        yield
        share = manager.global_batch_size_current / manager.global_batch_size_end
        if share != self._share:
            self._share = share
            self._describe()

    def _describe(self) -> None:
        if self._full and (job := running_job()):
            job.settings.describe_step(*(self._share * each for each in self._full))


class _PreTraining:
    """Pre-training dispatches a step, may save, may evaluate, and only then hands on the loss.

    So before a save or an evaluation, the new state stands in for the loss. It cannot always: the
    next step overwrites it.
    """

    def __init__(self) -> None:
        self._step_and_state: tuple[int, Any] | None = None
        self._timed_step: int | None = None
        self._is_evaluating = False

    def after_dispatch(
        self, checkpoint_manager: Any, state: Any, config: Any, data_iterator: Any, step: Any = None
    ) -> Watch:
        self._step_and_state = None if step is None else (int(step), state)
        self._timed_step = None
        result = yield
        if result.error:
            # An elastic retry needs that memory.
            self._step_and_state = None

    def before_save(self, *args: Any, **kwargs: Any) -> Watch:
        self._time_by_state()
        yield

    def before_evaluation(self, *args: Any, **kwargs: Any) -> Watch:
        self._time_by_state()
        self._is_evaluating = True
        GoodputRecorder(running_job()).record_custom_badput_event_start_time(None, EVAL)
        yield

    def write_metrics(
        self,
        logger: Any,
        metrics: Any,
        step: int,
        step_time_delta: Any = None,
        is_training: bool = True,
    ) -> Watch:
        """The call for a training step also waits for the evaluation before it."""
        job = running_job()
        if not is_training or job is None:
            return
        recorder, self._step_and_state = GoodputRecorder(job), None
        loss = metrics["scalar"]["learning/loss"]
        if step != self._timed_step:
            recorder.record_step_result(step, loss)
        else:
            job.clock.watch_loss(step, job.step_micros, loss)
        result = yield
        if self._is_evaluating:
            self._is_evaluating = False
            recorder.record_custom_badput_event_end_time(None, EVAL)
            # Only reaching `target_eval_loss` raises that from here.
            if type(result.error).__name__ == "StopTraining":
                job.settings.describe(goodput_target_steps=step + 1)

    def _time_by_state(self) -> None:
        if self._step_and_state is not None:
            (step, state), self._step_and_state = self._step_and_state, None
            self._timed_step = step
            leaves = sys.modules["jax"].tree_util.tree_leaves(state)
            # All of a step's outputs are ready together, and the smallest holds the least memory.
            arrays = [leaf for leaf in leaves if hasattr(leaf, "block_until_ready")]
            smallest = min(arrays, key=lambda array: array.size)
            # In a list, it is not taken for the loss.
            GoodputRecorder(running_job()).record_step_result(step, [smallest])
