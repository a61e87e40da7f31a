"""The JSON values in a log file: one a line, or in arrays as `gcloud logging read` prints them."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import orjson

from goodstream.ingest.reader import LogError
from goodstream.transport import event_file

MAX_LINE_CHARS = 2**26
# A file that is not one value a line is read whole.
MAX_DOCUMENT_CHARS = 2**30

_GZIP_MAGIC = b"\x1f\x8b"
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")


def read_values(path: Path, warn: Callable[[str], None]) -> Iterator[tuple[int, object]]:
    """Each value with the number of the line on which it starts."""
    try:
        with path.open("rb") as file:
            raw = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            encoding = json.detect_encoding(raw.peek(4)[:4])
            # Bytes that are not text then fail in the JSON parser, which knows their line.
            text = io.TextIOWrapper(raw, encoding, errors="surrogateescape")
            yield from _read_lines(text, path, warn)
    except EOFError:
        warn(f"{path}: the compressed file is cut off; using what comes before")
    except (OSError, UnicodeError, zlib.error) as error:
        raise LogError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _read_lines(
    text: TextIO, path: Path, warn: Callable[[str], None]
) -> Iterator[tuple[int, object]]:
    number = 0
    is_first = True
    while line := text.readline(MAX_LINE_CHARS):
        number += 1
        if is_first and line.strip():
            is_first = False
            if line.lstrip().startswith("[") or line.strip() == "{":
                yield from _read_document(line + text.read(MAX_DOCUMENT_CHARS), path, number)
                return
        # Joined files may each bring a byte order mark.
        if line[0] == "\ufeff":
            line = line.lstrip("\ufeff")
        try:
            yield number, orjson.loads(line)
        except orjson.JSONDecodeError as error:
            if len(line) == MAX_LINE_CHARS:
                raise LogError(
                    f"{path}:{number}: longer than {MAX_LINE_CHARS} characters"
                ) from None
            if _is_cut_off(line):
                warn(f"{path}:{number}: skipped a line that was cut off")
            elif line.strip():
                raise LogError(f"{path}:{number}: not valid JSON: {error.msg}") from None


def _is_cut_off(line: str) -> bool:
    """A kill cuts the last line. A restarted trainer then carries on in our own event files."""
    content = line.strip()
    if not line.endswith("\n"):
        return content.startswith("{")
    return event_file.is_cut_off(content)


def _read_document(document: str, path: Path, number: int) -> Iterator[tuple[int, object]]:
    if len(document) > MAX_DOCUMENT_CHARS:
        raise LogError(f"{path}: over {MAX_DOCUMENT_CHARS} characters; export one entry a line")
    first_number, decoder = number, json.JSONDecoder()
    start = end = 0
    while (gap := _BETWEEN_VALUES.match(document, end)) and gap.end() < len(document):
        number += document.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(document, start)
        except json.JSONDecodeError as error:
            line = first_number + error.lineno - 1
            raise LogError(f"{path}:{line}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise LogError(f"{path}:{number}: not a log entry: {error}") from None
        yield number, value
