"""Times and periods as people type them."""

import math
import re
import time
from datetime import UTC, datetime
from typing import NamedTuple

from goodstream.common.formatting import SECONDS_BY_UNIT, format_time
from goodstream.protos.limits import MAX_TIME_SECONDS

_NUMBER = r"\d+(?:\.\d+)?"
_DATE = r"\d{4}-\d\d-\d\d"
# As epoch seconds, 2026 and 20260131 would both be in 1970.
_DATE_WITHOUT_DASHES = r"20\d\d(\d\d){0,2}"


class Period(NamedTuple):
    """In epoch seconds, with `since` and without `until`. By default it is all time."""

    since: float = 0
    until: float = math.inf

    def in_words(self) -> str:
        if self.until == math.inf:
            return f"since {format_time(self.since)}" if self.since else "over all time"
        until = format_time(self.until)
        return f"from {format_time(self.since)} to {until}" if self.since else f"until {until}"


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


def parse_period(since: str | None, until: str | None, is_utc: bool = False) -> Period:
    for text in since, until:
        if text and re.fullmatch(_DATE_WITHOUT_DASHES, text.strip()):
            raise ValueError(f"{text!r} would be seconds since 1970; write a date as 2026-01-31")
    period = Period(
        0 if since is None else parse_time(since, is_utc),
        math.inf if until is None else parse_time(until, is_utc),
    )
    if period.since >= period.until:
        raise ValueError("the period must end after it begins")
    return period
