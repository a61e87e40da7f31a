"""Orbax's saves and restores, in any loop that has our recorder.

Its methods are watched, so it needs no logger of ours, and keeps the one that it was given.
"""

import threading
from typing import Any

from goodstream.trainers.adapters import checkpoints, patches
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.events import Event, Kind
from goodstream.trainers.registry import running_job

_CLASSES = (
    ("orbax.checkpoint", "CheckpointManager"),
    ("orbax.checkpoint", "Checkpointer"),
    ("orbax.checkpoint", "AsyncCheckpointer"),
    ("orbax.checkpoint.experimental.emergency.checkpoint_manager", "CheckpointManager"),
)
_NEWER_API = "orbax.checkpoint.experimental.v1"
# A manager calls a checkpointer, and only the outer call counts.
_is_inside = False


def attach() -> None:
    for module, name in _CLASSES:
        patches.watch(module, f"{name}.save", _save, "saves")
        patches.watch(module, f"{name}.restore", _restore, "restores")
    # Its saves go through one of the classes above.
    patches.watch(_NEWER_API, "training.Checkpointer.load_checkpointables", _restore, "restores")


def _save(owner: Any, *args: Any, **kwargs: Any) -> Watch:
    return _timed(Event.CHECKPOINT_SAVE, owner, args[0] if args else kwargs.get("step"))


def _restore(owner: Any, *args: Any, **kwargs: Any) -> Watch:
    return _timed(Event.CHECKPOINT_RESTORE, owner, args[0] if args else kwargs.get("step"))


def _timed(kind: Kind, owner: Any, step: Any) -> Watch:
    """A checkpointer has a folder in place of the step. Another thread's save holds nothing up."""
    global _is_inside
    job = running_job()
    if job is None or _is_inside or threading.get_ident() != job.training_thread:
        return
    if job.settings.config.enable_checkpoint_cloud_logger is False and not job.sender.launcher:
        return
    _is_inside = True
    try:
        result = yield from checkpoints.timed(job, kind, step, is_from_orbax=True)
    finally:
        _is_inside = False
    # The scheduler may have signalled another host only.
    if kind == Event.CHECKPOINT_SAVE and result.value is True and owner.reached_preemption(step):
        job.note_preemption()
