"""Times and periods as people type them."""

import math
import re
import time
from datetime import UTC, datetime
from typing import NamedTuple

from goodstream.protos.formatting import SECONDS_BY_UNIT, format_time
from goodstream.protos.limits import MAX_TIME_SECONDS

_NUMBER = r"\d+(?:\.\d+)?"
_DATE = r"\d{4}-\d\d-\d\d"


class Period(NamedTuple):
    """In epoch seconds, with `since` and without `until`. By default it is all time."""

    since: float = 0
    until: float = math.inf

    def in_words(self) -> str:
        since = f"from {format_time(self.since)}" if self.since else "from the beginning"
        return since + (f" to {format_time(self.until)}" if self.until < math.inf else " on")


def parse_time(text: str, is_utc: bool = False) -> float:
    """From epoch seconds, RFC 3339, a date in UTC, or an age such as 36h or 30d.

    `is_utc` is for a page, which says that all its times are.
    """
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif age := re.fullmatch(rf"({_NUMBER})([dhms])", text):
        seconds = time.time() - float(age[1]) * SECONDS_BY_UNIT[age[2]]
    else:
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            raise ValueError(
                f"{text!r} is not a time like 2026-01-31T09:00:00Z, a date, an age like 30d, "
                "or epoch seconds"
            ) from None
        if moment.tzinfo is None and not (is_utc or re.fullmatch(_DATE, text)):
            raise ValueError(f"{text!r} has no time zone; add Z or an offset like +01:00")
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= seconds <= MAX_TIME_SECONDS:
        raise ValueError(f"{text!r} is not between 1970 and 2200; is it in milliseconds?")
    return seconds


def period_of(since: float | None, until: float | None) -> Period:
    period = Period(since or 0, math.inf if until is None else until)
    if period.since >= period.until:
        raise ValueError("the period ends before it begins")
    return period
