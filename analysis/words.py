"""Figures as tables and pages show them."""

import math
from collections.abc import Sequence

from goodstream.accounting.states import HALTED, OVER, State
from goodstream.analysis.speed import is_slow
from goodstream.analysis.usage import NO_STEPS, PRODUCTIVE, Usage
from goodstream.common.causes import Cause
from goodstream.common.formatting import format_duration, format_time
from goodstream.common.reasons import Reason
from goodstream.protos.snapshot_pb2 import Disruption, EarlierRun, Failure, Figures, JobSnapshot
from goodstream.storage.health import STALE, stale_warning

_CAUSES = {cause.value: cause for cause in Cause}
_NAMES_SHOWN = 5
_PARTS_IN_WORDS = {
    "queued": "Queued",
    "unmonitored": "Unmonitored",
    "down": "Down",
    "lost": "Lost while running",
    "slow": "Slow",
    "productive": "Productive at full speed",
}
AT_MOST = "\N{LESS-THAN OR EQUAL TO}"
UPPER_BOUND_WORDS = f"{AT_MOST} marks an upper bound: waits for data may be counted as productive."
HOSTS_IN_WORDS = (
    "Suspected are hardware failures of jobs that the host was in, where no host was named. "
    "(!) marks more of both kinds than its share of the hours explains. "
    "Straggling is the chip-hours that jobs lost by waiting for its ranks."
)


def in_words(cause: str) -> str:
    """A newer pipeline may know more causes than this reader."""
    return _CAUSES[cause].words if cause in _CAUSES else cause


def known_cause(cause: str) -> Cause:
    """A cause that this reader does not know is drawn as Other."""
    return _CAUSES.get(cause, Cause.OTHER)


def all_losses(snapshot: JobSnapshot) -> Figures:
    """Has each row that a breakdown needs. A window may hold what an earlier run lost."""
    losses = Figures()
    for figures in (
        *(snapshot.windows[size] for size in sorted(snapshot.windows)),
        snapshot.cumulative,
    ):
        losses.MergeFrom(figures)
    return losses


def largest_first(figures: Figures) -> list[str]:
    return sorted(figures.badput_seconds, key=lambda cause: (-figures.badput_seconds[cause], cause))


def goodput_of(source: Figures | EarlierRun | Usage) -> float | None:
    is_known = isinstance(source, Usage) or source.HasField("goodput_percent")
    return source.goodput_percent if is_known else None


def format_goodput(source: Figures | EarlierRun | Usage) -> str:
    """Every view shows goodput through this, so that none drops the mark of an upper bound."""
    if (percent := goodput_of(source)) is None:
        return "-"
    return f"{AT_MOST if source.goodput_is_upper_bound else ''}{percent:.1f}%"


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def restarts_of(snapshot: JobSnapshot) -> int:
    """The disruptions that have records, or had."""
    return max(snapshot.disruptions - snapshot.has_open_disruption, 0)


def state_in_words(snapshot: JobSnapshot) -> str:
    """A job that had stopped before its whole pipeline did keeps its state."""
    has_stopped = snapshot.state in HALTED or snapshot.state in OVER
    is_hidden = snapshot.stale and (not has_stopped or stale_warning(snapshot))
    return STALE if is_hidden else snapshot.state


def progress_in_words(snapshot: JobSnapshot) -> str:
    """Empty for a job without a target."""
    target = snapshot.settings.target_steps
    if not target:
        return ""
    done = snapshot.steps_done
    # Rounded down, so that 100% means done.
    words = f"{done:,} of {target:,} steps ({100 * done // target}%)"
    if snapshot.HasField("estimated_finish_at") and not snapshot.stale:
        left = format_duration(snapshot.estimated_finish_at - snapshot.as_of)
        words += (
            f". At its recent goodput it will finish in {left}, "
            f"at {format_time(snapshot.estimated_finish_at)} UTC"
        )
    return f"{words}."


def reason_in_words(reason: str) -> str:
    return reason.replace("_", " ")


def failure_in_words(failure: Failure | Disruption) -> str:
    """As in "out of memory on rank 5, host-3: MemoryError". It holds users' text."""
    places = [f"rank {failure.rank}"] * failure.HasField("rank") + [failure.host]
    where = f" on {', '.join(filter(None, places))}" if any(places) else ""
    if failure.reason == Reason.HANG:
        return f"stalled in {failure.evidence}{where}" if failure.evidence else "stalled"
    reason = (
        "unknown reason" if failure.reason == Reason.UNKNOWN else reason_in_words(failure.reason)
    )
    return reason + where + (f": {failure.evidence}" if failure.evidence else "")


