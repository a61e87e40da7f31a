"""Watchers that time a framework's saves and restores. Without a job they record nothing."""

from collections.abc import Callable, Generator
from threading import get_ident
from typing import Any

from goodstream.protos.limits import MAX_STEP
from goodstream.trainers.adapters.patches import Result, Watch
from goodstream.trainers.checkpoint_timer import CheckpointTimer
from goodstream.trainers.events import Event, Kind, now_micros
from goodstream.trainers.job import Job

# The custom event for a wait that does not follow its save at once.
SAVE_WAIT = "save_wait"
_AT_ONCE_MICROS = 1_000_000
# A loop may ask at every step, and find no save under way.
_LEAST_WAIT_MICROS = 10_000
_KINDS = Event.CHECKPOINT_SAVE, Event.CHECKPOINT_RESTORE


def saving(job: Job | None, step: object) -> Watch:
    yield from timed(job, Event.CHECKPOINT_SAVE, step)


def restoring(job: Job | None, has_restored: Callable[[Any], object] = lambda _: True) -> Watch:
    yield from timed(job, Event.CHECKPOINT_RESTORE, 0, has_restored)


def timed(
    job: Job | None,
    kind: Kind,
    step: object,
    has_happened: Callable[[Any], object] = lambda value: value is not False,
) -> Generator[None, Result, Result]:
    """`has_happened` is given what the function returned. One that finds no save due says False."""
    number = step if isinstance(step, int) and 0 <= step <= MAX_STEP else 0
    timer = CheckpointTimer(job, kind, number)
    timer.start()
    try:
        result = yield
        if job is not None and (result.error or has_happened(result.value)):
            timer.record(has_failed=result.error is not None)
    finally:
        timer.cancel()
    return result


def waiting(job: Job | None) -> Watch:
    """For a wait until an asynchronous save is written. Right after the save, it is part of it."""
    thread = get_ident()
    if job is None or thread != job.training_thread:
        return
    if any((thread, kind) in job.open_checkpoints for kind in _KINDS):
        return
    # It only keeps the waits inside this one from counting.
    timer, began = CheckpointTimer(job, Event.CHECKPOINT_SAVE), now_micros()
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
    if now_micros() - began < _LEAST_WAIT_MICROS:
        return
    save, progress = job.last_save
    saved_micros = save.time_micros + save.checkpoint.blocking_micros
    if progress == job.progress and 0 <= began - saved_micros <= _AT_ONCE_MICROS:
        # The accounting takes saves that overlap for one.
        longer = Event(kind=save.kind, time_micros=save.time_micros, step=save.step)
        longer.checkpoint.blocking_micros = max(now_micros() - save.time_micros, 0)
        job.record(longer)
    else:
        job.record_custom_since(began, SAVE_WAIT)
