"""The launcher's end of the socket: a thread that hands what trainers send to a `Launch`."""

import contextlib
import logging
import queue
import selectors
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import orjson

from goodstream.trainers.launcher import link
from goodstream.trainers.launcher.launch import Launch
from goodstream.transport import event_file

_log = logging.getLogger("goodstream")

_READ_BYTES = 2**20
_LONGEST_SLEEP_SECONDS = 60.0
# A socket's path must be short, and a job's TMPDIR seldom is.
_SOCKETS_FOLDER = "/tmp" if Path("/tmp").is_dir() else None


class Relay:
    """Listens from when it is made, so that the trainer can start before `start` is called.

    Raises:
        OSError: the socket cannot be made.
    """

    def __init__(self) -> None:
        # Only this user can enter it.
        self._folder = tempfile.TemporaryDirectory(prefix="goodstream-", dir=_SOCKETS_FOLDER)
        self.address = f"{self._folder.name}/socket"
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(self.address)
        self._server.listen(socket.SOMAXCONN)
        self._wake, self._woken = socket.socketpair()
        self._selector = selectors.DefaultSelector()
        for each in self._server, self._woken:
            self._selector.register(each, selectors.EVENT_READ)
        self._calls: queue.SimpleQueue[Callable[[Launch], None]] = queue.SimpleQueue()
        # By connection, the beginning of its next line.
        self._partial: dict[socket.socket, bytes] = {}
        self._thread: threading.Thread | None = None
        self._is_over = False

    def start(self, make_launch: Callable[[], Launch]) -> None:
        """The launch is made on the thread, since that may import Pub/Sub's client."""
        self._thread = threading.Thread(target=self._run, args=(make_launch,), name="relay")
        self._thread.start()

    def call(self, action: Callable[[Launch], None]) -> None:
        """Has the thread do something, after it has read what was sent by now."""
        self._calls.put(action)
        self._wake.send(b".")

    def stop(self, last_action: Callable[[Launch], None]) -> None:
        def finish(launch: Launch) -> None:
            self._is_over = True
            last_action(launch)

        if self._thread is not None:
            self.call(finish)
            self._thread.join()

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
            _log.exception("goodstream: the launcher failed, so training goes on unrecorded")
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
            launch.disconnected(connection)
            return
        *lines, self._partial[connection] = (self._partial[connection] + data).split(b"\n")
        for line in lines:
            try:
                _hear(launch, line, connection)
            except ValueError as error:
                _log.warning("goodstream: passed over a message from the trainer: %s", error)


def _hear(launch: Launch, line: bytes, connection: socket.socket) -> None:
    if line == link.WAIT:
        launch.hear_wait()
    elif line.startswith(link.FOLLOWER):
        launch.hear_follower(line.removeprefix(link.FOLLOWER).decode())
    elif line.startswith(b"{"):
        batch = event_file.parse_line(orjson.loads(line))
        if batch and batch.events:
            launch.take(batch, connection)
