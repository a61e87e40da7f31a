"""The trainer's end of the socket to its launcher.

Each message is a line: one of the words below, and for some a space and a value in base64. Both
ends must be of one release.
"""

import base64
import os
import socket
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from goodstream.common.reasons import Reason
from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers import failures, log
from goodstream.trainers.delivery.destination import DestinationError
from goodstream.trainers.events import Event

ADDRESS_VARIABLE = "GOODSTREAM_LAUNCHER"
# A trainer knows a launcher of another release by this. Raise the number if the messages change.
SOCKET_NAME = "socket-4"
SAME_RELEASE = "Install the same release of goodstream for `exec` and for the trainer"

# The job's name and this host's rank may be known soon.
WAIT = b"wait"
# This process is a rank other than the first. With the job's name, if that is known.
FOLLOWER = b"follower"
# With the name that the trainer will give.
NAME = b"name"
# The trainer's config turns `goodput_send_evidence` off.
NO_EVIDENCE = b"no-evidence"
# With a batch.
EVENTS = b"events"
# An exception has ended a Python, which may have no job. With its event.
CRASH = b"crash"
# This process runs a job, and can still run Python. With the event for its death without a word.
ALIVE = b"alive"
# It has ended its job.
DONE = b"done"
# `torchrun` has found that a rank failed, and has stopped the others. With that rank's event.
RANKS_FAILED = b"ranks-failed"
# It has begun to start them again. With an event that has the time.
RANKS_RESTARTED = b"ranks-restarted"

ALIVE_SECONDS = 2.0
ENDED_WITHOUT_A_WORD = "the trainer's process ended without a word"

# Beyond its interval, the launcher has published or spooled an event this soon.
LAG_SECONDS = 60.0
# The launcher may do so with its own times, so a trainer that outlives it does not repeat these.
PUBLISHED_AT_ONCE = {Event.JOB_START, Event.TRAINING_PREP_START, Event.FAILURE, Event.SETTINGS}
# A script may have given SIGPIPE its default action, which would kill it.
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)

if ADDRESS_VARIABLE in os.environ:
    # The script's own handlers may write to stdout. Without any, warnings go to stderr.
    log.logger.propagate = False


class LauncherGoneError(DestinationError):
    """For good."""


@cache
def launcher_address() -> str | None:
    """None without a launcher, or if it is out of reach, as from another host under `srun`."""
    address = os.environ.get(ADDRESS_VARIABLE, "")
    if address and Path(address).name != SOCKET_NAME:
        log.warn(f"this process publishes by itself, as `exec` cannot read it. {SAME_RELEASE}")
    return address if tell(WAIT) else None


def tell(word: bytes, value: bytes = b"") -> bool:
    """Says whether a launcher of this release is there. Never waits."""
    address = os.environ.get(ADDRESS_VARIABLE, "")
    if Path(address).name != SOCKET_NAME:
        return False
    try:
        with _connect(address) as connection:
            connection.send(as_line(word, value), _NO_SIGPIPE)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


def tell_crash(error: BaseException) -> None:
    """The hook calls this in any Python that an exception ends."""
    crash = failures.from_exception(error)
    if crash.failure.is_consequence:
        # Its parent may yet give this process as the first to fail.
        crash.process.pid = os.getpid()
    tell(CRASH, crash.SerializeToString())


def as_line(word: bytes, value: bytes) -> bytes:
    return b"%s %s\n" % (word, base64.b64encode(value))


def start_id(address: str) -> int:
    """The launcher's. A trainer that outlives it goes on with the same attempt."""
    return zlib.crc32(os.fsencode(address)) or 1


class ToLauncher:
    """A destination. Its connection stays open, so that the launcher sees this process die."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._connection: socket.socket | None = None
        # The rest of a batch whose send timed out. The sender then offers the same batch again.
        self._unsent = b""
        # A data-loading worker must not keep the connection open after the trainer's death.
        os.register_at_fork(after_in_child=self.close)

    def send(self, batch: EventBatch, timeout_seconds: float) -> None:
        self._unsent = self._unsent or as_line(EVENTS, batch.SerializeToString())
        try:
            self._connection = connection = self._connection or _connect(self._address)
            connection.settimeout(max(timeout_seconds, 0.001))
            while self._unsent:
                self._unsent = self._unsent[connection.send(self._unsent, _NO_SIGPIPE) :]
        except (ConnectionError, FileNotFoundError) as error:
            self.close()
            raise LauncherGoneError from error
        except OSError as error:
            raise DestinationError(f"the launcher is not taking events ({error})") from error

    def close(self) -> None:
        connection, self._connection, self._unsent = self._connection, None, b""
        if connection is not None:
            connection.close()


class Presence:
    """A connection that a rank holds during its job, so that the launcher sees it die or freeze.

    Nothing here waits or raises.
    """

    def __init__(self) -> None:
        self._connection: socket.socket | None = None
        self._due = 0.0

    def renew(self, address: str) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + ALIVE_SECONDS
            death = failures.failure(Reason.UNKNOWN, ENDED_WITHOUT_A_WORD)
            death.process.pid = os.getpid()
            with suppress(OSError):
                self._connection = connection = self._connection or _connect(address)
                connection.send(as_line(ALIVE, death.SerializeToString()), _NO_SIGPIPE)

    def end(self) -> None:
        if connection := self._connection:
            with suppress(OSError):
                connection.send(as_line(DONE, b""), _NO_SIGPIPE)
        self.close()

    def close(self) -> None:
        """Also in a forked child, which must not keep it open after the rank's death."""
        connection, self._connection, self._due = self._connection, None, 0.0
        if connection is not None:
            connection.close()


def _connect(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
