"""Jobs' intervals and step times as CSV."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from goodstream.accounting.categories import cause_of
from goodstream.accounting.windows.intervals import Interval
from goodstream.analysis.usage import Row
from goodstream.cli.errors import UsageError
from goodstream.cli.views.rows import write_csv

_COLUMNS = (
    *("job", "run", "attempt", "start", "end", "seconds", "cause", "name"),
    *("step", "steps", "step_seconds"),
)


def write_timeline(path: Path, jobs: Iterable[tuple[str, Iterable[Interval]]]) -> None:
    rows = (row for job, intervals in jobs for row in _rows(job, intervals))
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, _COLUMNS, rows, times=("start", "end"))
    except OSError as error:
        raise UsageError(f"--timeline: cannot write {path}: {error.strerror}") from None


def _rows(job: str, intervals: Iterable[Interval]) -> Iterator[Row]:
    for each in intervals:
        yield {
            "job": job,
            "run": each.run,
            "attempt": each.attempt,
            "start": _time(each.start_ms),
            "end": _time(each.end_ms),
            "seconds": each.ms / 1000,
            "cause": cause_of(each.category).upper(),
            "name": each.category.partition(":")[2] or None,
            "step": each.step,
            "steps": each.steps,
            "step_seconds": each.step_ms and round(each.step_ms / 1000, 6),
        }


def _time(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds")
