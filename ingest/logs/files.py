"""Finds log files, and reads each in blocks from where it left off."""

import bz2
import gzip
import lzma
import os
import re
import stat
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase, BufferedReader, RawIOBase
from pathlib import Path
from typing import Any

from goodstream.common.compression import MAX_LOG_BYTES, check_growth
from goodstream.ingest.logs.path_names import Folder, folder_of
from goodstream.ingest.reader import LogError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BLOCK_BYTES = 2**18

_Open = Callable[[Any], BufferedIOBase]
# By the first bytes of their files. `pzstd` begins with a frame that is to be skipped.
_DECOMPRESSORS: dict[bytes, _Open] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,
}
# As `7.out`, `train.log.3.lz4`, `logs.zip`, `stderr` and PBS's `train.e123` are.
_NAME_OF_A_LOG = re.compile(r"\.(?:log|out|err|[oe]\d+)\b|^logs?\b|std(?:out|err)\b")
_NAME_OF_ERRORS = re.compile(r"(?<![a-z])(?:std)?err(?:ors?)?(?![a-z])|\.e\d")
# It matches any name. Rotation adds a number or a date, and perhaps compresses the file.
_ROTATED = re.compile(
    r"(?P<name>.*?)(?:\.(?P<number>\d{1,3})(?P<ending>\.[a-z]+)??"
    r"|[._-](?P<date>\d{4}-?\d\d-?\d\d[\d_:T-]*))?(?:\.(?:gz|bz2|xz|zst))?",
    re.DOTALL,
)
# So many of the last bytes read show whether a file is still the one that was being read.
_TAIL_BYTES = 64
# So much of a compressed file's content shows how large the whole is likely to be.
_SAMPLE_BYTES = 2**22

# A file's device and inode, which stay the same when it is renamed.
Identity = tuple[int, int]


class Replaced(Exception):
    """The file no longer holds what was read from it, so it must be read from its start."""


