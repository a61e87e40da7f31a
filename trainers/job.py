"""A job's life in this process: its start, its outcome, preemption, fork and exit."""

import atexit
import logging
import math
import os
import signal
import sys
import threading
import time
from functools import cache

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers import failures
from goodstream.trainers.compilations import CompilationListener
from goodstream.trainers.config import (
    GoodputConfig,
    as_goodput_config,
    get_goodput_job_name,
    job_settings,
    variable_value,
)
from goodstream.trainers.data_waits import DataWaits
from goodstream.trainers.delivery.destination import open_destination
from goodstream.trainers.delivery.publisher import Publisher, now_micros
from goodstream.trainers.delivery.spool import open_spool
from goodstream.trainers.device_clock import DeviceClock
from goodstream.trainers.hangs import HangWatch
from goodstream.trainers.identity import lead_host
from goodstream.trainers.identity.chips import ChipWatch
from goodstream.trainers.launcher import frames, link
from goodstream.trainers.signals import SignalListener, call_after_fork, is_fatal, on_main_thread

_log = logging.getLogger("goodstream")

Event = EventBatch.Event

# The trainer's own handler needs the grace period more than we do, to save a checkpoint.
_FLUSH_BEFORE_HANDLER_SECONDS = 2.0
# A job that hangs before it knows its rank shows after this long, from every host.
LONGEST_HOLD_SECONDS = 300.0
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
        self._config = config
        self._described: dict[str, object] = {}
        self._launcher = link.launcher_address()
        self._chip_watch = ChipWatch()
        self._measures_waits = False
        destination = config.goodput_destination
        self.publisher = Publisher(
            get_goodput_job_name(config),
            self._launcher or destination,
            self._settings(),
            self._may_publish,
            self._connect_to_launcher if self._launcher else open_destination,
            self._look_around,
            # A launcher has its own.
            None if self._launcher else open_spool(config.goodput_spool_dir, destination),
        )
        self.running = False
        self.has_stepped = False
        self._preempted = self._interrupted = False
        self._parent_owns_end = False
        self._handled_at_start: BaseException | None = None
        self._rank = lead_host.Rank(not (config.goodput_job_name or config.run_name))
        self._has_told_launcher = False
        self._hold_until = math.inf
        self._listeners: list[SignalListener] = []
        self.clock = DeviceClock(self.publisher)
        self.waits = DataWaits(self.publisher, self.clock)
        # The thread that takes the steps, and when a load on it last ended.
        self.training_thread = 0
        self.loaded_micros = 0
        self._started_pid = 0
        # Rises with each step and each phase.
        self.signs_of_life = 0
        self._hang_watch = HangWatch()
        self._has_reported_error = False
        # By kind, when the newest one ended, and whether it was seen by watching Orbax.
        self._checkpoints: dict[int, tuple[int, bool]] = {}
        if self._launcher and not config.goodput_send_evidence:
            link.tell(self._launcher, link.NO_EVIDENCE)

    @property
    def flush_timeout_seconds(self) -> float:
        return self._config.goodput_flush_timeout_seconds

    @property
    def records_checkpoints(self) -> bool:
        return bool(self._launcher) or self._config.enable_checkpoint_cloud_logger is not False

    def configure(self, config: GoodputConfig) -> None:
        self._config = config
        self.publisher.change_settings(self._settings())

    def describe(self, **settings: object) -> None:
        """Valid settings that a framework knows. Those of the user's config win."""
        self._described |= settings
        self.configure(self._config)

    def record(self, event: Event) -> None:
        """Publishes a valid event, and does whatever else its kind calls for."""
        self.signs_of_life += 1
        if event.kind == Event.JOB_START:
            self.start(event.time_micros)
        elif event.kind == Event.JOB_END:
            self.end(event.time_micros)
        elif event.kind == Event.STEP_START:
            self.publisher.add(event.kind, event.time_micros, event.step)
            if not self.has_stepped:
                self.first_step()
        elif event.HasField("checkpoint"):
            self.record_checkpoint(event, is_watched=False)
        else:
            self._publish(event)

    def record_checkpoint(self, event: Event, is_watched: bool) -> None:
        """Only once, if a logger or the loop also tells of a call that is watched."""
        last_end_micros, was_watched = self._checkpoints.get(event.kind, (0, False))
        if event.time_micros < last_end_micros and is_watched != was_watched:
            return
        end_micros = event.time_micros + event.checkpoint.blocking_micros
        self._checkpoints[event.kind] = end_micros, is_watched
        self.signs_of_life += 1
        self._publish(event)

    def start(self, time_micros: int) -> None:
        self.running = True
        self.has_stepped = self._preempted = self._interrupted = self._parent_owns_end = False
        self._has_reported_error, self.training_thread = False, threading.get_ident()
        # A retry may run inside the `except` block of the failure before it.
        self._handled_at_start = sys.exception()
        self._hold_until = time.monotonic() + LONGEST_HOLD_SECONDS
        if self._started_pid != os.getpid():
            self._started_pid = os.getpid()
            self.publisher.start_id = new_start_id()
        self.publisher.add_event(
            Event(kind=Event.JOB_START, time_micros=time_micros, process=this_process())
        )
        _flush_at_exit(os.getpid())
        self._chip_watch.look_soon()
        self._count_chips()
        self.publisher.start_heartbeat()
        self.publisher.hurry()
        self._listen_for_signals()
        _compilations.renew()

    def first_step(self) -> None:
        self.has_stepped = True
        self.training_thread = threading.get_ident()
        _flush_at_exit(os.getpid())
        self._parent_owns_end = False
        self.publisher.job = self._rank.name_at_first_step(self.publisher.job)
        self._hold_until = 0
        self._chip_watch.look_soon()
        self.publisher.hurry()
        if self.running:
            # Trainers and `jax.distributed` install their handlers while they set up.
            self._listen_for_signals()

    def end(self, time_micros: int | None = None) -> None:
        """Records the end and flushes. An exception that is being handled means failure."""
        error = sys.exception()
        failed = _is_failure(error) and error is not self._handled_at_start
        if error is not None and failed:
            self.report_error(error)
        self._count_chips()
        if self.running and not (failed or self._preempted):
            # The job is not over until the device is.
            self.clock.stop(self.flush_timeout_seconds)
        self._end(Event.FAILED if failed else Event.SUCCEEDED, time_micros)

    def stop(self) -> None:
        """Flushes, within the deadline, and leaves no thread or signal handler."""
        self._hold_until = 0
        self.clock.stop(0)
        self.publisher.stop(self.flush_timeout_seconds)
        self._stop_listening()

    def note_preemption(self, number: signal.Signals | None = None) -> None:
        """`number` is the signal, if one brought the news."""
        if self.running and not self._preempted:
            self._preempted = True
            self.publisher.add(Event.PREEMPTION, now_micros())
            notice = failures.from_signal(number) if number else failures.from_notice()
            self.publisher.add_failure(notice)

    def report_error(self, error: BaseException) -> None:
        """Says why the job stops. Only an attempt's first error counts."""
        if self._has_reported_error or self._parent_owns_end:
            return
        self._has_reported_error, self._hold_until = True, 0
        try:
            self.publisher.add_failure(failures.from_exception(error))
        except Exception as fault:  # An exception's `__str__` is the trainer's code.
            self.publisher.warn_once("reason", f"cannot say why the job stopped: {fault!r}")

    def load_ended(self, time_micros: int) -> None:
        """On the training thread, in a loop that gives no results."""
        if self.waits.load_ended(time_micros):
            self._measures_waits = self.waits.are_measured
            self.configure(self._config)

    def note_compilation(self, event: Event) -> None:
        """Once steps are being taken, what another thread compiles does not hold them up."""
        if self.has_stepped and threading.get_ident() != self.training_thread:
            return
        if self.running or self.has_stepped:
            self.publisher.add_event(event)

    def at_exit(self) -> None:
        # MaxText records no end after an exception. The interpreter keeps the one that ended it,
        # and `multiprocessing` is still handling it.
        error = getattr(sys, "last_value", None) or sys.exception()
        crashed = _is_failure(error)
        if self.running and (self._preempted or self._interrupted or crashed):
            if error is not None and crashed:
                self.report_error(error)
            self._end(Event.FAILED if crashed else Event.OUTCOME_UNKNOWN)
        else:
            self.clock.stop(self.flush_timeout_seconds)
            if self.running and self._launcher:
                # Or the launcher would take this process for killed. It sees the exit status.
                self._end(Event.OUTCOME_UNKNOWN)
            self.stop()
        self.clock.join(self.flush_timeout_seconds)

    def after_fork_in_child(self) -> None:
        """A data-loading worker is not the job: its exit or SIGTERM says nothing about it."""
        self._parent_owns_end |= self.running
        self.running = self.has_stepped = False
        self._stop_listening()
        self.publisher.reset_after_fork()
        self.clock = DeviceClock(self.publisher)
        self.waits = DataWaits(self.publisher, self.clock)

    def _settings(self) -> EventBatch.JobSettings:
        config, chips = self._config, self._chip_watch.chips
        known = {"goodput_chips": chips.number, "goodput_accelerator_type": chips.kind}
        unset = {
            name: value
            for name, value in [*known.items(), *self._described.items()]
            if value and not getattr(config, name)
        }
        settings = job_settings(config.model_copy(update=unset))
        settings.sends_at_once |= self._launcher is not None
        settings.measures_waits = self._measures_waits
        return settings

    def _publish(self, event: Event) -> None:
        _flush_at_exit(os.getpid())
        self.publisher.add_event(event)
        if event.kind not in _SENT_IN_BATCHES:
            self.publisher.hurry()

    def _count_chips(self) -> None:
        tasks = self._rank.tasks
        if self._chip_watch.look(len(tasks) if tasks else None):
            self.configure(self._config)

    def _connect_to_launcher(self, address: str) -> link.ToLauncher:
        interval_seconds = self._settings().heartbeat_micros / 1e6
        return link.ToLauncher(address, interval_seconds, self._take_over_from_launcher)

    def _take_over_from_launcher(self, start_id: int, events: list[Event]) -> None:
        """On the publisher's thread. The launcher has left its destination in the environment."""
        config = self._config
        destination = variable_value("goodput_destination") or config.goodput_destination
        spool = open_spool(config.goodput_spool_dir, destination)
        self.publisher.redirect(destination, spool, start_id, events)
        self.publisher.warn_once("launcher", "the launcher has gone, so this process publishes")
        self._launcher = None
        self.configure(config.model_copy(update={"goodput_destination": destination}))

    def _end(self, outcome: Event.Outcome, time_micros: int | None = None) -> None:
        if not self._parent_owns_end:
            self.running = self.has_stepped = False
            self._handled_at_start = None
            self.publisher.stop_heartbeat()
            self.publisher.add_event(
                Event(
                    kind=Event.JOB_END,
                    time_micros=now_micros() if time_micros is None else time_micros,
                    outcome=Event.PREEMPTED if self._preempted else outcome,
                    target_steps=self._settings().target_steps,
                )
            )
        self.stop()

    def _look_around(self) -> None:
        """On the publisher's thread."""
        # A crashed process may wait long at its exit, for its threads or for the other ranks.
        crash = getattr(sys, "last_value", None)
        if crash is not None and not threading.main_thread().is_alive():
            self.report_error(crash)
        elif self._may_publish():
            if self._chip_watch.is_due():
                self._count_chips()
            if self._launcher:
                thread = threading.get_native_id()
                frames.offer(self._launcher, os.getpid(), thread, self.training_thread)
            if hang := self._hang_watch.look(self.signs_of_life, self.training_thread):
                self.publisher.add_failure(hang)

    def _on_signal(self, fatal: bool, number: signal.Signals = signal.SIGTERM) -> None:
        is_news = self.running and not self._preempted
        self._hold_until = 0
        self.note_preemption(number)
        if fatal and self.running:
            self._end(Event.PREEMPTED)
        elif fatal or is_news:
            self.publisher.flush(min(_FLUSH_BEFORE_HANDLER_SECONDS, self.flush_timeout_seconds))

    def _on_hang_up(self, fatal: bool) -> None:
        if fatal:
            self._on_signal(fatal, signal.SIGHUP)

    def _on_interrupt(self, fatal: bool) -> None:
        """The script may catch the KeyboardInterrupt, and end as if all were well."""
        if self.running:
            self._interrupted = True
            self.publisher.add_failure(failures.from_signal(signal.SIGINT))
            if fatal:
                self._end(Event.FAILED)

    def _listen_for_signals(self) -> None:
        if not on_main_thread():
            return
        heard = {each.number for each in self._listeners if each.is_first()}
        if signal.SIGTERM not in heard:
            self._listeners.append(SignalListener(signal.SIGTERM, self._on_signal))
        if signal.SIGINT not in heard and signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            self._listeners.append(SignalListener(signal.SIGINT, self._on_interrupt))
        # A trainer that handles or ignores a hang-up is not stopped by it.
        if is_fatal(signal.SIGHUP):
            self._listeners.append(SignalListener(signal.SIGHUP, self._on_hang_up))

    def _stop_listening(self) -> None:
        while self._listeners:
            self._listeners.pop().remove()

    def _may_publish(self) -> bool | None:
        rank = self._rank.find(self.publisher.job, may_wait=time.monotonic() < self._hold_until)
        if rank is None:
            return None
        if rank and self._launcher and not self._has_told_launcher:
            self._has_told_launcher = link.tell_follower(self._launcher, self.publisher.job)
        return not rank


