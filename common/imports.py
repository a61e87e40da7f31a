"""Acts on a framework when the trainer imports it, so that goodstream never has to.

The launcher's hook loads this file by itself, before the script runs. So it imports nothing that
Python has not loaded by then: the script may have a module of the same name.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Action = Callable[[Any], None]


def when_imported(name: str, action: "Action") -> None:
    """Calls `action` with the module: now, or right after its import. What it raises is logged."""
    if name in sys.modules:
        _call(action, sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, _nothing, action))


def before_import(name: str, action: "Action") -> None:
    """Calls `action` with the module while that is still empty, if it is yet to be imported."""
    sys.meta_path.insert(0, _Watcher(name, action, _nothing))


def _nothing(_module: "ModuleType") -> None:
    pass


def _call(action: "Action", module: "ModuleType") -> None:
    try:
        action(module)
    except Exception as error:
        import logging

        logging.getLogger("goodstream").warning(
            "goodstream: cannot attach to %s; training goes on: %r", module.__name__, error
        )


class _Watcher:
    """Has the other finders find the module, and hands it a loader that calls the actions."""

    def __init__(self, name: str, before: "Action", after: "Action") -> None:
        self._name, self._before, self._after = name, before, after
        self._is_searching = False

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next(filter(None, specs), None)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = _NotifyingLoader(spec.loader, self._before, self._after)
            spec.loader = loader
        return spec


class _NotifyingLoader:
    def __init__(self, loader: "Loader", before: "Action", after: "Action") -> None:
        self._loader, self._before, self._after = loader, before, after

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        # The module is left as if it had been imported plainly.
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        _call(self._before, module)
        self._loader.exec_module(module)
        _call(self._after, module)
