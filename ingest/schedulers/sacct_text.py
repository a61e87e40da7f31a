"""The reader of `sacct --parsable2` and `--parsable`, with the columns in any order."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from itertools import combinations_with_replacement, islice
from operator import itemgetter, mul

from goodstream.accounting.allocations.store import Allocation
from goodstream.accounting.rows import HOUR_MS
from goodstream.ingest.logs.times import may_span_a_change
from goodstream.ingest.reader import LogError
from goodstream.ingest.schedulers.reader import SchedulerLog
from goodstream.ingest.schedulers.slurm import COLUMNS, COMMAND, Record, allocations_of

# In the order of `Record`'s fields, the last of which has two columns.
_FIELDS = [*COLUMNS.split(","), "FailedNode", "ElapsedRaw", "Elapsed"]
_NEEDED = ("JobID", "Submit", "Start", "End", "State", "AllocTRES")
# What users type, which may hold the delimiter or a line break. Slurm quotes neither.
_FREE_TEXT = re.compile(r"jobname|.*comment|constraints|extra|submitline|workdir|wckey|std\w+")
_HEADER = re.compile(
    r"\s*((?:[a-z]\w*[|\t ,;]+)*jobid(?:raw)?(?:[|\t ,;]+\w+)*[| \t]*)$", re.I | re.M
)
_JOB_ID = re.compile(r"\d+(?:_\d+|_\[[^|]*|\+\d+)?(?:\.[\w+]+)?")
_STATE = re.compile(r"[A-Z_]+(?: by \S+)?")
_NO_TIME = frozenset({"", "None", "Unknown", "N/A"})
_EPOCH = datetime(1970, 1, 1)
_MAX_ROW_CHARS = 2**20
_MAX_ROW_LINES = 200
_MOST_STRAY_LINES = 20
_MAX_READINGS = 1_000


def is_sacct_text(head: str) -> bool:
    match = _HEADER.match(head[:4_096])
    return match is not None and len(re.findall(r"\w+", match[1])) > 1


@lru_cache(2**16)
def _hours_span_a_change(first: int, last: int) -> bool:
    return first != last and may_span_a_change(first * HOUR_MS, last * HOUR_MS)


def _duration(text: str) -> int:
    """From seconds, or from `2-03:04:05` or its end. Zero for anything else."""
    if not re.fullmatch(r"(?:\d{1,9}[-:]){0,3}\d{1,9}", text):
        return 0
    return sum(map(mul, map(int, reversed(re.split("[-:]", text))), (1, 60, 3_600, 86_400)))


class SacctText(SchedulerLog):
    def __init__(
        self,
        name: str,
        keep: Callable[[Allocation], None],
        warn: Callable[[str], None],
        zone: tzinfo | None,
    ) -> None:
        super().__init__(name, keep, warn)
        self._zone, self._line = zone, 0
        self._header = ""
        # The lines of a row that is not whole yet, and the text after the last line break.
        self._partial: list[str] = []
        self._rest = ""
        # Why the first of those lines was not a row, with its number.
        self._problem = ""
        # It is held until its steps have come, since only they may say that memory ran out.
        self._held: tuple[Record, int] | None = None

    def feed(self, text: str, is_last: bool) -> None:
        *lines, self._rest = (self._rest + text).split("\n")
        if is_last and self._rest:
            lines, self._rest = [*lines, self._rest], ""
        for line in lines:
            self._line += 1
            try:
                self._take_line(line)
            except ValueError as error:
                raise LogError(f"{self.name}:{self._line}: {error}") from None
        if len(self._rest) > _MAX_ROW_CHARS:
            raise LogError(f"{self.name}:{self._line + 1}: the line is over 1 MiB long")
        if is_last:
            self._release()
            if self._partial and not (self._ends_in_free_text or self._problem):
                self._warn(f"{self.name}:{self._line}: skipped a row that was cut off")
                self._partial = []
            self._drop_partial()

    def _take_line(self, line: str) -> None:
        if not self._header or (line.lstrip("\ufeff").strip() == self._header):
            if line.strip():
                self._take_header(line.lstrip("\ufeff").strip())
            return
        fields = line.split("|")
        if len(fields) == self._width and not self._partial and self._take_row(fields):
            return
        if not (self._partial or line.strip()):
            return
        self._partial.append(line)
        # The first lines that are held may be the end of the row before.
        firsts = {0, *range(len(self._partial))[-_MOST_STRAY_LINES:]}
        for first in sorted(firsts, reverse=True):
            fields = "\n".join(self._partial[first:]).split("|")
            if any(map(self._take_row, self._readings(fields))):
                del self._partial[first:]
                self._drop_partial()
                return
        if len(self._partial) > _MAX_ROW_LINES:
            raise self._refusal()

    def _drop_partial(self) -> None:
        is_row = any(line.count("|") + 1 >= self._width for line in self._partial)
        if is_row or (self._partial and not self._ends_in_free_text):
            raise self._refusal()
        self._partial, self._problem = [], ""

    def _refusal(self) -> LogError:
        problem = self._problem or f"{self._line}: a row up to here does not fit the header"
        return LogError(f"{self.name}:{problem}; make the file with: {COMMAND}")

    def _take_header(self, header: str) -> None:
        if "|" not in header:
            raise ValueError(f"this is not the output of --parsable2; make it with: {COMMAND}")
        names = [each.strip().lower() for each in header.split("|")]
        if "jobid" not in names:
            names = ["jobid" if each == "jobidraw" else each for each in names]
        if missing := [each for each in _NEEDED if each.lower() not in names]:
            raise ValueError(f"it lacks {', '.join(missing)}; make it with: {COMMAND}")
        self._header, self._width = header, len(names)
        self._free = [index for index, name in enumerate(names) if _FREE_TEXT.fullmatch(name)]
        self._ends_in_free_text = self._width - 1 in self._free
        # A column that is absent reads the empty field that is added to each row.
        places = (names.index(each) if each in names else -1 for each in map(str.lower, _FIELDS))
        self._pick = itemgetter(*places)

    def _readings(self, fields: list[str]) -> Iterator[list[str]]:
        """Each way in which the free text could hold the delimiters that are too many."""
        if not 0 <= (excess := len(fields) - self._width) <= _MAX_READINGS:
            return
        for columns in islice(combinations_with_replacement(self._free, excess), _MAX_READINGS):
            row = list(fields)
            for column in columns:
                row[column : column + 2] = ["|".join(row[column : column + 2])]
            yield row

    def _take_row(self, fields: list[str]) -> bool:
        """False if these do not look like a row's fields."""
        job_id, name, account, user, partition, submit, start, end, state, *rest = self._pick(
            [*fields, ""]
        )
        job_id, state = job_id.strip(), state.strip()
        try:
            if not (_JOB_ID.fullmatch(job_id) and _STATE.fullmatch(state)):
                raise ValueError(f"{job_id!r:.40} and {state!r:.40} are not a job's id and state")
            if "." in job_id and "[" not in job_id:
                self._take_step(job_id, state)
                return True
            submitted = self._seconds(submit, 0)
            started = self._seconds(start, submitted)
            ended = self._seconds(end, started or submitted)
        except ValueError as error:
            self._problem = self._problem or f"{self._line}: {error}"
            return False
        if self.lacks_zone and ended and not self.spans_a_change:
            self.spans_a_change = _hours_span_a_change(submitted // 3_600, ended // 3_600)
        self._release()
        exit_code, resources, nodes, failed_node, raw, elapsed = map(str.strip, rest)
        record = Record(
            *(job_id, name, account, user, partition, submitted, started, ended),
            *(state.partition(" ")[0], exit_code, resources, nodes, failed_node),
            elapsed=0 if ended else _duration(raw or elapsed),
        )
        self._held = record, self._line
        return True

    def _take_step(self, step_id: str, state: str) -> None:
        """A step repeats its job's chips."""
        if self._held and state == "OUT_OF_MEMORY":
            record, line = self._held
            if record.state == "FAILED" and step_id.partition(".")[0] == record.job_id:
                self._held = record._replace(state="OUT_OF_MEMORY"), line

    def _release(self) -> None:
        if self._held:
            (record, line), self._held = self._held, None
            try:
                self._take(allocations_of(record))
            except ValueError as error:
                raise LogError(f"{self.name}:{line}: {error}") from None

    def _seconds(self, text: str, not_before: int) -> int:
        if text.isdecimal() and len(text) <= 10:
            return int(text)
        if (text := text.strip()) in _NO_TIME:
            return 0
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{text!r:.40} is not a time") from None
        if moment.tzinfo:
            return int(moment.timestamp())
        if self._zone is None:
            self.lacks_zone = True
        zone, on_the_clock = self._zone or UTC, moment - _EPOCH
        seconds = (on_the_clock - zone.utcoffset(moment)).total_seconds()  # type: ignore[operator]
        if seconds < not_before:
            # An hour comes twice each autumn.
            seconds = moment.replace(tzinfo=zone, fold=1).timestamp()
        return int(seconds)
