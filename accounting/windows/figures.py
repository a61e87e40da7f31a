"""The published figures of one window."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from itertools import accumulate
from operator import itemgetter

from goodstream.accounting import categories
from goodstream.accounting.categories import CUSTOM_PREFIX, WORK
from goodstream.accounting.rows import HOUR_MS, PER_STEP, SECOND_MS, Row
from goodstream.accounting.windows.tally import Tally
from goodstream.common.causes import Cause
from goodstream.protos.snapshot_pb2 import EarlierRun, Figures, Recompilation


def figures_of(
    tally: Tally, excluded: Collection[str], ideal_step_ms: float | None = None
) -> Figures:
    """`excluded` names the causes and custom events to leave out of elapsed time."""
    amounts = tally.by_category
    figures = Figures(
        productive_seconds=tally.productive_ms / SECOND_MS,
        data_loading_async_seconds=amounts.get(categories.ASYNC_LOADING, 0) / SECOND_MS,
        disruptions=amounts.get(categories.DISRUPTIONS, 0),
        checkpoint_saves=amounts.get(categories.SAVES, 0),
        steps_completed=round(tally.kept_steps / PER_STEP),
        steps_lost=round(tally.lost_steps / PER_STEP),
        paused_seconds=amounts.get(categories.PAUSE, 0) / SECOND_MS,
        recompilations=_recompilations(amounts),
        chip_hours={},
        hours_without_chips={},
    )
    badput_ms: dict[str, int] = {}
    excluded_ms = 0
    for category, amount in amounts.items():
        if category == categories.PAUSE or categories.is_measure(category) or not amount:
            continue
        cause = name = str(category)
        if category.startswith(CUSTOM_PREFIX):
            cause, name = Cause.CUSTOM.value, category.removeprefix(CUSTOM_PREFIX)
        elif category.startswith(categories.RECOMPILING_PREFIX):
            cause = name = Cause.PROGRAM_STARTUP.value
        if cause in excluded or name in excluded:
            excluded_ms += amount
            continue
        badput_ms[cause] = badput_ms.get(cause, 0) + amount
        if cause == Cause.CUSTOM:
            figures.custom_badput_seconds[name] = amount / SECOND_MS
    figures.badput_seconds.update({cause: ms / SECOND_MS for cause, ms in badput_ms.items()})
    elapsed_ms = tally.productive_ms + sum(badput_ms.values())
    figures.elapsed_seconds = elapsed_ms / SECOND_MS
    figures.excluded_seconds = excluded_ms / SECOND_MS
    if elapsed_ms:
        figures.goodput_percent = round(100 * tally.productive_ms / elapsed_ms, 4)
    if tally.timed_steps:
        step_ms = PER_STEP * tally.timed_ms / tally.timed_steps
        figures.step_seconds = to_step_seconds(step_ms)
        if ideal_step_ms is not None:
            figures.step_time_deviation_seconds = to_step_seconds(abs(step_ms - ideal_step_ms))
    return figures


def charge(
    figures: Figures | EarlierRun, chips: int, seconds: float, productive_seconds: float | None
) -> None:
    """Adds time to the chip-hours. Zero chips are an unknown number, and None an unknown share."""
    hours = figures.chip_hours if chips else figures.hours_without_chips
    weight = (chips or 1) * SECOND_MS / HOUR_MS
    hours.total += weight * seconds
    if productive_seconds is not None:
        hours.productive += weight * productive_seconds
        hours.lost += weight * max(seconds - productive_seconds, 0)


def _recompilations(amounts: Mapping[str, int]) -> list[Recompilation]:
    found = []
    for category, count in amounts.items():
        if count and category.startswith(categories.RECOMPILATIONS_PREFIX):
            function = category.removeprefix(categories.RECOMPILATIONS_PREFIX)
            seconds = amounts.get(categories.RECOMPILING_PREFIX + function, 0) / SECOND_MS
            found.append(Recompilation(function=function, count=count, seconds=seconds))
    return sorted(found, key=lambda each: (-each.seconds, each.function))


def add_slice_efficiency(figures: Figures, counted: Tally) -> None:
    """`counted` is the part of the window in which slices had been counted."""
    if wall_ms := counted.wall_ms:
        amounts = counted.by_category
        figures.stepping_slice_efficiency = round(amounts[categories.ACTIVE_SLICES] / wall_ms, 6)
        figures.available_slice_efficiency = round(
            amounts[categories.AVAILABLE_SLICES] / wall_ms, 6
        )


def to_step_seconds(step_ms: float) -> float:
    return round(step_ms / SECOND_MS, 6)


def median_step_ms(rows: Iterable[Row], since_ms: int) -> float | None:
    """The pace of the middle step since that time: the estimate of the ideal step time."""
    paces = [
        (amount / (high - low), high - low)
        for _, end_ms, amount, category, attempt, low, high in rows
        # A negative attempt stands for many, whose paces have been averaged.
        if category == WORK and amount and high > low and end_ms > since_ms and attempt >= 0
    ]
    if not paces:
        return None
    paces.sort(key=itemgetter(0))
    widths_so_far = list(accumulate(width for _, width in paces))
    ms_a_position, _ = paces[bisect_left(widths_so_far, widths_so_far[-1] / 2)]
    return PER_STEP * ms_a_position
