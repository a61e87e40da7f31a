"""The JSON values in a log file: one a line, or in arrays as `gcloud logging read` prints them."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import orjson

from goodstream.accounting.events.gathered import JobEvent
from goodstream.ingest.logs.json_series import series_in_lines, series_in_values
from goodstream.ingest.reader import LogError
from goodstream.storage import event_file

# The largest batch fits, in base64. Parsed, a value may take thirty times its size.
MAX_VALUE_CHARS = 8_000_000
_TOO_LONG = f"longer than {MAX_VALUE_CHARS:,} characters"

_DOCUMENT_START = re.compile(r"\s*(?:\[|\{\s*\n)")
# Joined files may each bring a byte order mark, and a host's crash leaves zeros.
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff\0]*")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_decode = json.JSONDecoder().raw_decode

# The steps and loads, and the other values, each after the number of the line on which it starts.
Parsed = tuple[list[JobEvent], list[tuple[int, Any]]]


class JsonValues:
    """Raises LogError at the first value that is broken."""

    def __init__(self, path: Path, head: str, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        # It is not one value a line, so it is no log that a kill may have cut.
        self._is_document = _DOCUMENT_START.match(head) is not None
        # The start of a value whose end is yet to come, and the number of its first line.
        self._unparsed, self._line = "", 1

    def feed(self, text: str, is_last: bool) -> Parsed:
        """The values that the text completes."""
        if not (self._is_document or self._unparsed) and text.endswith("\n"):
            # Most logs have a value a line, which is read several times faster.
            with suppress(orjson.JSONDecodeError):
                return self._one_a_line(text)
        return self._in_any_layout(self._unparsed + text, is_last)

    def _one_a_line(self, text: str) -> Parsed:
        lines = text.split("\n")[:-1]
        filled = list(filter(None, lines))
        series, rest = series_in_lines(filled)
        every = range(self._line, self._line + len(lines))
        numbers = every if len(filled) == len(lines) else list(compress(every, lines))
        others = [(numbers[index], orjson.loads(filled[index])) for index in rest]
        self._line = every.stop
        return series, others

    def _in_any_layout(self, text: str, is_last: bool) -> Parsed:
        values, lines = [], []
        has_stray_bytes = not text.isascii() and _STRAY_BYTE.search(text)
        start = end = 0
        while gap := _BETWEEN_VALUES.match(text, end):
            self._line += text.count("\n", start, gap.end())
            start = gap.end()
            if start == len(text):
                break
            try:
                value, end = _decode(text, start)
            except json.JSONDecodeError as error:
                if len(text) - start > MAX_VALUE_CHARS:
                    raise self._refusal(f"not valid JSON, or {_TOO_LONG}") from None
                if not is_last and (error.pos == len(text) or not text.endswith("\n")):
                    break
                end = self._skip_cut_off_line(text, start, error)
            except (ValueError, RecursionError) as error:
                raise self._refusal(f"not a log entry: {error}") from None
            else:
                if end - start > MAX_VALUE_CHARS:
                    raise self._refusal(_TOO_LONG)
                if has_stray_bytes and _STRAY_BYTE.search(text, start, end):
                    raise self._refusal("not UTF-8; save the file as UTF-8")
                values.append(value)
                lines.append(self._line)
        self._unparsed = text[start:]
        series, rest = series_in_values(values)
        return series, [(lines[index], values[index]) for index in rest]

    def _refusal(self, problem: str) -> LogError:
        return LogError(f"{self._path}:{self._line}: {problem}")

    def _skip_cut_off_line(self, text: str, start: int, error: json.JSONDecodeError) -> int:
        """Where to go on. A kill cuts the last line, and a restart adds to our own event files."""
        end = text.find("\n", start) + 1 or len(text)
        line = text[text.rfind("\n", 0, start) + 1 : end].lstrip("\ufeff")
        is_last_line = line.startswith("{") and not line.endswith("\n")
        is_cut_off = is_last_line or "\0" in line or event_file.is_cut_off(line.strip())
        if self._is_document or not is_cut_off:
            found_on = self._line + text.count("\n", start, error.pos)
            where = f" (line {found_on})" if found_on > self._line else ""
            raise self._refusal(f"not valid JSON: {error.msg}{where}")
        self._warn(f"{self._path}:{self._line}: skipped a line that was cut off")
        return text.rfind("\0", start, end) + 1 or end
