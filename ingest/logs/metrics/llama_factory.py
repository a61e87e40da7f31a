"""The reader of LLaMA-Factory's `trainer_log.jsonl`.

A line has the time since its attempt began to train, and no date. So the last line is dated by
when the file was last written.
"""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from goodstream.accounting.events.gathered import Item
from goodstream.ingest.logs.files import LogFile
from goodstream.ingest.logs.metrics import tags
from goodstream.ingest.logs.metrics.log import (
    JsonRows,
    MetricsLog,
    as_number,
    as_step,
    first_row_in,
)
from goodstream.ingest.reader import Notes

# As Python prints a `timedelta`.
_ELAPSED = re.compile(r"(?:(\d{1,3}) days?, )?(\d\d?):(\d\d):(\d\d)", re.ASCII)
# The time of a new attempt starts again. That of another host, in the same file, is a little off.
_RESTART_SHARE = 0.75
_BETWEEN_ATTEMPTS_MS = 1_000


class _Line(NamedTuple):
    elapsed_ms: int
    step: int
    target: int
    loss: float | None
    is_evaluation: bool
    tokens: float | None


def is_trainer_log(head: bytes) -> bool:
    return first_row_in(head).keys() >= {"current_steps", "elapsed_time"}


class TrainerLog(MetricsLog):
    kind = "LLaMA-Factory's trainer_log.jsonl"

    def __init__(self, file: LogFile, notes: Notes) -> None:
        super().__init__(file, notes)
        self._rows = JsonRows(file, notes)
        # By attempt, the lines that have no date yet. The first may carry on one that has begun.
        self._undated: list[list[_Line]] = [[]]
        self._newest: _Line | None = None
        self._given_ms = self._given_step = 0
        self._has_unknown_outages = False

    def feed(self, block: bytes) -> None:
        self._add(self._rows.feed(block))

    def conclude(self, quiet_ms: float) -> None:
        if quiet_ms == math.inf:
            self._add(self._rows.finish())
        (carried_on, *attempts), self._undated = self._undated, [[]]
        self._give(carried_on)
        self._has_unknown_outages |= len(attempts) > 1
        lengths_ms = [lines[-1].elapsed_ms + _BETWEEN_ATTEMPTS_MS for lines in attempts]
        begin_ms = round(self.file.status.st_mtime) * 1000 + _BETWEEN_ATTEMPTS_MS - sum(lengths_ms)
        begin_ms = max(begin_ms, self._given_ms + _BETWEEN_ATTEMPTS_MS)
        for lines, length_ms in zip(attempts, lengths_ms, strict=True):
            writer = zlib.crc32(f"{len(self._attempts)} {lines[0]}".encode())
            scalars = self._next_attempt(begin_ms, writer)
            scalars.set_hugging_face({"max_steps": lines[0].target}, begin_ms)
            self._give(lines)
            begin_ms += length_ms
        super().conclude(quiet_ms)

    def take(self) -> Iterator[Item]:
        path = self.file.path
        self._notes.warn_once(f"{path} has no dates, so it is dated by when it was last written")
        if self._has_unknown_outages:
            self._notes.warn_once(
                f"{path} does not show how long its restarts took, so goodput is lower than shown"
            )
        return super().take()

    def _add(self, rows: Iterable[dict[str, Any]]) -> None:
        for row in rows:
            # Such a line counts the batches of a prediction.
            if row.get("epoch") is None and row.get("loss") is None:
                continue
            if (line := _line_of(row)) is None:
                self._rows.skip("its current_steps or elapsed_time cannot be read")
                continue
            newest = self._newest
            if newest is None or line.elapsed_ms < _RESTART_SHARE * newest.elapsed_ms:
                self._undated.append([])
            elif line.step < newest.step:
                continue
            self._undated[-1].append(line)
            self._newest = line

    def _give(self, lines: list[_Line]) -> None:
        for line in lines:
            scalars = self._attempts[-1]
            time_ms, step = scalars.opened_ms + line.elapsed_ms, line.step
            if line.loss is not None:
                scalars.take(time_ms, step, tags.HUGGING_FACE_LOSS, line.loss)
                if line.tokens:
                    scalars.take(time_ms, step, tags.TOKENS_SO_FAR, line.tokens)
            elif line.is_evaluation:
                # Its length is known only if its step has had a line.
                length_ms = time_ms - self._given_ms if step == self._given_step else 0
                scalars.take(time_ms, step, tags.EVAL_SECONDS, length_ms / 1000)
            else:
                scalars.take(time_ms, step, tags.TRAINING_SECONDS, line.elapsed_ms / 1000)
                scalars.take(time_ms, step, tags.MEAN_LOSS, None)
            self._given_ms, self._given_step = time_ms, step


def _line_of(row: dict[str, Any]) -> _Line | None:
    elapsed = _ELAPSED.fullmatch(str(row.get("elapsed_time")))
    step = as_step(row.get("current_steps"))
    if elapsed is None or step is None:
        return None
    days, hours, minutes, seconds = map(int, elapsed.groups("0"))
    return _Line(
        elapsed_ms=(((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000,
        step=step,
        target=as_step(row.get("total_steps")) or 0,
        loss=as_number(row.get("loss")),
        # With several sets of data, an evaluation's line has no loss, like the closing one.
        is_evaluation=row.get("eval_loss") is not None or step != row.get("total_steps"),
        tokens=as_number(row.get("total_tokens")),
    )
