"""A job's life in this process: its start, its outcome, preemption, fork and exit."""

import atexit
import math
import sys
import time

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers import lead_host
from goodstream.trainers.config import (
    GoodputConfig,
    as_goodput_config,
    get_goodput_job_name,
    job_settings,
)
from goodstream.trainers.sigterm import SigtermListener, call_after_fork, on_main_thread
from goodstream.transport.publisher import Publisher, now_micros

Event = EventBatch.Event

# The trainer's own handler needs the grace period more than we do, to save a checkpoint.
_FLUSH_BEFORE_HANDLER_SECONDS = 2.0
# A job that hangs before it knows its rank shows after this long, from every host.
_LONGEST_HOLD_SECONDS = 300.0
# These may come with every step. All else is sent at once: a job that dies while it sets up must
# show how far it came.
_SENT_IN_BATCHES = {
    Event.DATA_LOADING_START,
    Event.DATA_LOADING_END,
    Event.CUSTOM_START,
    Event.CUSTOM_END,
    Event.CHECKPOINT_SAVE,
    Event.SLICE_COUNTS,
}


class Job:
    """What the recorders, the checkpoint logger and the contexts of one job share."""

    def __init__(self, config: GoodputConfig) -> None:
        self.publisher = Publisher(
            get_goodput_job_name(config),
            config.goodput_destination,
            job_settings(config),
            self._may_publish,
        )
        self.flush_timeout_seconds = config.goodput_flush_timeout_seconds
        self.running = False
        self.has_stepped = False
        self._preempted = False
        self._parent_owns_end = False
        self._handled_at_start: BaseException | None = None
        self._is_lead: bool | None = None
        self._hold_until = math.inf
        self._listeners: list[SigtermListener] = []

    def configure(self, config: GoodputConfig) -> None:
        self.flush_timeout_seconds = config.goodput_flush_timeout_seconds
        self.publisher.change_settings(job_settings(config))

    def record(self, event: Event) -> None:
        """Publishes a valid event, and does whatever else its kind calls for."""
        if event.kind == Event.JOB_START:
            self.start(event.time_micros)
        elif event.kind == Event.JOB_END:
            self.end(event.time_micros)
        elif event.kind == Event.STEP_START:
            self.publisher.add(event.kind, event.time_micros, event.step)
            if not self.has_stepped:
                self.first_step()
        else:
            self.publisher.add_event(event)
            if event.kind not in _SENT_IN_BATCHES:
                self.publisher.hurry()

    def start(self, time_micros: int) -> None:
        self.running = True
        self.has_stepped = self._preempted = self._parent_owns_end = False
        # A retry may run inside the `except` block of the failure before it.
        self._handled_at_start = sys.exception()
        self._hold_until = time.monotonic() + _LONGEST_HOLD_SECONDS
        self.publisher.add(Event.JOB_START, time_micros)
        self.publisher.start_heartbeat()
        self.publisher.hurry()
        self._listen_for_sigterm()

    def first_step(self) -> None:
        self.has_stepped = True
        self._parent_owns_end = False
        self._hold_until = 0
        self.publisher.hurry()
        if self.running:
            # Trainers and `jax.distributed` install their handlers while they set up.
            self._listen_for_sigterm()

    def end(self, time_micros: int | None = None) -> None:
        """Records the end and flushes. An exception that is being handled means failure."""
        error = sys.exception()
        clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
        failed = error is not None and error is not self._handled_at_start and not clean_exit
        self._end(Event.FAILED if failed else Event.SUCCEEDED, time_micros)

    def stop(self) -> None:
        """Flushes, within the deadline, and leaves no thread or signal handler."""
        self._hold_until = 0
        self.publisher.stop(self.flush_timeout_seconds)
        self._stop_listening()

    def note_preemption(self) -> None:
        if self.running and not self._preempted:
            self._preempted = True
            self.publisher.add(Event.PREEMPTION, now_micros())
            self.publisher.hurry()

    def at_exit(self) -> None:
        # MaxText records no end after an exception. The interpreter keeps the one that ended it.
        if self.running and (self._preempted or hasattr(sys, "last_value")):
            self._end(Event.FAILED)
        else:
            self.stop()

    def after_fork_in_child(self) -> None:
        """A data-loading worker is not the job: its exit or SIGTERM says nothing about it."""
        self._parent_owns_end |= self.running
        self.running = self.has_stepped = False
        self._stop_listening()
        self.publisher.reset_after_fork()

    def _end(self, outcome: Event.Outcome, time_micros: int | None = None) -> None:
        if not self._parent_owns_end:
            self.running = False
            self._handled_at_start = None
            self.publisher.stop_heartbeat()
            self.publisher.add_event(
                Event(
                    kind=Event.JOB_END,
                    time_micros=now_micros() if time_micros is None else time_micros,
                    outcome=Event.PREEMPTED if self._preempted else outcome,
                )
            )
        self.stop()

    def _on_sigterm(self, fatal: bool) -> None:
        is_news = self.running and not self._preempted
        self._hold_until = 0
        self.note_preemption()
        if fatal and self.running:
            self._end(Event.PREEMPTED)
        elif fatal or is_news:
            self.publisher.flush(min(_FLUSH_BEFORE_HANDLER_SECONDS, self.flush_timeout_seconds))

    def _listen_for_sigterm(self) -> None:
        if on_main_thread() and not any(listener.is_first() for listener in self._listeners):
            self._listeners.append(SigtermListener(self._on_sigterm))

    def _stop_listening(self) -> None:
        while self._listeners:
            self._listeners.pop().remove()

    def _may_publish(self) -> bool | None:
        if self._is_lead is None:
            self._is_lead = lead_host.is_lead_host()
        if self._is_lead is not None:
            return self._is_lead
        return (
            None if lead_host.answer_is_coming() and time.monotonic() < self._hold_until else True
        )


_jobs: dict[tuple[str, str], Job] = {}


def job_for(config: GoodputConfig) -> Job:
    """This process's one Job of that name and destination. MaxText asks again on each retry."""
    key = (get_goodput_job_name(config), config.goodput_destination)
    return _jobs.get(key) or _jobs.setdefault(key, Job(config))


def recording_job(config: object) -> Job | None:
    """The job, with that config's settings, or None unless `enable_goodput_recording`."""
    settings = as_goodput_config(config)
    if not settings.enable_goodput_recording:
        return None
    job = job_for(settings)
    job.configure(settings)
    return job


@atexit.register
def _at_exit() -> None:
    for job in list(_jobs.values()):
        job.at_exit()


def _after_fork_in_child() -> None:
    for job in reversed(_jobs.values()):
        job.after_fork_in_child()


call_after_fork(_after_fork_in_child)
