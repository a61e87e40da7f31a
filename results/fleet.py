"""All jobs at a glance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from goodstream.accounting.states import HALTED, State
from goodstream.protos.snapshot_pb2 import JobSnapshot
from goodstream.results.words import largest_first

_WINDOWS_SHOWN = 4
# A finished job's snapshot stops moving, so its windows soon cover other hours than the rest.
_CURRENT_SECONDS = 600
_URGENCY: dict[str, int] = {**dict.fromkeys(HALTED, 0), State.FINISHED: 2}


@dataclass(frozen=True)
class FleetRow:
    snapshot: JobSnapshot
    largest_cause: str | None
    # Over its life. None if the job did not say how many chips it has.
    chip_hours_lost: float | None


@dataclass(frozen=True)
class Fleet:
    windows: list[int]
    # By window, weighted by chips.
    goodput_percent: dict[int, float | None]
    rows: list[FleetRow]
    states: Counter[str]
    chip_hours_lost: float | None


def fleet_of(snapshots: Sequence[JobSnapshot]) -> Fleet:
    """Worst first: jobs that need a person, then running ones, each by its lowest goodput."""
    sizes = Counter(size for snapshot in snapshots for size in snapshot.windows)
    windows = sorted(sorted(sizes, key=lambda size: (-sizes[size], size))[:_WINDOWS_SHOWN])
    newest = max((snapshot.as_of for snapshot in snapshots), default=0)
    current = [snapshot for snapshot in snapshots if snapshot.as_of > newest - _CURRENT_SECONDS]
    rows = [_row(snapshot) for snapshot in sorted(snapshots, key=_badness)]
    known = [row.chip_hours_lost for row in rows if row.chip_hours_lost is not None]
    return Fleet(
        windows,
        {size: _weighted_goodput(current, size) for size in windows},
        rows,
        Counter(row.snapshot.state for row in rows),
        sum(known) if known else None,
    )


def _row(snapshot: JobSnapshot) -> FleetRow:
    life, chips = snapshot.cumulative, snapshot.settings.chips
    lost_seconds = life.elapsed_seconds - life.productive_seconds
    largest = next(iter(largest_first(life)), None)
    return FleetRow(snapshot, largest, chips * lost_seconds / 3_600 if chips else None)


def _badness(snapshot: JobSnapshot) -> tuple[int, float, str]:
    windows = [] if snapshot.state == State.FINISHED else snapshot.windows.values()
    periods = [each for each in (*windows, snapshot.cumulative) if each.elapsed_seconds]
    lowest = min((figures.goodput_percent for figures in periods), default=0)
    return _URGENCY.get(snapshot.state, 1), lowest, snapshot.job


def _weighted_goodput(snapshots: Sequence[JobSnapshot], size: int) -> float | None:
    productive = elapsed = 0.0
    for snapshot in snapshots:
        if size in snapshot.windows:
            chips = snapshot.settings.chips or 1
            productive += chips * snapshot.windows[size].productive_seconds
            elapsed += chips * snapshot.windows[size].elapsed_seconds
    return 100 * productive / elapsed if elapsed else None
