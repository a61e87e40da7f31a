"""Sends one job's events from a background thread, so that its training loop never waits."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.delivery import link
from goodstream.trainers.delivery.destination import (
    Destination,
    UnusableFileError,
    open_destination,
)
from goodstream.trainers.delivery.event_queue import BATCH_ENTRIES, MAX_ENTRIES, EventQueue
from goodstream.trainers.delivery.shedding import Entry
from goodstream.trainers.delivery.spool import Spool
from goodstream.trainers.events import FROM_ANY_RANK, Event, Kind, now_micros
from goodstream.trainers.identity.rank import this_process
from goodstream.trainers.log import warn

_SEND_TIMEOUT_SECONDS = 10.0
_POLL_SECONDS = 0.25
# To a file or a launcher, so that a kill takes next to nothing with it.
_AT_ONCE_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 4.0
# A pipeline that starts in the middle of a job learns its settings this soon.
_SETTINGS_PERIOD_SECONDS = 600.0
# The thread sheds at MAX_ENTRIES. Callers do it only when the thread is stuck in a send.
_CALLER_SHEDS_AT = 2 * MAX_ENTRIES
# A flush that takes longer has the events saved in the spool, since SIGKILL may follow SIGTERM.
SPOOL_AFTER_SECONDS = 0.5
# How often they are saved in an outage.
_SPOOL_PERIOD_SECONDS = 30.0

# These have a step and nothing else, so they can wait as tuples.
_PLAIN = {
    Event.STEP_START,
    Event.STEP_DONE,
    Event.STEP_DISPATCHED,
    Event.DATA_LOADING_START,
    Event.DATA_LOADING_END,
}
# These may come with every step. All else is sent at once: a job that dies while it sets up must
# show how far it came.
_SENT_IN_BATCHES = _PLAIN | {
    Event.DATA_WAIT,
    Event.COMPILATION,
    Event.CUSTOM_START,
    Event.CUSTOM_END,
    Event.CHECKPOINT_SAVE,
    Event.SLICE_COUNTS,
    Event.RANK_TIMES,
}


@dataclass
class _Flush:
    deadline: float
    then_stop: bool
    delivered: queue.SimpleQueue[bool] = field(default_factory=queue.SimpleQueue)

    def wait(self, until: float) -> bool | None:
        """None if there is no answer by then, or by the deadline."""
        try:
            return self.delivered.get(timeout=max(min(until, self.deadline) - time.monotonic(), 0))
        except queue.Empty:
            return None


class Sender:
    """Batches a job's events, adds heartbeats and settings while it runs, and retries in outages.

    Only the constructor raises, and only `flush` and `stop` wait. No method waits for a lock, so
    a signal handler may call any of them. The thread starts with the first event, also after
    `stop`. Whoever forks calls `reset_after_fork` in the child.

    Args:
        settings: also sets how often batches are sent, by `heartbeat_micros`.
        spool: keeps what cannot be delivered. What earlier processes left in it is sent.
        may_publish: asked before sending. None holds the events. False discards all but the kinds
            that any rank may send.
        on_poll: called on the thread several times a second, while the job runs.
        launcher: its address. For as long as it lives, it stands for `address` and `spool`.

    Attributes:
        job: may be changed while events are held.
        start_id: is set by whoever starts the job, unless there is a launcher.
    """

    def __init__(
        self,
        job: str,
        address: str,
        settings: EventBatch.JobSettings,
        spool: Spool | None = None,
        may_publish: Callable[[], bool | None] = lambda: True,
        on_poll: Callable[[], None] = lambda: None,
        launcher: str | None = None,
    ) -> None:
        self.job, self.address, self.settings, self.launcher = job, address, settings, launcher
        self.start_id = link.start_id(launcher) if launcher else 0
        self._own_spool = spool
        self._may_publish, self._on_poll = may_publish, on_poll
        self._warned: set[str] = set()
        self._announced_micros = 0
        self._parents_destinations: list[Destination] = []
        self._reset()

    def _reset(self) -> None:
        self._destination: Destination = (
            link.ToLauncher(self.launcher) if self.launcher else open_destination(self.address)
        )
        self._spool = None if self.launcher else self._own_spool
        self._queue = EventQueue()
        self._wakeups: queue.SimpleQueue[_Flush | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._thread_slot = threading.Lock()
        self._hurried = self._beating = self._is_unusable = False
        self._settings_due = math.inf
        self._gave_up_at = -math.inf

    def reset_after_fork(self) -> None:
        """Leaves the waiting events, the heartbeat and the connection to the parent."""
        # Kept alive, because collecting a gRPC channel would close it under the parent.
        self._parents_destinations.append(self._destination)
        self._own_spool = self._own_spool and self._own_spool.for_child()
        self._reset()

    def add(self, kind: Kind, time_micros: int, detail: Event | int = 0) -> None:
        """Only queues a valid event. `detail` is its step, or the whole event if it has more."""
        entries = self._queue.entries
        entries.append((kind, time_micros, detail))
        if self._thread is None:
            self._start_thread()
        if len(entries) > _CALLER_SHEDS_AT:
            self._shed()

    def publish(self, event: Event) -> None:
        """Queues a valid event, and does whatever else its kind calls for."""
        kind = event.kind
        if kind == Event.JOB_END:
            self._beating = False
        self.add(kind, event.time_micros, event.step if kind in _PLAIN else event)
        if kind == Event.JOB_START:
            self._beating, self._gave_up_at = True, -math.inf
            self._announce()
        if kind not in _SENT_IN_BATCHES:
            self.hurry()

    def start_job(self, time_micros: int) -> None:
        self.publish(Event(kind=Event.JOB_START, time_micros=time_micros, process=this_process()))

    def end_job(self, outcome: Event.Outcome, time_micros: int | None = None) -> None:
        # First, so that no heartbeat is dated after the end.
        self._beating = False
        end = Event(kind=Event.JOB_END, outcome=outcome, target_steps=self.settings.target_steps)
        end.time_micros = time_micros or now_micros()
        self.publish(end)

    def change_settings(self, settings: EventBatch.JobSettings) -> None:
        changed, self.settings = settings != self.settings, settings
        if changed and self._beating:
            self._announce()

    def hurry(self) -> None:
        """Sends what is queued without waiting for the interval, or for the result."""
        if not self._hurried:
            self._hurried = True
            self._wakeups.put(None)

    def flush(self, timeout_seconds: float) -> bool:
        """Waits for the events queued so far. Says whether they were delivered in time."""
        return self._flush(_Flush(time.monotonic() + timeout_seconds, then_stop=False))

    def stop(self, timeout_seconds: float) -> bool:
        """Flushes, and ends the thread. What was not delivered is spooled, and stays queued."""
        self._beating = False
        began = time.monotonic()
        # A job's end, the contexts around it and the interpreter's exit each stop the sender.
        # In an outage they share one deadline.
        if began - self._gave_up_at < timeout_seconds:
            if self._thread is not None:
                self._wakeups.put(_Flush(began, then_stop=True))
            self._settle_spool(is_delivered=False)
            return False
        delivered = self._flush(_Flush(began + timeout_seconds, then_stop=True))
        thread = self._thread
        if thread is not None and thread.is_alive():
            thread.join(_POLL_SECONDS + max(began + timeout_seconds - time.monotonic(), 0))
        fate = self._settle_spool(delivered)
        if not delivered:
            self._gave_up_at = time.monotonic()
            waited = "" if self._is_unusable else f" after {timeout_seconds:g} s"
            message = f"gave up on the last events{waited}"
            self.warn_once(f"undelivered {fate}", f"{message}. {fate}" if fate else message)
        return delivered

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn(f"job {self.job!r}: {message}")

    def _flush(self, flush: _Flush) -> bool:
        if self._thread is None and not self._queue.batch_count():
            return True
        self._wakeups.put(flush)
        self._start_thread()
        delivered = flush.wait(time.monotonic() + SPOOL_AFTER_SECONDS)
        if not delivered and self._spool:
            self._spool.save(self._undelivered)
        return bool(flush.wait(math.inf) if delivered is None else delivered)

    def _settle_spool(self, is_delivered: bool) -> str:
        return (
            self._spool.settle(None if is_delivered else self._undelivered) if self._spool else ""
        )

    def _undelivered(self) -> list[EventBatch] | None:
        """On the spool's thread. None while the events are held."""
        allowed = self._may_publish()
        if allowed is None:
            return None
        batches = (self._pack(entries, allowed) for entries in self._queue.undelivered())
        return [batch for batch in batches if batch.events]

    def _announce(self) -> None:
        self._settings_due = time.monotonic() + _SETTINGS_PERIOD_SECONDS
        # The newest settings win, and the accounting tells times apart by the millisecond.
        self._announced_micros = micros = max(now_micros(), self._announced_micros + 1_000)
        self.publish(Event(kind=Event.SETTINGS, time_micros=micros, settings=self.settings))

    def _shed(self) -> None:
        if self._queue.shed():
            self.warn_once("shed", "events are piling up, so some steps and loads are dropped")

    def _start_thread(self) -> None:
        if not self._thread_slot.acquire(blocking=False):
            return
        self._thread = threading.Thread(target=self._run, name="goodstream-sender", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            self._thread = None
            self._thread_slot.release()
            self.warn_once("thread", f"cannot start the sender's thread: {error}")

    # The rest runs on the thread.

    def _run(self) -> None:
        try:
            self._send_until_stopped()
            self._destination.close()
        finally:
            self._thread = None
            self._thread_slot.release()
        # A restart or a flush that came just now found the slot taken.
        if self._beating or not self._wakeups.empty():
            self._start_thread()

    def _send_until_stopped(self) -> None:
        flushes: list[_Flush] = []
        beat_at = time.monotonic()
        retry_at = 0.0
        retry_seconds = _POLL_SECONDS
        due = is_reachable = False
        while True:
            interval_seconds = self.settings.heartbeat_micros / 1e6
            at_once = self.settings.sends_at_once or self.launcher
            poll_seconds = _AT_ONCE_SECONDS if at_once else _POLL_SECONDS
            flushes += self._wait(min(beat_at + interval_seconds - time.monotonic(), poll_seconds))
            if self._beating:
                self._on_poll()
            if time.monotonic() >= beat_at + interval_seconds:
                beat_at = time.monotonic()
                self._beat()
                due = True
            if self._hurried or len(self._queue.entries) >= (1 if at_once else BATCH_ENTRIES):
                self._hurried = False
                due = True
            self._shed()

            delivered: bool | None = False
            if flushes or (due and time.monotonic() >= retry_at):
                stops = [flush.deadline for flush in flushes if flush.then_stop]
                delivered = self._deliver(min(stops, default=math.inf))
                is_reachable = bool(delivered)
                if delivered:
                    due, retry_seconds = False, _POLL_SECONDS
                elif delivered is not None:
                    due, retry_at = True, time.monotonic() + retry_seconds
                    retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)

            # After a failure a flush waits for the next try. Held events are not worth a wait.
            now = time.monotonic() if delivered is False and not self._is_unusable else math.inf
            answered = [flush for flush in flushes if flush.deadline <= now]
            flushes = [flush for flush in flushes if flush.deadline > now]
            for flush in answered:
                flush.delivered.put(bool(delivered))
            is_reachable = is_reachable and self._send_other_jobs_files()
            if any(flush.then_stop for flush in answered) and not self._beating:
                return

    def _wait(self, seconds: float) -> list[_Flush]:
        wakeups = []
        with contextlib.suppress(queue.Empty):
            wakeups.append(self._wakeups.get(timeout=max(seconds, 0)))
            while not self._wakeups.empty():
                wakeups.append(self._wakeups.get_nowait())
        return [wakeup for wakeup in wakeups if wakeup is not None]

    def _beat(self) -> None:
        # The clock is read first, so that no heartbeat is dated after the job's end.
        micros = now_micros()
        if self._beating:
            self.add(Event.HEARTBEAT, micros)
            if time.monotonic() >= self._settings_due and not self._queue.sending:
                self._announce()

    def _deliver(self, deadline: float) -> bool | None:
        """Sends the queue. True if none of it is left, False on failure, None if it is held."""
        began = time.monotonic()
        self._is_unusable = False
        try:
            allowed = self._may_publish()
            if allowed is None:
                return None
            try:
                self._send_queue(allowed, deadline)
            except link.LauncherGoneError:
                self._take_over()
                self._send_queue(allowed, deadline)
        except Exception as error:  # Whatever it is, the thread must live to try again.
            self._is_unusable = isinstance(error, UnusableFileError)
            self.warn_once("send", f"{error}. Training goes on, and events are kept and retried")
            if self._spool:
                self._spool.save(self._undelivered, if_older_than_seconds=_SPOOL_PERIOD_SECONDS)
            return False
        if self._spool:
            self._spool.discard(saved_before=began)
        return True

    def _send_queue(self, allowed: bool, deadline: float) -> None:
        if allowed and self._spool:
            # These go first, so that the pipeline has the job's events in order.
            self._spool.resend(
                partial(self._send, deadline=deadline), self._warn_of_spool, self.job
            )
        keep_seconds = 0.0
        if allowed and self.launcher:
            keep_seconds = self.settings.heartbeat_micros / 1e6 + link.LAG_SECONDS
        # Counted first, so that a busy trainer cannot keep a flush waiting.
        for _ in range(self._queue.batch_count()):
            batch = self._pack(self._queue.next_batch(), allowed)
            if batch.events:
                self._send(batch, deadline)
                self._gave_up_at = -math.inf
            self._queue.confirm(keep_seconds)

    def _take_over(self) -> None:
        self._destination = open_destination(self.address)
        self.launcher, self._spool = None, self._own_spool
        self._queue.rewind(except_kinds=link.PUBLISHED_AT_ONCE)
        self.warn_once("launcher", "the launcher has gone, so this process publishes")

    def _send_other_jobs_files(self) -> bool:
        """Takes one turn. False on failure."""
        try:
            if self._spool:
                self._spool.resend_others(self._send, self._warn_of_spool)
        except Exception:  # This job's own next batch will say what is wrong.
            return False
        return True

    def _warn_of_spool(self, message: str) -> None:
        self.warn_once(message, message)

    def _send(self, batch: EventBatch, deadline: float = math.inf) -> None:
        self._destination.send(batch, min(_SEND_TIMEOUT_SECONDS, deadline - time.monotonic()))

    def _pack(self, entries: list[Entry], allowed: bool) -> EventBatch:
        batch = EventBatch(job=self.job, start_id=self.start_id)
        if not allowed:
            entries = [entry for entry in entries if entry[0] in FROM_ANY_RANK]
        for kind, time_micros, detail in entries:
            if isinstance(detail, int):
                batch.events.add(kind=kind, time_micros=time_micros, step=detail)
            else:
                batch.events.append(detail)
                if self.settings.skip_evidence:
                    _remove_evidence(batch.events[-1])
        return batch


def _remove_evidence(event: Event) -> None:
    """And all else that could name a host."""
    if event.HasField("failure"):
        event.failure.evidence = event.failure.host = ""
    if event.HasField("process"):
        event.process.host = ""
    if event.HasField("rank_times"):
        event.rank_times.hosts[:] = [""] * len(event.rank_times.hosts)
