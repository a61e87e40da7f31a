"""Python runs this at start-up, in every Python process under `goodstream exec`.

That may be any version in any environment, so this uses the standard library alone. It imports
the environment's own goodstream only when a known framework is about to be imported, or after a
crash.
"""

import atexit
import contextlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_FRAMEWORKS = ("maxtext", "transformers", "lightning", "pytorch_lightning")
# A process that imports one of these may soon know the job's name, or its rank.
_TELLING = ("jax", "torch", "goodstream.trainers")
_LEAST_PYTHON = (3, 11)
_FOLDER = Path(__file__).parent
_lacks_goodstream = False


def _ask_the_launcher_to_wait(_module: ModuleType) -> None:
    """As `link.tell` does."""
    import socket

    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(os.environ.get("GOODSTREAM_LAUNCHER", ""))
        connection.send(b"wait\n", getattr(socket, "MSG_NOSIGNAL", 0))


def _attach(framework: ModuleType) -> None:
    global _lacks_goodstream
    if _lacks_goodstream:
        return
    try:
        from goodstream.trainers.adapters.frameworks import attach
    except ImportError as error:
        _lacks_goodstream = True
        message = "goodstream: no steps will be recorded: install or upgrade goodstream for {} ({})"
        print(message.format(sys.executable, error), file=sys.stderr)
    else:
        attach(framework.__name__)


def _report_crash() -> None:
    """A script with no job, or one that failed in its imports, has nothing else to say why."""
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        with contextlib.suppress(Exception):
            from goodstream.trainers.launcher.link import tell_crash

            tell_crash(sys.last_value)  # type: ignore[arg-type]


def _run(spec: "ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [each for each in sys.path if Path(each) != _FOLDER]
if sys.version_info >= _LEAST_PYTHON:
    # By its path, since its package would bring in protobuf before the trainer has set that up.
    _source = _FOLDER.parents[2] / "protos" / "imports.py"
    _run(importlib.util.spec_from_file_location("_goodstream_imports", _source))
    atexit.register(_report_crash)
    for _name in _TELLING:
        sys.modules["_goodstream_imports"].before_import(_name, _ask_the_launcher_to_wait)
    for _name in _FRAMEWORKS:
        sys.modules["_goodstream_imports"].before_import(_name, _attach)
# The environment's own file of this name, which this one hides.
_run(PathFinder.find_spec("sitecustomize"))
