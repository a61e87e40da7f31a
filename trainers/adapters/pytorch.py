"""A hand-written PyTorch loop: which of torch's functions are watched, and what each tells.

`torch.compile` must find nothing of ours to trace or to compile. So a watcher is left out of a
trace, and where it runs between two graphs, its frames are marked to be skipped.
"""

import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from threading import get_ident
from typing import Any

from goodstream.trainers.adapters import patches, plain_loop, saved_steps
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.events import now_micros
from goodstream.trainers.identity.rank import this_rank
from goodstream.trainers.log import warn_once

_WHAT = "parts of a hand-written loop"
_SAVER = "torch.distributed.checkpoint.state_dict_saver"
_LOADER = "torch.distributed.checkpoint.state_dict_loader"
Function = Callable[..., Any]


@cache
def attach() -> Callable[[str, Function], Function]:
    """Returns what gives the launcher's hook a watched function, for its name and the original."""
    if not plain_loop.begin():
        return _unwatched
    try:
        torch, optimizers = sys.modules["torch"], sys.modules["torch.optim.optimizer"]
        is_traced = torch.compiler.is_dynamo_compiling
        before, after = _optimizer_hooks(is_traced)
        watch_modes = partial(_with_modes, is_traced=is_traced)
        # An older version traces our wrappers instead, and so leaves their watchers out.
        for wrapper in patches.watched(len, _made), watch_modes(len):
            patches.hide_from_compiler(wrapper, with_callees=False)
        for function in patches.before_call, patches.after_call, before, after, _set_mode:
            patches.hide_from_compiler(function, with_callees=True)
        optimizers.register_optimizer_step_pre_hook(before)
        optimizers.register_optimizer_step_post_hook(after)
    except (AttributeError, KeyError, TypeError) as error:
        warn_once(_WHAT, f"this version of torch is unknown, so a loop has no steps: {error}")
        return _unwatched

    for module, path, watcher in _WATCHERS:
        watch = partial(patches.watched, watcher=watcher, is_traced=is_traced)
        patches.replace(module, path, watch, _WHAT)
    patches.replace("torch.nn", "Module.train", watch_modes, _WHAT)
    return cache(lambda name, original: patches.watched(original, _STAND_INS[name], is_traced))


def _unwatched(_name: str, original: Function) -> Function:
    return original


def _optimizer_hooks(is_traced: Callable[[], bool]) -> tuple[Function, Function]:
    def before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if not is_traced() and (loop := plain_loop.current()):
            try:
                loop.before_update()
            except Exception as error:
                patches.report_fault(before_step, error)

    def after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_traced():
            # Compiled code repeats an assignment at each call, and needs no guard for it.
            plain_loop.compiled.optimizer = optimizer
        elif loop := plain_loop.current():
            try:
                loop.after_update(optimizer)
            except Exception as error:
                patches.report_fault(after_step, error)

    return before_step, after_step


def _with_modes(original: Function, is_traced: Callable[[], bool]) -> Function:
    """`train` runs for each submodule, in some loops at each step, so a watcher is too dear."""

    @wraps(original)
    def train(self: Any, mode: bool = True) -> Any:
        if not is_traced() and (mode is False or id(self) in plain_loop.in_eval_mode):
            _set_mode(self, mode)
        return original(self, mode)

    return train


def _set_mode(module: Any, is_training: bool) -> None:
    try:
        if loop := plain_loop.current():
            loop.set_mode(module, is_training)
    except Exception as error:
        patches.report_fault(_set_mode, error)


def _made(optimizer: Any, *args: Any, **kwargs: Any) -> Watch:
    if (yield).error is None and (loop := plain_loop.current()):
        loop.note_optimizer(optimizer)


def backward(tensors: Any = None, *args: Any, **kwargs: Any) -> Watch:
    """Activation checkpointing calls it again from inside, and so does an engine."""
    loop = plain_loop.current()
    if loop and not loop.is_in_backward:
        loop.before_backward(tensors[0] if isinstance(tensors, list | tuple) else tensors)
        loop.is_in_backward = True
        yield
        loop.is_in_backward = False


def _scaled_step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Watch:
    """If the gradients overflowed, the optimizer is not called. The loop still counts a step."""
    if loop := plain_loop.current():
        if scaler.is_enabled():
            loop.note_scaler()
        loop.before_update()
        if (yield).error is None:
            loop.after_update(optimizer)


