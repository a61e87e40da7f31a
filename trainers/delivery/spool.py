"""The folder where events wait that could not be delivered, as event files.

A file's name says when it was begun, and by hashes, for which destination and job. Files are
written whole, and deleted once they are delivered or too old for the pipeline. Repeats change no
figure, so nothing depends on a lock.
"""

import contextlib
import fcntl
import hashlib
import math
import os
import re
import shlex
import stat
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import orjson

from goodstream.protos.events_pb2 import EventBatch
from goodstream.protos.limits import EVENTS_VERSION, MAX_EVENT_AGE_SECONDS, MAX_MESSAGE_BYTES
from goodstream.storage import event_file
from goodstream.trainers.delivery.destination import is_file

# In place of a folder.
OFF = "off"
MAX_FILES = 1_000
MAX_BYTES = 256_000_000

_EMULATOR = "PUBSUB_EMULATOR_HOST"
_NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}-(?P<to>[0-9a-f]{12})-(?P<job>[0-9a-f]{12})\.jsonl")
# Room for the send time.
_MAX_BATCH_BYTES = MAX_MESSAGE_BYTES - 100
# How long a process that is ending waits for the disk.
_DISK_TIMEOUT_SECONDS = 5.0
# For how long at a time a sender takes up the files of other jobs.
_OTHERS_TURN_SECONDS = 1.0

# Gives batches that nothing else refers to, or None while the events are held.
Undelivered = Callable[[], list[EventBatch] | None]
Send = Callable[[EventBatch], None]
Warn = Callable[[str], None]


class SpoolError(Exception):
    """A file cannot be written or read. The message names it and the cause."""


def open_spool(folder: str, address: str) -> "Spool | None":
    """For a checked address. Without a folder it is the user's. None if it is off or has no home.

    It touches no disk.
    """
    if folder.lower() == OFF:
        return None
    try:
        if folder:
            return Spool(Path(folder).expanduser(), address)
        state = state_folder()
        return Spool(state / "spool", address) if state else None
    except (RuntimeError, OSError):
        return None


def state_folder() -> Path | None:
    """Where this user's trainers keep their files, if the user has a home."""
    try:
        return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "goodstream").expanduser()
    except RuntimeError:
        return None


