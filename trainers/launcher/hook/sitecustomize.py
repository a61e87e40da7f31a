"""Python runs this at start-up, in every Python process under `goodstream exec`.

That may be any version in any environment, and the script may have a `logging.py` or a `token.py`
of its own. So this imports only what is built into Python. It imports the environment's own
goodstream only when a known framework is about to be imported, when torch first makes an optimizer
or loads a file, or after a crash.
"""

# ruff: noqa: PTH118, PTH120, SIM105

import atexit
import os
import sys
from _frozen_importlib import module_from_spec
from _frozen_importlib_external import PathFinder, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_FRAMEWORKS = ("maxtext", "transformers", "lightning", "pytorch_lightning", "torchtitan")
# A process that imports one of these may soon know the job's name, or its rank.
_TELLING = ("jax", "torch", "goodstream.trainers")
# Many a program imports torch and never trains. So these get a stand-in, which a script may import
# by name, and the adapter comes with the first call of one that is marked True.
_TORCH_FUNCTIONS = {
    "torch.optim.optimizer": {"Optimizer.__init__": True},
    "torch.serialization": {"load": True, "save": False},
    "safetensors.torch": {"load_file": True, "save_file": False},
    "torch.distributed.checkpoint.state_dict_loader": {"load": True, "load_state_dict": True},
    "torch.distributed.checkpoint.state_dict_saver": dict.fromkeys(
        ("save", "async_save", "save_state_dict"), False
    ),
}
# These start a job's ranks.
_STARTERS = (
    "torch.distributed.elastic.agent.server.local_elastic_agent",
    "deepspeed.launcher.runner",
    "ray.job_config",
)
_LEAST_PYTHON = (3, 11)
_FOLDER = os.path.dirname(__file__)
_lacks_goodstream = False
_torch_adapter: "Any" = None


def _ask_the_launcher_to_wait(_module: "ModuleType") -> None:
    """As `link.tell` does."""
    import _socket

    try:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.setblocking(False)
            connection.connect(os.environ.get("GOODSTREAM_LAUNCHER", ""))
            connection.send(b"wait\n", getattr(_socket, "MSG_NOSIGNAL", 0))
        finally:
            connection.close()
    except OSError:
        pass


def _attach(framework: "ModuleType") -> "Any":
    """Returns what the adapter's `attach` does, or None."""
    global _lacks_goodstream
    if _lacks_goodstream:
        return None
    try:
        return _import("goodstream.trainers.adapters.frameworks").attach(framework.__name__)
    except Exception as error:
        _lacks_goodstream = True
        message = "goodstream: no steps will be recorded: install or upgrade goodstream for {} ({})"
        try:
            sys.stderr.write(message.format(sys.executable, error) + "\n")
        except (AttributeError, OSError):  # It is closed or broken.
            pass
        return None


def _put_stand_ins(module: "ModuleType") -> None:
    for path, attaches in _TORCH_FUNCTIONS[module.__name__].items():
        class_name, _, name = path.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if owner is not None and hasattr(owner, name):
            function = f"{module.__name__}.{path}"
            setattr(owner, name, _stand_in(function, getattr(owner, name), attaches))


def _stand_in(function: str, original: "Any", attaches: bool) -> "Any":
    from functools import wraps  # torch has imported it.

    @wraps(original)
    def stand_in(*args: "Any", **kwargs: "Any") -> "Any":
        global _torch_adapter
        if attaches and _torch_adapter is None and not _is_loading_data():
            _torch_adapter = _attach(sys.modules["torch"])
        call = _torch_adapter(function, original) if _torch_adapter else original
        return call(*args, **kwargs)

    return stand_in


def _is_loading_data() -> bool:
    """Whether this process is a DataLoader's worker."""
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


def _attach_to_starter(module: "ModuleType") -> None:
    try:
        _import("goodstream.trainers.launcher.starters").attach(module.__name__)
    except ImportError:  # The ranks will say so, if they lack it too.
        pass


def _report_crash() -> None:
    """A script with no job, or one that failed in its imports, has nothing else to say why."""
    error = getattr(sys, "last_value", None)
    # Python tells of Ctrl-C by dying of SIGINT, and an import now would have it exit 1 instead.
    if error is None or type(error) is KeyboardInterrupt or hasattr(sys, "ps1"):
        return
    try:
        _import("goodstream.trainers.delivery.link").tell_crash(error)
    except Exception:
        pass


def _import(name: str) -> "ModuleType":
    """Where the script has a module with a standard name, we get Python's and it keeps its own."""
    path, standard = sys.path[:], os.path.dirname(os.__file__)
    standard_at = path.index(standard) if standard in path else 0
    own = {each for each in sys.stdlib_module_names if _is_own(each, path[:standard_at])}

    def remove_own() -> "dict[str, ModuleType]":
        names = [each for each in list(sys.modules) if each.partition(".")[0] in own]
        return {each: sys.modules.pop(each) for each in names}

    hidden = remove_own()
    sys.path[:] = path[standard_at:] + path[:standard_at] if own else path
    try:
        __import__(name)
    finally:
        sys.path[:] = path
        remove_own()
        sys.modules.update(hidden)
    return sys.modules[name]


def _is_own(name: str, folders: "list[str]") -> bool:
    """Whether the script would get that module from those folders."""
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.origin is None:
        return False
    return name not in sys.modules or getattr(sys.modules[name], "__file__", "") == spec.origin


def _run(spec: "ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [each for each in sys.path if each != _FOLDER]
if sys.version_info >= _LEAST_PYTHON:
    # By its path, since its package would bring in protobuf before the trainer has set that up.
    _source = os.path.normpath(os.path.join(_FOLDER, "../../../common/imports.py"))
    _run(spec_from_file_location("_goodstream_imports", _source))
    atexit.register(_report_crash)
    for _name in _TELLING:
        sys.modules["_goodstream_imports"].before_import(_name, _ask_the_launcher_to_wait)
    for _name in _FRAMEWORKS:
        sys.modules["_goodstream_imports"].before_import(_name, _attach)
    for _name in "orbax.checkpoint", "deepspeed":
        sys.modules["_goodstream_imports"].when_imported(_name, _attach)
    for _name in _TORCH_FUNCTIONS:
        sys.modules["_goodstream_imports"].when_imported(_name, _put_stand_ins)
    for _name in _STARTERS:
        sys.modules["_goodstream_imports"].when_imported(_name, _attach_to_starter)
# The environment's own file of this name, which this one hides.
_run(PathFinder.find_spec("sitecustomize"))
