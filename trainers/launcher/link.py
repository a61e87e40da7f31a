"""The trainer's end of the socket to its launcher.

Each message is a line: one of the words below, or a batch as in an event file. The two ends may
be different releases, so the launcher passes over words that it does not know.
"""

import logging
import os
import socket
import time
import zlib
from collections import deque
from collections.abc import Callable
from functools import cache

from goodstream.protos.events_pb2 import EventBatch
from goodstream.storage import event_file
from goodstream.trainers import failures
from goodstream.trainers.delivery.backlog import MAX_ENTRIES, Event
from goodstream.trainers.delivery.destination import DestinationError

ADDRESS_VARIABLE = "GOODSTREAM_LAUNCHER"
# The job's name and this host's rank may be known soon.
WAIT = b"wait"
# This process is a rank other than the first. The job's name follows.
FOLLOWER = b"follower "
# The name that the trainer will give follows.
NAME = b"name "
# The trainer's config turns `goodput_send_evidence` off.
NO_EVIDENCE = b"no evidence"
# A script may have given SIGPIPE its default action, which would kill it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
# Beyond its interval, the launcher has published or spooled an event this soon.
_LAUNCHER_LAG_SECONDS = 60.0
# The launcher publishes these at once, and may do so with its own times.
_NOT_REPEATED = {Event.JOB_START, Event.TRAINING_PREP_START, Event.FAILURE, Event.SETTINGS}

if ADDRESS_VARIABLE in os.environ:
    # The script's own handlers may write to stdout. Without any, warnings go to stderr.
    logging.getLogger("goodstream").propagate = False


@cache
def launcher_address() -> str | None:
    """None without a launcher, or if it is out of reach, as from another host under `srun`."""
    address = os.environ.get(ADDRESS_VARIABLE)
    return address if address and tell(address, WAIT) else None


def tell(address: str, word: bytes) -> bool:
    """Says whether a launcher is there. Never waits."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            connection.connect(address)
            connection.send(word + b"\n", _NO_SIGPIPE)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


def start_id(address: str) -> int:
    """The launcher's. A trainer that outlives it goes on with the same attempt."""
    return zlib.crc32(os.fsencode(address)) or 1


def tell_name(job: str) -> None:
    if address := launcher_address():
        tell(address, NAME + job.encode())


def tell_follower(address: str, job: str) -> bool:
    return tell(address, FOLLOWER + job.encode())


def tell_crash(error: BaseException) -> None:
    """The hook calls this in any Python that an exception ends. Such a batch names no job."""
    batch = EventBatch(events=[failures.from_exception(error)])
    line = event_file.format_line("", batch.SerializeToString())
    tell(os.environ.get(ADDRESS_VARIABLE, ""), line.rstrip())


class ToLauncher:
    """A destination. Its connection stays open, so that the launcher sees this process die.

    Args:
        interval_seconds: for how long the launcher may collect events before it publishes them.
        take_over: is called if the launcher has gone, with its start id and the events that it
            may have taken with it. Repeats change no figure.
    """

    def __init__(
        self,
        address: str,
        interval_seconds: float,
        take_over: Callable[[int, list[Event]], None],
    ) -> None:
        self._address, self._take_over = address, take_over
        self._kept_seconds = interval_seconds + _LAUNCHER_LAG_SECONDS
        # When each batch was sent, and its events.
        self._recent: deque[tuple[float, EventBatch]] = deque()
        self._recent_events = 0
        self._connection: socket.socket | None = None
        # The rest of a batch whose send timed out. The publisher then offers the same batch again.
        self._unsent = b""
        # A data-loading worker must not keep the connection open after the trainer's death.
        os.register_at_fork(after_in_child=self.close)

    def send(self, batch: EventBatch, timeout_seconds: float) -> None:
        self._unsent = self._unsent or event_file.format_line(batch.job, batch.SerializeToString())
        try:
            connection = self._connection or self._connect()
            connection.settimeout(max(timeout_seconds, 0.001))
            while self._unsent:
                self._unsent = self._unsent[connection.send(self._unsent, _NO_SIGPIPE) :]
        except (ConnectionError, FileNotFoundError):
            self.close()
            sent = (event for _, each in self._recent for event in each.events)
            repeated = [event for event in sent if event.kind not in _NOT_REPEATED]
            self._take_over(start_id(self._address), [*repeated, *batch.events])
        except OSError as error:
            raise DestinationError(f"the launcher is not taking events ({error})") from error
        else:
            self._keep(batch)

    def close(self) -> None:
        connection, self._connection, self._unsent = self._connection, None, b""
        if connection is not None:
            connection.close()

    def _keep(self, batch: EventBatch) -> None:
        now = time.monotonic()
        self._recent.append((now, batch))
        self._recent_events += len(batch.events)
        while self._recent_events > MAX_ENTRIES or now - self._recent[0][0] > self._kept_seconds:
            self._recent_events -= len(self._recent.popleft()[1].events)

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.setblocking(False)
            connection.connect(self._address)
        except OSError:
            connection.close()
            raise
        self._connection = connection
        return connection
