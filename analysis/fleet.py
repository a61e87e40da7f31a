"""All jobs at a glance."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from goodstream.accounting.states import HALTED, OVER
from goodstream.analysis.usage import Usage, most_lost_first, total_of
from goodstream.analysis.words import largest_cause, state_in_words, stopped_at
from goodstream.protos.snapshot_pb2 import EarlierRun, Figures, JobSnapshot
from goodstream.storage.health import STALE, given_up_at, stale_warning

_WINDOWS_SHOWN = 4
# Jobs tick at different moments. A snapshot that is older than this has stopped moving.
_CURRENT_SECONDS = 600
# Among jobs that stopped within this time, size comes before age.
_JUST_STOPPED_SECONDS = 3_600

# Figures, each with the share of it that counts.
_Parts = list[tuple[Figures | EarlierRun, float]]


@dataclass(frozen=True)
class FleetRow:
    snapshot: JobSnapshot
    # By window, up to the fleet's present, with the name's earlier runs. Unlike the usage, the
    # goodput counts an outage that goes on.
    goodput: dict[int, Figures]
    window_usage: dict[int, Usage]
    # These are of its life.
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
    # Of each job's life.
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


def fleet_of(snapshots: Sequence[JobSnapshot], now: float = 0, order: str = "worst") -> Fleet:
    """`now` is how far the pipeline has come, which may be past every snapshot."""
    sizes = Counter(size for snapshot in snapshots for size in snapshot.windows)
    windows = sorted(sorted(sizes, key=lambda size: (-sizes[size], size))[:_WINDOWS_SHOWN])
    # One that is frozen may be dated ahead.
    current = [snapshot for snapshot in snapshots if not stale_warning(snapshot)] or snapshots
    newest = max((snapshot.as_of for snapshot in current), default=0)
    now = now if now > newest + _CURRENT_SECONDS else newest
    by_name = sorted(snapshots, key=lambda snapshot: snapshot.job)
    rows = sorted((_row(snapshot, windows, now) for snapshot in by_name), key=ORDERS[order])
    return Fleet(
        now,
        windows,
        {size: total_of(row.window_usage[size] for row in rows) for size in windows},
        rows,
        Counter("given up on" if row.is_given_up else state_in_words(row.snapshot) for row in rows),
        total_of(row.usage for row in rows),
    )


def _row(snapshot: JobSnapshot, windows: list[int], now: float) -> FleetRow:
    life, is_halted = snapshot.cumulative, state_in_words(snapshot) in HALTED
    age = now - snapshot.as_of
    if age < _CURRENT_SECONDS and snapshot.state not in OVER:
        age = 0
    parts = {size: _parts_in(snapshot, size, age) for size in windows}
    return FleetRow(
        snapshot,
        {size: _goodput(parts[size]) for size in windows},
        {size: _usage(parts[size]) for size in windows},
        largest_cause(life),
        Usage.of(life),
        now - stopped_at(snapshot) if is_halted else None,
        is_halted and now >= given_up_at(snapshot),
    )


def _parts_in(snapshot: JobSnapshot, size: int, age: float) -> _Parts:
    """Of a window that ends `age` after the snapshot."""
    parts = _last(snapshot, size - age)
    since = snapshot.as_of + age - size
    for run in reversed(snapshot.earlier_runs):
        if run.ended_at <= max(since, run.started_at):
            break
        parts.append((run, min((run.ended_at - since) / (run.ended_at - run.started_at), 1)))
    return parts


def _last(snapshot: JobSnapshot, seconds: float) -> _Parts:
    """Exact for one of its windows and for its life. Between those, time is spread evenly."""
    if seconds <= 0:
        return []
    life_seconds = snapshot.as_of - snapshot.started_at
    known = [(s, f) for s, f in sorted(snapshot.windows.items()) if s < life_seconds]
    points = [(0, Figures()), *known, (life_seconds, snapshot.cumulative)]
    for (near, shorter), (far, longer) in pairwise(points):
        if seconds <= far:
            share = (seconds - near) / (far - near)
            return [(longer, share), (shorter, 1 - share)] if share < 1 else [(longer, 1)]
    return [(snapshot.cumulative, 1)]


def _goodput(parts: _Parts) -> Figures:
    known = [(part, share) for part, share in parts if part.HasField("goodput_percent")]
    if not (elapsed := sum(share * part.elapsed_seconds for part, share in known)):
        return Figures()
    weighed = sum(share * part.elapsed_seconds * part.goodput_percent for part, share in known)
    is_bound = any(part.goodput_is_upper_bound for part, _ in known)
    return Figures(goodput_percent=weighed / elapsed, goodput_is_upper_bound=is_bound)


def _usage(parts: _Parts) -> Usage:
    usage = Usage()
    for part, share in parts:
        usage.add(Usage.of(part), share)
    return usage
