"""The reader of `sacct --json` and `kubectl get pods -o json`, an entry at a time."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from goodstream.accounting.allocations.store import Allocation
from goodstream.ingest.reader import LogError
from goodstream.ingest.schedulers import pods, sacct_json
from goodstream.ingest.schedulers.reader import SchedulerLog

# A job with tens of thousands of steps is one entry.
_MAX_ENTRY_CHARS = 2**27
_BETWEEN_ENTRIES = re.compile(r"[\s,]*")
_SACCT_START = re.compile(r'\s*\{\s*"meta"\s*:\s*\{\s*"plugins?"')
_LIST_START_CHARS = 200
_decode = json.JSONDecoder().raw_decode


class ListFormat(NamedTuple):
    # What the start of such a document has, and where its list begins.
    sign: re.Pattern[str]
    list_start: re.Pattern[str]
    read: Callable[[Any], Iterable[Allocation]]
    command: str
    caveat: str = ""


_FORMATS = (
    ListFormat(
        re.compile(r'"(?:allocation_nodes|association|derived_exit_code|[Ss]lurm)"\s*:'),
        re.compile(r'"jobs"\s*:\s*\['),
        sacct_json.allocations_in,
        sacct_json.COMMAND,
    ),
    ListFormat(
        re.compile(r'"apiVersion"\s*:\s*"v1"|"kind"\s*:\s*"Pod"'),
        re.compile(r'"items"\s*:\s*\['),
        pods.allocations_in,
        pods.COMMAND,
        "a listing lacks deleted pods, and does not say until when the others ran; "
        "`goodstream collect kubernetes` knows both",
    ),
)


def list_format_of(head: str) -> ListFormat | None:
    if not head.lstrip().startswith("{"):
        return None
    if _SACCT_START.match(head):
        return _FORMATS[0]
    return next((f for f in _FORMATS if f.sign.search(head) and f.list_start.search(head)), None)


class JsonList(SchedulerLog):
    def __init__(
        self,
        name: str,
        keep: Callable[[Allocation], None],
        warn: Callable[[str], None],
        list_format: ListFormat,
    ) -> None:
        super().__init__(name, keep, warn)
        self.list_format, self._count = list_format, 0
        self._is_in_list = self._has_list = False
        self._pieces: list[str] = []
        self._size = self._awaited_size = 0

    def feed(self, text: str, is_last: bool) -> None:
        self._pieces.append(text)
        self._size += len(text)
        # To try a long entry again with each block would take quadratic time.
        if is_last or self._size >= self._awaited_size:
            rest = self._read("".join(self._pieces), is_last)
            self._pieces, self._size, self._awaited_size = [rest], len(rest), 2 * len(rest)
        if is_last and not self._has_list:
            raise self._refusal("is missing, so see the file's errors")

    def _read(self, text: str, is_last: bool) -> str:
        """Gives back what has to wait for more."""
        position = 0
        while gap := _BETWEEN_ENTRIES.match(text, position):
            position = gap.end()
            if not self._is_in_list:
                if not (start := self.list_format.list_start.search(text, position)):
                    return text[max(position, len(text) - _LIST_START_CHARS) :]
                self._is_in_list, self._has_list, position = True, True, start.end()
            elif text.startswith("]", position):
                self._is_in_list = False
            else:
                try:
                    entry, position = _decode(text, position)
                except (ValueError, RecursionError) as error:
                    if is_last or len(text) - position > _MAX_ENTRY_CHARS:
                        problem = getattr(error, "msg", error)
                        raise self._refusal(f"is cut off, or not valid JSON: {problem}") from None
                    break
                self._take_entry(entry)
        return text[position:]

    def _take_entry(self, entry: Any) -> None:
        try:
            self._take(self.list_format.read(entry))
        except KeyError as error:
            raise self._refusal(f"lacks {error}") from None
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise self._refusal(f"cannot be used: {error}") from None
        self._count += 1

    def _refusal(self, problem: str) -> LogError:
        remedy = f"make the file with: {self.list_format.command}"
        return LogError(f"{self.name}: entry {self._count + 1:,} {problem}; {remedy}")
