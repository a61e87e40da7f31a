"""Whether local mode's folder can be written.

While it cannot, trainers cannot publish. A tick would take their silence for downtime.
"""

import logging
import math
import tempfile
import threading
import time
from pathlib import Path

# Trainers try again every few seconds, so by then they have sent what they held.
CATCH_UP_SECONDS = 15
_LEAST_ROOM_BYTES = 1_000_000

_log = logging.getLogger(__name__)


class Disk:
    """It is tried only after something has failed, and from then on until it has room."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._is_full = False
        self._needed_bytes = 0
        self._freed_at = -math.inf

    def is_full(self, needed_bytes: int = 0) -> bool:
        """Tries it now, and says so in the log if the answer has changed."""
        with self._lock:
            needed_bytes = max(needed_bytes, self._needed_bytes, _LEAST_ROOM_BYTES)
            was_full, cause = self._is_full, self._refusal(needed_bytes)
            self._is_full, self._needed_bytes = bool(cause), needed_bytes if cause else 0
            if cause and not was_full:
                _log.error(
                    "cannot write to %s: %s. Trainers hold their events, and the figures wait "
                    "until there is room.",
                    self._folder,
                    cause,
                )
            elif was_full and not cause:
                self._freed_at = time.monotonic()
                _log.warning("%s can be written again", self._folder)
            return self._is_full

    def lacks_events(self) -> bool:
        """Whether trainers may still hold events that it could not take."""
        with self._lock:
            is_full = self._is_full and self.is_full()
            return is_full or time.monotonic() - self._freed_at < CATCH_UP_SECONDS

    def is_worth_logging(self, record: logging.LogRecord) -> bool:
        """While it is full, each retry of each writer would say the same in its own words."""
        return record.name == __name__ or record.levelno > logging.WARNING or not self.is_full()

    def _refusal(self, size_bytes: int) -> str | None:
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                file.write(bytes(size_bytes))
        except OSError as error:
            return error.strerror or str(error)
        return None
