"""Lightning's Trainer, under either of its package's names.

Its callbacks hear of steps and evaluations. Loads, saves and restores are watched.

On a GPU, loads between microbatches may count as waits while the device is still busy.
"""

import sys
from functools import partial
from typing import Any, Self

from goodstream.trainers.adapters import checkpoints, patches, recording
from goodstream.trainers.adapters.batches import Batches
from goodstream.trainers.adapters.patches import Watch, contained
from goodstream.trainers.identity import names, slurm

# The module that has the Trainer, by the package that is imported.
PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
_DEFAULT_LOGGER_NAME = "lightning_logs"


class LightningCallback:
    """Records each `Trainer.fit` as a job: `Trainer(callbacks=[LightningCallback()])`.

    Args:
        config: any goodput settings. Recording and monitoring are on unless it says otherwise, and
            the name, the target and the chips are the Trainer's. Inside `goodput_job`, that job
            gets the events.

    Raises:
        ValueError: a setting is wrong, or Lightning has not been imported.
    """

    def __new__(cls, config: object = None) -> Self:
        """Lightning takes only a subclass of the Callback of its own package."""
        bases = [getattr(sys.modules.get(name), "Callback", None) for name in PACKAGES.values()]
        if not any(bases):
            raise ValueError("import lightning or pytorch_lightning before LightningCallback()")
        callback: Self = object.__new__(type(cls.__name__, (cls, *filter(None, bases)), {}))
        return callback

    def __init__(self, config: object = None) -> None:
        recording.check(config)
        self._config = config
        for module in PACKAGES.values():
            _watch_trainer(module)

    def __reduce__(self) -> tuple[Any, ...]:
        """For `ddp_spawn`. The class that was made at run time cannot be found by its name."""
        return type(self).__bases__[0], (self._config,)

    @contained
    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        # The Tuner's searches are fits that it ends with an exception.
        is_search = any(getattr(each, "_early_exit", False) for each in trainer.callbacks)
        if stage == "fit" and not is_search:
            recording.begin(self, self._config, _name(trainer, pl_module))

    @contained
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Asking for the estimate would load data sooner, if that had not happened by now.
        target_steps = trainer.estimated_stepping_batches
        if trainer.max_steps > 0:
            target_steps = min(target_steps, trainer.max_steps // _optimizers(trainer))
        recording.of(self).prepared(target_steps, trainer.world_size, trainer.strategy.root_device)

    @contained
    def on_train_batch_start(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        recording.of(self).start_step(_steps_done(trainer))

    @contained
    def on_before_backward(self, trainer: Any, pl_module: Any, loss: Any) -> None:
        # For a step that returns no loss. A scaled one may overflow though all is well.
        if getattr(trainer.precision_plugin, "scaler", None) is None:
            recording.of(self).note_loss(loss)

    @contained
    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        current, steps = recording.of(self), _steps_done(trainer)
        current.note_loss(outputs.get("loss") if isinstance(outputs, dict) else outputs)
        current.note_steps_done(steps)
        if current.batches is not None:
            _note_batch(current.batches, trainer, pl_module, batch, steps != current.step)

    @contained
    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        recording.of(self).set_evaluating(True)

    @contained
    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        recording.of(self).set_evaluating(False)

    @contained
    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if not trainer.should_stop or any(map(_has_converged, trainer.callbacks)):
            recording.of(self).note_complete(_steps_done(trainer))

    @contained
    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        # The scheduler may have signalled another rank only.
        if getattr(trainer, "received_sigterm", False):
            recording.of(self).recorder.record_preemption()
        recording.of(self).end()

    @contained
    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        recording.of(self).end()


def attach(package: str) -> None:
    """Gives the callback to every Trainer that fits a model."""
    patches.watch(f"{PACKAGES[package]}.trainer.trainer", "Trainer.fit", _fit, "the job")


def _watch_trainer(module: str) -> None:
    patches.watch(f"{module}.trainer.trainer", "Trainer.save_checkpoint", _save, "saves")
    watch_fetcher = partial(patches.watch, f"{module}.loops.fetchers")
    # Workers start, and the first batches may be fetched, in `__iter__`.
    for method in "__iter__", "__next__":
        watch_fetcher(f"_PrefetchDataFetcher.{method}", _load, "waits for data")
    watch_connector = partial(patches.watch, f"{module}.trainer.connectors.checkpoint_connector")
    for method in "_restore_modules_and_callbacks", "restore_training_state":
        watch_connector(f"_CheckpointConnector.{method}", _restore, "restores")


def _fit(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    if not any(isinstance(each, LightningCallback) for each in trainer.callbacks):
        # A new list, since the old one is the user's. Last, to see if the user records steps.
        trainer.callbacks = [*trainer.callbacks, LightningCallback()]
    yield


def _name(trainer: Any, pl_module: Any) -> str:
    """The logger's public `name` may call its service, and is the project's in some."""
    for attribute in "_run_name", "_name":
        name = getattr(trainer.logger, attribute, None)
        if isinstance(name, str) and name not in ("", _DEFAULT_LOGGER_NAME):
            return name
    # A logger's folder is where the checkpoints go.
    folder = getattr(trainer.logger, "_root_dir", None) or trainer.default_root_dir
    name = names.of_path(str(folder), type(pl_module).__name__)
    return name if trainer.world_size > 1 else slurm.with_task(name)


def _steps_done(trainer: Any) -> int:
    """`global_step` counts each optimizer's updates, and a GAN has two."""
    return int(trainer.global_step) // _optimizers(trainer)


def _optimizers(trainer: Any) -> int:
    return max(len(trainer.optimizers), 1)


def _note_batch(
    batches: Batches, trainer: Any, pl_module: Any, batch: Any, ends_step: bool
) -> None:
    # Lightning's ThroughputMonitor reads the same attribute, which is of one device.
    flops = getattr(pl_module, "flops_per_batch", None)
    batches.add(batch, flops * trainer.world_size if isinstance(flops, int | float) else 0)
    if ends_step:
        sampling = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
        replicas = sampling.get("num_replicas", trainer.world_size)
        # Several loaders, or one with a sampler of its own for batches, have no size.
        samples = getattr(trainer.train_dataloader, "batch_size", None) or 0
        # A module that steps its own optimizers may accumulate any number of batches.
        accumulated = trainer.accumulate_grad_batches if pl_module.automatic_optimization else 0
        batches.end_step(replicas, samples * accumulated * replicas)


def _has_converged(callback: Any) -> bool:
    """Early stopping is a success, unless it stopped a metric that had diverged."""
    reason = getattr(getattr(callback, "stopping_reason", None), "name", None)
    has_plateaued = getattr(callback, "wait_count", 0) >= getattr(callback, "patience", 1) > 0
    return has_plateaued or reason in ("PATIENCE_EXHAUSTED", "STOPPING_THRESHOLD")


def _load(*args: Any, **kwargs: Any) -> Watch:
    """An evaluation's loads are not the training loop's."""
    current = recording.current()
    if not current.is_evaluating:
        yield from current.loading()


def _save(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    return checkpoints.saving(recording.current().job, trainer.global_step)


def _restore(connector: Any, *args: Any, **kwargs: Any) -> Watch:
    return checkpoints.restoring(recording.current().job, lambda _: connector._loaded_checkpoint)
