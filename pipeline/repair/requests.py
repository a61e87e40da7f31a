"""A tick's part in a repair: it asks for the job to be counted again, and takes over the result.

Meanwhile the old ledger goes on, and new batches are kept for the new one, since the archive may
not have them yet. The result comes through the bucket, as the next tick may be on another worker.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from goodstream.accounting.options import AccountOptions
from goodstream.accounting.states import State
from goodstream.pipeline.job_account import DAMAGED, JobAccount
from goodstream.pipeline.settings import Settings
from goodstream.pipeline.storage import shared_bucket
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.protos.stream_pb2 import KeyProgress, RepairRequest, RepairResult
from goodstream.protos.versions import SNAPSHOT_VERSION
from goodstream.storage import layout
from goodstream.storage.bucket import BucketError
from goodstream.storage.snapshots import parse_snapshot, snapshot_object

# While late events keep coming, the recount waits for their end, but for so many ticks at most.
_MAX_TICKS_IN_A_FLOOD = 10
_MAX_TRIES = 12
_MAX_PAUSE_SECONDS = 3_600
# A request that has no answer by then was lost with its worker.
_TIMEOUT_SECONDS = 1_800
# After a recount, the job waits this many times as long for its next.
_REST_FACTOR = 4

_log = logging.getLogger(__name__)
# Each worker process runs one recount at a time.
_turn = threading.Lock()


@dataclass
class Repair:
    """One job's, at one tick.

    Attributes:
        kept: Beam's bag of the batches that have come since the repair began.
    """

    job: str
    settings: Settings
    progress: KeyProgress
    kept: Any
    now: float
    as_of: float

    @property
    def is_under_way(self) -> bool:
        return self.progress.HasField("repair")

    def open(self, stored: bytes | None, options: AccountOptions) -> JobAccount:
        """The recounted ledger if it is ready, or else the stored one. Raises as `Ledger` does."""
        repair, result = self.progress.repair, self._result()
        if result and result.HasField("ledger"):
            account = JobAccount(self.job, options, result.ledger)
            for data in self.kept.read():
                account.add(EventBatch.FromString(data))
            account.rewrite_newest_totals()
            still_late = max(repair.late_events - repair.request.late_events, 0)
            account.set_late_events(still_late, repair.late_times_ms if still_late else [])
            self._end(rest_seconds=_REST_FACTOR * result.seconds_taken if still_late else 0)
            return account
        if result:
            _log.warning("cannot count %r again: %s", self.job, result.problem)
            pause_seconds = self.settings.tick_seconds * 2 ** min(repair.tries, _MAX_TRIES)
            repair.due_seconds = self.now + min(pause_seconds / 2, _MAX_PAUSE_SECONDS)
            repair.ClearField("request")
        if stored is None and self._published() is not None:
            raise ValueError("the ledger is missing")
        account = JobAccount(self.job, options, stored)
        if result and (result.is_final or repair.tries >= _MAX_TRIES):
            account.set_late_events(0, [], ignored=account.late_events[0])
        return account

    def go_on(self, account: JobAccount, batches: Iterable[bytes]) -> None:
        """After a tick that has added the batches to a sound ledger."""
        count, times_ms = account.late_events
        if not count:
            self._end()
            return
        repair = self.progress.repair
        for data in batches:
            if not account.is_wholly_late(EventBatch.FromString(data)):
                self.kept.add(data)
        repair.since_seconds = repair.since_seconds or self.now
        is_flood = count > repair.late_events
        repair.late_events, repair.late_times_ms[:] = count, times_ms
        waited_ticks = (self.now - repair.since_seconds) / self.settings.tick_seconds
        if not is_flood or waited_ticks >= _MAX_TICKS_IN_A_FLOOD:
            self._ask_if_due(is_damaged=False)

    def mend_damage(self, was_in_state: bool) -> None:
        """After a tick that could not use the ledger. The batches stay in the inbox."""
        repair = self.progress.repair
        if not repair.since_seconds:
            self._mark_snapshot()
            repair.since_seconds = self.now
            # What a ledger in Beam's state had counted may still be on its way to the archive.
            repair.due_seconds = self.now + 2 * self.settings.archive_seconds * was_in_state
        self._ask_if_due(is_damaged=True)

    def _ask_if_due(self, is_damaged: bool) -> None:
        repair = self.progress.repair
        if self.now < repair.due_seconds:
            return
        request = RepairRequest(
            id=int.from_bytes(os.urandom(4)),
            bucket=self.settings.bucket,
            job=self.job,
            until=self.as_of,
            windows_seconds=self.settings.windows_seconds,
            is_damaged=is_damaged,
            late_events=repair.late_events,
            late_times_ms=() if is_damaged else repair.late_times_ms,
        )
        repair.request.CopyFrom(request)
        repair.tries += 1
        repair.due_seconds = self.now + _TIMEOUT_SECONDS * repair.tries
        threading.Thread(target=_serve, args=(request,), name="repair", daemon=True).start()

    def _result(self) -> RepairResult | None:
        if not self.progress.repair.HasField("request"):
            return None
        data = shared_bucket(self.settings.bucket).read(layout.repair(self.job))
        result = RepairResult.FromString(data or b"")
        return result if result.id == self.progress.repair.request.id else None

    def _end(self, rest_seconds: float = 0) -> None:
        if self.is_under_way:
            shared_bucket(self.settings.bucket).delete(layout.repair(self.job))
            self.progress.ClearField("repair")
            self.kept.clear()
        if rest_seconds:
            self.progress.repair.due_seconds = self.now + rest_seconds

    def _published(self) -> bytes | None:
        return shared_bucket(self.settings.bucket).read(layout.job_snapshot(self.job))

    def _mark_snapshot(self) -> None:
        """So that readers know, and a new pipeline takes the repair up."""
        try:
            snapshot = parse_snapshot(JobSnapshot, self._published() or b"")
        except ValueError:
            snapshot = JobSnapshot(version=SNAPSHOT_VERSION, job=self.job, state=State.STARTING)
        if any(each.kind == DAMAGED for each in snapshot.warnings):
            return
        message = "These figures stand still while the job is counted again from its archive."
        snapshot.warnings.add(kind=DAMAGED, message=message)
        marked = snapshot_object(snapshot)
        shared_bucket(self.settings.bucket).write(marked.name, marked.data, marked.stamp_seconds)


def _serve(request: RepairRequest) -> None:
    command = [sys.executable, "-m", "goodstream.pipeline.repair"]
    with _turn:
        began = time.monotonic()
        done = subprocess.run(command, input=request.SerializeToString(), capture_output=True)
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        result = RepairResult(problem=last_line or f"exit status {done.returncode}")
    else:
        result = RepairResult.FromString(done.stdout)
    result.id, result.seconds_taken = request.id, time.monotonic() - began
    for pause_seconds in 1, 2, 4, 8, 16, 32, 64:
        try:
            shared_bucket(request.bucket).write(
                layout.repair(request.job), result.SerializeToString()
            )
            return
        except BucketError as error:
            _log.warning("%s; trying again in %d s", error, pause_seconds)
            time.sleep(pause_seconds)
