"""The times that text logs print, which may lack a zone and a year."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from itertools import groupby
from operator import itemgetter
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from goodstream.protos.limits import MAX_TIME_SECONDS

# Its groups are all up to the minute, the seconds, their fraction and the offset.
STAMP = re.compile(
    r"(\d{4}[-/]\d\d[-/]\d\d[T _]\d\d:\d\d"
    r"|\d\d/\d\d/\d{4} \d\d:\d\d"
    r"|[IWEF]\d{3,4} \d\d:\d\d)"
    r":(\d\d)(?:[.,](\d+))?(?!\d)(Z|[+-]\d\d:?\d\d\b)?"
)
FORMS = "2026-01-31 09:00:00, 01/31/2026 09:00:00, I0131 09:00:00 or epoch seconds"

Stamp = re.Match[str]

_DIGITS = re.compile(r"\d+")
_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_NO_POINTS = str.maketrans("", "", ".,")
_YEAR_DIGITS = 4
# In the hour that comes twice each autumn, a time this far back belongs to the second.
_DISORDER_MS = 600_000
# The ranks of one attempt start within this time of each other.
_RANKS_APART_MS = 120_000
_LEAP_YEARS_APART = 8
# One zone for each rule by which clocks change in spring and autumn.
_WITH_DAYLIGHT_SAVING = (
    *("America/New_York", "America/Santiago", "Europe/London", "Europe/Berlin", "Europe/Helsinki"),
    *("Asia/Jerusalem", "Africa/Cairo", "Australia/Sydney", "Pacific/Auckland"),
)


class Calendar:
    """Dates one file's stamps.

    Attributes:
        has_known_zone: one had an offset, or the user gave the zone.
        has_unknown_zone: one was read as UTC for want of either.
        jumps_ms: the times before and after each jump among the latter, forwards or back.
        other_span_ms: the first and last time of the job's attempt that was read before this file.
    """

    def __init__(self, zone: tzinfo | None, modified: float) -> None:
        self._zone, self._modified = zone, modified
        self.has_known_zone = self.has_unknown_zone = False
        self.jumps_ms: set[tuple[int, int]] = set()
        self.other_span_ms: tuple[int, int] | None = None
        # The last minute that was dated. Thousands of steps may share it.
        self._minute, self._offset = "", ""
        self._minute_ms: int | None = None

    def to_ms(self, stamp: Stamp, near_ms: int | None) -> int | None:
        """None if there is no such time. `near_ms` is that of a line nearby, if there is one."""
        minute, seconds, fraction, offset = stamp.groups("")
        if minute != self._minute or offset != self._offset:
            self._minute, self._offset = minute, offset
            self._minute_ms = self._date(minute, offset, near_ms)
            if offset or self._zone:
                self.has_known_zone = True
            elif self._minute_ms is not None:
                self.has_unknown_zone = True
                if near_ms and abs(self._minute_ms - near_ms) > _DISORDER_MS:
                    self.jumps_ms.add((near_ms, self._minute_ms))
        if self._minute_ms is None:
            return None
        return self._minute_ms + int(f"{seconds}{fraction}000"[:5])

    def all_to_ms(self, texts: Sequence[str], near_ms: int | None) -> list[int] | None:
        """A faster `to_ms` for texts that begin with a stamp. None unless all have one layout."""
        first = STAMP.match(texts[0])
        layout = texts[0].translate(_DIGITS_AS_ZEROS)
        if not first or "".join(texts).translate(_DIGITS_AS_ZEROS) != layout * len(texts):
            return None
        # Only the offsets of UTC are sure to be the same in all.
        if first[4] not in (None, "Z"):
            return None
        # With three decimals at most.
        seconds = slice(first.start(2), min(max(first.end(2), first.end(3)), first.end(2) + 4))
        times_ms: list[int] = []
        for _, group in groupby(texts, itemgetter(slice(first.end(1)))):
            alike = list(group)
            stamp = STAMP.match(alike[0])
            if not stamp or self.to_ms(stamp, near_ms) is None or not (minute := self._minute_ms):
                return None
            digits = " ".join(map(itemgetter(seconds), alike)).translate(_NO_POINTS).split()
            unit_ms = 10 ** (5 - len(digits[0]))
            times_ms += [minute + count * unit_ms for count in map(int, digits)]
            near_ms = times_ms[-1]
        return times_ms

    def in_repeated_hour(self, time_ms: int) -> datetime | None:
        """The local time, if the zone's clocks showed it twice."""
        local = datetime.fromtimestamp(time_ms / 1000, self._zone or UTC)
        return (
            local if local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset() else None
        )

    def _date(self, minute: str, offset: str, near_ms: int | None) -> int | None:
        *date, hour, minutes = _DIGITS.findall(minute)
        if len(date) == 1:
            month, day = divmod(int(date[0]), 100)
            return self._in_likeliest_year(month, day, int(hour), int(minutes), near_ms)
        year, month_text, day_text = date if len(date[0]) == _YEAR_DIGITS else (date[2], *date[:2])
        fields = int(year), int(month_text), int(day_text), int(hour), int(minutes)
        return self._in_zone(fields, offset, near_ms)

    def _in_likeliest_year(
        self, month: int, day: int, hour: int, minute: int, near_ms: int | None
    ) -> int | None:
        """The nearest to the line nearby, or else the last before the file was written."""
        reference = datetime.fromtimestamp(near_ms / 1000 if near_ms else self._modified, UTC)
        years = range(reference.year - _LEAP_YEARS_APART, reference.year + 2)
        dated = (self._in_zone((year, month, day, hour, minute), "", near_ms) for year in years)
        candidates = [ms for ms in dated if ms is not None]
        if near_ms:
            return min(candidates, key=lambda ms: abs(ms - near_ms), default=None)
        latest_ms = (reference + timedelta(days=1)).timestamp() * 1000
        return max((ms for ms in candidates if ms <= latest_ms), default=None)

    def _in_zone(
        self, fields: tuple[int, int, int, int, int], offset: str, near_ms: int | None
    ) -> int | None:
        try:
            zone = datetime.strptime(offset, "%z").tzinfo if offset else self._zone or UTC
            first, second = (
                round(datetime(*fields, tzinfo=zone, fold=fold).timestamp() * 1000)
                for fold in (0, 1)
            )
        except (ValueError, OverflowError):
            return None
        time_ms = second if first != second and self._is_second(first, second, near_ms) else first
        return time_ms if 0 < time_ms < (MAX_TIME_SECONDS - 100) * 1000 else None

    def _is_second(self, first_ms: int, second_ms: int, near_ms: int | None) -> bool:
        """Of two times that clocks show alike. A file is another rank's, or follows the other."""
        if near_ms or not self.other_span_ms:
            return first_ms < (near_ms or 0) - _DISORDER_MS
        since_ms, until_ms = self.other_span_ms
        if min(abs(first_ms - since_ms), abs(second_ms - since_ms)) <= _RANKS_APART_MS:
            return abs(second_ms - since_ms) <= _RANKS_APART_MS
        return first_ms + 60_000 <= until_ms < second_ms + 60_000


