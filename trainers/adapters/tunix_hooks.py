"""Training hooks for Tunix, with the arguments of MaxText's. Tunix is not imported.

Beside MaxText's own hooks, build those with `goodput_recorder=None`. Tunix has no hook that would
tell these cases apart:

- Steps that are still in flight when an evaluation starts count as part of it.
- Rollouts for an RL learner's `eval_ds` count as training.
- If an RL run's data ends before `max_steps`, one step too many is counted.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from goodstream.trainers import log
from goodstream.trainers.adapters.loop import Loop
from goodstream.trainers.adapters.patches import contained
from goodstream.trainers.config import read_setting
from goodstream.trainers.events import now_micros
from goodstream.trainers.recorder import GoodputRecorder
from goodstream.trainers.registry import running_job


class BaseTrainingHooks:
    """Records the steps and evaluations of a PeftTrainer: SFT, DPO or distillation.

    Args:
        config, mesh, learning_rate_schedule: kept as attributes for subclasses; goodput needs none.
        goodput_recorder: any recorder with the usual methods. With None, nothing is recorded.
        hooks: existing hooks, since a trainer holds only one object. They get every call, their
            exceptions pass through, and their attributes can be read from this object.
        checkpoint_logger: an Orbax logger to be told of the trainer's saves. Our own recorder
            hears of them without one.
    """

    def __init__(
        self,
        config: object = None,
        mesh: object = None,
        learning_rate_schedule: object = None,
        goodput_recorder: object = None,
        *,
        hooks: object = None,
        checkpoint_logger: object = None,
    ) -> None:
        self.config = config
        self.mesh = mesh
        self.learning_rate_schedule = learning_rate_schedule
        self.goodput_loop = Loop(goodput_recorder)
        self._hooks = hooks
        self._checkpoint_logger = checkpoint_logger
        # The newest steps, each with its start.
        self._starts: deque[tuple[Any, int]] = deque(maxlen=3)
        self._eval_counts: defaultdict[str, float] = defaultdict(float)
        if not hasattr(hooks, "eval_metadata"):
            # MaxText's data hooks read the batch count here, and skip evaluation if they cannot.
            self.eval_metadata = self._eval_counts

    @property
    def goodput_recorder(self) -> object:
        return self.goodput_loop.recorder

    @goodput_recorder.setter
    def goodput_recorder(self, recorder: object) -> None:
        self.goodput_loop.recorder = recorder

    def __getattr__(self, name: str) -> Any:
        hooks = self.__dict__.get("_hooks")
        if hooks is None or name.startswith("__"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(hooks, name)

    def on_train_start(self, train_ctx: Any) -> None:
        self.goodput_loop.end_preparation()
        self._end_evaluation()
        # A retry may resume at the very step that was cut off. RL calls this for each microbatch.
        if not getattr(train_ctx, "is_managed_externally", False):
            self.goodput_loop.step = None
        self._log_saves(train_ctx)
        self._pass_on("on_train_start", train_ctx)

    def on_train_end(self, train_ctx: Any) -> None:
        """Not the job's end: the final save follows, and RL calls it for each microbatch."""
        self._end_evaluation()
        self._pass_on("on_train_end", train_ctx)

    def on_train_step_start(self, train_ctx: Any) -> None:
        self._end_evaluation()
        self._start_step(getattr(train_ctx, "train_steps", None))
        self._pass_on("on_train_step_start", train_ctx)

    def on_train_step_end(self, *args: Any, **kwargs: Any) -> None:
        """Gives only the loss, as it comes a step late. Its arguments vary by Tunix's version."""
        self._note_loss(*args, **kwargs)
        self._pass_on("on_train_step_end", *args, **kwargs)

    def on_eval_step_start(self, train_ctx: Any) -> None:
        """Comes for each batch, while the end comes once."""
        self.goodput_loop.set_evaluating(True)
        self._eval_counts["eval_step_count"] += 1
        self._pass_on("on_eval_step_start", train_ctx)

    def on_eval_step_end(self, *args: Any, **kwargs: Any) -> None:
        try:
            self._pass_on("on_eval_step_end", *args, **kwargs)
        finally:  # MaxText's hooks raise from here once the target loss is reached.
            self._end_evaluation()

    def _start_step(self, step: Any) -> None:
        if step != self.goodput_loop.step:
            self._starts.append((step, now_micros()))
        self.goodput_loop.start_step(step)

    @contained
    def _note_loss(
        self,
        train_ctx: Any = None,
        train_step: Any = None,
        train_loss: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """`train_step` is the number of steps done."""
        job = running_job() if isinstance(self.goodput_recorder, GoodputRecorder) else None
        # Under `goodstream exec` each loss has been given already, with its step's result.
        if job is not None and not job.clock.has_results:
            for step, start_micros in self._starts:
                if step is not None and step + 1 == train_step:
                    job.clock.watch_loss(int(step), start_micros, train_loss)

    def _pass_on(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        method = getattr(self._hooks, name, None)
        if method is not None:
            method(*args, **kwargs)

    def _end_evaluation(self) -> None:
        if self.goodput_loop.is_evaluating:
            self._eval_counts.clear()
            self.goodput_loop.set_evaluating(False)

    def _log_saves(self, train_ctx: Any) -> None:
        """Tunix builds Orbax's manager itself and takes no logger, so there is no public way."""
        if self._checkpoint_logger is None:
            return
        try:
            manager = train_ctx.checkpoint_manager._checkpoint_manager
            if manager is not None and not isinstance(manager._logger, _BothLoggers):
                manager._logger = _BothLoggers(manager._logger, self._checkpoint_logger)
        except AttributeError as error:
            self._checkpoint_logger = None
            log.warn(f"checkpoint_logger will not be told of saves: {error}")


class RLTrainingHooks(BaseTrainingHooks):
    """For the actor trainer of a Tunix RL cluster. Make it just before the learner's `train`.

    No hook announces a rollout. So that it counts as part of the step that it feeds, the first
    step starts when this object is made, and each other when the update before it returns.

    Args:
        rl_cluster: has `actor_trainer` and `global_steps`.
        trainer_config: its `num_test_batches`, if it has one, must be positive for evaluation.
        test_dataset, reward_fns: kept as attributes for subclasses.
        eval_interval: global steps between evaluations. There are none if it is 0 or less.
        evaluate: called with the global step. If it raises, that is logged and training goes on.
        hooks: existing hooks. If they evaluate in `on_train_step_end`, as MaxText's do, give both
            the same interval, and that time is recorded as evaluation.
    """

    def __init__(
        self,
        rl_cluster: Any = None,
        trainer_config: object = None,
        test_dataset: object = None,
        eval_interval: int = 0,
        reward_fns: Sequence[Callable[..., Any]] | None = None,
        goodput_recorder: object = None,
        *,
        evaluate: Callable[[int], object] | None = None,
        hooks: object = None,
        checkpoint_logger: object = None,
    ) -> None:
        super().__init__(
            trainer_config,
            goodput_recorder=goodput_recorder,
            hooks=hooks,
            checkpoint_logger=checkpoint_logger,
        )
        self.rl_cluster = rl_cluster
        self.test_dataset = test_dataset
        self.reward_fns = reward_fns
        self._evaluate = evaluate
        self._eval_interval = int(eval_interval or 0) if _has_test_batches(trainer_config) else 0
        self._evaluated_step = 0
        if self._eval_interval > 0 and evaluate is None and hooks is None:
            self._eval_interval = 0
            log.warn(
                f"eval_interval is {eval_interval}, but nothing will be evaluated: "
                "RLTrainingHooks needs evaluate= or hooks="
            )
        self._start_next_step(getattr(rl_cluster, "actor_trainer", None))

    def on_train_end(self, train_ctx: Any) -> None:
        super().on_train_end(train_ctx)
        self._start_next_step(train_ctx)

    def on_train_step_end(self, *args: Any, **kwargs: Any) -> None:
        """Evaluates once in every `eval_interval` global steps, each of which has many updates."""
        step = getattr(self.rl_cluster, "global_steps", self.goodput_loop.step)
        if not (isinstance(step, int) and self._is_due(step)):
            super().on_train_step_end(*args, **kwargs)
            return
        self._evaluated_step = step
        self.goodput_loop.set_evaluating(True)
        try:
            super().on_train_step_end(*args, **kwargs)
            self._run_evaluate(step)
        finally:
            self._end_evaluation()

    def _is_due(self, step: int) -> bool:
        interval = self._eval_interval
        return interval > 0 and step > 0 and step % interval == 0 and step != self._evaluated_step

    def _run_evaluate(self, step: int) -> None:
        if self._evaluate is not None:
            try:
                self._evaluate(step)
            except Exception:
                log.logger.exception(
                    "goodstream: evaluation failed at step %d; training goes on", step
                )

    def _start_next_step(self, trainer: object) -> None:
        """Unless there may be none. `on_train_step_start` records whatever this leaves out."""
        step = getattr(trainer, "train_steps", None)
        max_steps = getattr(getattr(trainer, "config", None), "max_steps", None)
        if isinstance(step, int) and isinstance(max_steps, int) and step < max_steps:
            self._start_step(step)


class _BothLoggers:
    def __init__(self, *loggers: Any) -> None:
        self._loggers = loggers

    def log_entry(self, *args: Any, **kwargs: Any) -> None:
        for logger in self._loggers:
            logger.log_entry(*args, **kwargs)


def _has_test_batches(config: object) -> bool:
    return int(read_setting(config, "num_test_batches", missing=1) or 0) > 0