def _is_failure(error: BaseException | None) -> bool:
    """GeneratorExit only says that the caller of a training generator has had enough."""
    clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
    return error is not None and not clean_exit and not isinstance(error, GeneratorExit)


def new_start_id() -> int:
    """Not from `random`, which every rank may have seeded alike."""
    return int.from_bytes(os.urandom(4)) or 1


def this_process() -> EventBatch.Process:
    rank = lead_host.given_rank()
    return EventBatch.Process(host=failures.this_host(), pid=os.getpid(), rank=rank)


_jobs: dict[tuple[str, str], Job] = {}


def job_for(config: GoodputConfig) -> Job:
    """This process's one Job of that name and destination. MaxText asks again on each retry."""
    key = (get_goodput_job_name(config), link.launcher_address() or config.goodput_destination)
    return _jobs.get(key) or _jobs.setdefault(key, Job(config))


def recording_job(config: object) -> Job | None:
    """The job, with that config's settings, or None if recording is off. A launcher turns it on."""
    settings = as_goodput_config(config)
    if not link.launcher_address():
        if settings.enable_goodput_recording is False:
            return None
        if not settings.goodput_destination:
            _warn_of_no_destination()
            return None
    job = job_for(settings)
    job.configure(settings)
    return job


@cache
def _warn_of_no_destination() -> None:
    _log.warning(
        "goodstream: this job is not recorded. Set GOODSTREAM_DESTINATION to a topic or a file, "
        "or run it under `goodstream exec`"
    )


def running_job() -> Job | None:
    return next((job for job in _jobs.values() if job.running), None)


@atexit.register
def _at_exit() -> None:
    for job in list(_jobs.values()):
        job.at_exit()


@cache
def _flush_at_exit(_pid: int) -> None:
    """Once in each process that records anything."""
    # Children of `multiprocessing` leave through `os._exit`, which skips `atexit` but not this.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)


def _publish_compilation(event: Event) -> None:
    for job in list(_jobs.values()):
        job.note_compilation(event)


def _after_fork_in_child() -> None:
    for job in reversed(_jobs.values()):
        job.after_fork_in_child()


call_after_fork(_after_fork_in_child)
# Before any job starts, so as to know which functions have been compiled already.
_compilations = CompilationListener(_publish_compilation)
