"""torchtitan's Trainer, from version 0.3.

It has no callbacks, and a recipe may replace any of its parts with a subclass. So the methods are
watched on the objects themselves, for as long as `train` runs.
"""

import sys
from collections.abc import Callable, Iterator
from functools import wraps
from importlib.util import find_spec
from itertools import repeat
from typing import Any

from goodstream.trainers.adapters import checkpoints, patches, recording
from goodstream.trainers.adapters.patches import Watch, watched
from goodstream.trainers.delivery import link
from goodstream.trainers.identity import names
from goodstream.trainers.log import warn_once

_MODULE, _WHAT = "torchtitan.trainer", "torchtitan's steps"


def attach() -> None:
    if find_spec(_MODULE) is None:
        _warn_unknown(f"it has no {_MODULE}")
    patches.watch(_MODULE, "Trainer.__init__", _named, _WHAT)
    patches.watch(_MODULE, "Trainer.train", _train, _WHAT)


def _warn_unknown(why: object) -> None:
    warn_once(_WHAT, f"this version of torchtitan is unknown, so it counts as a plain loop: {why}")


def _named(trainer: Any, config: Any = None, *args: Any, **kwargs: Any) -> Watch:
    """It may yet fail as it builds its model."""
    if folder := getattr(config, "dump_folder", None):
        link.tell(link.NAME, names.of_path(str(folder)).encode())
    yield


def _train(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    try:
        run = _Run(trainer)
    except AttributeError as error:
        _warn_unknown(error)
        return
    recording.begin(run, None, run.name)
    for owner, name, replacement in run.replacements:
        setattr(owner, name, replacement)
    yield
    recording.of(run).end()
    for owner, name, replacement in run.replacements:
        setattr(owner, name, replacement.__wrapped__)


class _Run:
    """One call of `train`. To make one changes nothing.

    Raises:
        AttributeError: this version lacks something.
    """

    def __init__(self, trainer: Any) -> None:
        # Version 0.4 moved the model, the checkpointer and the count of steps into an engine.
        self._engine = getattr(trainer, "engine", trainer)
        self._has_engine = self._engine is not trainer
        self.name = names.of_path(str(trainer.config.dump_folder))
        self._target_steps, self._device = trainer.config.training.steps, self._engine.device
        self._loads, self._batch_size, self._tokens = self._step_size(trainer)
        self._loads_done = 0
        self._flops = self._tokens * trainer.metrics_processor.num_flops_per_token
        self._next_step()  # To see that this version counts them.

        generator = "microbatch_generator" if self._has_engine else "batch_generator"
        self.replacements: list[tuple[object, str, Any]] = [
            (trainer, generator, _with_watched_loads(getattr(trainer, generator), self._load))
        ]
        self._watch(trainer, "train_step", self._step)
        if self._has_engine:
            self._watch(self._engine, "forward_backward", self._forward_backward)
        else:
            self._watch(trainer, "forward_backward_step", self._forward_backward)
        if checkpointer := getattr(self._engine, "checkpointer", None):
            self._watch(checkpointer, "save", self._save)
            self._watch(checkpointer, "load", _restore)
            self._watch(checkpointer, "maybe_wait_for_staging", _wait)
        if validator := getattr(trainer, "validator", None):
            self._watch(validator, "validate", _evaluate)

    def _watch(self, owner: object, name: str, watcher: Callable[..., Watch]) -> None:
        self.replacements.append((owner, name, watched(getattr(owner, name), watcher)))

    def _step_size(self, trainer: Any) -> tuple[int, int, int]:
        """This rank's loads, and all ranks' sequences and tokens. Version 0.4 has no sequences."""
        training, accumulated = trainer.config.training, trainer.gradient_accumulation_steps
        sizes = self._engine.parallelism_context if self._has_engine else trainer.parallel_dims
        replicas = sizes.dp_replicate * sizes.dp_shard
        if self._has_engine:
            loads = accumulated * trainer.num_pp_microbatches
            return loads, 0, replicas * loads * training.num_tokens_per_microbatch_per_dp_rank
        loads = accumulated * trainer.num_pipeline_parallel_microbatches
        sequences = replicas * accumulated * training.local_batch_size
        return loads, sequences, sequences * training.seq_len

    def _next_step(self) -> int:
        """From within `train_step`, which version 0.3 counts beforehand."""
        return int(self._engine.num_completed_steps if self._has_engine else self._engine.step - 1)

    def _step(self, *args: Any, **kwargs: Any) -> Watch:
        current, step = recording.of(self), self._next_step()
        if current.step is None and current.job is not None:
            ranks = sys.modules["torch.distributed"].get_world_size()
            current.prepared(self._target_steps, ranks, self._device)
            current.job.settings.describe_step(self._batch_size, self._tokens, self._flops)
        self._loads_done = 0
        error = (yield).error
        if error is None:
            current.note_steps_done(step + 1)
        elif type(error).__name__ == "DataloaderExhaustedError":
            current.note_complete(step)

    def _load(self, batches: object) -> Watch:
        """A step starts once it has its data. If that runs out, the step is cancelled."""
        current = recording.of(self)
        current.recorder.record_data_loading_start_time()
        result = yield
        current.recorder.record_data_loading_end_time()
        self._loads_done += result.error is None
        if self._loads_done == self._loads:
            current.start_step(self._next_step())

    def _forward_backward(self, *args: Any, **kwargs: Any) -> Watch:
        # A subclass may load as it goes.
        recording.of(self).start_step(self._next_step())
        value = (yield).value
        recording.of(self).note_loss(getattr(value, "loss", value))

    def _save(self, curr_step: int, *args: Any, **kwargs: Any) -> Watch:
        """It is called after every step. It includes the wait for an earlier asynchronous one."""
        return checkpoints.saving(recording.of(self).job, curr_step)


def _with_watched_loads(generator: Callable[..., Any], watcher: Callable[..., Watch]) -> Any:
    @wraps(generator)
    def batches(*args: Any, **kwargs: Any) -> Iterator[Any]:
        return map(watched(next, watcher), repeat(generator(*args, **kwargs)))

    return batches


def _restore(*args: Any, **kwargs: Any) -> Watch:
    return checkpoints.restoring(recording.current().job, has_restored=bool)


def _wait() -> Watch:
    """A save by way of pinned memory makes its copy during the next step, which may wait for it."""
    return checkpoints.waiting(recording.current().job)


def _evaluate(*args: Any, **kwargs: Any) -> Watch:
    return recording.current().evaluating()
