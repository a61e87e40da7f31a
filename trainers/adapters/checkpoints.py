"""Watchers that time a framework's saves and restores. Without a job they record nothing."""

from collections.abc import Callable, Generator
from typing import Any

from goodstream.protos.limits import MAX_STEP
from goodstream.trainers.adapters.patches import Result, Watch
from goodstream.trainers.events import Event, Kind, now_micros
from goodstream.trainers.job import Job


def saving(job: Job | None, step: object) -> Watch:
    yield from timed(job, Event.CHECKPOINT_SAVE, step)


def restoring(job: Job | None, has_restored: Callable[[Any], object] = lambda _: True) -> Watch:
    yield from timed(job, Event.CHECKPOINT_RESTORE, 0, has_restored)


def timed(
    job: Job | None,
    kind: Kind,
    step: object,
    has_happened: Callable[[Any], object] = lambda value: value is not False,
    is_from_orbax: bool = False,
) -> Generator[None, Result, Result]:
    """`has_happened` is given what the function returned. One that finds no save due says False."""
    began = now_micros()
    result = yield
    if job is not None and (result.error or has_happened(result.value)):
        number = step if isinstance(step, int) and 0 <= step <= MAX_STEP else 0
        event = Event(kind=kind, time_micros=began, step=number)
        event.checkpoint.blocking_micros = max(now_micros() - began, 0)
        job.record(event, is_from_orbax)
    return result
