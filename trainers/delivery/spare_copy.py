"""A copy in the spool of what a publisher has not delivered, in case the process ends first."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from pathlib import Path

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers.delivery.spool import Spool


class SpareCopy:
    """The disk is used on threads of their own, so one that hangs holds nobody up.

    Args:
        undelivered: gives batches that nothing else refers to, or None while events are held.
    """

    def __init__(self, spool: Spool, undelivered: Callable[[], list[EventBatch] | None]) -> None:
        self._spool, self._undelivered = spool, undelivered
        self._path: Path | None = None
        self._problem = ""
        self._taken_at = -math.inf
        self._writing = threading.Lock()
        # A writer has yet to look, so there is no need for another.
        self._is_due = False
        self._writer: threading.Thread | None = None

    def renew(self, if_older_than_seconds: float = 0) -> None:
        """Has the file hold what is undelivered now, or deletes it if nothing is."""
        if not self._is_due and time.monotonic() - self._taken_at >= if_older_than_seconds:
            self._is_due = True
            self._start(delivered_until=-math.inf)

    def note_delivery(self, began: float) -> None:
        """All that was queued then, by the monotonic clock, has arrived."""
        if self._path is not None and not self._writing.locked():
            self._start(delivered_until=began)

    def settle(self, is_delivered: bool, timeout_seconds: float) -> str:
        """Brings the file up to date, as the process may end. Says where the events are."""
        if self._writer is not None or not is_delivered:
            writer = self._start(time.monotonic() if is_delivered else -math.inf)
            if writer.is_alive():
                writer.join(timeout_seconds)
            if writer.is_alive():
                return f"They may be lost, since {self._spool.folder} does not answer"
        if self._problem:
            remedy = "GOODSTREAM_SPOOL_DIR sets another folder"
            return f"They could not be spooled: {self._problem}. {remedy}"
        if (path := self._path) is None:
            return ""
        return (
            f"They are in {path}. The next start sends them, or this does: "
            f"{self._spool.command(path)}"
        )

    def _start(self, delivered_until: float) -> threading.Thread:
        self._writer = writer = threading.Thread(
            target=self._update, args=(delivered_until,), name="goodstream-spool", daemon=True
        )
        try:
            writer.start()
        except RuntimeError:  # Python 3.12 may start no thread once it is exiting.
            if not self._writing.locked():
                writer.run()
        return writer

    def _update(self, delivered_until: float) -> None:
        with self._writing:
            try:
                self._is_due, self._problem = False, ""
                batches = self._undelivered() if self._taken_at >= delivered_until else []
                if batches:
                    self._taken_at = time.monotonic()
                    path = self._path or self._spool.new_path(batches[0].job)
                    self._spool.write(path, batches)
                    self._path = path
                elif batches is not None and self._path is not None:
                    with contextlib.suppress(OSError):
                        self._path.unlink()
                    self._path = None
            except Exception as error:  # Whatever it is, it must not reach the trainer.
                self._problem = str(error)
