"""Named objects in Cloud Storage or in a folder. `layout` has the names."""

import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

BUCKET_VARIABLE = "GOODSTREAM_BUCKET"
# The storage client keeps ten connections.
PARALLEL_READS = 10

_STAMP_KEY = "goodstream-stamp"
_REQUEST_TIMEOUT_SECONDS = 20
_RETRY_FOR_SECONDS = 10
_RACE_TRIES = 3
# https://docs.cloud.google.com/storage/quotas
_WRITE_SPACING_SECONDS = 1


class BucketError(Exception):
    """The bucket could not be opened, read or written. The message says where and why."""


class Bucket(Protocol):
    """Every method raises BucketError on failure."""

    location: str

    def read(self, name: str) -> bytes | None:
        """The object, or None if the bucket exists and the object does not."""

    def list(self, prefix: str) -> list[str]:
        """The full names of the objects that start with the prefix, sorted."""

    def folders(self, prefix: str) -> Sequence[str]:
        """Those directly under a folder, sorted. Each is a prefix that ends in a slash."""

    def write(self, name: str, data: bytes, stamp_seconds: float | None = None) -> bool:
        """Replaces the object atomically, and says whether it did.

        A write with a stamp, which is a time, leaves an object with a later stamp as it is.
        """

    def delete(self, name: str) -> None:
        """An object that is not there is no error."""


def open_bucket(location: str | os.PathLike[str], credentials: Any = None) -> Bucket:
    """Opens `gs://bucket/prefix` or a folder. Nothing is created until the first write."""
    text = os.fspath(location)
    if not text:
        raise BucketError("the bucket is empty text: give gs://bucket/prefix or a folder")
    if "://" not in text:
        return _Folder(text)
    match = re.fullmatch(r"gs://([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(?:/(.*))?", text)
    if not match:
        raise BucketError(f"{text!r} is neither gs://bucket/prefix with a valid name nor a folder")
    return _CloudStorage(text, match[1], (match[2] or "").strip("/"), credentials)


