"""Tells a timer of each place in which PyTorch waits for other ranks.

These are the lowest that Python can reach, so it does not matter who calls a collective, or by
what name. `torch.compile` finds nothing of ours to trace or to compile.
"""

import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from goodstream.common.imports import when_imported
from goodstream.trainers.adapters.patches import hide_from_compiler
from goodstream.trainers.ranks.torch_timer import TorchTimer

# The methods of a process group. On a CPU they return a `Work` at once. With NCCL, one that is not
# asynchronous runs on the caller's stream, and leaves none. Several names are those of versions.
_COLLECTIVES = (
    "allgather",
    "allgather_coalesced",
    "all_gather_single _allgather_base",
    "all_gather_single_coalesced allgather_into_tensor_coalesced",
    "allreduce",
    "allreduce_coalesced",
    "alltoall",
    "all_to_all_single alltoall_base",
    "barrier",
    "broadcast",
    "gather",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single _reduce_scatter_base",
    "reduce_scatter_single_coalesced reduce_scatter_tensor_coalesced",
    "scatter",
    "_end_coalescing",
)

Function = Callable[..., Any]
_timer: TorchTimer


def tell(timer: TorchTimer) -> None:
    """From now on, in place of an earlier attempt's."""
    global _timer
    _timer = timer
    _watch(sys.modules["torch"])


@cache
def _watch(torch: Any) -> None:
    when_imported("torch._dynamo", _watch_compilations)

    def watch(owner: object, names: str, is_stream: bool = False) -> None:
        if name := next((each for each in names.split() if hasattr(owner, each)), None):
            setattr(owner, name, _timed(torch, getattr(owner, name), name, is_stream))

    for names in _COLLECTIVES if torch.cuda.is_initialized() else ():
        watch(torch.distributed.ProcessGroup, names)
    watch(torch.distributed.ProcessGroup, "monitored_barrier")
    watch(torch.distributed.Work, "wait")
    watch(torch._C.Future, "wait")
    # DDP's forward pass sends the first rank's buffers to the others.
    watch(torch.distributed, "_broadcast_coalesced")
    # `wait_stream` calls it.
    watch(torch.cuda.Stream, "wait_event", is_stream=True)
    _watch_backward(torch)

    # DTensor waits in these. Their operator cannot be wrapped: called from Python, its kernel keeps
    # the interpreter lock, and the ranks deadlock.
    def watch_functional_collectives(module: Any) -> None:
        for name in "wait", "trigger_wait":
            watch(getattr(module, "AsyncCollectiveTensor", None), name)

    when_imported("torch.distributed._functional_collectives", watch_functional_collectives)


def _watch_compilations(dynamo: Any) -> None:
    dynamo.on_compile_start(lambda *_: _timer.leave_out_step())


def _uncompiled(torch: Any, function: Function, with_callees: bool = True) -> Function:
    if hide_from_compiler(function, with_callees):
        return function
    disabled: Function = torch.compiler.disable(function, recursive=with_callees)
    return disabled


def _timed(torch: Any, original: Function, name: str, is_stream: bool = False) -> Function:
    is_traced = torch.compiler.is_dynamo_compiling

    def timed(self: object, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced() or not _timer.wait_began(self if is_stream else None):
            return original(self, *args, **kwargs)
        try:
            return original(self, *args, **kwargs)
        finally:
            _timer.wait_ended()

    # By its caller's name and first argument, pybind11 knows that an override calls its base.
    # With any other, a subclass of `Work` or `ProcessGroup` would recurse for ever.
    timed.__code__ = timed.__code__.replace(co_name=name)
    return _uncompiled(torch, wraps(original)(timed))


def _watch_backward(torch: Any) -> None:
    """DDP's reducer waits in C++, in a callback that the engine calls after the last gradient.

    Callbacks run in the order in which they were queued. Ours is queued as the pass begins, so it
    runs first, and it queues another that runs last.
    """
    original = torch.autograd._engine_run_backward
    queue = torch.autograd.Variable._execution_engine.queue_callback
    uncompiled = partial(_uncompiled, torch)

    @uncompiled
    def after_callbacks() -> None:
        _timer.wait_ended()

    @uncompiled
    def after_gradients() -> None:
        if _timer.wait_began():
            queue(after_callbacks)

    @uncompiled
    def before_gradients(_gradients: object) -> None:
        queue(after_gradients)

    @uncompiled
    def add_hook(outputs: Any) -> Any:
        try:
            # Compiled autograd would trace the hook.
            compiler = sys.modules.get("torch._dynamo.compiled_autograd")
            if _timer.has_stopped or (compiler and compiler.compiled_autograd_enabled):
                return None
            node = getattr(outputs[0], "grad_fn", None) if outputs else None
            return None if node is None else node.register_prehook(before_gradients)
        except Exception as error:
            _timer.stop(error)
            return None

    @wraps(original)
    def run_backward(t_outputs: Any, *args: Any, **kwargs: Any) -> Any:
        # `autograd.grad` never reaches the reducer.
        handle = add_hook(t_outputs) if kwargs.get("accumulate_grad") else None
        try:
            return original(t_outputs, *args, **kwargs)
        finally:
            if handle is not None:
                handle.remove()

    # What the backward pass calls is compiled as it was.
    torch.autograd._engine_run_backward = uncompiled(run_backward, with_callees=False)