def _weights_restored(module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Watch:
    if loop := plain_loop.current():
        loop.note_weights(state_dict)
    yield


def _optimizer_restored(optimizer: Any, state_dict: Any) -> Watch:
    loop = plain_loop.current()
    if loop and (yield).error is None:
        loop.note_optimizer_state(state_dict)


def _waiting_loop() -> plain_loop.PlainLoop | None:
    """Another thread's load holds nothing up, and a dataset may have a DataLoader inside."""
    loop = plain_loop.current()
    return loop if loop and loop.thread == get_ident() and not loop.is_busy else None


def _iterate(loader: Any) -> Watch:
    if loop := _waiting_loop():
        yield from loop.iterating()


def _next_batch(iterator: Any) -> Watch:
    if loop := _waiting_loop():
        yield from loop.loading(iterator)


def _free_loop() -> plain_loop.PlainLoop | None:
    """What a dataset or a distributed checkpoint saves and loads inside is no checkpoint."""
    loop = plain_loop.current()
    is_worker = sys.modules["torch.utils.data"].get_worker_info() is not None
    return None if loop is None or loop.is_busy or is_worker else loop


def _save(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Watch:
    if not saved_steps.is_checkpoint(obj):
        return
    if loop := _free_loop():
        if (yield from loop.saving()).error is None and loop.has_optimizer:
            saved_steps.note(f, loop.steps_done)
    elif (steps := plain_loop.steps_for_other_thread(obj)) is not None and (yield).error is None:
        saved_steps.note(f, steps)


def _load(f: Any, *args: Any, **kwargs: Any) -> Watch:
    if loop := _free_loop():
        began = now_micros()
        result = yield from loop.busy()
        if saved_steps.is_checkpoint(result.value):
            loop.note_restore(began, saved_steps.find(f), result.value)


def _save_tensors(tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> Watch:
    return _save(tensors, filename)


def _load_tensors(filename: Any, *args: Any, **kwargs: Any) -> Watch:
    return _load(filename)


def _save_shards(state_dict: Any, storage_writer: Any = None, *args: Any, **kwargs: Any) -> Watch:
    if loop := _free_loop():
        result = yield from loop.saving()
        if result.error is None and loop.has_optimizer and not this_rank():
            note = partial(saved_steps.note, _metadata(storage_writer, kwargs), loop.steps_done)
            # `async_save` gives a future, or an object that has one.
            future = getattr(result.value, "upload_completion", result.value)
            if hasattr(future, "add_done_callback"):
                future.add_done_callback(lambda done: done.exception() or note())
            else:
                note()


def _load_shards(state_dict: Any, storage_reader: Any = None, *args: Any, **kwargs: Any) -> Watch:
    if loop := _free_loop():
        began = now_micros()
        if (yield from loop.busy()).error is None:
            steps = saved_steps.find(_metadata(storage_reader, kwargs))
            loop.note_restore(began, steps, state_dict)


def _metadata(storage: Any, kwargs: dict[str, Any]) -> str:
    """The file that a distributed checkpoint writes last. It holds an id of that save."""
    return f"{kwargs.get('checkpoint_id') or getattr(storage, 'path', '')}/.metadata"


_WATCHERS: list[tuple[str, str, Callable[..., Watch]]] = [
    ("torch.autograd", "backward", backward),
    ("torch.amp", "GradScaler.step", _scaled_step),
    ("torch.nn", "Module.load_state_dict", _weights_restored),
    ("torch.optim", "Optimizer.load_state_dict", _optimizer_restored),
    ("torch.utils.data.dataloader", "DataLoader.__iter__", _iterate),
    ("torch.utils.data.dataloader", "_BaseDataLoaderIter.__next__", _next_batch),
]
# The launcher's hook has already replaced these.
_STAND_INS: dict[str, Callable[..., Watch]] = {
    "torch.optim.optimizer.Optimizer.__init__": _made,
    "torch.serialization.save": _save,
    "torch.serialization.load": _load,
    "safetensors.torch.save_file": _save_tensors,
    "safetensors.torch.load_file": _load_tensors,
    **{f"{_SAVER}.{name}": _save_shards for name in ("save", "async_save", "save_state_dict")},
    **{f"{_LOADER}.{name}": _load_shards for name in ("load", "load_state_dict")},
}