def zone_named(name: str) -> tzinfo:
    try:
        return ZoneInfo(name.strip())
    except (ZoneInfoNotFoundError, ValueError, OSError, RecursionError):
        raise ValueError(
            f"{name!r:.80} is no IANA time zone, such as UTC or America/Los_Angeles"
        ) from None


def from_epoch(text: str) -> int | None:
    """Milliseconds, from seconds or milliseconds since 1970. A time before 2001 is a duration."""
    try:
        number = float(text)
    except ValueError:
        return None
    for time_ms in number * 1000, number:
        if 10**12 <= time_ms <= MAX_TIME_SECONDS * 1000:
            return round(time_ms)
    return None


def may_span_a_change(before_ms: int, after_ms: int) -> bool:
    """Whether some zone's clocks could show one time and then the other, and change in between."""
    before, after = (datetime.fromtimestamp(ms / 1000, UTC) for ms in (before_ms, after_ms))
    for zone in _changing_zones():
        # In the hour that comes twice, `fold` picks the second.
        first, second = before.replace(tzinfo=zone), after.replace(tzinfo=zone, fold=1)
        if first.utcoffset() != second.utcoffset() and first.timestamp() <= second.timestamp():
            return True
    return False


@cache
def _changing_zones() -> list[ZoneInfo]:
    """None on a system that has no database of zones."""
    with suppress(ZoneInfoNotFoundError):
        return list(map(ZoneInfo, _WITH_DAYLIGHT_SAVING))
    return []
