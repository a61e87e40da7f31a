"""Orbax's saves and restores, in any loop that has our recorder.

Its methods are watched, so it needs no logger of ours, and keeps the one that it was given.
"""

import threading
import time
from typing import Any

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import MAX_STEP
from goodstream.trainers.adapters import seams
from goodstream.trainers.adapters.seams import Watch
from goodstream.trainers.delivery.backlog import Event, Kind
from goodstream.trainers.job import running_job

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
        seams.watch(module, f"{name}.save", _save, "saves")
        seams.watch(module, f"{name}.restore", _restore, "restores")
    # Its saves go through one of the classes above.
    seams.watch(_NEWER_API, "training.Checkpointer.load_checkpointables", _restore, "restores")


def _save(owner: Any, *args: Any, **kwargs: Any) -> Watch:
    return _timed(Event.CHECKPOINT_SAVE, owner, args[0] if args else kwargs.get("step"))


def _restore(owner: Any, *args: Any, **kwargs: Any) -> Watch:
    return _timed(Event.CHECKPOINT_RESTORE, owner, args[0] if args else kwargs.get("step"))


def _timed(kind: Kind, owner: Any, step: Any) -> Watch:
    """A checkpointer has a folder in place of the step. Another thread's save holds nothing up."""
    global _is_inside
    job = running_job()
    if job is None or not job.records_checkpoints:
        return
    if _is_inside or threading.get_ident() != job.training_thread:
        return
    _is_inside, began = True, time.time_ns() // 1000
    try:
        result = yield
    finally:
        _is_inside = False
    is_save = kind == Event.CHECKPOINT_SAVE
    # A manager returns False if no save is due.
    if is_save and result.value is False:
        return
    blocked = EventBatch.Checkpoint(blocking_micros=max(time.time_ns() // 1000 - began, 0))
    number = step if isinstance(step, int) and 0 <= step <= MAX_STEP else 0
    job.record_checkpoint(
        Event(kind=kind, time_micros=began, step=number, checkpoint=blocked), is_watched=True
    )
    # The scheduler may have signalled another host only.
    if is_save and result.value is True and owner.reached_preemption(step):
        job.note_preemption()
