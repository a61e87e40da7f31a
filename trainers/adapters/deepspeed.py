"""DeepSpeed's engines, in a loop of the script's own.

That is a plain loop, with its loads and evaluations. But torch's optimizer tells nothing of the
steps here: ZeRO calls it several times in one, or not at all if the gradients overflowed. So the
engine's methods tell the loop of steps, saves and restores. Under Hugging Face or Lightning there
is no plain loop, and this does nothing.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from goodstream.trainers.adapters import patches, plain_loop, pytorch
from goodstream.trainers.adapters.batches import Batches
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.events import now_micros
from goodstream.trainers.log import warn_once


@dataclass
class _Engine:
    """What is known of one that trains."""

    # How many ranks take different tokens.
    replicas: int
    # From the end of its first step, before which there may be no job.
    batches: Batches | None = None


_engines: WeakKeyDictionary[Any, _Engine] = WeakKeyDictionary()
# The ids of those that have loaded their count of steps since the last step.
_restored: set[int] = set()


def attach() -> None:
    """Once the package has been imported."""
    try:
        attrgetter(*_WATCHERS)(sys.modules["deepspeed"])
    except AttributeError as error:
        _warn_unknown(error)
        return
    is_traced = sys.modules["torch"].compiler.is_dynamo_compiling
    for path, watcher in _WATCHERS.items():
        watch = partial(patches.watched, watcher=watcher, is_traced=is_traced)
        patches.replace("deepspeed", path, watch, "DeepSpeed's steps")


def _warn_unknown(why: AttributeError) -> None:
    warn_once("deepspeed", f"this version of DeepSpeed is unknown, so steps may be wrong: {why}")


def _loop_of(engine: Any) -> plain_loop.PlainLoop | None:
    loop = plain_loop.current()
    return loop if loop and engine in _engines else None


def _made(engine: Any, *args: Any, **kwargs: Any) -> Watch:
    # The engine may make the first optimizer, and take a step with it to make its state.
    pytorch.attach()
    if not (loop := plain_loop.current()):
        return
    result = yield from loop.ignoring_optimizers()
    if result.error is not None:
        return
    try:
        attrgetter("global_steps", "train_batch_size")(engine)
        if engine.optimizer is not None:
            loop.note_optimizer(engine.optimizer, is_engines=True)
            _engines[engine] = _Engine(replicas=engine.seq_dp_world_size)
    except AttributeError as error:
        _warn_unknown(error)


def _forward(engine: Any, *inputs: Any, **kwargs: Any) -> Watch:
    known = _engines.get(engine)
    if known and known.batches and sys.modules["torch"].is_grad_enabled():
        known.batches.add(inputs[0] if inputs and not kwargs else kwargs)
    yield


def _backward(engine: Any, loss: Any = None, *args: Any, **kwargs: Any) -> Watch:
    """The loss that torch sees is scaled, and may overflow though all is well."""
    return pytorch.backward(loss)


def _step(engine: Any, *args: Any, **kwargs: Any) -> Watch:
    """It is called for each microbatch. The engine counts a step that it skips, and so do we."""
    loop, known = plain_loop.current(), _engines.get(engine)
    if loop is None or known is None:
        return
    steps_done = engine.global_steps
    result = yield from loop.ignoring_optimizers()
    if result.error is not None or engine.global_steps == steps_done:
        return
    if id(engine) in _restored:
        # Not at the restore, since a script that fine-tunes may then set it back.
        loop.resume_at(steps_done)
    _restored.clear()
    # A pipeline's `train_batch` returns the loss, which only its last stage had.
    loop.note_loss(result.value)
    if loop.count_update(id(engine)) and loop.job is not None:
        if known.batches is None:
            known.batches = Batches(loop.job.settings)
        else:
            known.batches.end_step(known.replicas, engine.train_batch_size())


def _save(engine: Any, *args: Any, **kwargs: Any) -> Watch:
    if (loop := _loop_of(engine)) and not loop.is_busy:
        yield from loop.saving()


def _restore(engine: Any, *args: Any, **kwargs: Any) -> Watch:
    """It returns no path if it finds no checkpoint."""
    if not (loop := _loop_of(engine)) or loop.is_busy:
        return
    began = now_micros()
    result = yield from loop.busy()
    if result.error is None and result.value[0] is not None:
        loop.note_restore(began, None, None)
        if not kwargs.get("load_module_only"):
            _restored.add(id(engine))


_WATCHERS: dict[str, Callable[..., Watch]] = {
    "DeepSpeedEngine.__init__": _made,
    "DeepSpeedEngine.forward": _forward,
    "DeepSpeedEngine.backward": _backward,
    "DeepSpeedEngine.step": _step,
    "PipelineEngine.train_batch": _step,
    "DeepSpeedEngine.save_checkpoint": _save,
    "DeepSpeedEngine.save_16bit_model": _save,
    "DeepSpeedEngine.load_checkpoint": _restore,
}
