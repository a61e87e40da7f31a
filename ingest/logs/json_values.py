"""The JSON values in a log file: one a line, or in arrays as `gcloud logging read` prints them."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from goodstream.ingest.reader import LogError
from goodstream.storage import event_file

# The largest batch fits, in base64. Parsed, a value may take thirty times its size.
MAX_VALUE_CHARS = 8_000_000
_TOO_LONG = f"longer than {MAX_VALUE_CHARS:,} characters"

_DOCUMENT_START = re.compile(r"\s*(?:\[|\{\s*\n)")
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")
_CHARS_AT_ONCE = 2**20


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
        # It is not one value a line. Then this is the text that has not been parsed yet.
        self._is_document = False
        self._document = ""

    def feed(self, text: str) -> Iterator[Values]:
        if self._is_document or (not self._has_begun and _DOCUMENT_START.match(text)):
            self._is_document = True
            for start in range(0, len(text), _CHARS_AT_ONCE):
                self._document += text[start : start + _CHARS_AT_ONCE]
                yield self._of_document(is_last=False)
            return
        self._has_begun = self._has_begun or bool(text.strip())
        *lines, unended = text.split("\n")
        numbers = range(self._next_line, self._next_line + len(lines))
        self._next_line = numbers.stop
        if len(text) > MAX_VALUE_CHARS:
            for number, line in enumerate([*lines, unended], numbers.start):
                if len(line) > MAX_VALUE_CHARS:
                    raise LogError(f"{self._path}:{number}: {_TOO_LONG}")
        try:
            yield Values(list(map(orjson.loads, lines)), numbers)
        except orjson.JSONDecodeError:
            yield self._one_by_one(lines, numbers, event_file.is_cut_off)
        if unended:
            yield self._one_by_one([unended], [numbers.stop], lambda line: line.startswith("{"))

    def finish(self) -> Iterator[Values]:
        yield self._of_document(is_last=True)

    def _of_document(self, is_last: bool) -> Values:
        """The values that are whole. What follows them is kept for the next call."""
        document, number, decoder = self._document, self._next_line, json.JSONDecoder()
        values: list[Any] = []
        numbers: list[int] = []
        start = end = 0
        while gap := _BETWEEN_VALUES.match(document, end):
            number += document.count("\n", start, gap.end())
            start = gap.end()
            if start == len(document):
                break
            try:
                value, end = decoder.raw_decode(document, start)
            except json.JSONDecodeError as error:
                is_long = len(document) - start > MAX_VALUE_CHARS
                if not (is_last or is_long):
                    break
                line = self._next_line + error.lineno - 1
                problem = f"not valid JSON, or {_TOO_LONG}" if is_long else "not valid JSON"
                raise LogError(f"{self._path}:{line}: {problem}: {error.msg}") from None
            except (ValueError, RecursionError) as error:
                raise LogError(f"{self._path}:{number}: not a log entry: {error}") from None
            values.append(value)
            numbers.append(number)
        self._document, self._next_line = document[start:], number
        return Values(values, numbers)

    def _one_by_one(
        self, lines: list[str], numbers: Sequence[int], is_cut_off: Callable[[str], bool]
    ) -> Values:
        """A kill cuts the last line. A restarted trainer then carries on in our own event files."""
        values, kept = [], []
        for line, number in zip(lines, numbers, strict=True):
            # Joined files may each bring a byte order mark.
            if not (content := line.rpartition("\0")[2].lstrip("\ufeff").strip()):
                continue
            try:
                values.append(orjson.loads(content))
                kept.append(number)
            except orjson.JSONDecodeError as error:
                if not (is_cut_off(content) or "\0" in line):
                    raise LogError(f"{self._path}:{number}: not valid JSON: {error.msg}") from None
                self._warn(f"{self._path}:{number}: skipped a line that was cut off")
        return Values(values, kept)
