"""Times a save or a restore. Those that happen inside it are parts of it, and do not count."""

from threading import get_ident

from goodstream.trainers.events import Event, Kind, now_micros
from goodstream.trainers.job import Job

# The custom event for the time of a save that raised. It has left nothing to resume from.
FAILED_SAVE = "failed_save"


class CheckpointTimer:
    """As a context manager it records its block. Without a job it records nothing."""

    def __init__(self, job: Job | None, kind: Kind, step: int = 0) -> None:
        self._job, self._kind, self._step = job, kind, step
        self._began_micros = 0
        # What it has added to the job's open checkpoints, unless it is inside another.
        self._opened: tuple[int, Kind] | None = None

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, error_type: object, *error: object) -> None:
        self.record(has_failed=error_type is not None)

    def start(self) -> None:
        key = get_ident(), self._kind
        if self._job is not None and key not in self._job.open_checkpoints:
            self._job.open_checkpoints.add(key)
            self._opened, self._began_micros = key, now_micros()

    def cancel(self) -> None:
        if self._job is not None and self._opened is not None:
            self._job.open_checkpoints.discard(self._opened)
            self._opened = None

    def record(self, has_failed: bool) -> None:
        job, began = self._job, self._began_micros
        if job is None or self._opened is None:
            return
        self.cancel()
        holds_up_training = not job.has_stepped or get_ident() == job.training_thread
        if not (has_failed and self._kind == Event.CHECKPOINT_SAVE):
            event = Event(kind=self._kind, time_micros=began, step=self._step)
            event.checkpoint.blocking_micros = max(now_micros() - began, 0) * holds_up_training
            job.record(event)
        elif holds_up_training:
            job.record_custom_since(began, FAILED_SAVE)
