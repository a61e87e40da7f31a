"""Watches a framework's functions without changing what they do.

A watcher is a generator function with the function's arguments. It runs up to its one `yield`
before the call, and is then sent the `Result`. Nothing that it raises reaches the trainer.
"""

import contextlib
import sys
from collections.abc import Callable, Generator
from functools import cache, reduce, wraps
from typing import Any, NamedTuple, ParamSpec

from goodstream.common.imports import when_imported
from goodstream.trainers.log import warn_once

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
    replace(module, path, lambda original: watched(original, watcher), what)


def replace(module: str, path: str, make: Callable[[Any], object], what: str) -> None:
    """As `watch`, but puts what `make` gives for the original in its place."""

    def patch(imported: Any) -> None:
        *owners, name = path.split(".")
        try:
            owner = reduce(getattr, owners, imported)
            original = getattr(owner, name)
        except AttributeError:
            warn_once(what, f"this version has no {module}.{path}, so {what} may go unrecorded")
        else:
            setattr(owner, name, make(original))

    when_imported(module, patch)


def hide_from_compiler(function: Callable[..., Any], with_callees: bool) -> bool:
    """Has `torch.compile` skip its frames, at no cost for a call. False in an older version.

    `torch.compiler.disable` would break the graph, and add a frame of its own.
    """
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):
        return False
    actions = frames._FrameAction
    strategy = frames._FrameExecStrategy(
        actions.SKIP, actions.SKIP if with_callees else actions.DEFAULT
    )
    frames.set_code_exec_strategy(function.__code__, strategy)
    return True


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
        report_fault(function, error)


def report_fault(function: Callable[..., object], error: Exception) -> None:
    name = f"{function.__module__}.{function.__name__}"
    warn_once(name, f"{name} failed, and training goes on: {error!r}")


def watched(
    original: Callable[..., Any],
    watcher: Callable[..., Watch],
    is_traced: Callable[[], bool] = bool,
) -> Callable[..., Any]:
    """The function with its watcher, which is left out while a compiler traces the call."""

    @wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(*args, **kwargs)
        watching = before_call(watcher, args, kwargs)
        try:
            value = original(*args, **kwargs)
        except BaseException as error:
            after_call(watcher, watching, None, error)
            raise
        after_call(watcher, watching, value, None)
        return value

    return call


def before_call(watcher: Callable[..., Watch], args: Any, kwargs: Any) -> Watch | None:
    try:
        watching = watcher(*args, **kwargs)
        next(watching)
    except StopIteration:
        return None
    except Exception as fault:
        report_fault(watcher, fault)
        return None
    return watching


def after_call(
    watcher: Callable[..., Watch], watching: Watch | None, value: Any, error: BaseException | None
) -> None:
    try:
        if watching is not None:
            watching.send(Result(value, error))
    except StopIteration:
        pass
    except Exception as fault:
        report_fault(watcher, fault)
