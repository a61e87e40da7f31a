"""All jobs at a glance."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from goodstream.accounting.states import HALTED, OVER, State
from goodstream.analysis.job_days import job_days
from goodstream.analysis.usage import Usage, most_lost_first, total_of
from goodstream.analysis.words import largest_cause, state_in_words, stopped_at
from goodstream.common.periods import Period
from goodstream.protos.limits import MAX_LAG_SECONDS
from goodstream.protos.snapshot_pb2 import Figures, JobSnapshot
from goodstream.storage.bucket import PARALLEL_READS
from goodstream.storage.health import STALE, given_up_at
from goodstream.storage.totals import Hour

_WINDOWS_SHOWN = 4
# Jobs tick at different moments. A snapshot that is older than this has stopped moving.
_CURRENT_SECONDS = 600
# Among jobs that stopped within this time, size comes before age.
_JUST_STOPPED_SECONDS = 3_600

# From a job's name, its hourly totals in at least that period.
HoursOf = Callable[[str, Period], list[Hour]]


@dataclass(frozen=True)
class FleetRow:
    snapshot: JobSnapshot
    # By window, up to the fleet's present. Unlike the usage, the goodput counts an open outage.
    goodput: dict[int, Figures | Usage]
    window_usage: dict[int, Usage]
    # These are of its run.
    largest_cause: str | None
    usage: Usage
    # For how long it has been down, failed or stalled.
    halted_seconds: float | None
    is_given_up: bool


@dataclass(frozen=True)
class Fleet:
    now: float
    windows: list[int]
    window_usage: dict[int, Usage]
    rows: list[FleetRow]
    states: Counter[str]
    # Of each job's run.
    usage: Usage


def _worst_first(row: FleetRow) -> tuple[float, ...]:
    """Jobs that need a person, then running ones by their lowest goodput, then the rest."""
    snapshot = row.snapshot
    if state_in_words(snapshot) == STALE:
        return -1, -snapshot.as_of
    if row.is_given_up or snapshot.state in OVER:
        return 2 + row.is_given_up, -snapshot.last_event_at
    if row.halted_seconds is not None:
        is_new = row.halted_seconds < _JUST_STOPPED_SECONDS
        return 0, not is_new, -snapshot.settings.chips, row.halted_seconds
    periods = (*snapshot.windows.values(), snapshot.cumulative)
    return 1, min((each.goodput_percent for each in periods if each.elapsed_seconds), default=0)


ORDERS: dict[str, Callable[[FleetRow], Any]] = {
    "worst": _worst_first,
    "name": lambda row: row.snapshot.job.casefold(),
    "goodput": lambda row: row.snapshot.cumulative.goodput_percent,
    "lost": lambda row: most_lost_first(row.usage),
}


def fleet_of(
    snapshots: Sequence[JobSnapshot], hours_of: HoursOf, now: float = 0, order: str = "worst"
) -> Fleet:
    """`now` is how far the pipeline has come, which may be past every snapshot."""
    sizes = Counter(size for snapshot in snapshots for size in snapshot.windows)
    windows = sorted(sorted(sizes, key=lambda size: (-sizes[size], size))[:_WINDOWS_SHOWN])
    times = [snapshot.as_of for snapshot in snapshots]
    # A snapshot that is frozen may be dated ahead.
    newest = max([t for t in times if t < time.time() + MAX_LAG_SECONDS] or times, default=0)
    now = now if now > newest + _CURRENT_SECONDS else newest
    periods = {each.job: period for each in snapshots if (period := _to_read(each, windows, now))}
    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        hours = dict(zip(periods, pool.map(hours_of, periods, periods.values()), strict=True))
    by_name = sorted(snapshots, key=lambda snapshot: snapshot.job)
    rows = [_row(snapshot, windows, now, hours.get(snapshot.job, [])) for snapshot in by_name]
    rows.sort(key=ORDERS[order])
    return Fleet(
        now,
        windows,
        {size: total_of(row.window_usage[size] for row in rows) for size in windows},
        rows,
        Counter("given up on" if row.is_given_up else state_in_words(row.snapshot) for row in rows),
        total_of(row.usage for row in rows),
    )


def matching(rows: Sequence[FleetRow], search: str) -> list[FleetRow]:
    """Those with each of its words in their name, state, type of chip or labels."""

    def matches(snapshot: JobSnapshot) -> bool:
        settings = snapshot.settings
        labels = (f"{key}={value}" for key, value in settings.labels.items())
        known = [snapshot.job, state_in_words(snapshot), settings.accelerator_type, *labels]
        text = " ".join(known).casefold()
        return all(word in text for word in words)

    words = search.casefold().split()
    return [row for row in rows if not words or matches(row.snapshot)]


def _row(snapshot: JobSnapshot, windows: list[int], now: float, hours: list[Hour]) -> FleetRow:
    goodput: dict[int, Figures | Usage] = {}
    usage = {}
    for size in windows:
        if (figures := _known_window(snapshot, size, now)) is not None:
            goodput[size], usage[size] = figures, Usage.of(figures)
        else:
            usage[size] = total_of(day.usage for day in job_days(hours, Period(now - size)))
            goodput[size] = total_of([usage[size], _open_outage(snapshot, now - size)])
    is_halted = state_in_words(snapshot) in HALTED
    return FleetRow(
        snapshot,
        goodput,
        usage,
        largest_cause(snapshot.cumulative),
        Usage.of(snapshot.cumulative),
        now - stopped_at(snapshot) if is_halted else None,
        is_halted and now >= given_up_at(snapshot),
    )


def _known_window(snapshot: JobSnapshot, size: int, now: float) -> Figures | None:
    """Of a window that ends now, unless only the job's hourly totals can tell."""
    age, since = now - snapshot.as_of, now - size
    is_current = age <= 0 or (age < _CURRENT_SECONDS and snapshot.state not in OVER)
    if is_current and size in snapshot.windows:
        return snapshot.windows[size]
    if since >= snapshot.as_of:
        return Figures()
    if since <= snapshot.started_at and all(run.ended_at < since for run in snapshot.earlier_runs):
        return snapshot.cumulative
    return None


def _to_read(snapshot: JobSnapshot, windows: list[int], now: float) -> Period | None:
    unknown = [size for size in windows if _known_window(snapshot, size, now) is None]
    return Period(max(now - max(unknown), 0), snapshot.as_of) if unknown else None


def _open_outage(snapshot: JobSnapshot, since: float) -> Usage:
    """The totals leave it out."""
    usage = Usage()
    if snapshot.state in (State.DOWN, State.FAILED):
        seconds = min(snapshot.as_of, given_up_at(snapshot)) - max(snapshot.last_event_at, since)
        hours = usage.chip_hours if snapshot.settings.chips else usage.hours_without_chips
        hours.uncharged = (snapshot.settings.chips or 1) * max(seconds, 0) / 3_600
    return usage
