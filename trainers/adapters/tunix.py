"""The Tunix trainer inside MaxText's post-training: SFT, DPO, distillation and RL.

MaxText's own hooks record steps only if its flag is on, and nothing else.
"""

from typing import Any

from goodstream.trainers.adapters import checkpoints, patches
from goodstream.trainers.adapters.loop import Loop
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.adapters.tunix_hooks import BaseTrainingHooks
from goodstream.trainers.recorder import GoodputRecorder
from goodstream.trainers.registry import running_job

_DISTILLATION = "maxtext.trainers.post_train.distillation.distillation_utils"


def attach() -> None:
    loop = _Training()
    patches.watch("tunix.sft.peft_trainer", "PeftTrainer.train", loop.train, "steps")
    patches.watch(
        "tunix.sft.inflight_throttler",
        "InflightThrottler.add_computation",
        loop.after_dispatch,
        "the device's clock",
    )
    manager = "tunix.sft.checkpoint_manager"
    patches.watch(manager, "CheckpointManager.save", loop.after_update, "saves")
    # It does not call the method that it overrides.
    patches.watch(_DISTILLATION, "MaxTextCheckpointManager.save", loop.after_update, "saves")
    patches.watch(manager, "CheckpointManager.maybe_restore", _restore, "restores")
    patches.watch(
        "maxtext.trainers.post_train.rl.evaluate_rl", "evaluate", _evaluate, "evaluations"
    )


class _Training:
    """Each microbatch's loss goes to a throttler. After a step's last one, a save is offered."""

    def __init__(self) -> None:
        self._has_device_clock = False
        self._loss: Any = None
        # The end of the step's newest load that the device had to wait for.
        self._held_up_micros = 0

    def train(self, trainer: Any, *args: Any, **kwargs: Any) -> Watch:
        job = running_job()
        if job is None:
            return
        # In RL the rollouts between updates are work too, though this trainer is idle then.
        # Distillation says that it manages the trainer too, but has only its steps.
        is_distillation = type(trainer.checkpoint_manager).__module__ == _DISTILLATION
        self._has_device_clock = is_distillation or not trainer.is_managed_externally
        if not isinstance(trainer.training_hooks, BaseTrainingHooks):
            trainer.training_hooks = hooks = BaseTrainingHooks(
                goodput_recorder=GoodputRecorder(job), hooks=trainer.training_hooks
            )
            if not job.has_stepped:
                # MaxText's preparation ends before Tunix's, which sets up its steps and loaders.
                hooks.goodput_loop.start_preparation()
        job.settings.describe(goodput_target_steps=trainer.config.max_steps or 0)
        yield
        self._loss = None

    def after_dispatch(self, throttler: Any, computation: Any) -> Watch:
        if job := running_job():
            if self._loss is not None and not self._loss.is_ready():
                # The microbatch before has hidden this one's load.
                job.loaded_micros = self._held_up_micros
            self._held_up_micros = job.loaded_micros
        self._loss = computation if self._has_device_clock else None
        yield

    def after_update(self, manager: Any, step: int, *args: Any, **kwargs: Any) -> Watch:
        job = running_job()
        loss, self._loss = self._loss, None
        if loss is not None:
            # Here it is the number of steps done.
            GoodputRecorder(job).record_step_result(step - 1, loss)
        return checkpoints.saving(job, step)


def _restore(*args: Any, **kwargs: Any) -> Watch:
    """It returns the step that it restored, or 0, and that step's metadata."""
    return checkpoints.restoring(running_job(), lambda restored: restored[0])


def _evaluate(*args: Any, **kwargs: Any) -> Watch:
    return Loop(GoodputRecorder(running_job())).evaluating()
