"""All jobs at a glance."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from goodstream.accounting.states import HALTED, State
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.results.health import STALE, given_up_at, stale_warning
from goodstream.results.words import largest_cause, state_in_words, stopped_at

_WINDOWS_SHOWN = 4
# Jobs tick at different moments. A snapshot that is older than this has stopped moving.
_CURRENT_SECONDS = 600
# Among jobs that stopped within this time, size comes before age.
_JUST_STOPPED_SECONDS = 3_600

# Productive and elapsed seconds.
_Times = tuple[float, float]


@dataclass(frozen=True)
class FleetRow:
    snapshot: JobSnapshot
    # By window, up to the fleet's present, with the name's earlier runs.
    times: dict[int, _Times]
    largest_cause: str | None
    # Over its life. A job that gives no chips counts as one.
    chip_hours_lost: float
    # For how long it has been down, failed or stalled.
    halted_seconds: float | None
    is_given_up: bool

    def goodput_percent(self, size: int) -> float | None:
        productive, elapsed = self.times[size]
        return 100 * productive / elapsed if elapsed else None


@dataclass(frozen=True)
class Fleet:
    now: float
    windows: list[int]
    # By window, weighted by chips.
    goodput_percent: dict[int, float | None]
    rows: list[FleetRow]
    states: Counter[str]
    chip_hours_lost: float


def _worst_first(row: FleetRow) -> tuple[float, ...]:
    """Jobs that need a person, then running ones by their lowest goodput, then the rest."""
    snapshot = row.snapshot
    if state_in_words(snapshot) == STALE:
        return -1, -snapshot.as_of
    if row.is_given_up or snapshot.state == State.FINISHED:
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
    "lost": lambda row: -row.chip_hours_lost,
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
        {size: _weighted_goodput(rows, size) for size in windows},
        rows,
        Counter("given up on" if row.is_given_up else state_in_words(row.snapshot) for row in rows),
        sum(row.chip_hours_lost for row in rows),
    )


def _row(snapshot: JobSnapshot, windows: list[int], now: float) -> FleetRow:
    life, is_halted = snapshot.cumulative, state_in_words(snapshot) in HALTED
    age = now - snapshot.as_of
    if age < _CURRENT_SECONDS and snapshot.state != State.FINISHED:
        age = 0
    lost_seconds = life.elapsed_seconds - life.productive_seconds
    return FleetRow(
        snapshot,
        {size: _times_in(snapshot, size, age) for size in windows},
        largest_cause(life),
        (snapshot.settings.chips or 1) * lost_seconds / 3_600,
        now - stopped_at(snapshot) if is_halted else None,
        is_halted and now >= given_up_at(snapshot),
    )


def _times_in(snapshot: JobSnapshot, size: int, age: float) -> _Times:
    """In a window that ends `age` after the snapshot."""
    productive, elapsed = _last(snapshot, size - age)
    since = snapshot.as_of + age - size
    for run in reversed(snapshot.earlier_runs):
        if run.ended_at <= max(since, run.started_at):
            break
        share = min((run.ended_at - since) / (run.ended_at - run.started_at), 1)
        productive += share * run.elapsed_seconds * run.goodput_percent / 100
        elapsed += share * run.elapsed_seconds
    return productive, elapsed


def _last(snapshot: JobSnapshot, seconds: float) -> _Times:
    """Exact for one of its windows and for its life. Between those, time is spread evenly."""
    if seconds <= 0:
        return 0, 0
    life_seconds = snapshot.as_of - snapshot.started_at
    known = [(s, f) for s, f in sorted(snapshot.windows.items()) if s < life_seconds]
    points = [
        (0.0, 0.0, 0.0),
        *((s, f.productive_seconds, f.elapsed_seconds) for s, f in known),
        (life_seconds, snapshot.cumulative.productive_seconds, snapshot.cumulative.elapsed_seconds),
    ]
    for (near, productive, elapsed), (far, more_productive, more_elapsed) in pairwise(points):
        if seconds <= far:
            share = (seconds - near) / (far - near)
            return (
                productive + share * (more_productive - productive),
                elapsed + share * (more_elapsed - elapsed),
            )
    return points[-1][1:]


def _weighted_goodput(rows: Sequence[FleetRow], size: int) -> float | None:
    productive = elapsed = 0.0
    for row in rows:
        chips = row.snapshot.settings.chips or 1
        productive += chips * row.times[size][0]
        elapsed += chips * row.times[size][1]
    return 100 * productive / elapsed if elapsed else None