def present_failure(snapshot: JobSnapshot) -> Failure | None:
    """Why the job is stalled, down or failed, if it is."""
    is_known = snapshot.state in HALTED and snapshot.HasField("last_failure")
    return snapshot.last_failure if is_known else None


def present_reason(snapshot: JobSnapshot) -> str:
    """To go beside the state. Empty if it would add nothing."""
    failure = present_failure(snapshot)
    if failure is None:
        return "diverged" if snapshot.HasField("diverged_since") else "slow" * is_slow(snapshot)
    if failure.reason == Reason.UNKNOWN or snapshot.state == State.STALLED:
        return ""
    return reason_in_words(failure.reason)


def stopped_at(snapshot: JobSnapshot) -> float:
    """When its last step was, or its start if it has taken none."""
    if snapshot.HasField("seconds_since_last_step"):
        return snapshot.as_of - snapshot.seconds_since_last_step
    return snapshot.started_at


def is_explained(disruption: Disruption) -> bool:
    """A snapshot of the first release has no reasons."""
    return disruption.reason not in ("", Reason.UNKNOWN)


def costliest_reasons(figures: Figures) -> list[str]:
    seconds = figures.failure_seconds
    return sorted(seconds, key=lambda reason: (-seconds[reason], reason))


def largest_cause(figures: Figures) -> str | None:
    """None if no cause shows in a goodput with one decimal."""
    large = (
        c
        for c in largest_first(figures)
        if figures.badput_seconds[c] > figures.elapsed_seconds / 2_000
    )
    return next(large, None)


def format_hours(hours: float) -> str:
    """With at least two significant digits."""
    if hours >= 100 or hours <= 0:
        return f"{hours:z,.0f}"
    return f"{hours:.{max(1 - math.floor(math.log10(hours)), 1)}f}"


def format_usage(usage: Usage, part: str) -> str:
    """Its `total` or its `lost`, as in "256", "1.5 h" or "256 + 1.5 h". An h marks plain hours."""
    both = (usage.chip_hours, ""), (usage.hours_without_chips, " h")
    shown = [
        format_hours(round(getattr(hours, part), 9)) + unit
        for hours, unit in both
        if (hours.total if part == "total" else hours.productive + hours.lost) or hours.uncharged
    ]
    return " + ".join(shown) or "-"


def format_in_unit(usage: Usage, part: str, unit: str) -> str:
    """As `format_usage`, for a headline. It has no room for plain hours beside chip-hours."""
    if unit == "chip-hours":
        usage = Usage(chip_hours=usage.chip_hours)
    return format_usage(usage, part) if usage.main_hours.total else "0"


def format_straggling(usage: Usage) -> str:
    """What a host's stragglers cost their jobs, marked as in `format_usage`."""
    both = (usage.chip_hours.straggling, ""), (usage.hours_without_chips.straggling, " h")
    return " + ".join(format_hours(hours) + unit for hours, unit in both if hours) or "-"


def group_in_words(group: str, by: str) -> str:
    if group == NO_STEPS and by in ("cause", "reason"):
        return "No steps recorded"
    if by == "part":
        return _PARTS_IN_WORDS.get(group, group)
    if by == "cause":
        return "Productive" if group == PRODUCTIVE else in_words(group)
    return reason_in_words(group) if by == "reason" else group


def key_in_words(usage: Usage, keys: Sequence[str]) -> str:
    return ", ".join(map(group_in_words, usage.key, keys))


def format_mean(hours: float | None) -> str:
    return "-" if hours is None else format_duration(hours * 3_600)


def format_dollars(dollars: float | None) -> str:
    if dollars is None:
        return "-"
    return f"${dollars:,.0f}" if dollars >= 100 else f"${dollars:.2f}"


def reliability(usage: Usage, has_prices: bool) -> list[tuple[str, str]]:
    """Each figure's name, and the figure. The terminal and the pages show the same ones."""
    monitored = usage.monitored_percent
    figures = [
        ("Monitored", "-" if monitored is None else f"{monitored:.0f}%"),
        ("Hours queued", format_hours(usage.queued_hours)),
        ("Interruptions", f"{len(usage.interruptions):,}"),
        ("Mean time between them", format_mean(usage.mean_hours_between_interruptions)),
        ("Mean time to recover", format_mean(usage.mean_hours_to_recover)),
    ]
    if has_prices:
        figures += zip(
            ("Cost", "Cost of what was lost"), map(format_dollars, usage.costs), strict=True
        )
    return figures


def at_least(disruption: Disruption, amount: str) -> str:
    """An amount that the disruption lost, marked if more may have been."""
    return f"at least {amount}" if disruption.lost_at_least else amount
