"""What outlasts the windows: the totals of each hour, and a summary of each earlier run."""

from collections import Counter
from collections.abc import Iterable, Iterator

from goodstream.accounting.rows import HOUR_MS, NEVER_MS, SECOND_MS
from goodstream.accounting.runs.owners import Ownership, owner_at
from goodstream.accounting.runs.run import Run
from goodstream.accounting.states import OVER
from goodstream.accounting.windows.figures import figures_of
from goodstream.accounting.windows.tally import Band, Tally, elapsed_ms
from goodstream.protos.ledger_pb2 import HourTotal
from goodstream.protos.snapshot_pb2 import EarlierRun, Figures


def whole_hours(runs: list[Run], since_ms: int) -> list[int]:
    """The times after that one at which the clock struck during the runs."""
    firsts_ms = (max(run.start_ms, since_ms) // HOUR_MS * HOUR_MS + HOUR_MS for run in runs)
    pairs = zip(firsts_ms, runs, strict=True)
    return [ms for first_ms, run in pairs for ms in range(first_ms, run.end_ms, HOUR_MS)]


def hour_totals(bands: Iterable[Band], ownerships: list[Ownership]) -> Iterator[HourTotal]:
    """Of bands that are cut at whole hours. Pauses and an outage that goes on are left out."""
    for start_ms, end_ms, run, tally in bands:
        is_unheard, owner = start_ms >= run.heard_ms, owner_at(ownerships, start_ms)
        if elapsed_ms(tally) and not (is_unheard and run.next_ms == NEVER_MS):
            total = HourTotal(
                start_ms=start_ms,
                end_ms=end_ms,
                run_ms=run.start_ms,
                owner=owner,
                figures=figures_of(tally),
                lacks_goodput=not run.has_goodput,
                is_uncharged=is_unheard or owner.is_released,
            )
            total.owner.ClearField("since_ms")
            yield total


def summaries(runs: list[Run], bands: Iterable[Band]) -> list[EarlierRun]:
    """Of runs that another has followed, each up to its last sign of life."""
    tallies: dict[int, Tally] = {id(run): Counter() for run in runs}
    for band in bands:
        if id(band.run) in tallies and band.end_ms <= band.run.heard_ms:
            tallies[id(band.run)].update(band.tally)
    return [_summary(run, figures_of(tallies[id(run)])) for run in runs]


def _summary(run: Run, figures: Figures) -> EarlierRun:
    badput = figures.badput_seconds
    return EarlierRun(
        started_at=run.start_ms / SECOND_MS,
        ended_at=run.heard_ms / SECOND_MS,
        state=run.state.value if run.state in OVER else "abandoned",
        steps_done=run.steps_done,
        elapsed_seconds=figures.elapsed_seconds,
        goodput_percent=figures.goodput_percent if run.has_goodput else None,
        goodput_is_upper_bound=figures.goodput_is_upper_bound,
        disruptions=figures.disruptions,
        largest_cause=max(sorted(badput), key=lambda cause: badput[cause], default=""),
        chip_hours=figures.chip_hours,
        hours_without_chips=figures.hours_without_chips,
    )