def is_spool_file(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def is_meant_for(path: Path, address: str) -> bool:
    """Wherever the file has been copied to."""
    return _part(path, "to") == _hash(*_identity(address))


def remove_delivered(path: Path, as_read: os.stat_result) -> None:
    """Leaves the file if a trainer has written it anew since."""
    with contextlib.suppress(OSError):
        status = path.stat()
        if (status.st_ino, status.st_mtime_ns) == (as_read.st_ino, as_read.st_mtime_ns):
            path.unlink()


class Spool:
    """One destination's files in a folder: a sender's own, and those that earlier processes left.

    The own file is written on short-lived threads, so a disk that hangs holds nobody up.
    """

    def __init__(self, folder: Path, address: str) -> None:
        # Absolute, since a trainer may change directory.
        self.folder = folder.absolute()
        self._address, self._emulator = _identity(address)
        self._to = _hash(self._address, self._emulator)
        # None until the sender has looked.
        self._left: list[Path] | None = None
        self._own: Path | None = None
        self._problem = ""
        self._saved_at = -math.inf
        self._writing = threading.Lock()
        self._is_save_due = False

    def for_child(self) -> "Spool":
        """After a fork. The files that the parent knows of stay the parent's."""
        spool = Spool(self.folder, self._address)
        spool._left = self._left and []
        return spool

    def save(self, undelivered: Undelivered, if_older_than_seconds: float = 0) -> None:
        """Has the own file hold what is undelivered, or deletes it if nothing is."""
        if not self._is_save_due and time.monotonic() - self._saved_at >= if_older_than_seconds:
            self._is_save_due = True
            self._start_update(undelivered)

    def discard(self, saved_before: float) -> None:
        """All that was queued then, by the monotonic clock, has been delivered."""
        if self._own and not self._writing.locked():
            self._start_update(lambda: [] if self._saved_at < saved_before else None)

    def settle(self, undelivered: Undelivered | None) -> str:
        """Brings the own file up to date, as the process may end. Says where the events are.

        Args:
            undelivered: None if all was delivered.
        """
        if undelivered or self._is_save_due or self._writing.locked() or self._own:
            writer = self._start_update(undelivered or list)
            if writer.is_alive():
                writer.join(_DISK_TIMEOUT_SECONDS)
            if writer.is_alive():
                return f"They may be lost, since {self.folder} does not answer"
        if self._problem:
            remedy = "GOODSTREAM_SPOOL_DIR sets another folder"
            return f"They could not be spooled: {self._problem}. {remedy}"
        if (path := self._own) is None:
            return ""
        command = shlex.join(["goodstream", "publish", str(path), "--destination", self._address])
        if self._emulator:
            command = f"{_EMULATOR}={shlex.quote(self._emulator)} {command}"
        return f"They are in {path}. The next start sends them, or this does: {command}"

    def resend(self, send: Send, warn: Warn, job: str) -> None:
        """The files that were left of that job. Raises what `send` raises."""
        if self._left is None:
            self._left = self.waiting(warn)
        for path in [each for each in self._left if _part(each, "job") == _hash(job)]:
            _deliver_or_warn(path, send, warn)
            self._left.remove(path)

    def resend_others(self, send: Send, warn: Warn) -> None:
        """One turn's worth of those that `resend` has passed over."""
        until = time.monotonic() + _OTHERS_TURN_SECONDS
        while self._left and time.monotonic() < until:
            _deliver_or_warn(self._left[0], send, warn)
            del self._left[0]

    def new_path(self, job: str) -> Path:
        begun = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        return self.folder / f"{begun}-{os.urandom(4).hex()}-{self._to}-{_hash(job)}.jsonl"

    def write(self, path: Path, batches: Iterable[EventBatch]) -> None:
        """Raises SpoolError, and then leaves what the file held."""
        data = b"".join(event_file.format_line(x.job, _with_version(x)) for x in batches)
        sizes = [status.st_size for each, status in self._files().items() if each != path]
        if len(sizes) >= MAX_FILES or sum(sizes) + len(data) > MAX_BYTES:
            raise SpoolError(
                f"{self.folder} is at its limit of {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB"
            )
        draft = path.with_name(f".{path.name}")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Events name the user's hosts and files.
            draft.touch(mode=0o600, exist_ok=False)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError as error:
            with contextlib.suppress(OSError):
                draft.unlink()
            raise SpoolError(f"cannot write to {self.folder}: {error.strerror}") from error

    def waiting(self, warn: Warn) -> list[Path]:
        """Oldest first. Deletes the files, for any destination, that are too old to be taken."""
        found = []
        for path, status in self._files().items():
            if time.time() - status.st_mtime > MAX_EVENT_AGE_SECONDS:
                with contextlib.suppress(OSError):
                    path.unlink()
                    warn(f"deleted {path}, which waited for {MAX_EVENT_AGE_SECONDS // 86_400} days")
            elif _part(path, "to") == self._to:
                found.append(path)
        return found

    def _start_update(self, undelivered: Undelivered) -> threading.Thread:
        writer = threading.Thread(
            target=self._update, args=(undelivered,), name="goodstream-spool", daemon=True
        )
        try:
            writer.start()
        except RuntimeError:  # Python 3.12 may start no thread once it is exiting.
            if not self._writing.locked():
                writer.run()
        return writer

    def _update(self, undelivered: Undelivered) -> None:
        with self._writing:
            try:
                self._is_save_due, self._problem = False, ""
                if batches := undelivered():
                    self._saved_at = time.monotonic()
                    path = self._own or self.new_path(batches[0].job)
                    self.write(path, batches)
                    self._own = path
                elif batches is not None and self._own:
                    with contextlib.suppress(OSError):
                        self._own.unlink()
                    self._own = None
            except Exception as error:  # Whatever it is, it must not reach the trainer.
                self._problem = str(error)

    def _files(self) -> dict[Path, os.stat_result]:
        """With the drafts that a kill left. Only this user's: another could plant events."""
        files = {}
        with contextlib.suppress(OSError):
            for path in sorted(self.folder.iterdir()):
                if _NAME.fullmatch(path.name.removeprefix(".")):
                    with contextlib.suppress(OSError):
                        status = path.lstat()
                        if stat.S_ISREG(status.st_mode) and status.st_uid == os.geteuid():
                            files[path] = status
        return files


def deliver(path: Path, send: Send) -> list[EventBatch]:
    """Sends a file, deletes it, and gives its batches. None are sent if another process has it.

    Raises:
        SpoolError: it is damaged or of a newer version, and nothing was sent.
    """
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            if not _lock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB):
                return []
            # A child that is forked meanwhile would hold the lock for as long as it lives.
            stack.callback(_lock, file.fileno(), fcntl.LOCK_UN)
            status = os.fstat(file.fileno())
            if status.st_size > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES // 10**6} MB")
            batches = list(filter(None, map(_batch_in, file))) if status.st_nlink else []
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            raise SpoolError(f"{path} was not sent: {error}") from error
        for batch in batches:
            send(batch)
        remove_delivered(path, status)
    return batches


def _deliver_or_warn(path: Path, send: Send, warn: Warn) -> None:
    try:
        deliver(path, send)
    except SpoolError as error:
        warn(str(error))


def _batch_in(line: bytes) -> EventBatch | None:
    """None for a line that was cut off, as by a copy that failed."""
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        text = line.decode(errors="replace").strip()
        if not text or (event_file.is_cut_off(text) and "}" not in text.rpartition(":")[2]):
            return None
        raise ValueError("a line is not valid JSON") from None
    batch = event_file.parse_line(value) if isinstance(value, dict) else None
    if batch is None or batch.ByteSize() > _MAX_BATCH_BYTES:
        raise ValueError("a line is not a batch of events")
    if batch.version > EVENTS_VERSION:
        raise ValueError("a newer goodstream wrote it")
    return batch


def _with_version(batch: EventBatch) -> bytes:
    batch.version = EVENTS_VERSION
    return batch.SerializeToString()


def _lock(descriptor: int, operation: int) -> bool:
    """False if another holds it. Some shared file systems have no locks."""
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _identity(address: str) -> tuple[str, str]:
    """A topic in an emulator is not the real one of that name."""
    if is_file(address):
        return str(Path(address).expanduser().absolute()), ""
    return address, os.environ.get(_EMULATOR, "")


def _part(path: Path, group: str) -> str | None:
    match = _NAME.fullmatch(path.name)
    return match[group] if match else None


def _hash(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:12]
