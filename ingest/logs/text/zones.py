"""Times without a zone are read as UTC. This refuses to, wherever that would change a figure."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from goodstream.accounting.rows import HOUR_MS
from goodstream.accounting.thresholds import ABANDON_MS
from goodstream.common.formatting import format_time
from goodstream.ingest.logs.attempt_events import AttemptEvents
from goodstream.ingest.logs.text.reader import TextLog
from goodstream.ingest.logs.times import Calendar, may_span_a_change
from goodstream.ingest.reader import LogError
from goodstream.ingest.schedulers.reader import SchedulerLog

# Clocks are at most this far ahead of UTC, and behind it.
_MAX_AHEAD_MS, _MAX_BEHIND_MS = 14 * HOUR_MS, 12 * HOUR_MS


class ZoneNeeded(LogError, ValueError):
    def __init__(self, job: str, why: str) -> None:
        super().__init__(
            f"the log of {job!r} has times without a zone, and {why}; "
            "give --timezone, as in UTC or Europe/Zurich"
        )


class _Span(NamedTuple):
    first_ms: int
    # A job that has not finished counts an outage after its last line.
    last_counted_ms: int


class Zones:
    """Which jobs' times had a zone, and which had none. Its checks raise ZoneNeeded."""

    def __init__(self) -> None:
        self.known: set[str] = set()
        self.unknown: dict[str, _Span] = {}
        # A scheduler's file among those.
        self.unknown_scheduler = ""

    def add_text(self, job: str, logs: Sequence[TextLog]) -> None:
        """All of the job's text logs. Its other events must be in `known` by now."""
        calendars = [log.calendar for log in logs]
        attempts = [each for log in logs for each in log.attempts if each.first_ms is not None]
        attempts.sort(key=lambda each: each.first_ms or 0)
        if any(each.has_known_zone for each in calendars):
            self.known.add(job)
        if not (attempts and any(each.has_unknown_zone for each in calendars)):
            return
        if job in self.known:
            raise ZoneNeeded(job, "others of its times have one")
        for before_ms, after_ms in _pauses(attempts, calendars):
            if may_span_a_change(before_ms, after_ms):
                times = f"{format_time(before_ms / 1000)} and {format_time(after_ms / 1000)}"
                raise ZoneNeeded(job, f"daylight saving may have changed between {times}")
        last = max(attempts, key=lambda each: each.clock_ms or 0)
        outage_ms = 0 if last.has_succeeded else ABANDON_MS
        self.unknown[job] = _Span(attempts[0].first_ms or 0, (last.clock_ms or 0) + outage_ms)

    def add_scheduler(self, log: SchedulerLog) -> None:
        if log.spans_a_change:
            raise ZoneNeeded(log.name, "daylight saving may have changed during a job")
        if log.lacks_zone:
            self.unknown[log.name] = _Span(log.first * 1000, log.last * 1000)
            self.unknown_scheduler = log.name

    def check_scheduler(self, why: str) -> None:
        if self.unknown_scheduler:
            raise ZoneNeeded(self.unknown_scheduler, why)

    def earliest_on_its_clock(self, job: str, seconds: float) -> float:
        """The least that the job's log may show at a time."""
        return seconds - (_MAX_BEHIND_MS / 1000 if job in self.unknown else 0)

    def check_cut(self, seconds: float, what: str, windows_seconds: Iterable[int] = ()) -> None:
        """For figures that begin or end at a time, and for windows that look back from it."""
        cuts_ms = [(seconds - size) * 1000 for size in (0, *windows_seconds)]
        for job, (first_ms, last_ms) in self.unknown.items():
            if any(first_ms - _MAX_AHEAD_MS < ms < last_ms + _MAX_BEHIND_MS for ms in cuts_ms):
                raise ZoneNeeded(job, f"the zone decides which of them count for {what}")


def _pauses(
    attempts: Sequence[AttemptEvents], calendars: Iterable[Calendar]
) -> Iterator[tuple[int, int]]:
    """The times around each restart and each jump. What follows a success is not counted."""
    restarts = ((each.clock_ms, following.first_ms) for each, following in pairwise(attempts))
    jumps = (jump for calendar in calendars for jump in sorted(calendar.jumps_ms))
    successes_ms = {each.clock_ms for each in attempts if each.has_succeeded}
    for before_ms, after_ms in *restarts, *jumps:
        if before_ms and after_ms and before_ms not in successes_ms:
            yield before_ms, after_ms
