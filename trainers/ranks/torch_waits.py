"""Tells a timer of each place in which PyTorch waits for other ranks.

These are the lowest that Python can reach, so it does not matter who calls a collective, or by
what name. Dynamo traces none of them, and is kept from tracing what stands in their place.
"""

import importlib
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from goodstream.trainers.adapters.patches import contained
from goodstream.trainers.ranks.torch_timer import TorchTimer

# The methods of a process group. With NCCL, one that is not asynchronous runs on the caller's
# stream and leaves no `Work` to wait for. Where there are several names, versions differ.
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
    "monitored_barrier",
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
def _watch(torch: Any) -> object:
    """Gives what must stay alive."""
    # Every optimizer has imported it.
    dynamo = importlib.import_module("torch._dynamo")
    dynamo.on_compile_start(lambda *_: _timer.leave_out_step())

    def watch(owner: object, names: str, is_stream: bool = False) -> None:
        if name := next((each for each in names.split() if hasattr(owner, each)), None):
            setattr(owner, name, _timed(dynamo, getattr(owner, name), name, is_stream))

    for names in _COLLECTIVES:
        watch(torch.distributed.ProcessGroup, names)
    watch(torch.distributed.Work, "wait")
    watch(torch._C.Future, "wait")
    # DDP's forward pass sends the first rank's buffers to the others.
    watch(torch.distributed, "_broadcast_coalesced")
    # `wait_stream` calls it.
    watch(torch.cuda.Stream, "wait_event", is_stream=True)
    _watch_backward(torch, dynamo)
    return _watch_functional_collectives(torch, dynamo)


def _timed(dynamo: Any, original: Function, name: str, is_stream: bool = False) -> Function:
    # Not around the whole call, or a waiting rank's stack would end in Dynamo's code.
    wait_began = dynamo.disable(lambda stream: _timer.wait_began(stream))
    wait_ended = dynamo.disable(lambda: _timer.wait_ended())

    def timed(self: object, /, *args: Any, **kwargs: Any) -> Any:
        counts = wait_began(self if is_stream else None)
        try:
            return original(self, *args, **kwargs)
        finally:
            if counts:
                wait_ended()

    # By its caller's name and first argument, pybind11 knows that an override calls its base.
    # With any other, a subclass of `Work` or `ProcessGroup` would recurse for ever.
    timed.__code__ = timed.__code__.replace(co_name=name)
    dynamo.eval_frame.skip_code(timed.__code__)
    return wraps(original)(timed)


def _watch_backward(torch: Any, dynamo: Any) -> None:
    """DDP's reducer waits in C++, in a callback that the engine calls after the last gradient.

    Callbacks run in the order in which they were queued. Ours is queued as the pass begins, so it
    runs first, and it queues another that runs last.
    """
    original = torch.autograd._engine_run_backward
    queue = torch.autograd.Variable._execution_engine.queue_callback

    def hook(function: Function) -> Any:
        return dynamo.disable(contained(function))

    wait_ended = hook(lambda: _timer.wait_ended())

    @hook
    def after_gradients() -> None:
        if _timer.wait_began():
            queue(wait_ended)

    @hook
    def before_gradients(_gradients: object) -> None:
        queue(after_gradients)

    @hook
    def add_hook(outputs: Any, handles: list[Any]) -> None:
        # Compiled autograd would trace the hook.
        if not (_timer.has_stopped or dynamo.compiled_autograd.compiled_autograd_enabled):
            node = getattr(outputs[0], "grad_fn", None) if outputs else None
            if node is not None:
                handles.append(node.register_prehook(before_gradients))

    @wraps(original)
    def run_backward(t_outputs: Any, *args: Any, **kwargs: Any) -> Any:
        handles: list[Any] = []
        # `autograd.grad` never reaches the reducer.
        if kwargs.get("accumulate_grad"):
            add_hook(t_outputs, handles)
        try:
            return original(t_outputs, *args, **kwargs)
        finally:
            for handle in handles:
                handle.remove()

    # Only this frame. What the backward pass calls is compiled as it was.
    dynamo.eval_frame.skip_code(run_backward.__code__)
    torch.autograd._engine_run_backward = run_backward


def _watch_functional_collectives(torch: Any, dynamo: Any) -> object:
    """DTensor and compiled graphs wait in an operator. Older versions cannot have it wrapped."""
    if not hasattr(torch.library, "get_kernel"):
        return None
    library = torch.library.Library("_c10d_functional", "IMPL")
    for device in "CPU", "CUDA":
        kernel = torch.library.get_kernel("_c10d_functional::wait_tensor", device)
        timed = _timed(dynamo, kernel.call_boxed, "wait_tensor")
        library.impl("wait_tensor", timed, device, with_keyset=True)
    return library
