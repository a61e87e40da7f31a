"""Hugging Face's Trainer.

Its callbacks hear of steps, but not of a load, a restore or the start of an evaluation or a save.
So the Trainer's methods for those are watched too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from goodstream.common.formatting import as_name
from goodstream.trainers.adapters import checkpoints, patches, recording
from goodstream.trainers.adapters.patches import Watch, contained
from goodstream.trainers.delivery import link
from goodstream.trainers.identity import names

_watch = partial(patches.watch, "transformers.trainer")
_is_automatic = False


class HuggingFaceCallback:
    """Records each `Trainer.train` as a job: `Trainer(..., callbacks=[HuggingFaceCallback()])`.

    Args:
        config: any goodput settings. Recording and monitoring are on unless it says otherwise, and
            the name, the target and the chips are the Trainer's. Inside `goodput_job`, that job
            gets the events.

    Raises:
        ValueError: a setting is wrong.
    """

    def __init__(self, config: object = None) -> None:
        recording.check(config)
        self._config = config
        _watch_trainer()

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The Trainer calls every hook that its version has."""
        if not name.startswith("on_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return _ignore

    @contained
    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        recording.of(self).prepared(state.max_steps, args.world_size, args.device)

    @contained
    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        recording.of(self).start_step(state.global_step)

    @contained
    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        recording.of(self).note_steps_done(state.global_step)


def attach() -> None:
    """Gives the callback to every Trainer that trains."""
    global _is_automatic
    _is_automatic = True
    patches.watch(
        "transformers.training_args", "TrainingArguments.__post_init__", _named, "the name"
    )
    _watch_trainer()


def _watch_trainer() -> None:
    _watch("Trainer.train", _train, "the job")
    _watch("Trainer.get_batch_samples", _load, "waits for data")
    _watch("Trainer._save_checkpoint", _save, "saves")
    # A subclass may replace `evaluate`, and a user's callback may call it.
    for method in "_evaluate", "evaluate":
        _watch(f"Trainer.{method}", _evaluate, "evaluations")
    for method in "_load_from_checkpoint", "_load_optimizer_and_scheduler":
        _watch(f"Trainer.{method}", _restore, "restores")


def _named(args: Any) -> Watch:
    """The script may yet fail as it loads its model or its data, before it has a Trainer."""
    yield
    link.tell(link.NAME, as_name(_name(args)).encode())


def _train(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    callbacks = trainer.callback_handler.callbacks
    callback = next((each for each in callbacks if isinstance(each, HuggingFaceCallback)), None)
    if callback is None and _is_automatic:
        trainer.add_callback(callback := HuggingFaceCallback())
    if callback is None:
        return
    recording.begin(callback, callback._config, _name(trainer.args))
    result = yield
    try:
        if result.error is None and _is_complete(trainer):
            recording.of(callback).note_complete(trainer.state.global_step)
    finally:
        recording.of(callback).end()


def _name(args: Any) -> str:
    """Older versions make the output folder the default run name."""
    has_own = args.run_name and args.run_name != args.output_dir
    return str(args.run_name) if has_own else names.of_path(str(args.output_dir))


def _is_complete(trainer: Any) -> bool:
    """Early stopping is a success. Any other callback that stops it may be out of time."""
    return not trainer.control.should_training_stop or any(
        each.early_stopping_patience_counter >= each.early_stopping_patience
        for each in trainer.callback_handler.callbacks
        if hasattr(each, "early_stopping_patience_counter")
    )


def _load(*args: Any, **kwargs: Any) -> Watch:
    return recording.current().loading()


def _save(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    return checkpoints.saving(recording.current().job, trainer.state.global_step)


def _evaluate(*args: Any, **kwargs: Any) -> Watch:
    return recording.current().evaluating()


def _restore(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    """The first argument is the checkpoint, or None."""
    if next(iter([*args, *kwargs.values()]), None) is not None:
        yield from checkpoints.restoring(recording.current().job)


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass
