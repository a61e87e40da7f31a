"""The Tunix trainer inside MaxText's post-training: SFT, DPO, distillation and RL.

MaxText's own hooks record steps only if its flag is on, and nothing else.
"""

from typing import Any

from goodstream.trainers.adapters import seams
from goodstream.trainers.adapters.seams import Watch
from goodstream.trainers.compat.tunix_hooks import BaseTrainingHooks
from goodstream.trainers.job import Job, running_job
from goodstream.trainers.recorder import GoodputRecorder


def attach() -> None:
    loop = _Loop()
    seams.watch("tunix.sft.peft_trainer", "PeftTrainer.train", loop.train, "steps")
    seams.watch(
        "tunix.sft.inflight_throttler",
        "InflightThrottler.add_computation",
        loop.after_dispatch,
        "the device's clock",
    )
    manager = "tunix.sft.checkpoint_manager"
    seams.watch(manager, "CheckpointManager.save", loop.after_update, "saves")
    seams.watch(manager, "CheckpointManager.maybe_restore", _restore, "restores")
    seams.watch("maxtext.trainers.post_train.rl.evaluate_rl", "evaluate", _evaluate, "evaluations")


class _Hooks(BaseTrainingHooks):
    """MaxText's preparation ends before Tunix's, which sets up its steps and its loaders."""

    def __init__(self, job: Job, hooks: object) -> None:
        self._recorder = GoodputRecorder(job)
        super().__init__(goodput_recorder=self._recorder, hooks=hooks)
        self._is_preparing = not job.has_stepped
        if self._is_preparing:
            self._recorder.record_training_preparation_start_time()

    def on_train_start(self, train_ctx: Any) -> None:
        if self._is_preparing:
            self._is_preparing = False
            self._recorder.record_training_preparation_end_time()
        super().on_train_start(train_ctx)


class _Loop:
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
        self._has_device_clock = not trainer.is_managed_externally
        if not isinstance(trainer.training_hooks, BaseTrainingHooks):
            trainer.training_hooks = _Hooks(job, trainer.training_hooks)
        job.describe(goodput_target_steps=trainer.config.max_steps or 0)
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
        recorder = GoodputRecorder(running_job())
        loss, self._loss = self._loss, None
        if loss is not None:
            # Here it is the number of steps done.
            recorder.record_step_result(step - 1, loss)
        return seams.saving(recorder, step)


def _restore(*args: Any, **kwargs: Any) -> Watch:
    """It returns the step that it restored, or 0, and that step's metadata."""
    return seams.restoring(GoodputRecorder(running_job()), lambda restored: restored[0])


def _evaluate(*args: Any, **kwargs: Any) -> Watch:
    return seams.evaluating(GoodputRecorder(running_job()))
