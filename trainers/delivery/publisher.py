"""Publishes one job's events from a background thread, so that its training loop never waits."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.delivery.backlog import MAX_ENTRIES, Backlog, Entry, Event, Kind
from goodstream.trainers.delivery.destination import (
    Destination,
    UnusableFileError,
    open_destination,
)
from goodstream.trainers.delivery.spare_copy import SpareCopy
from goodstream.trainers.delivery.spool import Spool, SpoolError, deliver, is_of_job

_log = logging.getLogger("goodstream")

# Under the message limit even if every event has a name of the greatest length.
_BATCH_EVENTS = 2_000
_SEND_TIMEOUT_SECONDS = 10.0
_POLL_SECONDS = 0.25
# With `sends_at_once`, so that a kill takes next to nothing with it.
_AT_ONCE_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 4.0
# A pipeline that starts in the middle of a job learns its settings this soon.
_SETTINGS_PERIOD_SECONDS = 600.0
# The sender sheds at MAX_ENTRIES. Callers do it only when the sender is stuck in a send.
_CALLER_SHEDS_AT = 2 * MAX_ENTRIES
# A flush that takes longer has the events copied to the spool, since SIGKILL may follow SIGTERM.
PATIENCE_SECONDS = 0.5
# How often they are copied in an outage, and how long a stop waits for the disk.
_COPY_PERIOD_SECONDS = 30.0
_COPY_TIMEOUT_SECONDS = 5.0
# For how long at a time the thread takes up files that other jobs left in the spool.
_OTHERS_TURN_SECONDS = 1.0


def now_micros() -> int:
    return time.time_ns() // 1000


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


class Publisher:
    """Batches a job's events, adds heartbeats and settings, and retries through outages.

    Only the constructor raises, and only `flush` and `stop` wait. No method waits for a lock, so
    a signal handler may call any of them. The thread starts with the first event, also after
    `stop`. Whoever forks calls `reset_after_fork` in the child.

    Args:
        settings: also sets how often batches are sent, by `heartbeat_micros`.
        may_publish: asked before sending. None holds the events. False discards all but failures,
            which any rank may report.
        connect: makes the destination from the address.
        look_around: called on the thread several times a second, while there are heartbeats.
        spool: keeps what cannot be delivered. What earlier processes left in it is sent.

    Attributes:
        job: may be changed while events are held.
    """

    def __init__(
        self,
        job: str,
        address: str,
        settings: EventBatch.JobSettings,
        may_publish: Callable[[], bool | None] = lambda: True,
        connect: Callable[[str], Destination] = open_destination,
        look_around: Callable[[], None] = lambda: None,
        spool: Spool | None = None,
    ) -> None:
        self.job = job
        # Set by whoever records the job's start.
        self.start_id = 0
        self._address, self._connect = address, connect
        self._settings = settings
        self._may_publish, self._look_around = may_publish, look_around
        self._warned: set[str] = set()
        self._announced_micros = 0
        self._parents_destinations: list[object] = []
        self._spool = spool
        # The files that earlier processes left, once the thread has looked.
        self._left: list[Path] | None = None
        self._reset()

    def _reset(self) -> None:
        self._destination = self._connect(self._address)
        self._backlog = Backlog()
        # A batch whose send failed may have arrived, so it is sent again as it is, never shed.
        self._unconfirmed: EventBatch | None = None
        # Held while events move from the backlog to that batch, and are in neither.
        self._packing = threading.Lock()
        self._copy = self._spool and SpareCopy(self._spool, self._undelivered)
        self._wakeups: queue.SimpleQueue[_Flush | None] = queue.SimpleQueue()
        self._sender: threading.Thread | None = None
        self._sender_slot = threading.Lock()
        self._hurried = False
        self._beating = False
        self._settings_due = math.inf
        self._gave_up_at = -math.inf
        self._is_unusable = False

    def reset_after_fork(self) -> None:
        """Leaves the waiting events, the heartbeat and the connection to the parent."""
        # Kept alive, because collecting a gRPC channel would close it under the parent.
        self._parents_destinations.append(self._destination)
        self._left = self._left and []
        self._reset()

    def add(self, kind: Kind, time_micros: int, detail: Event | int = 0) -> None:
        """Queues a valid event. `detail` is its step, or the whole event if it has more fields."""
        entries = self._backlog.entries
        entries.append((kind, time_micros, detail))
        if self._sender is None:
            self._start_sender()
        if len(entries) > _CALLER_SHEDS_AT:
            self._shed()

    def add_event(self, event: Event) -> None:
        self.add(event.kind, event.time_micros, event)

    def add_failure(self, event: Event) -> None:
        self.add_event(event)
        self.hurry()

    def hurry(self) -> None:
        """Sends what is queued without waiting for the interval, or for the result."""
        if not self._hurried:
            self._hurried = True
            self._wakeups.put(None)

    def start_heartbeat(self) -> None:
        """Announces the settings and begins to say, in each interval, that the job is alive."""
        self._gave_up_at = -math.inf
        self._beating = True
        self._announce()

    def stop_heartbeat(self) -> None:
        self._beating = False

    def change_settings(self, settings: EventBatch.JobSettings) -> None:
        changed = settings != self._settings
        self._settings = settings
        if changed and self._beating:
            self._announce()
            self.hurry()

    def flush(self, timeout_seconds: float) -> bool:
        """Waits for the events queued so far. Says whether they were delivered in time."""
        return self._flush(_Flush(time.monotonic() + timeout_seconds, then_stop=False))

    def stop(self, timeout_seconds: float) -> bool:
        """Flushes, and ends the thread. What was not delivered is spooled, and stays queued."""
        self.stop_heartbeat()
        began = time.monotonic()
        # A job's end, the contexts around it and the interpreter's exit each stop the publisher.
        # In an outage they share one deadline.
        if began - self._gave_up_at < timeout_seconds:
            if self._sender is not None:
                self._wakeups.put(_Flush(began, then_stop=True))
            self._settle_copy(is_delivered=False)
            return False
        delivered = self._flush(_Flush(began + timeout_seconds, then_stop=True))
        sender = self._sender
        if sender is not None and sender.is_alive():
            sender.join(_POLL_SECONDS + max(began + timeout_seconds - time.monotonic(), 0))
        fate = self._settle_copy(delivered)
        if not delivered:
            self._gave_up_at = time.monotonic()
            waited = "" if self._is_unusable else f" after {timeout_seconds:g} s"
            message = f"gave up on the last events{waited}"
            self.warn_once(f"undelivered {fate}", f"{message}. {fate}" if fate else message)
        return delivered

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            _log.warning("goodstream: job %r: %s", self.job, message)

    def _flush(self, flush: _Flush) -> bool:
        if self._sender is None and not self._backlog.entries and self._unconfirmed is None:
            return True
        self._wakeups.put(flush)
        self._start_sender()
        delivered = flush.wait(time.monotonic() + PATIENCE_SECONDS)
        if not delivered and self._copy:
            self._copy.renew()
        return bool(flush.wait(math.inf) if delivered is None else delivered)

    def _settle_copy(self, is_delivered: bool) -> str:
        return self._copy.settle(is_delivered, _COPY_TIMEOUT_SECONDS) if self._copy else ""

    def _undelivered(self) -> list[EventBatch] | None:
        """On the spare copy's thread."""
        allowed = self._may_publish()
        if allowed is None:
            return None
        with self._packing:
            unconfirmed, parts = self._unconfirmed, self._backlog.peek(_BATCH_EVENTS)
        batches = [self._pack(part, allowed) for part in parts]
        if unconfirmed is not None:
            events = unconfirmed.events
            batches.insert(
                0, EventBatch(job=self.job, start_id=unconfirmed.start_id, events=events)
            )
        return [batch for batch in batches if batch.events]

    def _announce(self) -> None:
        self._settings_due = time.monotonic() + _SETTINGS_PERIOD_SECONDS
        # The newest settings win, and the accounting tells times apart by the millisecond.
        self._announced_micros = micros = max(now_micros(), self._announced_micros + 1_000)
        self.add_event(Event(kind=Event.SETTINGS, time_micros=micros, settings=self._settings))

    def _shed(self) -> None:
        if self._backlog.shed():
            self.warn_once("shed", "events are piling up, so some steps and loads are dropped")

    def _start_sender(self) -> None:
        if not self._sender_slot.acquire(blocking=False):
            return
        self._sender = threading.Thread(target=self._run, name="goodstream-publisher", daemon=True)
        try:
            self._sender.start()
        except RuntimeError as error:
            self._sender = None
            self._sender_slot.release()
            self.warn_once("thread", f"cannot start the publisher's thread: {error}")

    # The rest runs on the sender's thread.

    def redirect(
        self, address: str, spool: Spool | None, start_id: int, events: list[Event]
    ) -> None:
        """For a destination that has gone for good to call, in place of sending its batch.

        Args:
            events: all that it may not have passed on. They are sent first.
        """
        self._destination = open_destination(address)
        self._address, self._connect, self.start_id = address, open_destination, start_id
        self._backlog.put_back([(each.kind, each.time_micros, each) for each in events])
        self._spool, self._left = spool, None
        self._copy = spool and SpareCopy(spool, self._undelivered)

    def _run(self) -> None:
        try:
            self._send_until_stopped()
            self._destination.close()
        finally:
            self._sender = None
            self._sender_slot.release()
        # A restart or a flush that came just now found the slot taken.
        if self._beating or not self._wakeups.empty():
            self._start_sender()

    def _send_until_stopped(self) -> None:
        flushes: list[_Flush] = []
        beat_at = time.monotonic()
        retry_at = 0.0
        retry_seconds = _POLL_SECONDS
        due = is_reachable = False
        while True:
            interval_seconds = self._settings.heartbeat_micros / 1e6
            at_once = self._settings.sends_at_once
            poll_seconds = _AT_ONCE_SECONDS if at_once else _POLL_SECONDS
            flushes += self._wait(min(beat_at + interval_seconds - time.monotonic(), poll_seconds))
            if self._beating:
                self._look_around()
            if time.monotonic() >= beat_at + interval_seconds:
                beat_at = time.monotonic()
                self._beat()
                due = True
            if self._hurried or len(self._backlog.entries) >= (1 if at_once else _BATCH_EVENTS):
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
            if time.monotonic() >= self._settings_due and self._unconfirmed is None:
                self._announce()

    def _deliver(self, deadline: float) -> bool | None:
        """Sends the backlog. True if none of it is left, False on failure, None if it is held."""
        began, destination = time.monotonic(), self._destination
        self._is_unusable = False
        try:
            allowed = self._may_publish()
            if allowed is None:
                return None
            if allowed:
                self._send_this_jobs_files(deadline)
            self._send_unconfirmed(deadline)
            # Counted first, so that a busy trainer cannot keep a flush waiting.
            for _ in range(math.ceil(len(self._backlog.entries) / _BATCH_EVENTS)):
                with self._packing:
                    batch = self._pack(self._backlog.take(_BATCH_EVENTS), allowed)
                    self._unconfirmed = batch if batch.events else None
                self._send_unconfirmed(deadline)
        except Exception as error:  # Whatever it is, the thread must live to try again.
            self._is_unusable = isinstance(error, UnusableFileError)
            self.warn_once("send", f"{error}. Training goes on, and events are kept and retried")
            if self._copy:
                self._copy.renew(if_older_than_seconds=_COPY_PERIOD_SECONDS)
            return False
        if self._destination is not destination:
            return self._deliver(deadline)
        if self._copy:
            self._copy.note_delivery(began)
        return True

    def _send_this_jobs_files(self, deadline: float) -> None:
        """They go first: the pipeline does not count what lies hours behind the newest event."""
        if self._left is None:
            self._left = self._spool.waiting(self._warn_of_spool) if self._spool else []
        for path in [each for each in self._left if is_of_job(each, self.job)]:
            self._send_file(path, deadline)
            self._left.remove(path)

    def _send_other_jobs_files(self) -> bool:
        """Takes one turn. False on failure."""
        until = time.monotonic() + _OTHERS_TURN_SECONDS
        try:
            while self._left and time.monotonic() < until:
                self._send_file(self._left[0], math.inf)
                del self._left[0]
        except Exception:  # This job's own next batch will say what is wrong.
            return False
        return True

    def _send_file(self, path: Path, deadline: float) -> None:
        try:
            deliver(path, lambda batch: self._send(batch, deadline))
        except SpoolError as error:
            self._warn_of_spool(str(error))

    def _warn_of_spool(self, message: str) -> None:
        self.warn_once(message, message)

    def _send_unconfirmed(self, deadline: float) -> None:
        if self._unconfirmed is not None:
            self._send(self._unconfirmed, deadline)
            self._unconfirmed = None
            self._gave_up_at = -math.inf

    def _send(self, batch: EventBatch, deadline: float) -> None:
        self._destination.send(batch, min(_SEND_TIMEOUT_SECONDS, deadline - time.monotonic()))

    def _pack(self, entries: list[Entry], allowed: bool) -> EventBatch:
        batch = EventBatch(job=self.job, start_id=self.start_id)
        if not allowed:
            entries = [entry for entry in entries if entry[0] == Event.FAILURE]
        for kind, time_micros, detail in entries:
            if isinstance(detail, int):
                batch.events.add(kind=kind, time_micros=time_micros, step=detail)
            else:
                batch.events.append(detail)
                if self._settings.skip_evidence:
                    _remove_evidence(batch.events[-1])
        return batch


def _remove_evidence(event: Event) -> None:
    """And all else that could name a host or a path."""
    if event.HasField("failure"):
        event.failure.evidence = event.failure.host = ""
    if event.HasField("process"):
        event.process.host = ""
    if event.HasField("checkpoint"):
        # A trainer of an earlier release gives its launcher one.
        event.checkpoint.directory = ""
