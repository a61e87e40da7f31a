"""The trainer's end of the socket to its launcher.

Each message is a line: one of the words below, or a batch as in an event file. The two ends may
be different releases, so the launcher passes over words that it does not know.
"""

import logging
import os
import socket
from functools import cache

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers import failures
from goodstream.transport import event_file
from goodstream.transport.destination import DestinationError

_log = logging.getLogger("goodstream")

ADDRESS_VARIABLE = "GOODSTREAM_LAUNCHER"
# The job's name and this host's rank may be known soon.
WAIT = b"wait"
# This process is a rank other than the first. The job's name follows.
FOLLOWER = b"follower "
# A script may have given SIGPIPE its default action, which would kill it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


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


def tell_follower(address: str, job: str) -> bool:
    return tell(address, FOLLOWER + job.encode())


def tell_crash(error: BaseException) -> None:
    """The hook calls this in any Python that an exception ends. Such a batch names no job."""
    batch = EventBatch(events=[failures.from_exception(error)])
    line = event_file.format_line("", batch.SerializeToString())
    tell(os.environ.get(ADDRESS_VARIABLE, ""), line.rstrip())


class ToLauncher:
    """A destination. Its connection stays open, so that the launcher sees this process die."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._connection: socket.socket | None = None
        # The rest of a batch whose send timed out. The publisher then offers the same batch again.
        self._unsent = b""
        self._launcher_is_gone = False
        # A data-loading worker must not keep the connection open after the trainer's death.
        os.register_at_fork(after_in_child=self.close)

    def send(self, batch: EventBatch, timeout_seconds: float) -> None:
        if self._launcher_is_gone:
            return
        self._unsent = self._unsent or event_file.format_line(batch.job, batch.SerializeToString())
        try:
            connection = self._connection or self._connect()
            connection.settimeout(max(timeout_seconds, 0.001))
            while self._unsent:
                self._unsent = self._unsent[connection.send(self._unsent, _NO_SIGPIPE) :]
        except (ConnectionError, FileNotFoundError):
            self._launcher_is_gone = True
            _log.warning("goodstream: the launcher has gone, so training goes on unrecorded")
        except OSError as error:
            raise DestinationError(f"the launcher is not taking events ({error})") from error

    def close(self) -> None:
        connection, self._connection, self._unsent = self._connection, None, b""
        if connection is not None:
            connection.close()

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
