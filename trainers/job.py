"""A job's attempts in this process: each one's start, its outcome, and why it stopped."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import cache

from goodstream.trainers import compilations, failures
from goodstream.trainers.config import GoodputConfig, get_goodput_job_name, variable_value
from goodstream.trainers.data_waits import DataWaits
from goodstream.trainers.delivery import link
from goodstream.trainers.delivery.sender import Sender
from goodstream.trainers.delivery.spool import open_spool
from goodstream.trainers.device_clock import DeviceClock
from goodstream.trainers.events import MILLISECOND, Event, Kind, now_micros
from goodstream.trainers.hangs import HangWatch
from goodstream.trainers.identity.rank import Rank, count_ranks
from goodstream.trainers.job_settings import Settings, job_settings
from goodstream.trainers.launcher import frames
from goodstream.trainers.ranks import measure
from goodstream.trainers.ranks.summaries import RankSummaries
from goodstream.trainers.signals import StopSignals

# The trainer's own handler needs the grace period more than we do, to save a checkpoint.
_FLUSH_BEFORE_HANDLER_SECONDS = 2.0
_MOST_EARLY_RESTORES = 64

# Those that came before this process started its first job. They belong to it.
early_restores: deque[Event] = deque(maxlen=_MOST_EARLY_RESTORES)


class Job:
    """What the recorders, the checkpoint logger and the contexts of one job share."""

    def __init__(self, config: GoodputConfig) -> None:
        launcher, destination = link.launcher_address(), config.goodput_destination
        if launcher:
            # The launcher has left its own in the environment.
            destination = variable_value("goodput_destination") or destination
            if not config.goodput_send_evidence:
                link.tell(link.NO_EVIDENCE)
        self.sender = Sender(
            get_goodput_job_name(config),
            destination,
            job_settings(config),
            open_spool(config.goodput_spool_dir, destination),
            self._may_publish,
            self._on_poll,
            launcher,
        )
        self.clock = DeviceClock(self.sender)
        self.waits = DataWaits(self.sender, self.clock)
        self.rank_times = RankSummaries(self.sender.publish, count_ranks)
        self.rank_timer = measure.NO_TIMER
        self._rank = Rank(has_default_name=not (config.goodput_job_name or config.run_name))
        self.settings = Settings(config, self.sender, self._rank)
        self._signals = StopSignals(self._on_signal)
        self._hang_watch = HangWatch()
        self._presence = link.Presence()
        self.running = self.has_stepped = False
        self._preempted = self._interrupted = self._parent_owns_end = False
        self._has_reported_error = self._has_told_launcher = False
        self._handled_at_start: BaseException | None = None
        self._started_pid = 0
        # The thread that takes the steps, and when a load on it last ended.
        self.training_thread = self.loaded_micros = 0
        # The newest step's number and start, and the start of a load on that thread that goes on.
        self.step = self.step_micros = self.load_began_micros = 0
        # Rises with each step and each phase.
        self.progress = 0
        # The saves and restores that are being timed, each as its thread and its kind.
        self.open_checkpoints: set[tuple[int, Kind]] = set()
        # The newest save, and `progress` just after it.
        self.last_save = Event(), 0
        # An adapter's, called on the sender's thread several times a second.
        self.on_poll: Callable[[], None] = lambda: None
        compilations.listener.subscribers.append(self._on_compilation)

    @property
    def flush_timeout_seconds(self) -> float:
        return self.settings.config.goodput_flush_timeout_seconds

    @property
    def has_started(self) -> bool:
        return self._started_pid != 0

    def record(self, event: Event) -> None:
        """Publishes a valid event, and does whatever else its kind calls for."""
        if (threading.get_ident(), event.kind) in self.open_checkpoints:
            return
        self.progress += 1
        self.rank_timer.leave_out_step()
        if event.kind == Event.JOB_START:
            self.start(event.time_micros)
        elif event.kind == Event.JOB_END:
            self.end(event.time_micros)
        else:
            call_at_childs_exit(self.at_exit, os.getpid())
            self.sender.publish(event)
            if event.kind == Event.STEP_START and not self.has_stepped:
                self.first_step()
            elif event.kind == Event.CHECKPOINT_SAVE:
                self.last_save = event, self.progress

    def record_custom_since(self, time_micros: int, name: str) -> None:
        """A custom event that ends now."""
        self.record(Event(kind=Event.CUSTOM_START, time_micros=time_micros, name=name))
        self.record(Event(kind=Event.CUSTOM_END, time_micros=now_micros(), name=name))

    def start(self, time_micros: int) -> None:
        self.running = True
        self.has_stepped = self._preempted = self._interrupted = self._parent_owns_end = False
        self._has_reported_error, self.training_thread = False, threading.get_ident()
        # A retry may run inside the `except` block of the failure before it.
        self._handled_at_start = sys.exception()
        self._rank.hold()
        if self._started_pid != os.getpid() and not self.sender.launcher:
            # Not from `random`, which every rank may have seeded alike.
            self.sender.start_id = int.from_bytes(os.urandom(4)) or 1
        self._started_pid = os.getpid()
        call_at_childs_exit(self.at_exit, os.getpid())
        self.settings.count_chips_soon()
        self.settings.count_chips()
        if early_restores:
            time_micros = min(time_micros, early_restores[0].time_micros - MILLISECOND)
        self.sender.start_job(time_micros)
        while early_restores:
            self.record(early_restores.popleft())
        self._signals.listen()
        compilations.listener.renew()

    def first_step(self) -> None:
        self.has_stepped, self._parent_owns_end = True, False
        self.training_thread = threading.get_ident()
        call_at_childs_exit(self.at_exit, os.getpid())
        self.sender.job = self._rank.name_at_first_step(self.sender.job)
        self._rank.release()
        self.settings.count_chips_soon()
        self.sender.hurry()
        self.rank_timer = measure.attach(self)
        if self.running:
            # Trainers and `jax.distributed` install their handlers while they set up.
            self._signals.listen()

    def end(self, time_micros: int | None = None) -> None:
        """Records the end and flushes. An exception that is being handled means failure."""
        error = sys.exception()
        failure = None if error is self._handled_at_start else _as_failure(error)
        if failure is not None:
            self.report_error(failure)
        self.settings.count_chips()
        if self.running and failure is None and not self._preempted:
            # The job is not over until the device is.
            self.clock.stop(self.flush_timeout_seconds)
        self._end(Event.SUCCEEDED if failure is None else Event.FAILED, time_micros)

    def stop(self) -> None:
        """Flushes, within the deadline, and leaves no thread or signal handler."""
        self._rank.release()
        self.clock.stop(0)
        self.rank_times.send_all()
        self.sender.stop(self.flush_timeout_seconds)
        self._presence.end()
        self._signals.remove()

    def note_preemption(self, number: signal.Signals | None = None) -> None:
        """`number` is the signal, if it came by one."""
        if self.running and not self._preempted:
            self._preempted = True
            self.sender.add(Event.PREEMPTION, now_micros())
            self.sender.publish(failures.from_signal(number) if number else failures.from_notice())

    def report_error(self, error: BaseException) -> None:
        """Says why the job stops. Only an attempt's first error counts."""
        if self._has_reported_error or self._parent_owns_end:
            return
        self._has_reported_error = True
        self._rank.release()
        try:
            self.sender.publish(failures.from_exception(error))
        except Exception as fault:  # An exception's `__str__` is the trainer's code.
            self.sender.warn_once("reason", f"cannot say why the job stopped: {fault!r}")

    def at_exit(self) -> None:
        # MaxText records no end after an exception. The interpreter keeps the one that ended it,
        # and `multiprocessing` is still handling it.
        crash = _as_failure(getattr(sys, "last_value", None) or sys.exception())
        if self.running and crash is not None:
            self.report_error(crash)
        if self.running and self._has_reported_error:
            self._end(Event.FAILED)
        elif self.running and (self._preempted or self._interrupted):
            self._end(Event.OUTCOME_UNKNOWN)
        else:
            self.clock.stop(self.flush_timeout_seconds)
            if self.running and self.sender.launcher:
                # Or the launcher would take this process for killed. It sees the exit status.
                self._end(Event.OUTCOME_UNKNOWN)
            self.stop()
        self.clock.join(self.flush_timeout_seconds)

    def after_fork_in_child(self) -> None:
        """A data-loading worker is not the job: its exit or SIGTERM says nothing about it."""
        self._parent_owns_end |= self.running
        self.running = self.has_stepped = False
        self._signals.remove()
        self._presence.close()
        self.sender.reset_after_fork()
        self.clock = DeviceClock(self.sender)
        self.waits = DataWaits(self.sender, self.clock)
        self.rank_times = RankSummaries(self.sender.publish, count_ranks)

    def _end(self, outcome: Event.Outcome, time_micros: int | None = None) -> None:
        if not self._parent_owns_end:
            self.running = self.has_stepped = False
            self._handled_at_start = None
            self.sender.end_job(Event.PREEMPTED if self._preempted else outcome, time_micros)
        self.stop()

    def _may_publish(self) -> bool | None:
        rank = self._rank.find(self.sender.job)
        if rank and self.sender.launcher and not self._has_told_launcher:
            self._has_told_launcher = link.tell(link.FOLLOWER, self.sender.job.encode())
        return None if rank is None else rank == 0

    def _on_poll(self) -> None:
        """On the sender's thread."""
        self.rank_times.send_due()
        self.on_poll()
        if launcher := self.sender.launcher:
            self._presence.renew(launcher)
            frames.offer(launcher, os.getpid(), threading.get_native_id(), self.training_thread)
        # A crashed process may wait long at its exit, for its threads or for the other ranks.
        crash = getattr(sys, "last_value", None)
        if crash is not None and not threading.main_thread().is_alive():
            self.report_error(crash)
        elif (is_first := self._may_publish()) is not None:
            if is_first:
                self.settings.count_chips(only_if_due=True)
            hang = self._hang_watch.look(self.progress, self.step, self.training_thread, is_first)
            if hang:
                self.sender.publish(hang)

    def _on_compilation(self, event: Event) -> None:
        """Once steps are being taken, what another thread compiles does not hold them up."""
        if self.has_stepped and threading.get_ident() != self.training_thread:
            return
        if self.running or self.has_stepped:
            self.rank_timer.leave_out_step()
            self.sender.publish(event)

    def _on_signal(self, number: signal.Signals, is_fatal: bool) -> None:
        if number == signal.SIGINT:
            # The script may catch the KeyboardInterrupt, and end as if all were well.
            if self.running:
                self._interrupted = True
                self.sender.publish(failures.from_signal(number))
                if is_fatal:
                    self._end(Event.FAILED)
        elif number == signal.SIGTERM or is_fatal:
            is_first = self.running and not self._preempted
            self._rank.release()
            self.note_preemption(number)
            if is_fatal and self.running:
                self._end(Event.PREEMPTED)
            elif is_fatal or is_first:
                self.sender.flush(min(_FLUSH_BEFORE_HANDLER_SECONDS, self.flush_timeout_seconds))


def _as_failure(error: BaseException | None) -> BaseException | None:
    """GeneratorExit only says that the caller of a training generator has had enough."""
    is_clean_exit = isinstance(error, SystemExit) and error.code in (None, 0)
    return None if is_clean_exit or isinstance(error, GeneratorExit) else error


@cache
def call_at_childs_exit(action: Callable[[], None], _pid: int, priority: int = 0) -> None:
    """Children of `multiprocessing` leave through `os._exit`, which skips `atexit` but not this."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, action, exitpriority=priority)
