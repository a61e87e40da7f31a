"""The JSON values in a log file: one a line, or in arrays as `gcloud logging read` prints them."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from goodstream.ingest.lines import MAX_LINE_CHARS
from goodstream.ingest.reader import LogError
from goodstream.transport import event_file

# A file that is not one value a line is read whole.
MAX_DOCUMENT_CHARS = 2**30

_DOCUMENT_START = re.compile(r"\s*(?:\[|\{\s*\n)")
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")
_VALUES_AT_ONCE = 2_000


class Values(NamedTuple):
    values: list[Any]
    # The number of the line on which each starts.
    lines: Sequence[int]


class JsonValues:
    """Raises LogError at the first line that is broken."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        self._next_line = 1
        self._has_begun = False
        self._document: list[str] = []

    def feed(self, text: str) -> Iterator[Values]:
        if self._document or (not self._has_begun and _DOCUMENT_START.match(text)):
            self._document.append(text)
            if sum(map(len, self._document)) > MAX_DOCUMENT_CHARS:
                raise LogError(
                    f"{self._path}: over {MAX_DOCUMENT_CHARS} characters; export one entry a line"
                )
            return
        self._has_begun = self._has_begun or bool(text.strip())
        *lines, unended = text.split("\n")
        numbers = range(self._next_line, self._next_line + len(lines))
        self._next_line = numbers.stop
        try:
            yield Values(list(map(orjson.loads, lines)), numbers)
        except orjson.JSONDecodeError:
            yield self._one_by_one(lines, numbers, event_file.is_cut_off)
        if len(unended) >= MAX_LINE_CHARS:
            raise LogError(f"{self._path}:{numbers.stop}: longer than {MAX_LINE_CHARS} characters")
        if unended:
            yield self._one_by_one([unended], [numbers.stop], lambda line: line.startswith("{"))

    def finish(self) -> Iterator[Values]:
        document, self._document = "".join(self._document), []
        number, decoder = self._next_line, json.JSONDecoder()
        values: list[Any] = []
        numbers: list[int] = []
        start = end = 0
        while (gap := _BETWEEN_VALUES.match(document, end)) and gap.end() < len(document):
            number += document.count("\n", start, gap.end())
            start = gap.end()
            try:
                value, end = decoder.raw_decode(document, start)
            except json.JSONDecodeError as error:
                line = self._next_line + error.lineno - 1
                raise LogError(f"{self._path}:{line}: not valid JSON: {error.msg}") from None
            except (ValueError, RecursionError) as error:
                raise LogError(f"{self._path}:{number}: not a log entry: {error}") from None
            values.append(value)
            numbers.append(number)
            if len(values) == _VALUES_AT_ONCE:
                yield Values(values, numbers)
                values, numbers = [], []
        yield Values(values, numbers)

    def _one_by_one(
        self, lines: list[str], numbers: Sequence[int], is_cut_off: Callable[[str], bool]
    ) -> Values:
        """A kill cuts the last line. A restarted trainer then carries on in our own event files."""
        values, kept = [], []
        for line, number in zip(lines, numbers, strict=True):
            # Joined files may each bring a byte order mark.
            if not (content := line.lstrip("\ufeff").strip()):
                continue
            try:
                values.append(orjson.loads(content))
                kept.append(number)
            except orjson.JSONDecodeError as error:
                if not is_cut_off(content):
                    raise LogError(f"{self._path}:{number}: not valid JSON: {error.msg}") from None
                self._warn(f"{self._path}:{number}: skipped a line that was cut off")
        return Values(values, kept)
