"""Orbax's saves and restores, in any loop that has our recorder.

Its methods are watched, so it needs no logger of ours, and keeps the one that it was given. A
manager calls a checkpointer, and only the outer call counts.
"""

import threading
from typing import Any

from goodstream.trainers.adapters import checkpoints, patches
from goodstream.trainers.adapters.patches import Watch
from goodstream.trainers.delivery import link
from goodstream.trainers.events import Event, now_micros
from goodstream.trainers.job import Job, early_restores
from goodstream.trainers.registry import all_jobs, running_job

_PACKAGE = "orbax.checkpoint"
_EMERGENCY = f"{_PACKAGE}.experimental.emergency.checkpoint_manager"
_V1 = f"{_PACKAGE}.experimental.v1._src"
_WHAT = "Orbax's saves and restores"


def attach() -> None:
    for module in _PACKAGE, _EMERGENCY:
        patches.watch(module, "CheckpointManager.save", _save_step, _WHAT)
        patches.watch(module, "CheckpointManager.restore", _restore, _WHAT)
        patches.watch(module, "CheckpointManager.wait_until_finished", _wait, _WHAT)
        patches.watch(module, "CheckpointManager.close", _wait, _WHAT)
    for name in "Checkpointer", "AsyncCheckpointer":
        patches.watch(_PACKAGE, f"{name}.save", _save, _WHAT)
        patches.watch(_PACKAGE, f"{name}.restore", _restore, _WHAT)
    patches.watch(_PACKAGE, "AsyncCheckpointer.wait_until_finished", _wait, _WHAT)

    # A script may have imported v1's functions by name already, so what they call is watched.
    # There a synchronous save is an asynchronous one, and a wait for its result.
    patches.watch(f"{_V1}.saving.execution", "save_checkpointables_impl", _save, _WHAT)
    patches.watch(f"{_V1}.saving.execution", "_SaveResponse.result", _wait, _WHAT)
    patches.watch(f"{_V1}.loading.loading", "_load_impl", _restore, _WHAT)
    # Its Checkpointer saves through a manager.
    training = f"{_V1}.training.checkpointer"
    patches.watch(training, "_AsyncSaveResponse.result", _wait, _WHAT)
    patches.watch(training, "Checkpointer.load_checkpointables", _restore, _WHAT)


def _save_step(manager: Any, step: Any, *args: Any, **kwargs: Any) -> Watch:
    if job := _waiting_job():
        result = yield from checkpoints.timed(job, Event.CHECKPOINT_SAVE, step)
        # The scheduler may have signalled another host only.
        if result.value is True and manager.reached_preemption(step):
            job.note_preemption()


def _save(*args: Any, **kwargs: Any) -> Watch:
    """A checkpointer has a folder, and no step."""
    return checkpoints.saving(_waiting_job(), 0)


def _wait(*args: Any, **kwargs: Any) -> Watch:
    return checkpoints.waiting(_waiting_job())


def _restore(owner: Any, step: Any = None, /, *args: Any, **kwargs: Any) -> Watch:
    if not any(job.has_started for job in all_jobs()) and link.launcher_address():
        yield from _restore_early()
    else:
        step = kwargs.get("step", step)
        yield from checkpoints.timed(_waiting_job(), Event.CHECKPOINT_RESTORE, step)


def _restore_early() -> Watch:
    """Under `exec` the job began with the process, though the script has yet to start it."""
    event = Event(kind=Event.CHECKPOINT_RESTORE, time_micros=now_micros())
    yield
    event.checkpoint.blocking_micros = max(now_micros() - event.time_micros, 0)
    while early_restores and early_restores[-1].time_micros >= event.time_micros:
        early_restores.pop()
    early_restores.append(event)


def _waiting_job() -> Job | None:
    """The job that this call holds up. One on another thread holds nothing up."""
    job = running_job()
    if job is None or threading.get_ident() != job.training_thread:
        return None
    is_off = job.settings.config.enable_checkpoint_cloud_logger is False and not job.sender.launcher
    return None if is_off else job
