"""A tally as the figures that are published."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from operator import itemgetter

from goodstream.accounting import categories
from goodstream.accounting.categories import CUSTOM_PREFIX, PRODUCTIVE, WORK
from goodstream.accounting.rows import HOUR_MS, PER_STEP, SECOND_MS, Row
from goodstream.accounting.windows.tally import (
    Tally,
    badput_of,
    elapsed_ms,
    excluded_ms,
    with_prefix,
)
from goodstream.protos.snapshot_pb2 import EarlierRun, Figures, Hours, RankCost, Recompilation

# Loads that overlap this share of the time, by nobody's measure, could move the figure.
_DOUBTFUL_LOAD_SHARE = 0.02


def figures_of(tally: Tally, ideal_step_ms: float | None = None) -> Figures:
    badput_ms = Counter({category: ms for category, ms in badput_of(tally).items() if ms > 0})
    by_cause = Counter[str]()
    for category, ms in badput_ms.items():
        by_cause[categories.cause_of(category)] += ms
    productive = tally[PRODUCTIVE]
    elapsed = productive + by_cause.total()
    figures = Figures(
        elapsed_seconds=elapsed / SECOND_MS,
        productive_seconds=productive / SECOND_MS,
        badput_seconds=_in_seconds(by_cause),
        custom_badput_seconds=_in_seconds(with_prefix(badput_ms, CUSTOM_PREFIX)),
        data_loading_async_seconds=tally[categories.ASYNC_LOADING] / SECOND_MS,
        excluded_seconds=excluded_ms(tally) / SECOND_MS,
        disruptions=tally[categories.DISRUPTIONS],
        steps_completed=round(tally[categories.KEPT_STEPS] / PER_STEP),
        steps_lost=round(tally[categories.LOST_STEPS] / PER_STEP),
        checkpoint_saves=tally[categories.SAVES],
        paused_seconds=tally[categories.PAUSE] / SECOND_MS,
        recompilations=_recompilations(tally),
        failure_seconds=_in_seconds(with_prefix(tally, categories.FAILURE_PREFIX)),
        chip_hours=_hours(tally, categories.CHIPS_PREFIX),
        hours_without_chips=_hours(tally, categories.NO_CHIPS_PREFIX),
    )
    if elapsed > tally[categories.NO_GOODPUT]:
        figures.goodput_percent = round(100 * productive / elapsed, 4)
    if productive:
        is_doubtful = tally[categories.UNMEASURED_LOADING] > _DOUBTFUL_LOAD_SHARE * elapsed
        figures.goodput_is_upper_bound = is_doubtful or tally[categories.WITHOUT_LOADS] > 0
    if (step_ms := mean_step_ms(tally)) is not None:
        figures.step_seconds = to_step_seconds(step_ms)
        if ideal_step_ms is not None:
            figures.step_time_deviation_seconds = to_step_seconds(abs(step_ms - ideal_step_ms))
    _add_speed(figures, tally)
    return figures


def _add_speed(figures: Figures, tally: Tally) -> None:
    if tally[categories.TIMED_STEPS]:
        figures.slow_seconds = tally[categories.SLOW] / SECOND_MS
    if imbalance_ms := tally[categories.IMBALANCE]:
        figures.imbalance_seconds = imbalance_ms / SECOND_MS
        costs = [
            RankCost(rank=int(rank), host=host, seconds=ms / SECOND_MS)
            for name, ms in with_prefix(tally, categories.STRAGGLER_PREFIX).items()
            for rank, _, host in [name.partition(" ")]
        ]
        figures.straggler_costs.extend(sorted(costs, key=lambda c: (-c.seconds, c.rank, c.host)))
    is_known = tally[categories.WITH_TOKENS] and not tally[categories.STEPS_WITHOUT_TOKENS]
    if is_known and figures.elapsed_seconds:
        figures.tokens = round(tally[categories.TOKENS] / PER_STEP)
        figures.tokens_per_second = round(figures.tokens / figures.elapsed_seconds, 3)
    if step_ms := tally[categories.WITH_FLOPS]:
        figures.mfu_percent = round(100 * tally[categories.AT_PEAK_MICROS] / 1_000 / step_ms, 2)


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


def _in_seconds(amounts_ms: dict[str, int]) -> dict[str, float]:
    return {name: ms / SECOND_MS for name, ms in amounts_ms.items()}


def _hours(tally: Tally, prefix: str) -> Hours:
    return Hours(**{field: ms / HOUR_MS for field, ms in with_prefix(tally, prefix).items()})


def _recompilations(tally: Tally) -> list[Recompilation]:
    seconds = _in_seconds(with_prefix(tally, categories.RECOMPILING_PREFIX))
    found = [
        Recompilation(function=function, count=count, seconds=seconds.get(function))
        for function, count in with_prefix(tally, categories.RECOMPILATIONS_PREFIX).items()
    ]
    return sorted(found, key=lambda each: (-each.seconds, each.function))


def add_slice_efficiency(figures: Figures, counted: Tally) -> None:
    """`counted` is the part of the window in which slices had been counted."""
    if wall_ms := elapsed_ms(counted) + excluded_ms(counted):
        active_ms = counted[categories.ACTIVE_SLICES]
        available_ms = counted[categories.AVAILABLE_SLICES]
        figures.stepping_slice_efficiency = round(active_ms / wall_ms, 6)
        figures.available_slice_efficiency = round(available_ms / wall_ms, 6)


def mean_step_ms(tally: Tally) -> float | None:
    steps = tally[categories.TIMED_STEPS]
    return PER_STEP * tally[categories.TIMED_MS] / steps if steps else None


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
