"""Figures as tables and pages show them."""

import math
import time
from collections.abc import Iterator, Sequence

from goodstream.accounting.states import HALTED, State
from goodstream.protos.causes import Cause
from goodstream.protos.formatting import format_duration, format_time
from goodstream.protos.periods import Period
from goodstream.protos.reasons import Reason
from goodstream.protos.snapshot_pb2 import Disruption, Failure, Figures, JobSnapshot
from goodstream.results.health import STALE, stale_warning
from goodstream.results.usage import PRODUCTIVE, JobDay

_CAUSES = {cause.value: cause for cause in Cause}


def in_words(cause: str) -> str:
    """A newer pipeline may know more causes than this reader."""
    return _CAUSES[cause].words if cause in _CAUSES else cause


def known_cause(cause: str) -> Cause:
    """A cause that this reader does not know is drawn as Other."""
    return _CAUSES.get(cause, Cause.OTHER)


def largest_first(figures: Figures) -> list[str]:
    return sorted(figures.badput_seconds, key=lambda cause: (-figures.badput_seconds[cause], cause))


def format_goodput(figures: Figures | None) -> str:
    return f"{figures.goodput_percent:.1f}%" if figures and figures.elapsed_seconds else "-"


def state_in_words(snapshot: JobSnapshot) -> str:
    """A job that had stopped before its whole pipeline did keeps its state."""
    is_hidden = snapshot.stale and (snapshot.state not in HALTED or stale_warning(snapshot))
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
    """As in "out of memory on host-3: MemoryError". It holds users' text."""
    where = f" on {failure.host}" if failure.host else ""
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
    if failure is None or failure.reason == Reason.UNKNOWN or snapshot.state == State.STALLED:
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
    return (
        f"{hours:,.0f}"
        if hours >= 100 or not hours
        else f"{hours:.1f}"
        if hours >= 1
        else f"{hours:.2f}"
    )


def group_in_words(group: str, by: str) -> str:
    if by == "cause":
        return "Productive" if group == PRODUCTIVE else in_words(group)
    return reason_in_words(group) if by == "reason" else group


def history_in_words(begins: float | None) -> str:
    if begins is None:
        return "The bucket has no history yet. It comes within five minutes of a job's next tick."
    return f"The bucket's history begins at {format_time(begins)} UTC."


def archive_in_words(first_day: str | None) -> str:
    if first_day is None:
        return "Events reach the archive within five minutes of a job's next tick."
    return f"The oldest events in the archive are of {first_day}."


def usage_notes(
    days: Sequence[JobDay], period: Period, begins: float | None, by: str, is_bucket: bool
) -> Iterator[str]:
    """What a reader of a period's usage should know."""
    if is_bucket and (begins is None or period.since < begins):
        yield history_in_words(begins)
    if not days:
        yield "No job ran in this period."
    elif _divides_an_hour(period):
        yield "These are estimates: an hour that the period divides counts in proportion."
    if without_chips := {each.job for each in days if each.usage.lacks_chips}:
        yield (
            "A job that gives no goodput_chips counts as one chip. That goes for "
            + min(without_chips)
            + (f" and {len(without_chips) - 1:,} more." if len(without_chips) > 1 else ".")
        )
    keys = sorted({key for each in days for key in each.labels})
    if days and by.startswith("label:") and by.removeprefix("label:") not in keys:
        yield f"No job has that label. The labels are: {', '.join(keys) or 'none'}."


def _divides_an_hour(period: Period) -> bool:
    """In a period of more than a day, one hour hardly matters."""
    is_short = min(period.until, time.time()) - period.since <= 86_400
    return is_short and any(edge % 3_600 for edge in period if edge < math.inf)


def at_least(disruption: Disruption, amount: str) -> str:
    """An amount that the disruption lost, marked if more may have been."""
    return f"at least {amount}" if disruption.lost_at_least else amount
