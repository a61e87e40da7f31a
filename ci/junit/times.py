"""The times in a JUnit file, in whatever locale it was written."""

import re
from collections.abc import Iterable

_MAX_CHARS = 100
_PLAIN = re.compile(r"(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_POINT = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+")
# What producers write when their timer never started, or the clock stepped back.
_NO_TIME = re.compile(r"[+-]?(nan|inf|infinity)|undefined|null|none|-\d[\d.,e+-]*", re.IGNORECASE)


def decimal_mark(times: Iterable[str]) -> str | None:
    """The mark that the file's clear times use, if they agree on one."""
    readings = (_readings(time) for time in times if not time.isdigit())
    marks = {mark for reading in readings if len(reading) == 1 for mark in reading}
    return marks.pop() if len(marks) == 1 else None


def seconds_of(test: str, time: str, mark: str | None) -> float | None:
    """None if the producer failed to time the test. Raises ValueError for any other text."""
    readings = _readings(time)
    if len(readings) == 1:
        return readings.popitem()[1]
    if _NO_TIME.fullmatch(time):
        return None
    problem = f"test {test!r} has time {time!r:.40}"
    if not readings:
        raise ValueError(f"{problem}, which is not a number of seconds")
    if mark is None:
        raise ValueError(
            f"{problem}, which may be {readings['.']:g} or {readings[',']:g} seconds; "
            "run the tests in a locale with a decimal point"
        )
    return readings[mark]


def _readings(time: str) -> dict[str, float]:
    """The number, by the decimal mark that it would take. `1,234` has two."""
    if len(time) > _MAX_CHARS:
        return {}
    if _PLAIN.fullmatch(time):
        return {".": float(time)}
    readings = {}
    if _DECIMAL_POINT.fullmatch(time):
        readings["."] = float(time.replace(",", ""))
    if _DECIMAL_COMMA.fullmatch(time):
        readings[","] = float(time.replace(".", "").replace(",", "."))
    return readings
