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
    _watch("Trainer.get_batch_samples", _count, "tokens")
    _watch("Trainer._save_checkpoint", _save, "saves")
    # The loss that the Trainer logs leaves out what is NaN, and comes every 500 steps by default.
    patches.watch("accelerate.accelerator", "Accelerator.backward", _backward, "the loss")
    # A subclass may replace `evaluate`, and a user's callback may call it.
    for method in "_evaluate", "evaluate":
        _watch(f"Trainer.{method}", _evaluate, "evaluations")
    for method in "_load_from_checkpoint", "_load_optimizer_and_scheduler":
        _watch(f"Trainer.{method}", _restore, "restores")
    _watch("deepspeed_load_checkpoint", _restore, "restores")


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
    if batches := recording.of(callback).batches:
        with patches.faults_of(_flops_per_token):
            # Before the model is sharded.
            batches.flops_per_token = _flops_per_token(trainer.model)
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


def _flops_per_token(model: Any) -> float:
    """The Trainer's own figure, as in its `total_flos`, or zero where that would be wrong.

    It holds only if each token passes through every weight, and every weight is trained.
    """
    if not hasattr(model, "num_parameters") or getattr(model.config, "is_encoder_decoder", False):
        return 0
    for name, weights in model.named_parameters():
        # ZeRO-3 leaves them empty.
        if "expert" in name or "moe" in name or not (weights.requires_grad and weights.numel()):
            return 0
    is_text_only = model.config.get_text_config() is model.config
    return 6.0 * model.num_parameters(exclude_embeddings=True) if is_text_only else 0


def _load(*args: Any, **kwargs: Any) -> Watch:
    return recording.current().loading()


def _count(trainer: Any, *args: Any, **kwargs: Any) -> Watch:
    """One call gives all the batches of a step."""
    result = yield
    current, settings = recording.current(), trainer.args
    if current.batches is None or current.callback not in trainer.callback_handler.callbacks:
        return
    if result.error or not result.value[0]:
        return
    own_size = trainer._train_batch_size * settings.gradient_accumulation_steps
    replicas = settings.world_size
    if hasattr(trainer, "get_total_train_batch_size"):
        replicas = trainer.get_total_train_batch_size(settings) // own_size
    for batch in result.value[0]:
        current.batches.add(batch)
    is_split = getattr(settings.accelerator_config, "split_batches", False)
    is_counted = settings.include_num_input_tokens_seen not in (False, "no")
    current.batches.end_step(
        replicas,
        batch_size=own_size if is_split else own_size * replicas,
        tokens_so_far=trainer.state.num_input_tokens_seen if is_counted else None,
    )


def _backward(accelerator: Any, loss: Any, *args: Any, **kwargs: Any) -> Watch:
    recording.current().note_loss(loss)
    yield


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
