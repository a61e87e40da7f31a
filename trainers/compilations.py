"""Hears from JAX what it compiles, and makes events of that."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from goodstream.common.formatting import cut_name
from goodstream.common.imports import when_imported
from goodstream.protos.limits import MAX_SPAN_SECONDS
from goodstream.trainers.events import Event

_MONITORING = "jax.monitoring"
# A function is traced, lowered and then compiled. JAX tells of each stage when it ends.
_BEFORE_COMPILING = (
    "/jax/core/compile/jaxpr_trace_duration",
    "/jax/core/compile/jaxpr_to_mlir_module_duration",
)
_COMPILING = "/jax/core/compile/backend_compile_duration"
# Tracing a model traces thousands of small functions inside it, which add nothing.
_LEAST_SECONDS = 0.002
# Stages with no more than this between them belong together.
_LONGEST_GAP_SECONDS = 0.1
_MAX_NAMES = 10_000


class CompilationListener:
    """Listens from when the trainer has imported JAX. Subscribers run on the compiling thread."""

    def __init__(self) -> None:
        self.subscribers: list[Callable[[Event], None]] = []
        self._registrations = 0
        self._compiled: set[str] = set()
        # The newest stage: its function, when that function's first stage began, and its end.
        self._last = ("", 0.0, 0.0)
        when_imported(_MONITORING, self._attach)

    def renew(self) -> None:
        """In case JAX's listeners were cleared by a name that was imported before we attached."""
        if _MONITORING in sys.modules:
            when_imported(_MONITORING, self._register)

    def _attach(self, monitoring: Any) -> None:
        """Tunix removes all of JAX's listeners when it closes a trainer, so ours is put back."""
        self._register(monitoring)
        clear = monitoring.clear_event_listeners

        @wraps(clear)
        def clear_the_others() -> None:
            clear()
            self.renew()

        monitoring.clear_event_listeners = clear_the_others

    def _register(self, monitoring: Any) -> None:
        self._registrations += 1
        monitoring.register_event_time_span_listener(partial(self._hear, self._registrations))

    def _hear(
        self, registration: int, stage: str, start: float, end: float, **details: object
    ) -> None:
        # JAX does not say whether the earlier ones are still there.
        if registration != self._registrations:
            return
        if stage != _COMPILING and stage not in _BEFORE_COMPILING:
            return
        function = _function_name(str(details.get("fun_name", "")))
        last_function, last_start, last_end = self._last
        if function == last_function and 0 <= start - last_end <= _LONGEST_GAP_SECONDS:
            start = last_start
        is_again = stage == _COMPILING and function in self._compiled
        self._last = ("", 0.0, 0.0) if stage == _COMPILING else (function, start, end)
        if stage == _COMPILING and len(self._compiled) < _MAX_NAMES:
            self._compiled.add(function)
        if _LEAST_SECONDS <= end - start <= MAX_SPAN_SECONDS:
            event = Event(
                kind=Event.COMPILATION,
                time_micros=round(start * 1e6),
                duration_micros=round((end - start) * 1e6),
                name=function if is_again else "",
            )
            for subscriber in self.subscribers:
                subscriber(event)


def _function_name(name: str) -> str:
    """After tracing, JAX calls `train_step` `jit(train_step)`."""
    if name.startswith(("jit(", "pmap(")) and name.endswith(")"):
        name = name[name.index("(") + 1 : -1]
    return cut_name(name)


# Made before any job starts, so as to know which functions have been compiled already.
listener = CompilationListener()