@dataclass
class LogFile:
    """A file, and how far it has been read. It is not kept open, as there may be thousands."""

    path: Path
    status: os.stat_result
    # It was asked for by name, and did not just lie in a folder.
    is_named: bool
    # The folder that was asked for, or else its own.
    top: Path
    _offset: int = 0
    _tail: bytes = b""

    @property
    def identity(self) -> Identity:
        return self.status.st_dev, self.status.st_ino

    @cached_property
    def folder(self) -> Folder:
        return folder_of(self.path, self.top)

    @property
    def unrotated_path(self) -> Path:
        """`train.log` for `train.log.2.gz`, `train.2.log` and `train.log-20260131`."""
        parts = _parts_of_name(self)
        return self.path.parent / (parts["name"] + parts["ending"])

    @property
    def has_a_logs_name(self) -> bool:
        return _NAME_OF_A_LOG.search(self.path.name.lower()) is not None

    @property
    def is_standard_error(self) -> bool:
        """By its name."""
        return _NAME_OF_ERRORS.search(self.path.name.lower()) is not None

    def new_blocks(
        self, on_read: Callable[[int], None], warn: Callable[[str], None]
    ) -> Iterator[bytes]:
        """What the file has gained, decompressed. `on_read` gets each block's size on disk."""
        path = self.path
        try:
            with path.open("rb", buffering=_BLOCK_BYTES) as file:
                assert isinstance(file, BufferedReader)
                if _decompressor_of(file):
                    yield from self._decompressed(file, on_read)
                else:
                    yield from self._plain(file, on_read)
        except EOFError:
            warn(f"{path}: the compressed file is cut off; using what comes before")
        except ValueError as error:
            raise LogError(f"{path}: {error}; if it is a log, decompress it first") from None
        except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise LogError(f"{path}: {getattr(error, 'strerror', None) or error}") from error

    def _plain(self, file: BufferedReader, on_read: Callable[[int], None]) -> Iterator[bytes]:
        if self._offset:
            file.seek(self._offset - len(self._tail))
            if file.read(len(self._tail)) != self._tail:
                raise Replaced
        while block := file.read(_BLOCK_BYTES):
            self._offset += len(block)
            self._tail = (self._tail + block[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            on_read(len(block))
            yield block

    def _decompressed(
        self, file: BufferedReader, on_read: Callable[[int], None]
    ) -> Iterator[bytes]:
        if self._offset:
            raise Replaced
        self._offset = 1
        # A pipe has no size.
        unchecked_bytes = os.fstat(file.fileno()).st_size
        block, size = b"", 0
        try:
            for piece, read_bytes in _inflated(file, on_read):
                block += piece
                size += len(piece)
                if size > _SAMPLE_BYTES and size * unchecked_bytes > MAX_LOG_BYTES * read_bytes:
                    _check_size(self.path)
                    unchecked_bytes = 0
                if len(block) >= _BLOCK_BYTES:
                    yield block
                    block = b""
        except EOFError:
            yield block
            raise
        yield block


def find_files(paths: Sequence[Path], must_exist: bool = True) -> dict[Identity, LogFile]:
    """The named files, and all but hidden ones in the named folders.

    The files of a rotated log come together, the oldest first. Standard error comes last.
    """
    found: dict[Identity, LogFile] = {}
    for path in paths:
        try:
            file = LogFile(path, path.stat(), is_named=True, top=path.parent)
        except OSError as error:
            if must_exist:
                raise LogError(f"{path}: {error.strerror}") from None
            continue
        if stat.S_ISDIR(file.status.st_mode):
            for each in _files_under(path):
                found.setdefault(each.identity, each)
        else:
            found[file.identity] = file
    by_log = defaultdict(list)
    for file in sorted(found.values(), key=lambda file: file.is_standard_error):
        by_log[file.unrotated_path].append(file)
    return {
        file.identity: file for each in by_log.values() for file in sorted(each, key=_age_order)
    }


def find_renamed(file: LogFile) -> LogFile | None:
    """A rotated log stays in its folder, and may have grown just before."""
    folder = file.path.parent
    beside = _regular_files(folder, [path.name for path in folder.glob("*")], file.top)
    return next((each for each in beside if each.identity == file.identity), None)


def _age_order(file: LogFile) -> tuple[int, bool, str]:
    """Numbers rise with age, dates fall, and the newest file has neither."""
    parts = _parts_of_name(file)
    return -int(parts["number"] or 0), not (parts["number"] or parts["date"]), parts["date"]


def _parts_of_name(file: LogFile) -> dict[str, str]:
    match = _ROTATED.fullmatch(file.path.name)
    assert match
    return match.groupdict("")


def _files_under(top: Path) -> Iterator[LogFile]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from _regular_files(Path(folder), names, top)


def _regular_files(folder: Path, names: list[str], top: Path) -> Iterator[LogFile]:
    for name in sorted(names):
        try:
            status = (folder / name).stat()
        except OSError:
            # A link to nothing, or a file that has just been deleted.
            continue
        if stat.S_ISREG(status.st_mode) and not name.startswith("."):
            yield LogFile(folder / name, status, is_named=False, top=top)


class _Counted(RawIOBase):
    """A pipe cannot tell how much has been read from it."""

    def __init__(self, file: BufferedReader, on_read: Callable[[int], None]) -> None:
        self._file, self._on_read = file, on_read
        self.size = 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.size += len(data)
        self._on_read(len(data))
        return data


def _decompressor_of(file: BufferedReader) -> _Open | None:
    head = file.peek()
    return next((each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def _inflated(file: BufferedReader, on_read: Callable[[int], None]) -> Iterator[tuple[bytes, int]]:
    """Pieces of a compressed file's content, each with how much of the file was read by then."""
    counted, size = _Counted(file, on_read), 0
    # Without one, the file has just been replaced, and gzip says so.
    unzipped = (_decompressor_of(file) or gzip.open)(counted)
    # Unlike `read`, this loses nothing of a file that is cut off.
    while piece := unzipped.read1(_BLOCK_BYTES):
        size += len(piece)
        check_growth(counted.size, size, MAX_LOG_BYTES)
        yield piece, counted.size


def _check_size(path: Path) -> None:
    """For a file that is heading for the limit. Inflating it is far faster than reading it."""
    with path.open("rb") as file, suppress(EOFError):
        for _ in _inflated(file, lambda size: None):
            pass
