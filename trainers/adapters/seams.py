"""Watches a framework's functions without changing what they do.

A watcher is a generator function with the function's arguments. It runs up to its one `yield`
before the call, and is then sent the `Result`. Nothing that it raises reaches the trainer.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Generator
from functools import cache, reduce, wraps
from typing import Any, NamedTuple, ParamSpec

from goodstream.common.causes import EVAL
from goodstream.common.imports import when_imported
from goodstream.trainers.recorder import GoodputRecorder

_log = logging.getLogger("goodstream")
_warned: set[str] = set()

Arguments = ParamSpec("Arguments")


class Result(NamedTuple):
    value: Any = None
    error: BaseException | None = None


Watch = Generator[None, Result, None]


@cache
def watch(module: str, path: str, watcher: Callable[..., Watch], what: str) -> None:
    """Watches `Class.method` or a function, from when the module is imported.

    Args:
        what: says what goes unrecorded in a version that lacks it.
    """
    replace(module, path, lambda original: _watched(original, watcher), what)


def replace(module: str, path: str, make: Callable[[Any], object], what: str) -> None:
    """As `watch`, but puts what `make` gives for the original in its place."""

    def patch(imported: Any) -> None:
        *owners, name = path.split(".")
        try:
            owner = reduce(getattr, owners, imported)
            original = getattr(owner, name)
        except AttributeError:
            _warn_once(what, f"this version has no {module}.{path}, so {what} may go unrecorded")
        else:
            setattr(owner, name, make(original))

    when_imported(module, patch)


def contained(hook: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """For a callback's methods: a fault costs one warning."""

    @wraps(hook)
    def safe(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        with faults_of(hook):
            hook(*args, **kwargs)

    return safe


@contextlib.contextmanager
def faults_of(function: Callable[..., object]) -> Generator[None, None, None]:
    try:
        yield
    except Exception as error:
        name = f"{function.__module__}.{function.__name__}"
        _warn_once(name, f"{name} failed, and training goes on: {error!r}")


def evaluating(recorder: GoodputRecorder) -> Watch:
    recorder.record_custom_badput_event_start_time(None, EVAL)
    yield
    recorder.record_custom_badput_event_end_time(None, EVAL)


def loading(recorder: GoodputRecorder) -> Watch:
    recorder.record_data_loading_start_time()
    yield
    recorder.record_data_loading_end_time()


def saving(recorder: GoodputRecorder, step: int) -> Watch:
    """A function that returns False found that no save was due."""
    began = time.time()
    result = yield
    if result.value is not False:
        recorder.record_checkpoint_save_stats(
            step=step,
            directory="",
            checkpoint_manager_blocking_start_time=began,
            checkpoint_manager_blocking_duration_secs=time.time() - began,
        )


def restoring(recorder: GoodputRecorder, has_restored: Callable[[Any], object] | None) -> Watch:
    """`has_restored` is given what the function returned, if it may have found nothing."""
    began = time.time()
    result = yield
    if has_restored is None or result.error or has_restored(result.value):
        recorder.record_checkpoint_restore_stats(
            step=0,
            directory="",
            checkpoint_manager_start_time=began,
            checkpoint_manager_duration_secs=time.time() - began,
        )


def _watched(original: Callable[..., Any], watcher: Callable[..., Watch]) -> Callable[..., Any]:
    def resume(watching: Watch | None, result: Result) -> None:
        if watching is not None:
            with faults_of(watcher), contextlib.suppress(StopIteration):
                watching.send(result)

    @wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        watching = None
        with faults_of(watcher):
            watching = watcher(*args, **kwargs)
            next(watching, None)
        try:
            value = original(*args, **kwargs)
        except BaseException as error:
            resume(watching, Result(error=error))
            raise
        resume(watching, Result(value))
        return value

    return watched


def _warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        _log.warning("goodstream: %s", message)
