"""The launcher's end of the socket: a thread that hands what trainers send to a `Launch`."""

import base64
import contextlib
import os
import queue
import selectors
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from google.protobuf.message import DecodeError

from goodstream.protos.events_pb2 import EventBatch
from goodstream.trainers import log
from goodstream.trainers.delivery import link
from goodstream.trainers.launcher.launch import Launch

_READ_BYTES = 2**20
_LONGEST_SLEEP_SECONDS = 60.0
# For the spool, and the other tasks' names. A disk that hangs must not keep the job alive.
_EXTRA_STOP_SECONDS = 20.0


class Relay:
    """Listens from when it is made, so that the trainer can start before `start` is called.

    Raises:
        OSError: the socket cannot be made.
    """

    def __init__(self) -> None:
        self._folder, self._server = _listen()
        self.address: str = self._server.getsockname()
        self._wake, self._woken = socket.socketpair()
        self._wake.setblocking(False)
        self._selector = selectors.DefaultSelector()
        for each in self._server, self._woken:
            self._selector.register(each, selectors.EVENT_READ)
        self._calls: queue.SimpleQueue[Callable[[Launch], None]] = queue.SimpleQueue()
        # By connection, the beginning of its next line.
        self._partial: dict[socket.socket, bytes] = {}
        self._thread: threading.Thread | None = None
        self._is_over = False
        self.has_met_unreadable = False

    def start(self, make_launch: Callable[[], Launch]) -> None:
        """The launch is made on the thread, since that may import Pub/Sub's client."""
        self._thread = threading.Thread(
            target=self._run, args=(make_launch,), name="relay", daemon=True
        )
        try:
            self._thread.start()
        except RuntimeError as error:
            log.warn(f"the launcher failed, and training goes on: {error}")
            self._thread = None
            self._server.close()

    def call(self, action: Callable[[Launch], None]) -> None:
        """Has the thread do something, after it has read what was sent by now."""
        self._calls.put(action)
        with contextlib.suppress(BlockingIOError):
            self._wake.send(b".")

    def stop(self, last_action: Callable[[Launch], None], flush_seconds: float = 0) -> None:
        def finish(launch: Launch) -> None:
            self._is_over = True
            last_action(launch)

        if self._thread is not None:
            self.call(finish)
            self._thread.join(flush_seconds + _EXTRA_STOP_SECONDS)

    def close(self) -> None:
        self._folder.cleanup()

    def _run(self, make_launch: Callable[[], Launch]) -> None:
        try:
            launch = make_launch()
            while not self._is_over:
                self._read(launch, min(launch.tick(), _LONGEST_SLEEP_SECONDS))
                if not self._calls.empty():
                    while self._read(launch, 0):
                        pass
                    while not self._calls.empty():
                        self._calls.get()(launch)
        except Exception:
            log.logger.exception("goodstream: the launcher failed, and training goes on")
        finally:
            for each in self._server, *self._partial:
                each.close()

    def _read(self, launch: Launch, timeout_seconds: float) -> bool:
        """Says whether there was anything."""
        ready = {key.fileobj for key, _ in self._selector.select(timeout_seconds)}
        if self._woken in ready:
            self._woken.recv(_READ_BYTES)
        # Oldest first, so that a trainer's last events come before its successor's start.
        for connection in [each for each in self._partial if each in ready]:
            self._receive(launch, connection)
        if self._server in ready:
            connection, _ = self._server.accept()
            self._partial[connection] = b""
            self._selector.register(connection, selectors.EVENT_READ)
        return bool(ready)

    def _receive(self, launch: Launch, connection: socket.socket) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = connection.recv(_READ_BYTES)
        if not data:
            self._selector.unregister(connection)
            del self._partial[connection]
            connection.close()
            launch.on_disconnect(connection)
            return
        *lines, self._partial[connection] = (self._partial[connection] + data).split(b"\n")
        for line in lines:
            try:
                _pass_on(launch, line, connection)
            except (ValueError, DecodeError):
                self.has_met_unreadable = True
                log.warn_once("link", f"the trainer's events cannot be read. {link.SAME_RELEASE}")


def _listen() -> tuple[tempfile.TemporaryDirectory[str], socket.socket]:
    """In a folder that only this user can enter. A job's TMPDIR is often too long for a socket."""
    problems = []
    for parent in filter(None, ["/tmp", os.environ.get("TMPDIR"), "/dev/shm"]):
        try:
            with contextlib.ExitStack() as undo:
                folder = tempfile.TemporaryDirectory(
                    prefix="goodstream-", dir=parent, ignore_cleanup_errors=True
                )
                undo.callback(folder.cleanup)
                server = undo.enter_context(socket.socket(socket.AF_UNIX))
                server.bind(str(Path(folder.name, link.SOCKET_NAME).absolute()))
                server.listen(socket.SOMAXCONN)
                undo.pop_all()
                return folder, server
        except OSError as error:
            problems.append(f"{parent}: {error.strerror or error}")
    raise OSError("; ".join(problems))


def _pass_on(launch: Launch, line: bytes, connection: socket.socket) -> None:
    word, _, encoded = line.partition(b" ")
    value = base64.b64decode(encoded, validate=True)
    match word:
        case link.WAIT:
            launch.on_wait()
        case link.NO_EVIDENCE:
            launch.on_no_evidence()
        case link.NAME:
            launch.on_name(value.decode())
        case link.FOLLOWER:
            launch.on_follower(value.decode())
        case link.CRASH:
            launch.on_crash(EventBatch.Event.FromString(value))
        case link.ALIVE:
            launch.ranks.on_alive(EventBatch.Event.FromString(value), connection)
        case link.DONE:
            launch.ranks.on_done(connection)
        case link.RANKS_FAILED:
            launch.on_ranks_failed(EventBatch.Event.FromString(value))
        case link.RANKS_RESTARTED:
            launch.on_ranks_restarted(EventBatch.Event.FromString(value).time_micros)
        case link.EVENTS:
            launch.on_batch(EventBatch.FromString(value), connection)
        case _:
            raise ValueError(f"{word!r} is no message")
