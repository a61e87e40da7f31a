"""Where event batches go: a Pub/Sub topic, a file that `replay` reads, or a folder of such."""

import os
import re
import stat
import tempfile
import time
from pathlib import Path
from typing import IO, Protocol

from goodstream.common.formatting import has_control_characters
from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION, MAX_MESSAGE_BYTES
from goodstream.storage import event_file

_TOPIC = re.compile(r"projects/[\w.:-]+/topics/[A-Za-z][\w.~+%-]*", re.ASCII)
# Taking one of these for a file would send a job's events to a disk that nobody reads.
_NOT_A_FILE = re.compile(
    r"""
      [a-z][a-z0-9+.-]+:/                            # a URL, also once pathlib has eaten a slash
    | (//)?pubsub(\.googleapis\.com|:)
    | (projects?|topics)/
    | /projects?/[^/]*/(topics?|subscriptions?)(/|$)
    | [\w-]+/topics?/[\w-]+$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HEAD_BYTES = 64
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2.0


class DestinationError(Exception):
    """A batch may not have arrived. Sending it again is safe."""


class UnusableFileError(DestinationError):
    """Unlike an outage, this is not worth waiting out."""


class Destination(Protocol):
    def send(self, batch: EventBatch, timeout_seconds: float) -> None:
        """Stamps the batch with the format version and the time, and blocks until it is stored.

        Raises:
            DestinationError: with the cause.
        """

    def close(self) -> None:
        """Releases the connection. A later `send` opens a new one."""


def open_destination(address: str) -> Destination:
    """The destination for `projects/P/topics/T` or a file path. It connects on first use.

    Raises:
        ValueError: the address is neither.
    """
    address = check_address(address)
    return _File(address) if is_file(address) else _Topic(address)


def is_file(address: str) -> bool:
    """Of an address that has been checked."""
    return not _TOPIC.fullmatch(address)


def check_address(address: str) -> str:
    """The address without surrounding space, or ValueError if it is no topic or file path."""
    address = address.strip()
    if _TOPIC.fullmatch(address):
        return address
    problem = f"{address!r} is not a topic (projects/PROJECT/topics/TOPIC) or a file path"
    if _NOT_A_FILE.match(address):
        raise ValueError(f"{problem}; to write to a file of that name, start it with ./")
    if not address or has_control_characters(address):
        raise ValueError(problem)
    return address


def check_writable(address: str) -> None:
    """Of a checked address. Makes a file's folder. A topic is not asked, as it may only be away.

    Raises:
        DestinationError: the file cannot be written, or is of another kind.
    """
    if is_file(address):
        path = Path(address).expanduser().absolute()
        if not _is_folder(address):
            _open_to_append(path).close()
            return
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise UnusableFileError(f"cannot write to {path}: {error}") from error


def _is_folder(address: str) -> bool:
    return address.endswith("/") or os.path.isdir(os.path.expanduser(address))  # noqa: PTH111, PTH112


def _open_to_append(path: Path) -> IO[bytes]:
    """Never waits for a FIFO's reader, and leaves a file of another kind alone."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # To open a FIFO for reading too would swallow the events.
        mode = "ab" if path.is_fifo() else "a+b"
        file = open(path, mode, buffering=0, opener=_open_at_once)  # noqa: SIM115
    except OSError as error:
        raise UnusableFileError(f"cannot write to {path}: {error}") from error
    # A host's crash may leave zeros in place of the first lines.
    if not b'{"'.startswith(_read_at(file, 0, _HEAD_BYTES).lstrip(b"\0\n")[:2]):
        file.close()
        raise UnusableFileError(f"{path} holds something other than events")
    return file


def _open_at_once(path: str, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    """A negative offset is from the end. A pipe or a device has nothing to read."""
    status = os.fstat(file.fileno())
    if not (stat.S_ISREG(status.st_mode) and status.st_size):
        return b""
    return os.pread(file.fileno(), size, offset % status.st_size)


def _stamped_bytes(batch: EventBatch) -> bytes:
    batch.version = EVENTS_VERSION
    batch.sent_micros = time.time_ns() // 1000
    data = batch.SerializeToString()
    if len(data) > MAX_MESSAGE_BYTES:
        raise DestinationError(
            f"a batch of {len(data):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}"
        )
    return data


class _File:
    """One JSON line a batch. Appends are single writes, so processes can share a local file.

    On a network file system they cannot. So in a folder each has a file of its own, for each day.
    """

    def __init__(self, address: str) -> None:
        # Absolute, since a trainer may change directory.
        self._place = Path(address).expanduser().absolute()
        self._address = f"{self._place}/" if address.endswith("/") else str(self._place)
        self._writer = os.urandom(8).hex()

    def send(self, batch: EventBatch, timeout_seconds: float) -> None:
        path = self._place
        if _is_folder(self._address):
            path /= f"{time.strftime('%Y-%m-%d', time.gmtime())}-{self._writer}.jsonl"
        line = event_file.format_line(batch.job, _stamped_bytes(batch))
        try:
            with _open_to_append(path) as file:
                # A writer that was killed mid-line must not spoil this line too.
                if _read_at(file, -1, 1) not in (b"", b"\n"):
                    line = b"\n" + line
                written = file.write(line)
        except OSError as error:
            raise UnusableFileError(f"cannot write to {path}: {error}") from error
        if written != len(line):
            raise UnusableFileError(f"cannot write to {path}: the disk is full")

    def close(self) -> None:
        """Nothing stays open between batches."""


class _Topic:
    """Uses the client's blocking layer: the layer above it would queue without a bound."""

    def __init__(self, topic: str) -> None:
        # Imported here and not in `send`, which runs on a background thread: an import there
        # would race with the trainer's own imports and forks.
        from google import pubsub_v1

        self._topic = topic
        self._pubsub = pubsub_v1
        self._client: pubsub_v1.PublisherClient | None = None

    def send(self, batch: EventBatch, timeout_seconds: float) -> None:
        from google.api_core import exceptions
        from google.auth.exceptions import GoogleAuthError

        deadline = time.monotonic() + timeout_seconds
        pause_seconds = _FIRST_RETRY_SECONDS
        while True:
            try:
                self._publish(batch, deadline)
                return
            except (exceptions.GoogleAPIError, GoogleAuthError) as error:
                # A channel that failed waits up to two minutes to reconnect; a new one does not.
                self.close()
                transient = isinstance(
                    error, exceptions.ServerError | exceptions.TooManyRequests | exceptions.Aborted
                )
                if not transient or time.monotonic() + pause_seconds >= deadline:
                    raise DestinationError(f"cannot publish to {self._topic}: {error}") from error
            time.sleep(pause_seconds)
            pause_seconds = min(2 * pause_seconds, _LONGEST_RETRY_SECONDS)

    def _publish(self, batch: EventBatch, deadline: float) -> None:
        if self._client is None:
            from google.auth.credentials import AnonymousCredentials

            # This layer finds the emulator by itself, but would still look for credentials.
            emulated = os.environ.get("PUBSUB_EMULATOR_HOST")
            self._client = self._pubsub.PublisherClient(
                credentials=AnonymousCredentials() if emulated else None
            )
        # The client's own retries would repeat a stale send time, which reads as clock skew.
        self._client.publish(
            topic=self._topic,
            messages=[self._pubsub.PubsubMessage(data=_stamped_bytes(batch))],
            retry=None,
            timeout=max(deadline - time.monotonic(), 0.001),
        )

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.transport.close()