class _Folder:
    """A file's modification time is its stamp."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._root = Path(location).expanduser()

    def read(self, name: str) -> bytes | None:
        with self._explained(f"read {name}"):
            try:
                return (self._root / name).read_bytes()
            except FileNotFoundError:
                self._require_root()
                return None

    def list(self, prefix: str) -> list[str]:
        def fail(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                raise error

        with self._explained(f"list {prefix}"):
            self._require_root()
            names = []
            for folder, _, files in os.walk(self._root / prefix.rpartition("/")[0], onerror=fail):
                lead = "".join(f"{part}/" for part in Path(folder).relative_to(self._root).parts)
                # A hidden file is a write in progress.
                names += [lead + file for file in files if not file.startswith(".")]
            return sorted(name for name in names if name.startswith(prefix))

    def folders(self, prefix: str) -> Sequence[str]:
        with self._explained(f"list {prefix}"):
            self._require_root()
            paths = (self._root / prefix).glob("*")
            return sorted(f"{prefix}{path.name}/" for path in paths if path.is_dir())

    def write(self, name: str, data: bytes, stamp_seconds: float | None = None) -> bool:
        path = self._root / name
        draft = path.with_name(f".{uuid.uuid4().hex}")
        with self._explained(f"write {name}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                if stamp_seconds is None:
                    draft.replace(path)
                    return True
                os.utime(draft, (stamp_seconds, stamp_seconds))
                with locked(path.parent):
                    if path.exists() and path.stat().st_mtime_ns > draft.stat().st_mtime_ns:
                        return False
                    draft.replace(path)
                    return True
            finally:
                draft.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with self._explained(f"delete {name}"):
            (self._root / name).unlink(missing_ok=True)
        # In Cloud Storage an empty folder does not exist. Those at the top have many writers.
        with suppress(OSError):
            for folder in Path(name).parents[:-2]:
                (self._root / folder).rmdir()

    def _require_root(self) -> None:
        if not self._root.is_dir():
            raise BucketError(f"there is no folder {self.location}")

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BucketError(f"cannot {action} in {self.location}: {error.strerror}") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    import fcntl  # Not on Windows, where CI jobs only read.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class _CloudStorage:
    """An object's stamp is in its metadata, and a generation precondition guards the comparison."""

    def __init__(self, location: str, bucket_name: str, prefix: str, credentials: Any) -> None:
        self.location = location
        self._credentials = credentials
        self._bucket_name = bucket_name
        self._prefix = f"{prefix}/" if prefix else ""

    def read(self, name: str) -> bytes | None:
        from google.api_core.exceptions import NotFound

        with self._explained(f"read {name}"):
            try:
                return bytes(
                    self._bucket.blob(self._prefix + name).download_as_bytes(**_timeouts())
                )
            except NotFound as error:
                # A missing bucket is a 404 as well. Only the text tells them apart without the
                # permission to list.
                if "bucket does not exist" in str(error):
                    raise
                return None

    def list(self, prefix: str) -> list[str]:
        with self._explained(f"list {prefix}"):
            blobs = self._bucket.list_blobs(prefix=self._prefix + prefix, **_timeouts())
            return sorted(blob.name.removeprefix(self._prefix) for blob in blobs)

    def folders(self, prefix: str) -> Sequence[str]:
        with self._explained(f"list {prefix}"):
            found = self._bucket.list_blobs(
                prefix=self._prefix + prefix, delimiter="/", **_timeouts()
            )
            names = (name for page in found.pages for name in page.prefixes)
            return sorted(name.removeprefix(self._prefix) for name in names)

    def write(self, name: str, data: bytes, stamp_seconds: float | None = None) -> bool:
        from google.api_core.exceptions import PreconditionFailed

        content_type = "application/json" if name.endswith(".json") else "application/octet-stream"
        with self._explained(f"write {name}"):
            for races in range(_RACE_TRIES):
                blob = self._bucket.blob(self._prefix + name)
                generation = None
                if stamp_seconds is not None:
                    current = self._bucket.get_blob(blob.name, **_timeouts())
                    metadata = (current and current.metadata) or {}
                    current_seconds = float(metadata.get(_STAMP_KEY, "-inf"))
                    if current_seconds > stamp_seconds:
                        return False
                    # The client repeats an upload whose answer was lost, and so races itself.
                    if races and current_seconds == stamp_seconds:
                        return True
                    if current and current.updated:
                        age_seconds = max(time.time() - current.updated.timestamp(), 0)
                        time.sleep(max(_WRITE_SPACING_SECONDS - age_seconds, 0))
                    generation = current.generation if current else 0
                    blob.metadata = {_STAMP_KEY: repr(stamp_seconds)}
                try:
                    blob.upload_from_string(
                        data, content_type, if_generation_match=generation, **_timeouts()
                    )
                except PreconditionFailed:
                    continue
                return True
        raise BucketError(
            f"cannot write {name} in {self.location}: another writer keeps changing it"
        )

    def delete(self, name: str) -> None:
        from google.api_core.exceptions import NotFound

        with self._explained(f"delete {name}"), suppress(NotFound):
            self._bucket.blob(self._prefix + name).delete(**_timeouts())

    @cached_property
    def _bucket(self) -> Any:
        from google.cloud.storage import Client

        if os.environ.get("STORAGE_EMULATOR_HOST"):
            return Client.create_anonymous_client().bucket(self._bucket_name)
        # Objects belong to no project, so do not ask the environment for one.
        return Client(project=None, credentials=self._credentials).bucket(self._bucket_name)

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        # The client's errors come from five libraries and share no base class.
        except Exception as error:
            raise BucketError(f"cannot {action} in {self.location}: {error}") from error


def _timeouts() -> dict[str, Any]:
    """The client would keep trying for two minutes."""
    from google.cloud.storage.retry import DEFAULT_RETRY

    return {
        "timeout": _REQUEST_TIMEOUT_SECONDS,
        "retry": DEFAULT_RETRY.with_timeout(_RETRY_FOR_SECONDS),
    }
